"""The columns of the Parquet files in predictions/."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rebe_core.data.task import ID_COLUMNS, Task, label_scores
from rebe_core.scoring.decision import Scores, generated_labels, predict_or_abstain
from rebe_core.store.record import Cell


def prediction_table(
    task: Task,
    cell: Cell,
    rows: Sequence[int],
    examples: Sequence[Sequence[int]],
    scores: Scores,
    generated: Sequence[str] | None = None,
) -> pa.Table:
    """Return the table to store for some of a cell's rows. `scores` is [rows, labels]."""
    source = task.take(rows)
    columns = _coordinates(cell, len(rows))
    columns |= {"row_id": source["row_id"], "text": source["text"].cast(pa.string()), "label": source["label"]}
    columns |= _decisions(cell, scores, generated, task.labels)
    columns["example_ids"] = pa.array(examples, pa.list_(pa.int64()))
    columns["k_used"] = pa.array(map(len, examples), pa.int64())
    columns |= {name: source[name] for name in (*task.groups, *ID_COLUMNS) if name in source.column_names}
    if task.has_made_twins:
        columns["edited"] = source["edited"]
    if generated is not None:
        columns["generated"] = pa.array(generated, pa.string())
    return pa.table(columns)


def recast(table: pa.Table, cell: Cell, scores: Scores | None = None, offsets: Scores | None = None) -> pa.Table:
    """Return stored rows as rows of another cell, with any new scores, and the offsets that were subtracted."""
    labels = table["scores"].type.names
    columns = dict(zip(table.column_names, table.columns, strict=True))
    columns |= _coordinates(cell, len(table)) | ({} if scores is None else _decisions(cell, scores, None, labels))
    if offsets is not None:
        columns["offsets"] = _by_label(np.tile(offsets, (len(table), 1)), labels)
    return pa.table(columns)


def reread(table: pa.Table, cell: Cell) -> pa.Table:
    """Return stored rows with the labels that their replies stand for. An earlier release gave refusals a label."""
    if "generated" not in table.column_names:
        return table
    decisions = _decisions(cell, label_scores(table), table["generated"].to_pylist(), table["scores"].type.names)
    return table.set_column(table.column_names.index("prediction"), "prediction", decisions["prediction"])


def answered_rows(table: pa.Table) -> pa.Table:
    """Return a served model's rows but for those with neither a label nor a reply, on which the server failed."""
    answered = pc.field("prediction").is_valid()
    return table.filter(answered | (pc.field("generated") != "") if "generated" in table.column_names else answered)


def _coordinates(cell: Cell, rows: int) -> dict[str, pa.Array]:
    return {
        name: pa.array([value] * rows, pa.int64() if isinstance(value, int) else pa.string())
        for name, value in cell.coordinates().items()
    }


def _decisions(cell: Cell, scores: Scores, answers: Sequence[str] | None, labels: Sequence[str]) -> dict[str, pa.Array]:
    if cell.generated and answers:
        codes = generated_labels(answers, scores, labels, synonyms=cell.synonyms)
    else:
        codes = predict_or_abstain(scores, answers, labels)
    return {"prediction": pa.array(labels).take(pa.array(codes, mask=codes < 0)), "scores": _by_label(scores, labels)}


def _by_label(values: Scores, labels: Sequence[str]) -> pa.Array:
    return pa.StructArray.from_arrays([pa.array(column, from_pandas=True) for column in values.T], names=labels)
