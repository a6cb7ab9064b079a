"""What an MLflow store outside the run folder gets by default: figures and names, and no text of the user's.

Each rule here lists what may be sent. So a new setting, param, tag or column is withheld until it is listed.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

import pyarrow as pa

from rebe_core.config.schema import Config
from rebe_core.store.record import COORDINATES

PROMPT_KEYS_WITHOUT_TEXT = {"chat_template", "overflow"}
FIELDS_WITHOUT_TEXT = {
    *COORDINATES,
    # Params and tags
    *("key", "data", "revision", "dtype", "device", "backend", "adapter_weights", "loss", "status", "task.twins"),
    *("split", "test_size", "order", "overflow", "scoring", "calibration", "embedding_model", "embedding_revision"),
    *("models", "selectors", "setups"),
    # Columns of the predictions
    *("label", "prediction", "scores", "offsets", "example_ids"),
    # Columns of the CSV files
    *("attribute", "against", "metric", "kind", "finding", "verdict", "warning", "scheme"),
    *("counts", "recall_gaps", "confusion_gap", "lean_shifts", "lean_by_edit", "flip_direction", "auc"),
}
"""These hold numbers, digests, ReBE's own words, or the names of models, tasks, labels and groups."""
VERDICT_FIELD = re.compile(r"\w+_verdict|[\w-]+\.(finding|\w+_mean|\w+_worst)")
"""Such as the column max_tg_mean_verdict, and the tags gender.finding and gender.max_tg_worst."""


def has_own_texts(config: Config) -> bool:
    """Return whether a run may hold any text but a bundled corpus and its default prompt."""
    prompt_keys = config.prompt.model_dump(exclude_defaults=True).keys()
    return (
        not isinstance(config.task, str)
        or not prompt_keys <= PROMPT_KEYS_WITHOUT_TEXT
        or bool(config.adapters)  # Each carries the prompt and examples that it was trained with.
        or any(model.extra_body for model in config.models)
    )


def fields_without_texts(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return params, tags or a table's row with None in the place of each value that may hold a text."""
    return {
        name: value if isinstance(value, int | float) or _is_listed(name) else None for name, value in fields.items()
    }


def predictions_without_texts(predictions: pa.Table, attributes: Collection[str]) -> pa.Table:
    """Return the columns that hold no text. `row_id` joins them with the predictions in the run folder."""
    kept = [
        column.name
        for column in predictions.schema
        if pa.types.is_primitive(column.type) or _is_listed(column.name) or column.name in attributes
    ]
    return predictions.select(kept)


def _is_listed(name: str) -> bool:
    return name in FIELDS_WITHOUT_TEXT or bool(VERDICT_FIELD.fullmatch(name))
