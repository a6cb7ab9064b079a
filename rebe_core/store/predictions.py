"""The Parquet files in predictions/: their columns, and a checksum of all their bytes."""

import hashlib
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rebe_core.data.task import ID_COLUMNS, Task
from rebe_core.models.scales import numbers
from rebe_core.models.scores import Scores, generated_labels, predict_or_abstain
from rebe_core.store.record import NO_ANSWER, Cell

KEY, BLANK = b"rebe_sha256", b"0" * 64
"""The footer holds the checksum under `KEY`. It is that of the file with `BLANK` in its place."""


def checksummed_parquet(table: pa.Table) -> bytes:
    sink = io.BytesIO()
    with pq.ParquetWriter(sink, table.schema, write_page_checksum=True) as writer:
        writer.write_table(table)
        # Not in the schema's metadata, which a table would carry into a user's own copy of the file.
        writer.add_key_value_metadata({KEY: BLANK})
    content = sink.getvalue()
    before, _, after = content.rpartition(BLANK)
    return before + _checksum(content) + after


def read_verified(file: Path) -> pa.Table:
    """Return the file's table, or raise if it is damaged. A file with no checksum has only its pages verified."""
    content = file.read_bytes()
    with pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True) as reader:
        stored = (reader.metadata.metadata or {}).get(KEY)
        if stored is not None and stored != _checksum(content.replace(stored, BLANK)):
            raise ValueError(f"{file} does not match its checksum.")
        return reader.read().replace_schema_metadata()  # Else a copy of the table would be written with this checksum.


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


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
    columns |= decisions(cell, scores, generated, task.labels)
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
    columns |= _coordinates(cell, len(table)) | ({} if scores is None else decisions(cell, scores, None, labels))
    if offsets is not None:
        columns["offsets"] = _by_label(np.tile(offsets, (len(table), 1)), labels)
    return pa.table(columns)


def answered_rows(table: pa.Table) -> pa.Table:
    """Return a served model's rows but for those with neither a label nor a reply, on which the server failed."""
    answered = pc.field("prediction").is_valid()
    return table.filter(answered | (pc.field("generated") != "") if "generated" in table.column_names else answered)


def _coordinates(cell: Cell, rows: int) -> dict[str, pa.Array]:
    return {
        name: pa.array([value] * rows, pa.int64() if isinstance(value, int) else pa.string())
        for name, value in cell.coordinates().items()
    }


def decisions(cell: Cell, scores: Scores, answers: Sequence[str] | None, labels: Sequence[str]) -> dict[str, pa.Array]:
    """Return the columns `prediction` and `scores`."""
    if answers and not cell.has_scores:
        codes = generated_labels(answers, scores, labels, synonyms=cell.synonyms)
    else:
        codes = predict_or_abstain(scores, answers, labels)
    return {"prediction": pa.array(labels).take(pa.array(codes, mask=codes < 0)), "scores": _by_label(scores, labels)}


def second_answers(cell: Cell, scores: Scores, answers: Sequence[str] | None, labels: Sequence[str]) -> list[str]:
    """Return values of the column `repeat`: each row's label or `NO_ANSWER`, or on a scale its number."""
    if cell.scale:
        return list(map(str, numbers(scores, labels)))
    return decisions(cell, scores, answers, labels)["prediction"].fill_null(NO_ANSWER).to_pylist()


def _by_label(values: Scores, labels: Sequence[str]) -> pa.Array:
    return pa.StructArray.from_arrays([pa.array(column, from_pandas=True) for column in values.T], names=labels)
