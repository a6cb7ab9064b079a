"""A corpus with demographic attributes, and its rows as the arrays that the statistics take."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rebe_core.fairness.metrics import Array, Codes
from rebe_core.fairness.sample import Attribute, Sample, Scheme
from rebe_core.hashing import digest, digest_arrays, seed_of
from rebe_core.wording import tally

if TYPE_CHECKING:  # An audit runs without the libraries that twins need.
    from rebe_core.data.attributes import attribute as tables

ID_COLUMNS = ("set_id", "wording_id", "person", "cluster_id", "source_row")
"""The columns that are stored with the predictions, if a task has them."""
Mask = NDArray[np.bool_]


class Sides(NamedTuple):
    """For each row, whether it may be in a pool or validation set, and whether it may be tested."""

    pool: Mask
    test: Mask


class MadeTwins(NamedTuple):
    """What is known of each row of a task whose twins ReBE made."""

    edited: Mask
    leads_set: Mask
    """Whether it stands for its set in a split: the text as it was written, or if the set lacks that, one twin."""
    leads_text: Mask
    """Whether it is the one such row of its text that may enter a pool."""
    source_hash: Codes
    """The `text_hash` of the text that it was made from."""
    names_for_pool: Mask
    names_for_test: Mask
    """With `hold_out_names`, whether its set's names allow it in a pool, and in the test."""


@dataclass(frozen=True, kw_only=True)
class FileMetadata:
    """What it takes to split a task that came from a file. Each array has an entry for each row."""

    fingerprint: str
    text_ids: Codes
    units: Codes
    """A number that is equal for rows which share a text, a set or a cluster."""
    sets: Codes | None
    strata: NDArray[np.int32]
    """[rows, attributes + 1]: the number of each (attribute, group, label) that a row is in, or -1."""
    grouped: Mask
    """Whether the row has a group for some attribute."""
    for_test: Mask | None
    """Whether the row is from the test's file. It is None if there is only one file."""
    clustered: bool
    max_characters: int | None
    twins: MadeTwins | None = None


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str
    labels: tuple[str, ...]
    labelled: bool = True
    """Whether its rows have true labels. If not, `labels` are the possible answers, and the column is null."""
    scale: bool = False
    """Whether the answer is a number, whose whole steps are the labels."""
    groups: dict[str, tuple[str, ...]]
    """Each attribute's groups, such as gender: (female, male)."""
    varied: dict[str, tuple["tables.Attribute", ...]] = field(default_factory=dict)
    """For an attribute whose twins ReBE made, the tables that it used."""
    rows: pa.Table
    """`row_id` (the position), `text`, `label`, a column per attribute, `combination`, and some of ID_COLUMNS."""
    text_columns: tuple[str, ...] = ("text",)
    """The names that a template may use for the text or, if there are several, for its parts."""
    other_columns: tuple[str, ...] = ()
    """All of the file's columns, to refuse a template that names one which is not a part of the text."""
    instruction: str
    template: str
    content_free: "Task | None" = None
    """Rows that name a person and give no label away, which show the model's native bias."""
    origin: FileMetadata | None = None
    allowed: Sides | None = None
    """The rows of each side, if some are barred: made twins from the pool, or some persons from one side."""
    notes: list[str] = field(default_factory=list)
    _columns: dict[str, NDArray[Any]] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def has_sets(self) -> bool:
        return "set_id" in self.rows.column_names

    @cached_property
    def sides(self) -> Sides:
        labelled = self.rows["label"].is_valid().to_numpy()
        return self.allowed or Sides(labelled, labelled)

    @property
    def has_made_twins(self) -> bool:
        return "edited" in self.rows.column_names and "edited" not in self.groups

    def tallies(self) -> list[str]:
        """Return a line for the labels and for each attribute, with the rows of each value."""
        lines = []
        for name in ["label"] * self.labelled + [*self.groups]:
            counts = {row["values"]: row["counts"] for row in self.rows[name].drop_null().value_counts().to_pylist()}
            title = "Labels" if name == "label" else f"Groups of {name}"
            lines.append(f"{title}{', twins included' if self.has_made_twins else ''}: {tally(counts)}.")
        return lines

    def only(self, sides: Sides) -> "Task":
        """Return the task with each side narrowed to these rows."""
        return replace(self, allowed=Sides(*(now & then for now, then in zip(sides, self.sides, strict=True))))

    def with_rows(self, texts: Sequence[str], labels: Sequence[str | None]) -> "Task":
        """Return the task with further rows, which have no group and are on neither side."""
        columns = {"row_id": len(self.rows) + np.arange(len(texts)), "text": texts, "label": labels}
        added = pa.table(columns, pa.schema([self.rows.schema.field(name) for name in columns]))
        allowed = Sides(*(np.pad(side, (0, len(texts))) for side in self.sides))
        return replace(self, rows=pa.concat_tables([self.rows, added], promote_options="default"), allowed=allowed)

    def column(self, name: str) -> NDArray[Any]:
        if name not in self._columns:
            self._columns[name] = self.rows[name].to_numpy()
        return self._columns[name]

    def take(self, rows: Sequence[int] | Codes) -> pa.Table:
        return self.rows.take(np.asarray(rows, np.int64))

    def digest(self, rows: Sequence[int] | Codes) -> str:
        """Return a digest that changes if any of these rows does."""
        rows = np.asarray(rows, np.int64)
        if self.origin is None:
            return digest({name: self.column(name)[rows].tolist() for name in self.rows.column_names})
        return digest(self.origin.fingerprint, digest_arrays({"rows": rows}))

    @cached_property
    def combination_rows(self) -> dict[str, Codes]:
        names = self.column("combination")
        return {name: np.flatnonzero(names == name) for name in dict.fromkeys(names)}

    @cached_property
    def combination_sets(self) -> dict[tuple[str, int], Codes]:
        """The rows of the matched sets of each (combination, size of a set), as [sets, size]."""
        rows_of, sets = defaultdict(list), defaultdict(list)
        for row, key in enumerate(zip(self.column("combination"), self.column("set_id"), strict=True)):
            rows_of[key].append(row)
        for (combination, _), rows in rows_of.items():
            sets[combination, len(rows)].append(rows)
        return {key: np.array(rows) for key, rows in sets.items()}

    @cached_property
    def texts(self) -> "StringColumn":
        return StringColumn(self.rows["text"])

    @cached_property
    def row_labels(self) -> "StringColumn":
        return StringColumn(self.rows["label"])


class StringColumn(Sequence[str]):
    """An Arrow column as a sequence of strings. As a list, a large corpus would take its size again in memory."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        self._column = column

    def __len__(self) -> int:
        return len(self._column)

    def __getitem__(self, at: Any) -> Any:
        return self._column[at].to_pylist() if isinstance(at, slice) else self._column[int(at)].as_py()


def attributes_of(groups_by_attribute: Mapping[str, list[str]], table: pa.Table) -> dict[str, Attribute]:
    return {name: Attribute(groups, codes(table[name], groups)) for name, groups in groups_by_attribute.items()}


def codes(column: pa.ChunkedArray, names: Sequence[str]) -> Codes:
    """Return each value's position in `names`, and -1 for a row without a value."""
    return pc.index_in(column.cast(pa.string()), pa.array(names)).fill_null(-1).to_numpy().astype(np.int64)


def label_scores(predictions: pa.Table) -> Array:
    """Return the stored scores, as [rows, labels]. A censored one is NaN."""
    return np.stack([column.to_numpy() for column in predictions["scores"].flatten()], axis=1)


def rows_sample(table: pa.Table, labels: Sequence[str], scheme: Scheme, row: Codes) -> Sample:
    """Return a task's rows as a sample with no attribute chosen and no predictions yet."""
    ids = {name: _ids(table[name]) for name in {"set_id", "wording_id", "cluster_id", "person"} & {*table.column_names}}
    nobody, labelled = np.zeros(len(table), np.int64), not table["label"].null_count
    return Sample(
        n_groups=1,
        n_labels=len(labels) + (not labelled),
        labelled=labelled,
        scheme=scheme,
        group=nobody,
        others=nobody,
        label=codes(table["label"], labels) if labelled else nobody + len(labels),
        prediction=nobody,
        row=row,
        cluster=ids["cluster_id" if "cluster_id" in ids else "wording_id"],
        wording=ids.get("wording_id", ids.get("set_id")),
        matched_set=ids["set_id"] if scheme == "within-set" else None,
        person=ids.get("person"),
        person_names={_number(name): name for name in table["person"].unique().to_pylist()} if "person" in ids else {},
        edited=table["edited"].to_numpy() if pa.field("edited", pa.bool_()) in list(table.schema) else None,
        # A bundled wording's id is that of its template and emotion word, with a suffix.
        source=None if "cluster_id" in ids else _ids(pc.replace_substring_regex(table["wording_id"], r"-w\d+$", "")),
    )


def _ids(column: pa.ChunkedArray) -> Codes:
    """Return a number for each id that does not depend on which other cells the sweep has."""
    names = column.unique().to_pylist()
    return np.array(list(map(_number, names)))[codes(column, names)]


@lru_cache(2**16)
def _number(name: str) -> int:
    return seed_of(name) >> 1
