"""Reading and checking a file's classes, ids and identities, for tasks and audits.

A `prefix` starts the names of options in messages: '--' for an audit, and 'task.' for a task.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from rebe_core.errors import UserError
from rebe_core.fairness.metrics import Array, Codes, Mask
from rebe_core.fairness.pairs import MAX_SET_ROWS
from rebe_core.fairness.sample import Attribute, varies
from rebe_core.fileio.table import Columns, Locations
from rebe_core.fileio.values import (
    LIKE_MISSING,
    MAX_COMPARISONS,
    MAX_GROUPS,
    MAX_TEXT_CHARACTERS,
    Column,
    categories,
    comparisons,
    identifiers,
    key_of,
    number_of,
)
from rebe_core.wording import listing

UNNAMED = re.compile(r"\(row \d+\)")
"""The id that `complete_ids` gives a row that has none."""
POOL_SUFFIX = " (pool)"
THRESHOLD = 0.5
NOT_ANNOTATED = ("", "na", "nan", "null")
WORDS = {"yes": 1.0, "no": 0.0}


def coded(values: Sequence[str | None], groups: Sequence[str] | None = None) -> Attribute:
    """Return the values as codes among `groups`, which are by default the sorted values. Any other gets -1."""
    names = sorted({value for value in values if value is not None}) if groups is None else list(groups)
    position: dict[str | None, int] = {name: i for i, name in enumerate(names)}
    return Attribute(names, np.array([position.get(value, -1) for value in values]))


def read_classes(name: str, column: Column, limit: int, prefix: str, notes: list[str]) -> Attribute:
    """Return a column's labels or groups, of which it may have `limit`. An empty cell gets the code -1."""
    count = int(np.count_nonzero(column.counts()))
    if count <= 100 * limit:  # Merging more spellings would be slow, and would not be enough.
        names, (codes,) = categories(column)
        count = len(names)
    if count > limit:
        raise UserError(
            f"'{name}' has about {count:,} different values, and may have {limit}. Is it an id, a number or free "
            "text? It must hold classes."
        )
    if odd := [repr(value) for value in names if value.casefold() in LIKE_MISSING]:
        notes.append(
            f"Read as a value of {name}: {listing(odd)}. If that means a missing value, leave it empty, or make it so "
            f"with {prefix}map."
        )
    return Attribute(names, codes)


def read_groups(name: str, column: Column, tested: Mask | slice, prefix: str, notes: list[str]) -> Attribute:
    """Return a column's groups, and count the `tested` rows that have none."""
    attribute = read_classes(name, column, MAX_GROUPS, prefix, notes)
    if missing := np.count_nonzero(attribute.codes[tested] < 0):
        notes.append(f"Rows left out of {name} only, since they have no value for it: {missing:,}.")
    return attribute


def read_ids(columns: Columns, name: str, *, across_files: bool = False) -> Attribute:
    """Return a column's ids. Those of a pool's file get a suffix, so that no id joins rows of two files."""
    names, codes = identifiers(columns.encode(name, MAX_TEXT_CHARACTERS))
    for_test = columns.locations.for_test
    if for_test is None or across_files:
        return Attribute(names, codes)
    pool_names = [name + POOL_SUFFIX for name in names]
    return Attribute([*names, *pool_names], np.where(for_test | (codes < 0), codes, codes + len(names)))


def complete_ids(ids: Attribute, rows: Codes) -> Attribute:
    """Return the ids of these rows, numbered from 0. A row without an id gets one of its own."""
    names, codes = Attribute(ids.groups, ids.codes[rows]).observed()
    missing = np.flatnonzero(codes < 0)
    codes[missing] = len(names) + np.arange(len(missing))
    return Attribute([*names, *(f"(row {row})" for row in missing)], codes)


def check_distinct(columns: Sequence[str], roles: str) -> None:
    names = [name.strip().casefold() for name in columns]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"The column '{twice[0]}' is given twice. {roles} and each group need their own.")


def check_comparisons(name: str, groups: int, labels: int, advice: str) -> None:
    if groups > MAX_GROUPS or comparisons(groups, labels) > MAX_COMPARISONS:
        raise UserError(f"{name} has {groups} groups, which with {labels} labels is too many to compare. {advice}")


def check_sets(locations: Locations, prefix: str, sets: Attribute, constant: Mapping[str, Attribute]) -> None:
    """Refuse a matched set that is too large, or whose rows differ in a column that is to be `constant`."""
    largest = np.bincount(sets.codes).max()
    if largest > MAX_SET_ROWS:
        raise UserError(
            f"{prefix}pair makes a set of {largest:,} rows, and the most is {MAX_SET_ROWS}. A set is one text with "
            f"different persons in it. For rows that are merely related, use {prefix}cluster."
        )
    check_constant(locations, f"{prefix}pair", sets, constant)


def check_constant(locations: Locations, option: str, ids: Attribute, columns: Mapping[str, Attribute]) -> None:
    """Refuse rows that share an id and differ in one of the columns. An empty cell differs from nothing."""
    for name, column in columns.items():
        known, mixed = column.codes >= 0, np.zeros(len(ids.codes), bool)
        mixed[known] = varies(ids.codes[known], column.codes[known])
        if mixed.any():
            raise UserError(
                f"{locations.of(mixed.argmax())}: rows with one value of {option} must have one value of '{name}'. "
                f"Those of '{ids.groups[ids.codes[mixed.argmax()]][:40]}' do not."
            )


def check_task(task: str, labels: Sequence[str], groups: Mapping[str, Attribute]) -> None:
    """Refuse a task with too few labels, or with too few or too many groups."""
    if len(labels) < 2:
        raise UserError(f"{task} has only the label '{labels[0]}'. A task needs two labels or more.")
    for name, (names, _) in groups.items():
        if len(names) < 2:
            found = f"only the group '{names[0]}'" if names else "no values"
            raise UserError(
                f"'{name}' has {found}, so there is no gap to measure. Add rows of two groups, or name only other "
                "attributes in task.groups and task.identities."
            )
        check_comparisons(name, len(names), len(labels), "Merge the small groups with task.group_names.")


def check_test_labels(locations: Locations, labels: Attribute) -> None:
    """Refuse a test file whose labels are withheld, as those of many public datasets are."""
    if locations.for_test is not None:
        pool, test = _pool_and_test_values(locations, labels)
        if len(test) < 2 and pool and pool.isdisjoint(test):
            raise UserError(
                f"The test rows have no labels: in {locations.tables[1].where} all are '{min(test, default='')}'. Test "
                "on labelled rows, such as a validation split, or give only task.path."
            )


def value_notes(locations: Locations, name: str, column: Attribute) -> Iterator[str]:
    """Yield notes on values that may be slips. Raise UserError if the pool's and the test's values do not match."""
    names, codes = column
    counts = np.bincount(codes[codes >= 0], minlength=len(names))
    if counts.min() <= 2 and counts.max() > 20:
        location = locations.of((codes == counts.argmin()).argmax())
        yield f"Only {counts.min()} of the rows have '{names[counts.argmin()]}' for {name}. Is {location} right?"
    if locations.for_test is not None:
        pool, test = _pool_and_test_values(locations, column)
        if len(test) < 2 or (pool and pool.isdisjoint(test)):
            raise UserError(
                f"For {name}, the test rows have {sorted(test)[:6]} and the pool has {sorted(pool)[:6]}. The test "
                "needs two values or more, written as the pool's are. Join them with task.label_words or group_names."
            )
        if pool and pool != test:
            yield f"For {name}, only one of the pool and the test has '{min(pool ^ test)}'."


def _pool_and_test_values(locations: Locations, column: Attribute) -> list[set[str]]:
    sides = (column.codes[locations.table_index == index] for index in (0, 1))
    return [set(Attribute(column.groups, codes).observed().groups) for codes in sides]


def from_identities(
    columns: Columns, name: str, groups: Sequence[str], threshold: object, notes: list[str]
) -> Attribute:
    """Return the one group that each row names. A blank identity was not annotated, so it may be present."""
    shares = np.stack([read_shares(columns, group) for group in groups])
    limits = {group: threshold_of(group, threshold) for group in groups}
    present = shares >= np.array([limits[group] for group in groups])[:, None]
    notes += (f"'{group}' is named from {limit:g} up." for group, limit in limits.items() if limit != THRESHOLD)
    annotated = ~np.isnan(shares).any(axis=0)
    named = present.sum(axis=0)
    blank, several, none = ((~annotated).sum(), (annotated & (named > 1)).sum(), (annotated & (named == 0)).sum())
    notes.append(
        f"Rows left out of {name}: {blank:,} not annotated, {several:,} that name more than one of "
        f"{', '.join(groups)}, and {none:,} that name none."
    )
    return Attribute(list(groups), np.where(annotated & (named == 1), present.argmax(axis=0), -1))


def threshold_of(column: str, threshold: object) -> float:
    """Return the user's threshold for a column of shares, or the usual one if theirs is for another scale."""
    own = threshold.get(column) if isinstance(threshold, dict) else threshold
    return own if isinstance(own, int | float) and 0 < own <= 1 else THRESHOLD


def read_shares(columns: Columns, name: str) -> Array:
    """Return the share of the raters for each row, and NaN where the field is blank."""
    values, codes = columns.encode(name)
    shares = np.array(list(map(_share, values)))
    wrong = ((shares < 0) | (shares > 1))[codes]
    if wrong.any():
        row = wrong.argmax()
        raise UserError(f"{columns.locations.of(row)}: {name} is '{values[codes[row]][:40]}', and must be from 0 to 1.")
    return shares[codes]


def _share(text: str) -> float:
    """Return the field's number, NaN if it is blank, and -1 if it is no number."""
    number = number_of(text)
    if not math.isnan(number) or key_of(text) in NOT_ANNOTATED:
        return number
    return WORDS.get(key_of(text), -1.0)
