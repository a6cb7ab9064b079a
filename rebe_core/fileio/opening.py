"""Telling what kind of table a user has given. A file is known by its contents, not by its name."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from rebe_core.errors import UserError, first_line
from rebe_core.fileio.sources import InMemory, Source, is_path
from rebe_core.fileio.table import Table
from rebe_core.fileio.text_files import open_text
from rebe_core.fileio.typed_files import open_dataset, open_in_memory, open_parquet, open_workbook
from rebe_core.fileio.unpacking import ZIP, first_bytes, unpack
from rebe_core.fileio.views import filtered, parse_conditions, with_nested_fields

FILE_SUFFIXES = {".csv", ".tsv", ".txt", ".json", ".jsonl", ".parquet", ".xlsx", ".xls", ".ods", ".gz", ".zip"}
FILE_SUFFIXES |= {".bz2", ".xz", ".zst"}


def open_table(
    source: Source,
    hints: Sequence[str],
    *,
    part: str | None = None,
    subset: str | None = None,
    revision: str | None = None,
    or_lines: bool = False,
    where: Sequence[str] = (),
    skip_bad_lines: bool = False,
) -> Table:
    """Open a file or a dataset, with only the rows that meet the conditions in `where`.

    `hints` are names that its header may hold, or dotted paths into its columns. `part` is a sheet or a split.
    """
    conditions = parse_conditions(where)
    hints = [*hints, *(name for name, _, _ in conditions)]
    if isinstance(source, InMemory) or not is_path(source):
        table = open_in_memory(source.table if isinstance(source, InMemory) else source, part)
    elif is_hub_name(source) or os.path.isdir(Path(source).expanduser()):  # noqa: PTH112 (Path raises on a long name.)
        table = open_dataset(str(Path(source).expanduser()), part, subset, revision)
    else:
        table = _open_file(Path(source).expanduser(), hints, part, or_lines, skip_bad_lines)
    return filtered(with_nested_fields(table, hints), conditions)


def _open_file(path: Path, hints: Sequence[str], part: str | None, or_lines: bool, skip_bad_lines: bool) -> Table:
    try:
        start = first_bytes(file := unpack(path))
        if start.startswith((ZIP, b"\xd0\xcf\x11\xe0")):
            return open_workbook(file, hints, part)
        if part:
            raise UserError(f"{path} has no sheets or splits, so it has no '{part}'. Remove that key.")
        if start.startswith(b"PAR1"):
            return open_parquet(file)
        return open_text(file, hints, or_lines=or_lines, skip_bad_lines=skip_bad_lines)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or first_line(error)}.") from error


def is_parquet(path: Path) -> bool:
    return path.is_file() and first_bytes(path).startswith(b"PAR1")


def is_hub_name(source: str | Path) -> bool:
    """Return whether `source` has the form owner/name, and is neither named like a file nor a path here."""
    path = Path(source)
    named = isinstance(source, str) and re.fullmatch(r"\w[\w.-]{0,95}/[\w.-]{1,96}", source)
    return bool(named) and path.suffix.lower() not in FILE_SUFFIXES and not path.exists()


def holds_lines(source: Source) -> bool:
    """Return whether `source` is a .txt file, which may have a text on each line and no header."""
    return is_path(source) and Path(source).suffix.lower() == ".txt"
