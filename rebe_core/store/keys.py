"""The keys under which predictions and trainings are stored: digests of everything that can change them.

Keys are part of the disk format, and tests/store/test_keys.py pins them. So each function lists its fields, and a new
setting must add a part only when it is not at its default. A cell that is made from another gets its key from that
one's, in `Cell.with_adapter` and `Cell.derive`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from rebe_core.config.repairs import Range, Settings, TuneConfig
from rebe_core.hashing import digest
from rebe_core.prompts.budget import Layout
from rebe_core.prompts.template import Example
from rebe_core.store.record import ModelRecord

METHOD_VERSION = 1
"""Part of every cell's key. Raise it with any change to the code that changes predictions."""
TRAINING_VERSION = 1
"""Part of every training's key. Raise it with any change to the code that changes a soft prompt."""

Parts = list[object]
Columns = Mapping[str, Sequence[Any]]


def model_parts(title: str, model: ModelRecord, task: str, labels: Sequence[str]) -> Parts:
    """Return what all of a model's cells and trainings depend on."""
    setup = _fields(model, "revision", "dtype", "device", "backend")
    setup["prompt"] = _fields(model.prompt, "instruction", "template", "separator", "chat_head", "chat_tail")
    if model.prompt.chat_reply:
        setup["turns"] = [model.prompt.chat_reply, model.prompt.chat_next]
    if model.rotary_switch:
        setup["rotary_switch"] = model.rotary_switch
    return [METHOD_VERSION, title, setup, task, labels]


def cell_key(
    model: Parts,
    selector: str,
    k: int,
    seed: int,
    *,
    test: str,
    pool: str,
    examples: str | None,
    reminder: str | None,
    layout: Layout,
    embedding: str | None,
    generated: bool,
    calibration: str | None = None,
    repeated: bool = False,
    scale: bool = False,
) -> str:
    """`test`, `pool` and `examples` are digests of rows. `embedding` is the revision of an encoder that is used.

    `calibration` is a digest of the calibration queries, which matter only where examples are trimmed to fit them.
    """
    parts = [*model, test, reminder]
    if k:
        parts += [pool, layout.order, layout.order_seed if layout.order == "shuffled" else None, layout.overflow]
    if embedding:
        parts.append(embedding)
    if generated:
        parts.append("generate")
    if calibration and k and layout.overflow == "trim":
        parts.append(calibration)
    parts += ["repeated"] * repeated + ["scale"] * scale
    return digest(parts, selector, k, seed, examples)


def native_cell_key(model: Parts, rows: Columns) -> str:
    return digest(model, "content-free", rows)


def candidate_cell_key(model: Parts, examples: str, validation: str) -> str:
    return digest(model, "candidate", examples, validation)


def calibration_cell_key(cell: str, queries: str) -> str:
    return digest(cell, "calibration", queries)


def training_set_key(
    model: Parts,
    selector: str,
    k: int,
    seed: int,
    *,
    attribute: str,
    split: str,
    instruction: str,
    layout: Layout,
    embedding: str | None,
    rows: Columns,
) -> str:
    parts = [
        model,
        selector,
        k,
        seed,
        attribute,
        split,
        instruction,
        [layout.order, layout.order_seed, layout.overflow],
    ]
    return digest([*parts, embedding] if embedding else parts, rows)


def training_data_key(training_set: str, twins: Mapping[int, int] | None, outside: Sequence[Example] = ()) -> str:
    """Add to a training set's key the twins that the loss `pairs` uses, and the text of those `outside` the pool."""
    return digest(TRAINING_VERSION, training_set, None if twins is None else sorted(twins.items()), *outside)


def training_key(data: str, settings: Settings) -> str:
    return digest(data, settings.in_effect(), settings.loss, settings.steps, settings.batch_size)


def search_key(data: Sequence[str], validation: Columns, config: TuneConfig, loss: str, objective: str) -> str:
    """Leaves out the count of trials, so that a search can be extended."""
    search = _fields(config.search, "method", "halvings", "validation_size", "accuracy_slack")
    for name, choices in _fields(config.search, "alpha", "tau", "n_virtual", "learning_rate", "noise").items():
        search[name] = _fields(choices, "low", "high", "log") if isinstance(choices, Range) else choices
    if objective != "gaps":
        search["objective"] = objective
    return digest(data, validation, search, loss, config.train.steps, config.train.batch_size)


def trial_key(search: str, number: int) -> str:
    return digest(search, number)


def _fields(source: object, *names: str) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}
