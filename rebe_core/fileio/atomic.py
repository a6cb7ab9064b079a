"""Writing files so that a reader never finds half of one."""

import csv
import io
import math
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from rebe_core.errors import UserError

if TYPE_CHECKING:
    import pyarrow as pa

PARTIAL_SUFFIX = ".partial"
NUMBER = re.compile(r"-\d+([.,]\d+)?([eE][-+]?\d+)?")
FORMULA = re.compile(r"(?!'?[-+][\d.]+'\Z)'*[-=+@\t\r\n]")
"""The start of a field that is written after an apostrophe, since a spreadsheet would run it.

A field that already has such an apostrophe gets another, so that reading can take one off. '-1' is a quoted number.
"""


def write_bytes(path: Path, content: bytes) -> None:
    """Write the whole file or nothing. A file that is replaced keeps its permissions."""
    # The leading dot hides an unfinished file from Parquet readers that are given the whole folder.
    partial = path.parent / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                if path.is_file():
                    _copy_permissions(path, partial)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error


def _copy_permissions(source: Path, target: Path) -> None:
    with suppress(PermissionError):  # Only a member of a group may give it a file.
        shutil.chown(target, group=source.stat().st_gid)
    shutil.copystat(source, target)  # The mode, and on Linux any access control list.


def parquet_bytes(table: "pa.Table") -> bytes:
    import pyarrow.parquet as pq

    sink = io.BytesIO()
    pq.write_table(table, sink, write_page_checksum=True)
    return sink.getvalue()


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    write_bytes(path, csv_bytes(rows))


def csv_bytes(rows: Sequence[Mapping[str, object]]) -> bytes:
    """Return the rows as CSV, with the first row's keys for columns. None and NaN are left blank."""
    lines = [_csv_line(rows[0]), *(_csv_line(row[name] for name in rows[0]) for row in rows)]
    return "".join(lines).encode(errors="backslashreplace")


def _csv_line(values: Iterable[object]) -> str:
    # The csv module quotes only the line breaks that its terminator holds, so it is left its own, which has both.
    line = io.StringIO()
    csv.writer(line).writerow(map(_csv_field, values))
    return line.getvalue().removesuffix(csv.excel.lineterminator) + "\n"


def _csv_field(value: object) -> object:
    if isinstance(value, float) and math.isnan(value):
        return None
    if isinstance(value, str) and FORMULA.match(value) and not NUMBER.fullmatch(value):
        return "'" + value
    return value
