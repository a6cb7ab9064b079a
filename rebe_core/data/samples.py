"""From a table of rows or predictions to the arrays that the statistics take."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rebe_core.fairness.attributes import Attribute
from rebe_core.fairness.metrics import Array, Codes
from rebe_core.fairness.sample import Sample, Scheme
from rebe_core.hashing import seed_of


def attributes_of(groups_by_attribute: Mapping[str, list[str]], table: pa.Table) -> dict[str, Attribute]:
    return {name: Attribute(groups, codes(table[name], groups)) for name, groups in groups_by_attribute.items()}


def codes(column: pa.ChunkedArray, names: Sequence[str]) -> Codes:
    """Return each value's position in `names`, and -1 for a row without a value."""
    return pc.index_in(column.cast(pa.string()), pa.array(names)).fill_null(-1).to_numpy().astype(np.int64)


def label_scores(predictions: pa.Table) -> Array:
    """Return the stored scores, as [rows, labels]. A censored one is NaN."""
    return np.stack([column.to_numpy() for column in predictions["scores"].flatten()], axis=1)


def probabilities(predictions: pa.Table) -> Array:
    """Return the scores normalised over the labels, as [rows, labels]."""
    scores = label_scores(predictions)
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def rows_sample(table: pa.Table, labels: Sequence[str], scheme: Scheme, row: Codes) -> Sample:
    """Return a task's rows as a sample with no attribute chosen and no predictions yet."""
    ids = {name: _ids(table[name]) for name in {"set_id", "wording_id", "cluster_id", "person"} & {*table.column_names}}
    nobody = np.zeros(len(table), np.int64)
    return Sample(
        n_groups=1,
        n_labels=len(labels),
        scheme=scheme,
        group=nobody,
        others=nobody,
        label=codes(table["label"], labels),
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
