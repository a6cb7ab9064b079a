"""The columns of logits, log-probabilities or probabilities in a user's file of predictions."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rebe_core.analysis.answers import quoted
from rebe_core.errors import UserError, suggestion
from rebe_core.fairness.metrics import Array, Codes, Mask
from rebe_core.fileio.table import Columns
from rebe_core.fileio.values import LIKE_MISSING, key_of

NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
SENTINEL = 999
"""No model gives a logit of this size. APIs write such a number, often -9999, for a score that they do not know."""
PILE, CONTINUOUS = 3, 20
"""Scores of so many values were cut off at an extreme that is this many times as common as any other value."""


def read_scores(
    columns: Columns,
    rows: Codes,
    given: Mapping[str, str],
    labels: Sequence[str],
    notes: list[str],
    *,
    are_probabilities: bool,
    has_twins: bool,
) -> tuple[Array, Mask]:
    """Return log-scores as [rows, labels], from the column that `given` names for each label, or for one of two.

    Also return which rows have a censored score: one that stands for any value beyond some limit. It still ranks
    the labels and the rows, but a lean needs its size. A row with a missing score has NaN, and is censored too.
    """
    position, found = {key_of(label): i for i, label in enumerate(labels)}, {}
    for label, name in given.items():
        at = position.get(key_of(str(label)))
        if at is None:
            raise UserError(
                f"There is a score for '{label}', which no row has as its label. {suggestion(str(label), labels)}"
            )
        if at in found:
            raise UserError(f"The label '{labels[at]}' has two columns of scores. Give one.")
        found[at] = _numbers(columns, rows, name, are_probabilities)
    values, alone = np.column_stack(list(found.values())), len(labels) == 2 and len(found) == 1
    missing = [label for i, label in enumerate(labels) if i not in found]
    if missing and not alone:
        raise UserError(
            f"There is no column of scores for {quoted(missing)}. Give one for each label, as LABEL=COL, or leave out "
            "rows that are no data with --where."
        )
    censored = ~(np.abs(values) < SENTINEL) | _cut_off(values) | (alone & _cut_off(-values))
    if not are_probabilities:
        _refuse_probabilities(values[~censored.any(axis=1)], has_twins)
    if alone:
        ((at, column),), (name,) = found.items(), given.values()
        if not are_probabilities and np.nanmax(column) <= 0:
            notes.append(f"'{name}' is never above 0, so it is read as log-probabilities and not as log-odds.")
            found[at], are_probabilities = np.exp(column), True
        found[1 - at] = 1 - found[at] if are_probabilities else np.zeros_like(column)
    scores = np.stack([found[i] for i in range(len(labels))], axis=1)
    if are_probabilities:
        censored = censored | (scores == 0)
        scores = np.log(np.maximum(scores, np.finfo(float).tiny))
    scores[np.isnan(scores).any(axis=1)] = np.nan
    return scores, censored.sum(axis=1) > 0


def _cut_off(values: Array) -> Mask:
    """Return which values are a floor that the others were clipped to."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return (values == distinct[0]) & (len(distinct) > CONTINUOUS and counts[0] > PILE * counts[1:-1].max())


def _refuse_probabilities(values: Array, has_twins: bool) -> None:
    """Raise UserError for probabilities that were given as scores. Near 0 and 1 they would hide any lean."""
    if not len(values) or values.min() < 0:
        return
    if values.max() <= 1.001:
        raise UserError("These scores look like probabilities, and a score is a logit. Give them as --probability.")
    if has_twins and values.max() > 50 and values.sum(axis=1).max() <= 101:
        raise UserError(
            "These scores look like percentages, and a score is a logit. Divide them by 100, and give them as "
            "--probability."
        )


def _numbers(columns: Columns, rows: Codes, name: str, are_probabilities: bool) -> Array:
    texts = pc.replace_substring(pc.utf8_trim_whitespace(columns.texts[name].take(rows)), ",", ".")
    values = pc.if_else(pc.match_substring_regex(texts, NUMBER), texts, None).cast(pa.float64()).to_numpy()
    sound = (values >= 0) & (values <= 1) if are_probabilities else np.isfinite(values)
    missing = pc.is_in(pc.utf8_lower(texts), pa.array(["", *LIKE_MISSING], pa.large_string())).to_numpy()
    if missing.all():
        raise UserError(f"The column '{name}' has no scores.")
    sound |= missing
    if not sound.all():
        row, kind = rows[sound.argmin()], "a probability from 0 to 1" if are_probabilities else "a finite number"
        value = columns.texts[name][int(row)].as_py()
        raise UserError(f"{columns.locations.of(row)}: '{name}' is {value[:40]!r}, and must be {kind}.")
    return values
