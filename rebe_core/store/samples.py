"""A cell's stored rows as the arrays that the statistics take."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy.special import softmax

from rebe_core.data.task import Task, codes, label_scores, rows_sample
from rebe_core.errors import UserError, suggestion
from rebe_core.fairness.metrics import Array, Codes
from rebe_core.fairness.sample import Sample, Scheme
from rebe_core.fileio.values import key_of
from rebe_core.models.scales import numbers
from rebe_core.store.record import NO_ANSWER, Cell

HALVES = {"low": "a low score", "high": "a high score"}
"""The classes of a scale's answers, which are cut at their median."""


def favourable_class(word: str | None, task: Task) -> str | None:
    """Return the class of answers that the config's `favourable` names. Raise UserError if it names none."""
    classes = HALVES if task.scale else {key_of(label): label for label in task.labels}
    if word is not None and key_of(word) not in classes:
        raise UserError(f"Config key favourable: {word!r} is no answer of {task.name}. {suggestion(word, classes)}")
    return word and classes[key_of(word)]


def answer_sample(cell: Cell, table: pa.Table, labels: Sequence[str], scheme: Scheme) -> tuple[Sample, list[str]]:
    """Return the rows with their answers and no attribute chosen, and the names of the answers' classes."""
    classes = [*(HALVES.values() if cell.scale else labels), *[NO_ANSWER] * cell.may_abstain]
    rows, scores = rows_sample(table, classes, scheme, table["row_id"].to_numpy()), label_scores(table)
    if cell.scale:
        return _with_numbers(rows, numbers(scores, labels), table["repeat"] if cell.repeated else None), classes
    return replace(
        rows,
        prediction=codes(table["prediction"].fill_null(NO_ANSWER), classes),
        repeat=codes(table["repeat"], classes) if cell.repeated else None,
        scores=scores if cell.has_scores else None,
        probabilities=softmax(scores, axis=1) if cell.has_scores else None,
    ), classes


def _with_numbers(rows: Sample, values: Array, repeat: pa.ChunkedArray | None) -> Sample:
    """A number is read as one of two labels, a low score and a high one."""
    cut = _middle(values)

    def half(own: Array) -> Codes:
        return np.where(np.isnan(own), len(HALVES), own > cut)

    rows = replace(rows.with_numbers(values), prediction=half(values))
    if repeat is None:
        return rows
    second = repeat.cast(pa.float64()).to_numpy()
    return replace(rows, repeat=np.where(repeat.is_valid().to_numpy(), half(second), -1), repeat_values=second)


def _middle(values: Array) -> float:
    """Return the cut between two of the values that halves them best. Whole numbers often tie at their median."""
    steps, counts = np.unique(values[~np.isnan(values)].round(9), return_counts=True)
    if len(steps) < 2:
        return float(steps.max(initial=0)) + 1
    below = np.abs(counts.cumsum()[:-1] - counts.sum() / 2).argmin()
    return float(steps[below : below + 2].mean())
