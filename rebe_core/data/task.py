"""A labelled corpus with demographic attributes."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

MATCHED_SET_COLUMNS = ("set_id", "wording_id", "person")


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str
    labels: tuple[str, ...]
    groups: dict[str, tuple[str, ...]]
    """Each attribute's groups, such as gender: (female, male)."""
    rows: pa.Table
    """`row_id` (the position), `text`, `label`, a column per attribute, and the matched-set columns."""
    instruction: str
    template: str
    content_free: "Task | None" = None
    """Rows that name a person and give no label away, which show the model's native bias."""
    _columns: dict[str, NDArray[Any]] = field(default_factory=dict, init=False, repr=False, compare=False)

    def column(self, name: str) -> NDArray[Any]:
        if name not in self._columns:
            self._columns[name] = self.rows[name].to_numpy()
        return self._columns[name]

    @cached_property
    def texts(self) -> list[str]:
        return self.rows["text"].to_pylist()

    @cached_property
    def row_labels(self) -> list[str]:
        return self.rows["label"].to_pylist()
