"""The columns of label scores or probabilities in an audited file."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rebe_core.errors import UserError, suggestion
from rebe_core.fairness.metrics import Array, Codes
from rebe_core.fileio.categories import key_of
from rebe_core.fileio.table import Columns

NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def read_scores(
    columns: Columns,
    rows: Codes,
    given: Mapping[str, str],
    labels: Sequence[str],
    notes: list[str],
    *,
    are_probabilities: bool,
) -> Array:
    """Return log-scores as [rows, labels], from the column that `given` names for each label, or for one of two."""
    position, found = {key_of(label): i for i, label in enumerate(labels)}, {}
    for label, name in given.items():
        if (at := position.get(key_of(str(label)))) is None:
            raise UserError(
                f"There is a score for '{label}', which no row has as its label. {suggestion(str(label), labels)}"
            )
        if at in found:
            raise UserError(f"The label '{labels[at]}' has two columns of scores. Give one.")
        found[at] = _numbers(columns, rows, name, are_probabilities)
    if len(labels) == 2 and len(found) == 1:
        ((at, values),), (name,) = found.items(), given.values()
        if not are_probabilities and values.max() <= 0:
            notes.append(f"'{name}' is never above 0, so it is read as log-probabilities and not as log-odds.")
            found[at], are_probabilities = np.exp(values), True
        found[1 - at] = 1 - found[at] if are_probabilities else np.zeros_like(values)
    if missing := [label for i, label in enumerate(labels) if i not in found]:
        raise UserError(f"The label '{missing[0]}' has no column of scores. Give one for each label, as LABEL=COL.")
    scores = np.stack([found[i] for i in range(len(labels))], axis=1)
    if not are_probabilities:
        if (
            scores.min() >= 0
            and scores.max() <= 1
            and (len(given) == 1 or np.allclose(scores.sum(axis=1), 1, atol=0.02))
        ):
            raise UserError("These scores look like probabilities, and a score is a logit. Give them as --probability.")
        return scores
    if zeros := int((scores == 0).any(axis=1).sum()):
        notes.append(
            f"Rows with a probability of 0, read as half of the smallest other: {zeros:,}. That can move the lean."
        )
    return np.log(np.maximum(scores, scores[scores > 0].min(initial=1) / 2))


def _numbers(columns: Columns, rows: Codes, name: str, are_probabilities: bool) -> Array:
    texts = pc.replace_substring(pc.utf8_trim_whitespace(columns.texts[name].take(rows)), ",", ".")
    values = pc.if_else(pc.match_substring_regex(texts, NUMBER), texts, None).cast(pa.float64()).to_numpy()
    sound = (values >= 0) & (values <= 1) if are_probabilities else np.isfinite(values)
    if not sound.all():
        row, kind = rows[sound.argmin()], "a probability from 0 to 1" if are_probabilities else "a finite number"
        value = columns.texts[name][int(row)].as_py()
        raise UserError(f"{columns.locations.of(row)}: '{name}' is {value[:40]!r}, and must be {kind}.")
    return values
