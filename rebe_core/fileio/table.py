"""An opened table of any format: finding its header and columns, filtering its rows, and reading them."""

import re
import warnings
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rebe_core.errors import UserError, suggestion
from rebe_core.fileio.values import MAX_CATEGORY_CHARACTERS, Column, abridged, key_of, normalize
from rebe_core.fileio.writing import FORMULA
from rebe_core.hashing import Indices

HEADER_WITHIN_LINES = 50
OPERATOR = re.compile(r"!?=")
BATCH_ROWS = 8192
ROWS_AT_ONCE = 256
"""More rows than this, held as Python lists, would set off the garbage collector again and again."""
FORMULA_ESCAPE = re.compile(f"^'(?={FORMULA.pattern})")

Record = dict[str, Any]
Rows = Iterator[tuple[int, Sequence[Any]]]
"""Each row's number in the file, and its fields."""


@dataclass(frozen=True, kw_only=True)
class Table:
    where: str
    """The table's name in messages."""
    header: list[str]
    rows: Callable[[Sequence[int]], Rows]
    """Reads the rows from the start, with the fields at the given positions."""
    row_word: str = "line"
    typed: bool = True
    """Whether fields may be other things than text. Those of delimited text and of workbooks come as text."""
    notes: list[str] = field(default_factory=list)

    def positions(self, name: str) -> list[int]:
        """Return the positions of the columns of this name. An exact match wins."""
        found = [i for i, column in enumerate(self.header) if column == name]
        return found or [i for i, column in enumerate(self.header) if normalize(column) == normalize(name)]

    def has(self, name: str) -> bool:
        return bool(self.positions(name))

    def position(self, name: str) -> int:
        """Return the position of the one column of this name, or raise UserError."""
        found = self.positions(name)
        if not found:
            raise UserError(f"{self.where} has no column '{name}'. {suggestion(name, abridged(self.header))}")
        if len(found) > 1:
            raise UserError(f"{self.where} has {len(found)} columns called '{name}'. Rename all but one.")
        return found[0]

    @property
    def keys(self) -> list[str]:
        """The keys of a record: the header, with the column's number added to a name that is blank or repeated."""
        keys: list[str] = []
        for number, name in enumerate(self.header, 1):
            key = name.strip() or f"column_{number}"
            while key in keys:
                key += f"_{number}"
            keys.append(key)
        return keys

    def with_aliases(self, choices: Mapping[str, Sequence[str]]) -> "Table":
        """Return the table with a column renamed to each key: the first of that key's choices which it has."""
        header = list(self.header)
        for alias, names in choices.items():
            header[self.position(next(filter(self.has, names), names[0]))] = alias
        return replace(self, header=header)

    def records(self, *names: str) -> tuple[list[Record], *tuple[list[str], ...]]:
        """Return every row as a dict, and then each of the named columns as text. Issue the notes as warnings."""
        positions, keys = list(map(self.position, names)), self.keys
        records: list[Record] = []
        texts: list[list[str]] = [[] for _ in names]
        for number, values in self.rows(range(len(keys))):
            named = zip(keys, self.header, values, strict=True)
            records.append({key: value for key, name, value in named if name or value != ""})
            for column, name, at in zip(texts, names, positions, strict=True):
                column.append(self.as_text(values[at], name, number))
        for note in self.notes:
            warnings.warn(note, UserWarning, stacklevel=2)
        return records, *texts

    def batches(self, names: Sequence[str]) -> Iterator[tuple[Sequence[int], dict[str, Sequence[str]]]]:
        """Yield the row numbers of each batch of rows, and the named columns as text. A missing value is empty."""
        found = {name: self.positions(name) or [self.position(name)] for name in names}
        copies = [(name, at) for name, positions in found.items() for at in positions[1:]]
        rows = self.rows([*(positions[0] for positions in found.values()), *(at for _, at in copies)])
        while batch := list(islice(rows, ROWS_AT_ONCE)):
            numbers, fields = zip(*batch, strict=True)
            read = list(zip(*fields, strict=True))
            columns: dict[str, Sequence[str]] = dict(zip(found, read, strict=False))
            for (name, _), copy in zip(copies, read[len(found) :], strict=True):
                if copy != columns[name]:
                    count = len(found[name])
                    raise UserError(
                        f"{self.where} has {count} columns called '{name}', which differ. Rename all but one."
                    )
            if self.typed:
                for name, values in columns.items():
                    columns[name] = [self.as_text(value, name, at) for value, at in zip(values, numbers, strict=True)]
            yield numbers, columns

    def as_text(self, value: object, name: str, number: int) -> str:
        if isinstance(value, str):
            return value if value.isascii() else value.encode(errors="replace").decode()
        if isinstance(value, list | tuple | np.ndarray) and len(value) < 2:
            return self.as_text(next(iter(value), None), name, number)
        if isinstance(value, list | tuple | np.ndarray | dict):
            part = next(iter(value), "") if isinstance(value, dict) else 0
            raise UserError(
                f"{self.where}, {self.row_word} {number}: '{name}' holds several values, and must hold one. Name a "
                f"part of it, such as '{name}.{part}'."
            )
        if isinstance(value, bytes):
            return value.decode(errors="backslashreplace")
        return "" if value is None or value != value else str(value)


class Locations(NamedTuple):
    """The file and the line of each row, for messages."""

    tables: Sequence[Table]
    """One table, or the pool's and then the test's."""
    table_index: NDArray[np.int8]
    numbers: Indices

    @property
    def for_test(self) -> NDArray[np.bool_] | None:
        """Whether each row is from the test's table. It is None if there is only one table."""
        return self.table_index == 1 if len(self.tables) > 1 else None

    def of(self, row: int | np.integer) -> str:
        table = self.tables[self.table_index[row]]
        return f"{table.where}, {table.row_word} {self.numbers[row]}"

    def take(self, rows: Indices) -> "Locations":
        return Locations(self.tables, self.table_index[rows], self.numbers[rows])


class Columns(NamedTuple):
    locations: Locations
    texts: dict[str, pa.ChunkedArray]

    def encode(self, name: str, max_characters: int = MAX_CATEGORY_CHARACTERS) -> Column:
        """Return the column dictionary-encoded. Raise UserError for a value that is too long or holds a NUL."""
        encoded = self.texts[name].combine_chunks().dictionary_encode()
        values, codes = encoded.dictionary.to_pylist(), np.from_dlpack(encoded.indices).astype(np.int64)
        for code, value in enumerate(values):
            if len(value) > max_characters:
                fault = f"a value of {len(value):,} characters, and may have {max_characters:,}. Check its quotes"
            elif "\0" in value:  # It would make a class or an id that looks like another.
                fault = "a NUL byte. Remove it"
            else:
                continue
            raise UserError(f"{self.locations.of((codes == code).argmax())}: '{name}' has {fault}.")
        return Column(values, codes)


def read_columns(tables: Sequence[Table], names: Sequence[str], optional: Sequence[str] = ()) -> Columns:
    """Return these columns of one table, or of the pool's and the test's. The pool's may lack the `optional` ones."""
    chunks: dict[str, list[pa.Array]] = {name: [] for name in [*names, *optional]}
    table_index, numbers = array("b"), array("q")
    for index, table in enumerate(tables):
        present = [name for name in chunks if table is tables[-1] or name in names or table.has(name)]
        for batch, columns in table.batches(present):
            numbers.extend(batch)
            table_index.extend([index] * len(batch))
            for name, chunk in chunks.items():
                chunk.append(pa.array(columns.get(name) or [""] * len(batch), pa.large_string()))
        if index not in table_index[-1:]:
            raise UserError(f"{table.where} has a header and no rows.")
    locations = Locations(tables, np.asarray(table_index), np.asarray(numbers))
    return Columns(locations, {name: pa.chunked_array(chunk) for name, chunk in chunks.items()})


def locate_header(
    where: str, candidates: Mapping[tuple[int, str], Sequence[str]], hints: Sequence[str], notes: list[str]
) -> tuple[int, str]:
    """Return the header's line and its separator or sheet. Add a note if a title stands above it.

    `candidates` has the fields of each (line, separator or sheet). The header is the first with the most hinted names.
    """
    widths = {key: sum(bool(name.strip()) for name in names) for key, names in candidates.items()}
    best = max(candidates, key=lambda key: (count_hints(candidates[key], hints), widths[key] > 1))
    if hints and not count_hints(candidates[best], hints):
        _check_has_header(where, [fields for key, fields in candidates.items() if key[1] == best[1] and any(fields)])
    above = [key for key in candidates if key[1] == best[1] and key[0] < best[0]]
    # One hinted name alone may be a value in a row. A title has fewer fields than the header, and few lines.
    wide = [key for key in above if widths[key] >= widths[best]]
    if count_hints(candidates[best], hints) < 2:
        best = wide[0] if len(wide) > (2 if widths[best] == 1 else 0) else best
    elif len(wide) > 2:
        raise UserError(f"{where} has {len(wide)} rows above its header, as if that was sorted in. Move it to the top.")
    titles = sum(key < best and any(candidates[key]) for key in above)
    if titles:
        notes.append(f"Lines above the header of {where}, which are taken for a title: {titles}.")
    return best


def _check_has_header(where: str, rows: Sequence[Sequence[str]]) -> None:
    """Refuse a table whose first row has a number, a sentence or a value that recurs below it, as most rows do."""
    first, *others = rows or [[]]
    is_data = re.compile(r"^[-+]?[\d.]+( |$)|[.!?]$").search
    recurs = any(name and name == value for row in others for name, value in zip(first, row, strict=False))
    if recurs or sum(any(map(is_data, row)) for row in rows[:3]) == 3:
        raise UserError(
            f"{where} has none of the columns that were named. The file seems to have no header. Line 1 is "
            f"'{', '.join(first)[:80]}'. Add a line that names the columns, or use those names."
        )


def count_hints(header: Sequence[str], hints: Sequence[str]) -> int:
    return len(set(map(normalize, hints)) & set(map(normalize, header)))


def unescaped(field: str) -> str:
    """Drop the apostrophe that keeps a spreadsheet from running a field. ReBE's CSV files have it too."""
    return FORMULA_ESCAPE.sub("", field)


def is_repeated_header(where: str, header: Sequence[str], fields: Sequence[str]) -> bool:
    """Return whether a row is the header again, as it is where files were joined."""
    first, second = list(map(normalize, header)), list(map(normalize, fields))
    if first != second and sorted(first) == sorted(second):
        raise UserError(f"{where} is a second header, in another order. Use one order.")
    return first == second


def with_nested_fields(table: Table, names: Sequence[str]) -> Table:
    """Return the table with a column for each of these names that is a dotted path into one of its own."""
    paths = {}
    for name in dict.fromkeys(names):
        column, *keys = name.split(".")
        if table.typed and keys and "=" not in name and not table.has(name) and table.has(column):
            values = [fields[0] for _, fields in islice(table.rows([table.position(column)]), BATCH_ROWS)]
            for depth, key in enumerate(keys):
                known = [str(key) for value in values[:10] if isinstance(value, dict) for key in value]
                values = [_part(value, key) for value in values]
                if all(value is None for value in values):
                    parent = ".".join([column, *keys[:depth]])
                    advice = suggestion(key, abridged(list(dict.fromkeys(known)))) if known else ""
                    raise UserError(f"In {table.where}, '{parent}' has no '{key}'. {advice}".strip())
            paths[name] = table.position(column), keys
    if not paths:
        return table
    sources = [*((at, []) for at in range(len(table.header))), *paths.values()]

    def rows(positions: Sequence[int]) -> Rows:
        for number, fields in table.rows([sources[at][0] for at in positions]):
            yield number, [reduce(_part, sources[at][1], field) for at, field in zip(positions, fields, strict=True)]

    return replace(table, header=[*table.header, *paths], rows=rows)


def _part(value: Any, key: str) -> Any:
    if isinstance(value, dict):
        return value.get(key)
    listed = isinstance(value, list | tuple | np.ndarray) and key.isdecimal() and int(key) < len(value)
    return value[int(key)] if listed else None


def readings(condition: str) -> list[tuple[str, str, str]]:
    """Return each way to read COL=VALUE or COL!=VALUE as a column, an operator and a value. Either may hold a sign."""
    found = [
        (condition[: sign.start()].strip(), sign[0], condition[sign.end() :].removeprefix("="))
        for sign in islice(OPERATOR.finditer(condition, 1), 10)
    ]
    if not found:
        raise UserError(f"The condition '{condition[:80]}' must be COL=VALUE or COL!=VALUE.")
    return found


def filtered(table: Table, where: Sequence[str]) -> Table:
    """Return the rows that meet the conditions on every column. Of several values after '=', a row needs any one."""
    if not where:
        return table
    conditions = [max(readings(condition), key=lambda reading: table.has(reading[0])) for condition in where]
    names = list(dict.fromkeys(name for name, _, _ in conditions))
    keys: dict[tuple[str, str], set[str]] = defaultdict(set)
    for name, operator, value in conditions:
        keys[name, operator].add(key_of(value))
    tested = list(map(table.position, names))
    said = " and ".join(map("".join, conditions))

    def rows(positions: Sequence[int]) -> Rows:
        seen: dict[str, dict[str, str]] = {name: {} for name in names}

        @cache
        def meets(name: str, value: str) -> bool:
            key = key_of(value)
            seen[name][key] = value
            return key not in keys[name, "!="] and (key in keys[name, "="] or not keys[name, "="])

        kept = total = 0
        for number, fields in table.rows([*tested, *positions]):
            total += 1
            met = [meets(name, table.as_text(field, name, number)) for name, field in zip(names, fields, strict=False)]
            if all(met):
                kept += 1
                yield number, fields[len(tested) :]
        for name, operator, value in conditions:
            if operator == "=" and total and key_of(value) not in seen[name]:
                advice = suggestion(value, abridged(list(seen[name].values())))
                raise UserError(f"No row of {table.where} has '{value[:40]}' for {name}. {advice}")
        if total and not kept:
            raise UserError(f"No row of {table.where} has {said}.")
        table.notes.append(f"Rows of {table.where} left out, for {said}: {total - kept:,} of {total:,}.")

    return replace(table, rows=rows)
