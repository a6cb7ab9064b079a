"""Run folders whose twins an earlier release made, and did not store. Nothing more can be scored in them."""

from typing import Any

import pyarrow.compute as pc

from rebe_core.config.schema import Config
from rebe_core.config.task import TaskConfig
from rebe_core.data.catalog import read_rows
from rebe_core.data.texts import shorten, tidy
from rebe_core.errors import UserError
from rebe_core.fileio.sources import InMemory, absolute
from rebe_core.jobs.report import stored_config
from rebe_core.models.model import backend_of
from rebe_core.store.folder import RunFolder
from rebe_core.store.record import RunRecord

NOTE = (
    "These are the stored results. An earlier release made their twins, with rules that left more faults. For "
    "today's twins, use another --out."
)
WITHOUT_EFFECT = {"device", "resources", "mlflow", "draw_figures"}
FITTED = {"pool_size", "hold_out_names", "embedding_revision"}
"""Keys that a run fills in, unless the config has them."""


def refusal(folder: RunFolder, why: str) -> UserError:
    return UserError(
        f"An earlier release made the twins in {folder}, and this one cannot make them again, so it can only return "
        f"the finished results of the same job. {why} Nothing was changed. Use another --out."
    )


def check_same_job(folder: RunFolder, config: Config) -> None:
    """Raise UserError unless the locked folder holds the whole results of this config, these models and these rows."""
    record = folder.previous_record()
    if record is None or any(len(folder.read(cell) or ()) != cell.rows for cell in record.all_cells):
        raise refusal(folder, "That job did not finish, and only that release can finish it.")
    stored = stored_config(folder)
    if type(stored) is not type(config):
        raise refusal(folder, f"That job was 'rebe {record.command}'.")
    ignored = WITHOUT_EFFECT | (FITTED - config.model_fields_set)
    old, new = _settings(stored, ignored), _settings(config, ignored)
    if changed := [key for key in new if new[key] != old[key]]:
        raise refusal(folder, f"This config differs in '{changed[0]}' from its config.yaml.")
    for model, before in zip(config.models, stored.models, strict=True):
        source = backend_of(model)
        if source.has_weights and source(model, 0).key != record.models[before.title].revision:
            raise refusal(folder, f"The model {model.name} has changed.")
    assert isinstance(config.task, TaskConfig)
    if not _has_same_rows(folder, record, config.task):
        raise refusal(folder, "The task's rows have changed.")


def _settings(config: Config, ignored: set[str]) -> dict[str, Any]:
    """Return the config's keys with every path absolute. A model's revision is compared apart."""
    values = config.model_dump(exclude=ignored)
    places = [(values, "embedding_model"), *((entry, "path") for entry in values["adapters"])]
    for model, settings in zip(config.models, values["models"], strict=True):
        settings |= {"alias": model.title, "revision": None}
        places.append((settings, "name"))
    if isinstance(config.task, TaskConfig):
        places += [(values["task"], "path"), (values["task"], "test_path")]
    for section, key in places:
        if section[key] and not InMemory.is_named_by(section[key]):
            section[key] = absolute(section[key])
    return values


def _has_same_rows(folder: RunFolder, record: RunRecord, task: TaskConfig) -> bool:
    """Return whether the files have as many rows as they had, and each stored original with its label."""
    raw = read_rows(task)
    texts = (shorten(tidy(text), raw.max_characters) for text in raw.texts.to_pylist())
    rows = set(zip(texts, ([*raw.labels.groups, None][code] for code in raw.labels.codes), strict=True))
    for table in (folder.examples(), *map(folder.read_whole, record.cells)):
        originals = table.filter(~pc.field("edited"))
        if not rows.issuperset(zip(originals["text"].to_pylist(), originals["label"].to_pylist(), strict=True)):
            return False
    counts = (sum(raw.locations.table_index == index) for index in range(len(raw.locations.tables)))
    return all(any(f"of its {count:,} rows" in note for note in record.data_notes) for count in counts)
