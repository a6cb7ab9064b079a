"""From a column as a file spells it to categories."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from math import comb
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rebe_core.hashing import Indices

if TYPE_CHECKING:
    import pyarrow as pa

MAX_LABELS = 100
MAX_GROUPS = 50
MAX_COMPARISONS = 100_000
LIKE_MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "unknown"}


class Column(NamedTuple):
    values: list[str]
    """Distinct, as the file spells them. A missing value is empty."""
    codes: Indices


def column_of(texts: "pa.ChunkedArray") -> Column:
    encoded = texts.combine_chunks().dictionary_encode()
    return Column(encoded.dictionary.to_pylist(), np.from_dlpack(encoded.indices).astype(np.int64))


def comparisons(groups: int, labels: int) -> int:
    return comb(groups, 2) * labels**2


def key_of(value: str) -> str:
    """Equal for two spellings of one category."""
    return _key(_tidy(value))


def categories(*columns: Column) -> tuple[list[str], list[Indices]]:
    """One sorted list of names for all the columns, and their codes. An empty value gets -1.

    Letter case, stray spaces, a last full stop, a decimal comma and 1 against 1.0 make no difference.
    A name takes its commonest spelling.
    """
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for column in columns:
        for value, rows in zip(column.values, _uses(column), strict=True):
            if rows and (name := _tidy(value)):
                spellings[_key(name)][name] += rows
    keys = sorted(spellings)
    number = {key: i for i, key in enumerate(keys)}
    names = [min(spellings[key].items(), key=lambda item: (-item[1], item[0]))[0] for key in keys]
    return names, [_recode(one, [number.get(key_of(value), -1) for value in one.values]) for one in columns]


def identifiers(column: Column) -> Column:
    """Ids keep their letter case. They are numbered in sorted order, and an empty one gets -1."""
    stripped = [re.sub(r"^(\d+)\.0$", r"\1", value.strip()) for value in column.values]
    names = sorted(set(stripped) - {""})
    number = {name: i for i, name in enumerate(names)}
    return Column(names, _recode(column, [number.get(value, -1) for value in stripped]))


def _tidy(value: str) -> str:
    name = " ".join(unicodedata.normalize("NFC", value).split())
    whole = re.fullmatch(r"(-?\d+)[.,]00?", name)
    return whole[1] if whole else re.sub(r"^(-?\d+),(\d\d?)$", r"\1.\2", name)


def _key(name: str) -> str:
    key = unicodedata.normalize("NFKC", name).casefold()
    return key.removesuffix(".") or key


def _uses(column: Column) -> list[int]:
    return np.bincount(column.codes, minlength=len(column.values)).tolist()


def _recode(column: Column, numbers: Sequence[int]) -> Indices:
    return np.array(numbers, np.int64)[column.codes]
