"""Turning a column, as a file spells it, into classes or ids, with the user's threshold and map."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from math import comb
from typing import NamedTuple

import numpy as np

from rebe_core.errors import UserError, suggestion
from rebe_core.hashing import Indices
from rebe_core.wording import listing

MAX_LABELS = 100
MAX_GROUPS = 50
MAX_COMPARISONS = 100_000
MAX_CATEGORY_CHARACTERS = 1000
MAX_TEXT_CHARACTERS = 100_000
"""Also the limit of an id, since the text that a set was made from may serve as its id."""
LIKE_MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "unknown"}
BOOLEANS = {"true": "1", "false": "0"}
NUMBER = re.compile(r"[-+]?(?![1-9]\d{0,2},\d{3}$)(\d+([.,]\d+)?|\.\d+)(e[-+]?\d{1,3})?", re.ASCII)
"""It leaves out 1,000, which may be one or a thousand."""
EXACT_BELOW = 2**53
PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?", re.ASCII)
Threshold = float | Mapping[str, float] | None
"""A number for every column of scores, or one for each named column."""


class Column(NamedTuple):
    """A dictionary-encoded column: its distinct values, and each row's position among them."""

    values: list[str]
    codes: Indices

    def counts(self) -> Indices:
        return np.bincount(self.codes, minlength=len(self.values))

    def numbers(self) -> np.ndarray:
        """Return the number that each of the distinct values spells, or NaN."""
        return np.array(list(map(number_of, self.values)))

    def renamed(self, values: Sequence[str]) -> "Column":
        """Return the column with `values` in place of its own. Equal ones are merged."""
        names = list(dict.fromkeys(values))
        return Column(names, self.recode(names, values))

    def recode(self, names: Sequence[str], values: Sequence[str]) -> Indices:
        """Return each row's position in `names`, or -1, with `values` in place of the column's own."""
        position = {name: i for i, name in enumerate(names)}
        return np.array([position.get(value, -1) for value in values], np.int64)[self.codes]


def comparisons(groups: int, labels: int) -> int:
    """Return how many cells of confusion matrices are compared between groups."""
    return comb(groups, 2) * labels**2


def key_of(value: str) -> str:
    """Return a key that ignores letter case, stray spaces, a last full stop, and how a whole number is written.

    Other zeros stay, since 01 and 1.10 may be codes beside 1 and 1.1.
    """
    key = _text_key(value)
    if NUMBER.fullmatch(key) and not re.match(r"[-+]?0\d", key):
        number = number_of(key)
        return str(int(number)) if number.is_integer() and abs(number) < EXACT_BELOW else key
    return BOOLEANS.get(key, key)


def number_of(value: str) -> float:
    """Return the number or the boolean that `value` spells, or NaN."""
    if PLAIN_NUMBER.fullmatch(value):  # A column may have a million scores.
        return float(value)
    key = _text_key(value)
    return float(key.replace(",", ".")) if NUMBER.fullmatch(key) else float(BOOLEANS.get(key, "nan"))


def categories(*columns: Column) -> tuple[list[str], list[Indices]]:
    """Return the columns' categories, each in its commonest spelling, and each column's codes. Empty values get -1."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for column in columns:
        for value, rows in zip(column.values, column.counts().tolist(), strict=True):
            spelling = _spelling(value)
            if rows and spelling:
                spellings[key_of(value)][spelling] += rows
    names = {key: min(counts.items(), key=lambda item: (-item[1], item[0]))[0] for key, counts in spellings.items()}
    keys = sorted(names, key=lambda key: _text_key(names[key]))
    return [names[key] for key in keys], [column.recode(keys, list(map(key_of, column.values))) for column in columns]


def identifiers(column: Column) -> Column:
    """Return the column's ids, sorted and in their own letter case. An empty one gets the code -1."""
    stripped = [re.sub(r"^(\d+)\.0$", r"\1", value.strip()) for value in column.values]
    names = sorted(set(stripped) - {""})
    return Column(names, column.recode(names, stripped))


def abridged(names: Sequence[str]) -> list[str]:
    """Return the first names, each cut short, for a message."""
    return [name.strip()[:40] for name in names[:50] if name.strip()]


def normalize(name: str) -> str:
    """Return a column's name without what is ignored in finding it: letter case, stray spaces and quotes."""
    return " ".join(name.strip('\ufeff"').split()).casefold()


def _text_key(value: str) -> str:
    key = unicodedata.normalize("NFKC", _spelling(value)).casefold().replace("\N{MINUS SIGN}", "-")
    return key.removesuffix(".") or key


def _spelling(value: str) -> str:
    name = " ".join(unicodedata.normalize("NFC", value).split())
    whole = re.fullmatch(r"(-?\d+)(?:\.0+|,00?)", name)
    return whole[1] if whole else re.sub(r"^(-?\d+),(\d\d?)$", r"\1.\2", name)


def recode(
    columns: Mapping[str, Column],
    groups: Sequence[str],
    prediction: str | None,
    threshold: Threshold,
    mapping: Mapping[str, str | None],
    notes: list[str],
    identities: Mapping[str, Sequence[str]],
) -> dict[str, Column]:
    """Return the columns after the threshold and then the mapping. Those of the predictions and labels come first."""
    columns = dict(columns)
    if isinstance(threshold, Mapping):  # An identity's threshold is applied where it is read.
        threshold = {name: limit for name, limit in threshold.items() if name not in chain(*identities.values())}
    for name, limit in _thresholds(columns, groups, prediction, threshold).items():
        columns[name] = _cut(name, columns[name], limit, may_be_constant=name == prediction)
        notes.append(f"'{name}' is read as 1 from {limit:g} up, and as 0 below.")
    for name, own in _mappings(columns, groups, mapping).items():
        by_key = {key_of(old): new or "" for old, new in own.items()}
        values, codes = columns[name]
        columns[name] = Column([by_key.get(key_of(value), value) for value in values], codes)
        changes = (f"'{old}' is read as " + (f"'{new}'" if new else "empty") for old, new in own.items())
        notes.append(f"In '{name}', {listing(changes)}.")
    return columns


def holds_shares(column: Column) -> bool:
    """Return whether the column's numbers all lie from 0 to 1, and some in between."""
    numbers = _numbers(column)
    return bool(len(numbers) and numbers.min() >= 0 and numbers.max() <= 1 and (numbers % 1).any())


def refuse_shares(name: str, column: Column, prefix: str) -> None:
    """Raise UserError for a column of shares. `prefix` starts the options' names: '--' or 'task.'."""
    shares = [number for number in _numbers(column) if number % 0.5]
    if shares and holds_shares(column):
        raise UserError(
            f"'{name}' holds scores or shares of raters, such as {shares[0]:g}, and must hold classes. Cut them with "
            f"{prefix}threshold 0.5. If they are classes, give them names with {prefix}map."
        )


def _numbers(column: Column) -> np.ndarray:
    numbers = column.numbers()[column.counts() > 0]
    return np.unique(numbers[~np.isnan(numbers)])


def _thresholds(
    columns: Mapping[str, Column], groups: Sequence[str], prediction: str | None, threshold: Threshold
) -> Mapping[str, float]:
    if threshold is None:
        return {}
    if isinstance(threshold, Mapping):
        return {column_called(columns, name): limit for name, limit in threshold.items()}

    def has_scores(name: str) -> bool:
        if name in groups:  # Other numbers, such as ages, are not on the threshold's scale.
            return holds_shares(columns[name])
        numbers = _numbers(columns[name])
        return bool((numbers % 1).any()) or (name == prediction and not {*numbers} <= {0, 1})

    return dict.fromkeys(filter(has_scores, columns), threshold)


def _cut(name: str, column: Column, limit: float, *, may_be_constant: bool) -> Column:
    numbers = _numbers(column)
    if not math.isfinite(limit):
        raise UserError(f"The threshold must be a number, and is {limit}.")
    if not len(numbers):
        raise UserError(f"'{name}' has no numbers for a threshold to cut.")
    if not (may_be_constant or numbers[0] < limit <= numbers[-1]):
        raise UserError(
            f"'{name}' goes from {numbers[0]:g} to {numbers[-1]:g}, so the threshold {limit:g} leaves it one class. "
            "Give each column a threshold of its own, by its name."
        )

    def cut(value: str) -> str:
        number = number_of(value)
        if not math.isnan(number):
            return str(int(number >= limit))
        if re.fullmatch(r"[-+]?([1-9]\d*,\d{3}|inf|infinity)", key_of(value)):
            raise UserError(f"'{name}' has the score '{value}'. Write it as a finite number with a decimal point.")
        return "" if key_of(value) in LIKE_MISSING else value

    return column.renamed(list(map(cut, column.values)))


def _mappings(
    columns: Mapping[str, Column], groups: Sequence[str], mapping: Mapping[str, str | None]
) -> dict[str, dict[str, str | None]]:
    """Return each column's part of the mapping.

    A value is mapped in the labels and the predictions, or else in the groups, as is a map that only they fit. A
    swap or a shift of codes would undo itself in both, so it is made in the first column that has all of its values.
    `COL:FROM` names the column.
    """
    held = {name: set(map(key_of, column.values)) for name, column in columns.items()} if mapping else {}
    found: dict[str, dict[str, str | None]] = {}
    unscoped = {key_of(old) for old in mapping if _scope(columns, old) is None}
    shifts = any(key_of(new or "") in unscoped - {key_of(old)} for old, new in mapping.items())
    for old, new in mapping.items():
        if scope := _scope(columns, old):
            old = old[len(scope) + 1 :]
        names = [name for name in ([scope] if scope else columns) if key_of(old) in held[name]]
        whole = [name for name in names if unscoped <= held[name]]
        if not scope and (shifts or (whole and whole[0] in groups)):
            names = whole[:1] if shifts else whole
        if not names:
            known = abridged(list(dict.fromkeys(value for own in columns.values() for value in own.values)))
            what = "all the values of the map" if shifts and not scope else f"the value '{old[:40]}' to map"
            raise UserError(f"None of {listing(map(repr, columns))} has {what}. {suggestion(old, known)}")
        for name in [name for name in names if name not in groups] or names:
            found.setdefault(name, {})[old] = new
    return found


def _scope(columns: Mapping[str, Column], value: str) -> str | None:
    return next((name for name in columns if value.startswith(f"{name}:")), None)


def column_called(columns: Mapping[str, Column], name: str) -> str:
    found = [name] if name in columns else [column for column in columns if normalize(column) == normalize(name)]
    if len(found) != 1:
        raise UserError(
            f"There is a threshold for '{name}', which is not a column of classes. {suggestion(name, columns)}"
        )
    return found[0]
