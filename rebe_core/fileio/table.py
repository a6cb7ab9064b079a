"""An opened table, whose header is known, and the two ways to read its rows: as records or as columns."""

import re
import warnings
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rebe_core.errors import UserError
from rebe_core.fileio import headers
from rebe_core.fileio.atomic import FORMULA
from rebe_core.fileio.categories import MAX_CATEGORY_CHARACTERS, Column
from rebe_core.hashing import Indices

BATCH_ROWS = 8192
ROWS_AT_ONCE = 256
"""More rows than this, held as Python lists, would set off the garbage collector again and again."""
FORMULA_ESCAPE = re.compile(f"^'(?={FORMULA.pattern})")
"""The apostrophe that keeps a spreadsheet from running a field. ReBE's CSV files have it too."""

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

    def has(self, name: str) -> bool:
        return bool(headers.find_all(self.header, name))

    def position(self, name: str) -> int:
        return headers.position(self.where, self.header, name)

    def with_aliases(self, choices: Mapping[str, Sequence[str]]) -> "Table":
        """Return the table with a column renamed to each key: the first of that key's choices which it has."""
        header = list(self.header)
        for alias, names in choices.items():
            header[self.position(next(filter(self.has, names), names[0]))] = alias
        return replace(self, header=header)

    def records(self, *names: str) -> tuple[list[Record], *tuple[list[str], ...]]:
        """Return every row as a dict, and then each of the named columns as text. Issue the notes as warnings."""
        positions, keys = list(map(self.position, names)), headers.unique_names(self.header)
        records: list[Record] = []
        texts: list[list[str]] = [[] for _ in names]
        for number, fields in self.rows(range(len(keys))):
            values = fields if self.typed else [FORMULA_ESCAPE.sub("", value) for value in fields]
            named = zip(keys, self.header, values, strict=True)
            records.append({key: value for key, name, value in named if name or value != ""})
            for column, name, at in zip(texts, names, positions, strict=True):
                column.append(self.as_text(values[at], name, number))
        for note in self.notes:
            warnings.warn(note, UserWarning, stacklevel=2)
        return records, *texts

    def batches(self, names: Sequence[str]) -> Iterator[tuple[Sequence[int], dict[str, Sequence[str]]]]:
        """Yield the row numbers of each batch of rows, and the named columns as text. A missing value is empty."""
        found = {name: headers.find_all(self.header, name) or [self.position(name)] for name in names}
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
            for name, values in columns.items():
                if self.typed:
                    columns[name] = [self.as_text(value, name, at) for value, at in zip(values, numbers, strict=True)]
                elif "\0'" in "\0" + "\0".join(values):  # A quick look, since the escape is rare.
                    columns[name] = [FORMULA_ESCAPE.sub("", value) for value in values]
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
        """Return the column dictionary-encoded. Raise UserError if a value is longer than `max_characters`."""
        encoded = self.texts[name].combine_chunks().dictionary_encode()
        values, codes = encoded.dictionary.to_pylist(), np.from_dlpack(encoded.indices).astype(np.int64)
        if len(longest := max(values, key=len, default="")) > max_characters:
            raise UserError(
                f"{self.locations.of((codes == values.index(longest)).argmax())}: '{name}' has a value of "
                f"{len(longest):,} characters, and may have {max_characters:,}. Check the column and its quotes."
            )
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
