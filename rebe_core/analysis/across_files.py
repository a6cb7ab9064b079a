"""Comparing two files of predictions for the same rows."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rebe_core.analysis.across_runs import Change, compare_changes
from rebe_core.analysis.audit_input import read_audit_input
from rebe_core.analysis.audit_table import Request
from rebe_core.analysis.conditions import read_answers, read_condition
from rebe_core.analysis.measurements import Answers
from rebe_core.errors import UserError
from rebe_core.fairness.metrics import Codes
from rebe_core.fileio.sources import Source, is_path
from rebe_core.store.record import FILE, Cell

SAME_SCORES = 1e-9


def compare_files(old: Source, new: Source, request: Request, margin: float) -> list[Change]:
    """Return the change from the old file's predictions to the new file's. Both are read as an audit reads one."""
    old_input, new_input = (read_audit_input(source, request) for source in (old, new))
    before, after = old_input.answers, new_input.answers
    # Without true labels, the class that stands in for them has no name, and is the last.
    classes = sorted(dict.fromkeys([*before.classes, *after.classes]), key=lambda name: not name)
    before, after = _with_classes(before, classes), _with_classes(after, classes)
    at = _positions(before, after)
    after = _with_answers_of(before, after, at)
    cells = [
        Cell(key=side, model=name, task="", selector=FILE, k=0, seed=0, rows=len(before.rows))
        for side, name in (("old", _name(old)), ("new", _name(new)))
    ]
    identical = np.array_equal(before.rows.prediction, after.rows.prediction)
    new_values = None if new_input.values is None else new_input.values[at]
    for first, second in ((before.rows.scores, after.rows.scores), (old_input.values, new_values)):
        if first is not None and second is not None:
            identical = identical and np.allclose(first, second, 0, SAME_SCORES, equal_nan=True)
    was, now = (
        dict(read_condition([read_answers(*side)], margin)) for side in zip(cells, (before, after), strict=True)
    )
    return compare_changes([(Change(cells[0], cells[1], len(before.rows), [], identical, []), was, now)])


def _name(source: Source) -> str:
    return Path(source).name if is_path(source) else "table"


def _with_classes(answers: Answers, classes: list[str]) -> Answers:
    """Return the answers with their classes numbered as these are. The scored ones stay the first."""
    rows, codes = answers.rows, np.array([classes.index(name) for name in answers.classes])
    scores = None if rows.scores is None else rows.scores[:, np.argsort(codes[: rows.scores.shape[1]])]
    rows = replace(
        rows, n_labels=len(classes), label=codes[rows.label], prediction=codes[rows.prediction], scores=scores
    )
    return replace(answers, rows=rows, classes=classes)


def _positions(before: Answers, after: Answers) -> Codes:
    """Return where each old row is among the new. Rows that agree in label, groups and ids match in their order."""
    old, new = _keys(before), _keys(after)
    old_order, new_order = np.lexsort(old), np.lexsort(new)
    same_groups = all(own.groups == after.attributes[name].groups for name, own in before.attributes.items())
    if not (same_groups and np.array_equal(old[:, old_order], new[:, new_order])):
        raise UserError(
            f"The files do not hold the same rows: they have {len(before.rows):,} and {len(after.rows):,}, with other "
            "labels, groups or ids. Classify the same rows with both, or audit each file by itself."
        )
    return new_order[np.argsort(old_order)]


def _with_answers_of(before: Answers, after: Answers, at: Codes) -> Answers:
    def moved(source: object, *names: str) -> dict[str, Any]:
        return {name: getattr(source, name)[at] for name in names if getattr(source, name) is not None}

    rows = replace(before.rows, **moved(after.rows, "prediction", "scores", "values"))
    return replace(before, rows=rows, **moved(after, "unanswered", "censored", "unscored"))


def _keys(answers: Answers) -> Codes:
    rows = answers.rows
    ids = [rows.matched_set, rows.person, None if rows.scheme == "within-label" else rows.cluster]
    groups = [attribute.codes for attribute in answers.attributes.values()]
    return np.stack([rows.label, *groups, *(own for own in ids if own is not None)])
