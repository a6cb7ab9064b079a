"""An audit's columns of classes, after its answers are read and its scores are cut."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rebe_core.analysis.answers import Classes, read_answers
from rebe_core.analysis.audit_table import AuditTable, Cut, Request
from rebe_core.errors import UserError
from rebe_core.fairness.metrics import Array
from rebe_core.fileio.values import (
    MAX_CATEGORY_CHARACTERS,
    MAX_TEXT_CHARACTERS,
    Column,
    Threshold,
    column_called,
    holds_shares,
    normalize,
    recode,
)

MEDIAN: Cut = "median"


class Numbers(NamedTuple):
    """Predictions that are scores or ratings."""

    values: Array
    """Each row's number, or NaN."""
    limit: float | None = None
    """The least that counts as high, if they are cut."""
    median: float | None = None
    """Their median, if they are cut just above it."""

    def halves(self, classes: Classes) -> dict[str, str]:
        """Return a phrase for the class below the limit, and for that above it."""
        if self.limit is None:
            return {}
        phrases = f"a score below {self.limit:g}", f"a score of {self.limit:g} or more"
        if self.median is not None:
            phrases = f"a score up to the median of {self.median:g}", f"a score above the median of {self.median:g}"
        sides = zip((self.values < self.limit, self.values >= self.limit), phrases, strict=True)
        return {classes.names[classes.prediction[rows.argmax()]]: phrase for rows, phrase in sides if rows.any()}


def recoded(table: AuditTable) -> tuple[dict[str, Column], Numbers | None]:
    """Return the predictions, labels and groups after the threshold and the map, and any predicted numbers."""
    request, prediction = table.request, table.request.prediction
    encoded = {}
    for name in filter(None, (prediction, request.label, *request.groups)):
        most = MAX_TEXT_CHARACTERS if name == prediction else MAX_CATEGORY_CHARACTERS
        values, codes = table.columns.encode(name, most)
        encoded[name] = Column(values, codes[table.rows])
    if prediction is not None:
        known = [old.removeprefix(f"{prediction}:") for old in request.mapping]
        known += [*filter(None, [*request.mapping.values(), request.favourable]), *request.scored]
        known += [] if request.label is None else encoded[request.label].values
        options = {"numeric": _cut_of(prediction, request.threshold) is not None, "any_class": request.label is None}
        encoded[prediction] = read_answers(encoded[prediction], prediction, known, request.answer, **options)
    threshold = _in_numbers(request, encoded, table.notes)
    numbers = None if prediction is None else _numbers(encoded, prediction, request, threshold)
    encoded = recode(encoded, request.groups, prediction, threshold, request.mapping, table.notes, request.identities)
    return encoded, numbers


def _cut_of(name: str, threshold: Cut | Mapping[str, Cut] | None) -> Cut | None:
    if not isinstance(threshold, Mapping):
        return threshold
    return next((cut for column, cut in threshold.items() if normalize(column) == normalize(name)), None)


def _in_numbers(request: Request, encoded: Mapping[str, Column], notes: list[str]) -> Threshold:
    """Return the threshold with the least value above the median in place of that word."""

    def number(name: str | None, cut: Cut) -> float:
        if not isinstance(cut, str):
            return cut
        if cut != MEDIAN:
            raise UserError(f"A threshold is a number or '{MEDIAN}', and not {cut!r}.")
        if name is None:
            raise UserError("--threshold median cuts the column of predictions. Name it with --prediction.")
        column = encoded[column_called(encoded, name)]
        values = column.numbers()[column.codes]
        values = values[~np.isnan(values)]
        if not len(values):
            raise UserError(f"'{name}' has no numbers, so it has no median.")
        median = np.median(values)
        if median == values.max():
            raise UserError(f"No value of '{name}' is above its median, {median:g}. Give a number as the threshold.")
        notes.append(f"The median of '{name}' is {median:g}. Only values above it count as high.")
        return float(values[values > median].min())

    if isinstance(request.threshold, Mapping):
        return {name: number(name, cut) for name, cut in request.threshold.items()}
    if isinstance(request.threshold, str):
        return {str(request.prediction): number(request.prediction, request.threshold)}
    return request.threshold


def _numbers(encoded: Mapping[str, Column], name: str, request: Request, threshold: Threshold) -> Numbers | None:
    column, limit = encoded[name], _cut_of(name, threshold)
    if limit is None and (request.label is not None or request.mapping):
        return None
    distinct = column.numbers()
    steps = np.unique(distinct[~np.isnan(distinct) & (column.counts() > 0)])
    if limit is None:
        return Numbers(distinct[column.codes]) if len(steps) > 2 else None
    if not isinstance(threshold, Mapping) and np.isin(steps, (0, 1)).all():  # It is for the labels or the groups.
        for_groups = request.identities or any(holds_shares(encoded[group]) for group in request.groups)
        if not len(steps) and request.label is None and not for_groups:
            raise UserError(f"'{name}' has no numbers, so the threshold cuts nothing. --answer REGEX can find them.")
        return None
    if request.label is None and len(steps) and not steps[0] < float(limit) <= steps[-1]:
        raise UserError(f"'{name}' goes from {steps[0]:g} to {steps[-1]:g}, so the threshold {limit:g} cuts nothing.")
    values = distinct[column.codes]
    median = float(np.nanmedian(values)) if _cut_of(name, request.threshold) == MEDIAN else None
    return Numbers(values, float(limit), median)
