"""Writing files so that a reader never finds half of one."""

import csv
import io
import math
import os
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from rebe_core.errors import UserError

PARTIAL_SUFFIX = ".partial"


def write_bytes(path: Path, content: bytes) -> None:
    # The leading dot hides an unfinished file from Parquet readers that are given the whole folder.
    partial = path.parent / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """Write rows that share their keys. What is undefined is left blank."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_csv_field(name) for name in rows[0])
    writer.writerows([_csv_field(row[name]) for name in rows[0]] for row in rows)
    write_bytes(path, text.getvalue().encode())


def _csv_field(value: object) -> object:
    if isinstance(value, float) and math.isnan(value):
        return None
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return "'" + value  # A spreadsheet would run it as a formula.
    return value
