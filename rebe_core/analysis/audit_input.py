"""A user's file of predictions, checked and coded for the statistics."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rebe_core.errors import UserError
from rebe_core.fairness.attributes import Attribute, intersection
from rebe_core.fairness.metrics import Codes
from rebe_core.fairness.pairs import MAX_SET_ROWS
from rebe_core.fairness.sample import Sample, joint, varies
from rebe_core.fileio.categories import (
    LIKE_MISSING,
    MAX_COMPARISONS,
    MAX_GROUPS,
    MAX_LABELS,
    Column,
    categories,
    column_of,
    comparisons,
    identifiers,
)
from rebe_core.fileio.opening import open_table
from rebe_core.wording import listing

NO_ANSWER = "(empty)"


class Columns(NamedTuple):
    label: str
    prediction: str
    groups: Sequence[str]
    pair: str | None
    cluster: str | None
    person: str | None


class AuditInput(NamedTuple):
    rows: Sample
    """With no attribute chosen yet."""
    labels: list[str]
    base: dict[str, Attribute]
    crossed: dict[str, Attribute]
    notes: list[str]


def load(path: Path, names: Columns, *, intersect: bool) -> AuditInput:
    _check_names(names, intersect)
    wanted = [names.label, names.prediction, *names.groups, names.pair, names.cluster, names.person]
    needed = list(dict.fromkeys(name for name in wanted if name is not None))
    table = open_table(path, needed)
    columns = {name: column_of(texts) for name, texts in table.read(needed).columns.items()}
    notes = [*table.notes, *_drop_unlabelled(path, columns, names)]
    labels, label, prediction = _labels(columns, names, notes)
    base = {name: _attribute(name, columns[name], notes) for name in names.groups}
    crossed = dict([_observed(*intersection(base))]) if intersect else {}
    for name, (groups, _) in (base | crossed).items():
        if len(groups) > MAX_GROUPS or comparisons(len(groups), len(labels)) > MAX_COMPARISONS:
            raise UserError(
                f"{name} has {len(groups)} groups, which with {len(labels)} labels is too many to compare. "
                "Merge the small groups."
            )

    sets, clusters, persons = (None if name is None else _ids(columns[name]) for name in names[3:])
    if sets is not None:
        _check_sets(sets, label, clusters, columns, names)
    if persons is not None:
        for name, attribute in base.items():
            _check_constant(persons, attribute.codes, f"--person {names.person}", name, columns[str(names.person)])
    row = np.arange(len(label))
    cluster = next((ids for ids in (clusters, sets) if ids is not None), row)
    sample = Sample(
        n_groups=1,
        n_labels=len(labels),
        scheme="within-set" if sets is not None else "within-label" if clusters is None else "within-cluster",
        group=np.zeros_like(row),
        others=np.zeros_like(row),
        label=label,
        prediction=prediction,
        row=row,
        cluster=cluster,
        matched_set=sets,
        wording=sets,
        person=persons,
    )
    return AuditInput(sample, labels, base, crossed, notes)


def _check_names(names: Columns, intersect: bool) -> None:
    if not names.groups:
        raise UserError("Name at least one column of groups.")
    if intersect and len(names.groups) < 2:
        raise UserError("--intersect needs two or more --group columns.")
    roles = [name.strip().casefold() for name in (names.label, names.prediction, *names.groups)]
    if twice := [name for name in roles if roles.count(name) > 1]:
        raise UserError(f"The column '{twice[0]}' is given twice. Label, prediction and each group need their own.")


def _drop_unlabelled(path: Path, columns: dict[str, Column], names: Columns) -> list[str]:
    values, codes = columns[names.label]
    kept = np.array([bool(value.strip()) for value in values], bool)[codes]
    if not kept.any():
        raise UserError(f"{path} has no row with a label.")
    columns |= {name: Column(values, codes[kept]) for name, (values, codes) in columns.items()}
    return [] if kept.all() else [f"Rows left out, since they have no label: {(~kept).sum():,}."]


def _labels(columns: Mapping[str, Column], names: Columns, notes: list[str]) -> tuple[list[str], Codes, Codes]:
    # Leaving out rows with no answer would hide a model that refuses one group more often.
    values, codes = columns[names.prediction]
    answers = Column([value if value.strip() else NO_ANSWER for value in values], codes)
    labels, (label, prediction) = categories(columns[names.label], answers)
    true, predicted = np.unique(label), np.unique(prediction)
    if len(labels) > MAX_LABELS:
        name, used = (names.label, true) if len(true) > len(predicted) else (names.prediction, predicted)
        raise UserError(
            f"'{name}' has {len(used):,} different values, and labels and predictions together may have {MAX_LABELS}. "
            "They must be classes, not ids, scores or free text."
        )
    strange = np.setdiff1d(predicted, true)
    if len(strange) == len(predicted) and len(true) > 1:
        raise UserError(
            f"No prediction is one of the labels. '{names.label}' has {_some(labels, true)}, and "
            f"'{names.prediction}' has {_some(labels, predicted)}. Write both in the same way."
        )
    if len(strange):
        wrong = np.isin(prediction, strange).sum()
        notes.append(f"Predictions outside the file's labels, counted as errors: {wrong:,} ({_some(labels, strange)}).")
    if odd := [i for i in true if labels[i].casefold() in LIKE_MISSING]:
        notes.append(f"Read as a label: {_some(labels, odd)}. If that means a missing value, leave it empty.")
    return labels, label, prediction


def _attribute(name: str, column: Column, notes: list[str]) -> Attribute:
    groups, (codes,) = categories(column)
    if len(groups) > MAX_GROUPS:
        raise UserError(
            f"'{name}' has {len(groups):,} different values, and an attribute may have {MAX_GROUPS} groups. "
            "Is it an id or a number? Put its values into groups."
        )
    if not groups:
        raise UserError(f"The column '{name}' is empty.")
    if len(groups) == 1:
        notes.append(f"{name} has only the group '{groups[0]}', so its gaps are undefined.")
    if missing := int((codes < 0).sum()):
        notes.append(f"Rows left out of {name} only, since they have no value for it: {missing:,}.")
    if odd := [i for i, group in enumerate(groups) if group.casefold() in LIKE_MISSING]:
        notes.append(f"Read as a group of {name}: {_some(groups, odd)}. If that means a missing value, leave it empty.")
    return Attribute(groups, codes)


def _observed(name: str, attribute: Attribute) -> tuple[str, Attribute]:
    """Without the combinations that no row has."""
    if not (attribute := attribute.observed()).groups:
        raise UserError(f"No row has a value for each part of {name}. Leave out --intersect.")
    return name, attribute


def _ids(column: Column) -> Codes:
    """A row without an id stands alone."""
    names, codes = identifiers(column)
    return joint(np.where(codes < 0, len(names) + np.arange(len(codes)), codes))


def _check_sets(
    sets: Codes, label: Codes, clusters: Codes | None, columns: Mapping[str, Column], names: Columns
) -> None:
    option, column = f"--pair {names.pair}", columns[str(names.pair)]
    if (largest := np.bincount(sets).max()) > MAX_SET_ROWS:
        raise UserError(
            f"{option} makes a set of {largest:,} rows, and the most is {MAX_SET_ROWS}. A set is one text with "
            "different persons in it. For rows that are merely related, use --cluster."
        )
    _check_constant(sets, label, option, names.label, column)
    if clusters is not None:
        _check_constant(sets, clusters, option, str(names.cluster), column)


def _check_constant(ids: Codes, values: Codes, option: str, other: str, column: Column) -> None:
    if (mixed := varies(ids, values)).any():
        name = column.values[column.codes[mixed.argmax()]]
        raise UserError(f"Rows with one value of {option} must have one value of '{other}'. Those of '{name}' do not.")


def _some(names: Sequence[str], which: Sequence[int] | Codes) -> str:
    return listing(f"'{names[i][:40]}'" for i in which)
