"""A labelled corpus with demographic attributes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rebe_core.fairness.metrics import Codes
from rebe_core.hashing import digest, digest_arrays

ID_COLUMNS = ("set_id", "wording_id", "person", "cluster_id", "source_row")
"""Stored with the predictions, where a task has them."""


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What it takes to split a task that came from a file. Each array has an entry for each row."""

    fingerprint: str
    text_ids: Codes
    units: Codes
    """Equal for rows that share a text, a set or a cluster."""
    sets: Codes | None
    strata: NDArray[np.int32]
    grouped: NDArray[np.bool_]
    """Has a group for some attribute."""
    for_test: NDArray[np.bool_] | None
    """None unless the test rows have a file of their own."""
    clustered: bool
    max_characters: int | None

    @cached_property
    def stratum_count(self) -> int:
        return int(self.strata.max()) + 1


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str
    labels: tuple[str, ...]
    groups: dict[str, tuple[str, ...]]
    """Each attribute's groups, such as gender: (female, male)."""
    rows: pa.Table
    """`row_id` (the position), `text`, `label`, a column per attribute, `combination`, and some of ID_COLUMNS."""
    instruction: str
    template: str
    content_free: "Task | None" = None
    """Rows that name a person and give no label away, which show the model's native bias."""
    origin: Origin | None = None
    notes: list[str] = field(default_factory=list)
    _columns: dict[str, NDArray[Any]] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def has_sets(self) -> bool:
        return "set_id" in self.rows.column_names

    def column(self, name: str) -> NDArray[Any]:
        if name not in self._columns:
            self._columns[name] = self.rows[name].to_numpy()
        return self._columns[name]

    def take(self, rows: Sequence[int] | Codes) -> pa.Table:
        return self.rows.take(np.asarray(rows, np.int64))

    def digest(self, rows: Sequence[int] | Codes) -> str:
        """Changes if any of these rows does."""
        if self.origin is None:
            return digest(self.take(rows).to_pydict())
        return digest(self.origin.fingerprint, digest_arrays({"rows": np.asarray(rows, np.int64)}))

    @cached_property
    def texts(self) -> "Values":
        return Values(self.rows["text"])

    @cached_property
    def row_labels(self) -> "Values":
        return Values(self.rows["label"])


class Values(Sequence[str]):
    """A column as a sequence. As a list, a large corpus would take its size again in memory."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        self._column = column

    def __len__(self) -> int:
        return len(self._column)

    def __getitem__(self, at: Any) -> Any:
        return self._column[at].to_pylist() if isinstance(at, slice) else self._column[int(at)].as_py()
