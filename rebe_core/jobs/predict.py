"""Classifying a file's texts with an adapter."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rebe_core.debias.adapter import load_adapter
from rebe_core.errors import UserError, first_line
from rebe_core.fileio.atomic import check_writable, csv_bytes, parquet_bytes, write_bytes
from rebe_core.fileio.opening import is_parquet, read_records
from rebe_core.fileio.table import Record
from rebe_core.progress import Progress

PREDICTION = "prediction"


def predict(
    adapter: str | Path,
    file: str | Path,
    out: str | Path,
    *,
    text: str | None = None,
    model: str | Path | None = None,
    device: str = "auto",
    trust_remote_code: bool = False,
    progress: bool = True,
) -> list[str | None]:
    """Write the file's rows to `out` with a prediction and each label's score. Returns the predictions.

    `text` names the column to classify, if it is not called 'text'. A row with no text has no prediction.
    """
    source, target = Path(file).expanduser(), Path(out).expanduser()
    labels = load_adapter(adapter).card.labels
    if target.suffix.lower() not in WRITERS:
        raise UserError(f"The name of the output must end in {', '.join(WRITERS)}, which '{out}' does not.")
    if target.resolve() == source.resolve():
        raise UserError(f"The output would replace {file}. Choose another --out.")
    records, texts = read_records(source, text)
    if not any(map(str.strip, texts)):
        raise UserError(f"{file} has no text to classify.")
    names = list(dict.fromkeys(name for record in records for name in record))
    added = [PREDICTION, *(f"score_{label}" for label in labels)]
    if taken := [name for name in names if name.casefold() in map(str.casefold, added)]:
        raise UserError(f"{file} has a column '{taken[0]}' already, and the output needs that name. Rename it.")
    records = [dict.fromkeys(names) | record | dict.fromkeys(added) for record in records]
    write = WRITERS[target.suffix.lower()]
    if write is _parquet and is_parquet(source):
        write = partial(_parquet_beside, source, added)
    write(records)  # What cannot be written is better found before the model has worked.
    check_writable(target)

    from rebe_core.jobs.classifier import TunedModel

    with Progress(progress) as bar:
        bar.stage("Loading the model")
        tuned = TunedModel(adapter, model, device, trust_remote_code)
        wanted = {row: query for row, query in enumerate(texts, 1) if query.strip()}
        for row, (label, scores) in zip(wanted, tuned.classify(wanted), strict=True):
            records[row - 1] |= dict(zip(added, [label, *scores.values()], strict=True))
            bar.status(f"Classified {row:,} of {len(texts):,} rows")
    write_bytes(target, write(records))
    return [record[PREDICTION] for record in records]


def _json_lines(records: Sequence[Record]) -> bytes:
    lines = (json.dumps(record, ensure_ascii=False, default=str) + "\n" for record in records)
    return "".join(lines).encode(errors="backslashreplace")


def _parquet(records: Sequence[Record]) -> bytes:
    try:
        return parquet_bytes(pa.Table.from_pylist(records))
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise UserError(f"These rows cannot be saved as Parquet: {first_line(error)}. Write .jsonl or .csv.") from error


def _parquet_beside(source: Path, added: Sequence[str], records: Sequence[Record]) -> bytes:
    """Return the source with the added columns, so that its own columns keep their types."""
    table = pq.read_table(source)
    for name in added:
        table = table.append_column(name, pa.array(record[name] for record in records))
    return parquet_bytes(table)


WRITERS: dict[str, Any] = {".csv": csv_bytes, ".jsonl": _json_lines, ".parquet": _parquet}
