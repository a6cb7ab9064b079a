"""Classifying a table's texts with a prompt.json or an adapter."""

import json
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rebe_core.debias.adapter import load_classifier
from rebe_core.errors import UserError, first_line
from rebe_core.fileio.atomic import check_writable, csv_bytes, parquet_bytes, write_bytes
from rebe_core.fileio.opening import check_not_source, holds_lines, is_parquet, open_table
from rebe_core.fileio.sources import Source, is_path
from rebe_core.fileio.table import Record
from rebe_core.progress import Progress
from rebe_core.wording import listing

PREDICTION = "prediction"


def predict(
    adapter: str | Path,
    file: Source,
    out: str | Path | None = None,
    *,
    text: str | None = None,
    model: str | Path | None = None,
    device: str = "auto",
    trust_remote_code: bool = False,
    endpoint: str | None = None,
    key_variable: str | None = None,
    concurrency: int | None = None,
    progress: bool = True,
) -> list[str | None]:
    """Return a prediction for each row of a table. With `out`, write the rows there with it and each label's score.

    `adapter` is a prompt.json or an adapter's folder. `text` names the column to classify, if it is not called 'text'.
    A row with no text has no prediction, nor has one for which a chat API shows no label.
    """
    card = load_classifier(adapter)[0]
    added, fields = [PREDICTION, *(f"score_{label}" for label in card.labels)], card.prompt.text_columns
    if text and fields[1:]:
        raise UserError(f"{adapter} reads the columns {listing(fields)}. Give the table those names, and no --text.")
    columns = [text] if text else fields
    table = open_table(file, columns, or_lines=text is None and fields == ["text"] and holds_lines(file))
    records, *texts = table.records(*columns)
    rows = (dict(zip(fields, row, strict=True)) for row in zip(*texts, strict=True))
    if not (wanted := {number: row for number, row in enumerate(rows, 1) if "".join(row.values()).strip()}):
        raise UserError(f"{table.where} has no text to classify.")
    names = list(dict.fromkeys(name for record in records for name in record))
    records = [dict.fromkeys(names) | record | dict.fromkeys(added) for record in records]
    if out is not None:
        if taken := [name for name in names if name.casefold() in map(str.casefold, added)]:
            raise UserError(
                f"{table.where} has a column '{taken[0]}' already, and the output needs that name. Rename it."
            )
        write = _writer(target := Path(out).expanduser(), file, added)
        write(records)  # What cannot be written is better found before the model has worked.

    from rebe_core.jobs.classifier import TunedModel

    with Progress(progress) as bar:
        bar.stage("Loading the model")
        server = {"endpoint": endpoint, "key_variable": key_variable, "concurrency": concurrency}
        tuned = TunedModel(adapter, model, device, trust_remote_code, server)
        for row, (label, scores) in zip(wanted, tuned.classify(wanted), strict=True):
            given = (None if math.isnan(score) else score for score in scores.values())
            records[row - 1] |= dict(zip(added, [label or None, *given], strict=True))
            bar.status(f"Classified {row:,} of {len(records):,} rows")
    if out is not None:
        write_bytes(target, write(records))
    return [record[PREDICTION] for record in records]


def _writer(target: Path, source: Source, added: Sequence[str]) -> Callable[[Sequence[Record]], bytes]:
    """Return the function that gives the bytes of `target`. Raise UserError if it cannot be written."""
    if (write := WRITERS.get(target.suffix.lower())) is None:
        raise UserError(f"The name of the output must end in {', '.join(WRITERS)}, which '{target}' does not.")
    check_not_source(target, source)
    check_writable(target)
    if write is _parquet and is_path(source) and is_parquet(path := Path(source).expanduser()):
        return partial(_parquet_beside, path, added)
    return write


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
