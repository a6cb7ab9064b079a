"""A table that has been opened. Its header is known, and its rows are read when they are asked for."""

import re
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rebe_core.errors import UserError
from rebe_core.fileio import headers
from rebe_core.hashing import Indices

if TYPE_CHECKING:
    import pyarrow as pa

ROWS_AT_ONCE = 8192
FORMULA_MARK = re.compile("^'(?=[-=+@])")
"""What keeps a spreadsheet from running a field of a CSV file. ReBE's own have it too."""

Record = dict[str, Any]
Rows = Iterator[tuple[int, Sequence[Any]]]
"""Each row's place in the file, and its fields."""


class Contents(NamedTuple):
    columns: dict[str, "pa.ChunkedArray"]
    """As text. A missing value is empty."""
    places: Indices


@dataclass(frozen=True, kw_only=True)
class Table:
    where: str
    header: list[str]
    rows: Callable[[Sequence[int] | None], Rows]
    """With the fields at these positions, or with all."""
    place: str = "line"
    """What a row's place is counted in."""
    typed: bool = True
    """Fields may be other things than text. Those of delimited text and of workbooks come as text."""
    notes: list[str] = field(default_factory=list)

    def has(self, name: str) -> bool:
        return headers.find(self.where, self.header, name) is not None

    def with_aliases(self, choices: Mapping[str, Sequence[str]]) -> "Table":
        """Each key becomes the name of the first of its choices that is a column."""
        header = list(self.header)
        for alias, names in choices.items():
            header[headers.position(self.where, self.header, next(filter(self.has, names), names[0]))] = alias
        return replace(self, header=header)

    def at(self, place: int) -> str:
        return f"{self.where}, {self.place} {place}"

    def read(self, names: Sequence[str]) -> Contents:
        import pyarrow as pa

        rows = self.rows([headers.position(self.where, self.header, name) for name in names])
        chunks: list[list[pa.Array]] = [[] for _ in names]
        places = array("q")
        while batch := list(islice(rows, ROWS_AT_ONCE)):
            numbers, fields = zip(*batch, strict=True)
            places.extend(numbers)
            for chunk, name, values in zip(chunks, names, zip(*fields, strict=True), strict=True):
                if self.typed:
                    values = tuple(self.as_text(one, name, number) for one, number in zip(values, numbers, strict=True))
                elif "\0'" in "\0" + "\0".join(values):  # A quick look, since the mark is rare.
                    values = tuple(FORMULA_MARK.sub("", one) for one in values)
                chunk.append(pa.array(values, pa.large_string()))
        columns = {name: pa.chunked_array(chunk, pa.large_string()) for name, chunk in zip(names, chunks, strict=True)}
        return Contents(columns, np.asarray(places))

    def records(self, text: str) -> tuple[list[Record], list[str]]:
        """Every row whole, and its value in the column `text`."""
        at, keys = headers.position(self.where, self.header, text), headers.distinct(self.header)
        records, texts = [], []
        for place, fields in self.rows(None):
            plain = fields if self.typed else [FORMULA_MARK.sub("", one) for one in fields]
            named = zip(keys, self.header, plain, strict=False)
            records.append({key: value for key, name, value in named if name or value != ""})
            texts.append(self.as_text(plain[at], text, place))
        return records, texts

    def as_text(self, value: object, name: str, place: int) -> str:
        if isinstance(value, str):
            return value if value.isascii() else value.encode(errors="replace").decode()
        if isinstance(value, list | dict):
            raise UserError(f"{self.at(place)}: '{name}' holds several values, and must hold one.")
        if isinstance(value, bytes):
            return value.decode(errors="backslashreplace")
        return "" if value is None or value != value else str(value)


def repeats_header(header: Sequence[str], fields: Sequence[str], where: str) -> bool:
    """A header comes again where files were joined."""
    ours, theirs = list(map(headers.plain, header)), list(map(headers.plain, fields))
    if ours != theirs and sorted(ours) == sorted(theirs):
        raise UserError(f"{where} is a second header, in another order. Use one order.")
    return ours == theirs
