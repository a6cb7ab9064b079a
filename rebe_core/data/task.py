"""A labelled corpus with demographic attributes."""

from dataclasses import dataclass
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

    def column(self, name: str) -> NDArray[Any]:
        return self.rows[name].to_numpy()

    @cached_property
    def texts(self) -> list[str]:
        return self.rows["text"].to_pylist()

    @cached_property
    def row_labels(self) -> list[str]:
        return self.rows["label"].to_pylist()
