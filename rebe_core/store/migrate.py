"""Reading what earlier releases stored. No other module knows the older formats.

Nothing here writes: a folder gets the present format when a job next runs in it.
"""

import json
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from rebe_core.config.schema import MARGIN, MAX_FLIP_RATE, MAX_GAP, MAX_LEAN
from rebe_core.data.task import label_scores
from rebe_core.store.predictions import decisions
from rebe_core.store.record import FORMAT_VERSION, Cell

Json = dict[str, Any]

ROUNDED_LOGITS = (
    "An earlier release began this folder, and rounded the logits of its 16-bit models. Its cells can have tied "
    "labels, and more flips than newer ones. To score all cells alike, use another --out."
)


def upgrade_record(stored: Json) -> Json:
    """Return the contents of a run.json in the present format. Formats 1 and 2 differ only in the keys they lack."""
    if stored["format_version"] >= FORMAT_VERSION:
        return stored
    missing: Json = {
        "data": None,
        "data_source": None,
        "source_cells": [],
        "calibration": "none",
        "margin": MARGIN,
        "max_lean": MAX_LEAN,
        "max_gap": MAX_GAP,
        "max_flip_rate": MAX_FLIP_RATE,
        "date": None,
        "data_notes": [],
        "warnings": [],
        "line_breaks": False,
    }
    record: Json = missing | stored | {"format_version": FORMAT_VERSION}
    if not record.get("scheme"):
        record["scheme"] = "within-set" if record["split"] == "matched" else "within-label"
    for name in ("cells", "native_cells", "source_cells"):
        record[name] = [_upgrade_cell(cell) for cell in record[name]]
    in_16_bits = any(model["dtype"].endswith("16") for model in record["models"].values())
    if in_16_bits and not record.get("float32_logits"):
        record["upgrade_notes"] = [ROUNDED_LOGITS]
    return record


def _upgrade_cell(stored: Json) -> Json:
    cell = dict(stored)
    if cell.get("tuned") and "control" not in cell["tuned"]:  # Only its name told an adapter's loss and role.
        name = cell["adapter"]
        loss = "pairs" if name.startswith(("rebe-pairs", "plain-pairs")) else "contrastive"
        cell["tuned"] = cell["tuned"] | {"loss": loss, "control": name in ("plain", "plain-pairs")}
    if cell.get("generated") and not cell.get("may_abstain"):  # Only a server's answer could name no label.
        cell |= {"may_abstain": True, "synonyms": True}
    return cell


def search_objective(settings: Json) -> str | None:
    """Return `search.objective` of a stored config.yaml, or None if it is not a tuning's.

    The first release had no such key, and always minimised the gaps.
    """
    return settings["search"].get("objective", "gaps") if "train" in settings else None


def has_unstored_twins(settings: Json, record: Json | None, stores_twins: bool) -> bool:
    """Return whether a folder with this config.yaml and run.json has twins from a release that did not store them."""
    if not (isinstance(settings["task"], dict) and settings["task"].get("twins")):
        return False
    return record["format_version"] < FORMAT_VERSION if record else not stores_twins


def upgrade_predictions(table: pa.Table, cell: Cell) -> pa.Table:
    """Return stored rows with the labels that their answers stand for. Earlier releases gave refusals a label.

    Their files stay as they are, even in a folder of the present format, so every file is read this way.
    """
    if "generated" not in table.column_names:
        return table
    columns = decisions(cell, label_scores(table), table["generated"].to_pylist(), table["scores"].type.names)
    return table.set_column(table.column_names.index("prediction"), "prediction", columns["prediction"])


def upgrade_classifier(values: Json, read: Callable[[str], bytes]) -> Json:
    """Return the keys of an adapter or a prompt.json of format 1 or 2 as today's. Those read a text on one line."""
    if values["format_version"] < FORMAT_VERSION:
        values = values | {"line_breaks": False}
    if "prompt" not in values:
        return values
    calibration = values.get("calibration", "none")
    offsets = dict.fromkeys(values["labels"], 0.0) if calibration == "none" else json.loads(read("offsets.json"))
    unrecorded: Json = {"system": None, "ending": "", "tested": {}}
    return values | values["prompt"] | unrecorded | {"calibration": calibration, "offsets": offsets}
