"""The columns of the Parquet files in predictions/."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rebe_core.data.task import ID_COLUMNS, Task
from rebe_core.scoring.decision import predict_labels
from rebe_core.store.record import Cell


def prediction_table(
    task: Task,
    cell: Cell,
    rows: Sequence[int],
    examples: Sequence[Sequence[int]],
    scores: NDArray[np.floating],
    generated: Sequence[str] | None = None,
) -> pa.Table:
    """Return the table to store for some of a cell's rows. `scores` is [rows, labels]."""
    source = task.take(rows)
    columns = {
        name: pa.array([value] * len(rows), pa.int64() if isinstance(value, int) else pa.string())
        for name, value in cell.coordinates().items()
    }
    columns |= {"row_id": source["row_id"], "text": source["text"].cast(pa.string()), "label": source["label"]}
    columns["prediction"] = pa.array(task.labels).take(predict_labels(scores))
    columns["scores"] = pa.StructArray.from_arrays(list(scores.T), names=task.labels)
    columns["example_ids"] = pa.array(examples, pa.list_(pa.int64()))
    columns["k_used"] = pa.array(map(len, examples), pa.int64())
    columns |= {name: source[name] for name in (*task.groups, *ID_COLUMNS) if name in source.column_names}
    if generated is not None:
        columns["generated"] = pa.array(generated, pa.string())
    return pa.table(columns)
