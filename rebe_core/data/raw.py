"""What the reader of each layout hands to `assemble`."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rebe_core.data.task import Task
from rebe_core.fairness.attributes import Attribute
from rebe_core.fileio.categories import MAX_TEXT_CHARACTERS, identifiers
from rebe_core.fileio.table import Columns, Locations

POOL_SUFFIX = " (pool)"


@dataclass(kw_only=True)
class RawTask:
    """A task before any row is left out. Each array has an entry for each row of the files."""

    name: str
    locations: Locations
    texts: pa.ChunkedArray
    labels: Attribute
    groups: dict[str, Attribute]
    ids: dict[str, Attribute] = field(default_factory=dict)
    """Some of set_id, cluster_id, wording_id and person."""
    wanted: NDArray[np.bool_] | None = None
    """The rows to keep, if the reader has a note of its own on the others."""
    edited: NDArray[np.bool_] | None = None
    """If twins were added, whether each row is one of them. The texts are then cut already."""
    text_columns: tuple[str, ...] = ("text",)
    other_columns: tuple[str, ...] = ()
    instruction: str
    template: str
    max_characters: int | None
    content_free: Task | None = None
    notes: list[str]


def read_ids(columns: Columns, name: str, *, across_files: bool = False) -> Attribute:
    """Return a column's ids. Those of a pool's file get a suffix, so that no id joins rows of two files."""
    names, codes = identifiers(columns.encode(name, MAX_TEXT_CHARACTERS))
    if (for_test := columns.locations.for_test) is None or across_files:
        return Attribute(names, codes)
    pool_names = [name + POOL_SUFFIX for name in names]
    return Attribute([*names, *pool_names], np.where(for_test | (codes < 0), codes, codes + len(names)))
