"""What a reader hands on: a file's columns, coded, with each row's place."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rebe_core.data.task import Task
from rebe_core.errors import UserError
from rebe_core.fairness.attributes import Attribute
from rebe_core.fairness.metrics import Codes
from rebe_core.fileio.categories import column_of, identifiers
from rebe_core.fileio.table import Table


class Places(NamedTuple):
    """Where each row stands: in one file, or in the pool's or the test's."""

    files: tuple[str, ...]
    """The start of a message about a place in each, such as 'a.csv, line'."""
    numbers: Codes
    for_test: NDArray[np.bool_] | None

    def of(self, row: int) -> str:
        return f"{self.files[bool(self.for_test is not None and self.for_test[row])]} {self.numbers[row]}"


@dataclass(kw_only=True)
class Draft:
    """Each array has an entry for each row of the files. A code of -1 is a missing value."""

    name: str
    places: Places
    texts: pa.ChunkedArray
    labels: Attribute
    groups: dict[str, Attribute]
    ids: dict[str, Attribute] = field(default_factory=dict)
    """Some of set_id, cluster_id, wording_id and person."""
    wanted: NDArray[np.bool_] | None = None
    """The rows to keep, where the reader has counted the others itself."""
    instruction: str
    template: str
    max_characters: int | None
    content_free: Task | None = None
    notes: list[str]


class Files(NamedTuple):
    """The rows of one file, or of the pool's and then the test's."""

    places: Places
    columns: dict[str, pa.ChunkedArray]

    def ids(self, name: str, *, across_files: bool = False) -> Attribute:
        names, codes = identifiers(column_of(self.columns[name]))
        if self.places.for_test is None or across_files:
            return Attribute(names, codes)
        # Two files are often each numbered from 1.
        pooled = [f"{one} (pool)" for one in names]
        return Attribute([*names, *pooled], np.where(self.places.for_test | (codes < 0), codes, codes + len(names)))


def read_files(tables: Sequence[Table], needed: Sequence[str], others: Sequence[str]) -> Files:
    """A pool in a file of its own may lack the `others`."""
    names, parts = list(dict.fromkeys([*needed, *others])), []
    for table in tables:
        contents = table.read([one for one in names if table is tables[-1] or one in needed or table.has(one)])
        if not len(contents.places):
            raise UserError(f"{table.where} has a header and no rows.")
        parts.append(contents)

    def chunks(name: str) -> list[pa.Array]:
        blank = pa.scalar("", pa.large_string())
        return [one for of, at in parts for one in (of[name].chunks if name in of else [pa.repeat(blank, len(at))])]

    places = Places(
        files=tuple(f"{table.where}, {table.place}" for table in tables),
        numbers=np.concatenate([part.places for part in parts]),
        for_test=np.repeat([False, True], [len(part.places) for part in parts]) if len(parts) > 1 else None,
    )
    return Files(places, {name: pa.chunked_array(chunks(name)) for name in names})
