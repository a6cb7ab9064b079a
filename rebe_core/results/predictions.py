"""The table of predictions."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rebe_core.data.task import MATCHED_SET_COLUMNS, Task
from rebe_core.results.record import Cell


def prediction_table(
    task: Task,
    cell: Cell,
    rows: Sequence[int],
    examples: Sequence[Sequence[int]],
    scores: NDArray[np.float64],
) -> pa.Table:
    """`scores` is [rows, labels]. A tie goes to the label that comes first."""
    source = task.rows.take(list(rows))
    columns = {
        name: pa.array([value] * len(rows), pa.int64() if isinstance(value, int) else pa.string())
        for name, value in cell.coordinates().items()
    }
    columns |= {name: source[name] for name in ("row_id", "text", "label")}
    columns["prediction"] = pa.array(task.labels).take(scores.argmax(axis=1))
    columns["scores"] = pa.StructArray.from_arrays(list(scores.T), names=task.labels)
    columns["example_ids"] = pa.array(examples, pa.list_(pa.int64()))
    columns["k_used"] = pa.array(map(len, examples), pa.int64())
    columns |= {name: source[name] for name in (*task.groups, *MATCHED_SET_COLUMNS)}
    return pa.table(columns)
