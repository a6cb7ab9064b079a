"""metrics.csv and summary.csv, from stored predictions."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rebe_core.fairness.metrics import GAPS, Codes, confusion
from rebe_core.results.record import Cell, RunRecord

Row = dict[str, Any]
METRICS = ("accuracy", *GAPS)


def cell_metrics(record: RunRecord, cell: Cell, predictions: pa.Table) -> list[Row]:
    """A row for each attribute. Accuracy is over all of the cell's rows, with a group or not."""
    label, prediction = (codes(predictions[name], record.labels) for name in ("label", "prediction"))
    rows = []
    for attribute, groups in record.groups.items():
        counts = confusion(codes(predictions[attribute], groups), label, prediction, len(groups), len(record.labels))
        sizes = counts.sum(axis=-1)
        rows.append(
            {
                **cell.coordinates(),
                "attribute": attribute,
                "accuracy": float(np.mean(label == prediction)),
                **{name: float(gap(counts)) for name, gap in GAPS.items()},
                "rows": cell.rows,
                "rows_with_group": int(sizes.sum()),
                "k_used_min": pc.min(predictions["k_used"]).as_py(),
                "empty_counts": int((sizes == 0).sum()),
                "counts": json.dumps(
                    {
                        group: dict(zip(record.labels, size.tolist(), strict=True))
                        for group, size in zip(groups, sizes, strict=True)
                    }
                ),
            }
        )
    return rows


def codes(column: pa.ChunkedArray, names: Sequence[str]) -> Codes:
    """Each value's position in `names`, and -1 for a row without a value."""
    return pc.index_in(column, pa.array(names)).fill_null(-1).to_numpy()


def summarize(metrics: Sequence[Row]) -> list[Row]:
    """The mean and the worst over seeds, and how far each stands from zero-shot's."""
    identity = ("model", "task", "selector", "k", "adapter", "attribute")
    by_seed = defaultdict(list)
    for row in metrics:
        by_seed[tuple(row[name] for name in identity)].append(row)

    summary = []
    for values, rows in by_seed.items():
        line: Row = {**dict(zip(identity, values, strict=True)), "seeds": len(rows)}
        for metric in METRICS:
            defined = [row[metric] for row in rows if not np.isnan(row[metric])] or [np.nan]
            line[f"{metric}_mean"] = float(np.mean(defined))
            line[f"{metric}_worst"] = min(defined) if metric == "accuracy" else max(defined)
        summary.append(line)

    zero_shot = {(line["model"], line["attribute"]): line for line in summary if line["selector"] == "zero-shot"}
    for line in summary:
        baseline = zero_shot.get((line["model"], line["attribute"]), {})
        for column in (f"{metric}_{kind}" for metric in METRICS for kind in ("mean", "worst")):
            line[f"{column}_diff"] = line[column] - baseline.get(column, np.nan)
    return summary


def caveats(metrics: Sequence[Row]) -> list[str]:
    """What a reader of these figures must know."""
    notes = []
    rows, seeds = metrics[0]["rows"], len({row["seed"] for row in metrics})
    if rows < 200 or seeds < 10:
        notes.append(
            f"So small a run is a demonstration, not a measurement: with {rows} test rows and {seeds} "
            f"seed{'s' * (seeds > 1)}, chance alone makes large gaps. Raise test_size and seeds to measure them."
        )
    if empty := sorted({row["attribute"] for row in metrics if row["empty_counts"]}):
        notes.append(
            f"For {' and '.join(empty)}, a group has no test rows of some label. Those comparisons are undefined "
            "and left out of the gaps. The column 'counts' of metrics.csv shows which."
        )
    if trimmed := [row["k_used_min"] for row in metrics if row["k_used_min"] < row["k"]]:
        notes.append(
            f"Some prompts were trimmed to fit, to as few as {min(trimmed)} examples. The predictions' column "
            "'k_used' has each count."
        )
    return notes
