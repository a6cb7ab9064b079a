"""Opening what a user gives as a table. A file is known by its contents, not by its name."""

import logging
import lzma
import os
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from rebe_core.errors import UserError, first_line, suggestion
from rebe_core.fileio.sources import File, InMemory, Source, is_path
from rebe_core.fileio.table import (
    BATCH_ROWS,
    HEADER_WITHIN_LINES,
    Rows,
    Table,
    count_hints,
    filtered,
    is_repeated_header,
    locate_header,
    readings,
    unescaped,
    with_nested_fields,
)
from rebe_core.fileio.text_files import open_text, refuse_part
from rebe_core.process_settings import log_level
from rebe_core.wording import listing

FILE_SUFFIX = re.compile(r"\.(csv|tsv|txt|jsonl?|parquet|xlsx?|ods|gz|zip|bz2|xz|zst)", re.IGNORECASE)
CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"} | {b"BZh%d1AY" % level: "bz2" for level in range(1, 10)}
"""Arrow's name for each compression, by its first bytes. Arrow itself goes by a file's name, and a pipe has none."""
XZ = b"\xfd7zXZ"
ZIP = b"PK\x03\x04"
WORKBOOK_PARTS = {"[Content_Types].xml", "mimetype"}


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

    `hints` are names that its header may hold, or dotted paths into its columns. With none, a row may equal the header.
    `part` is a sheet, a split, or
    the dotted path of the rows in a JSON document.
    """
    hints = [*hints, *(name for condition in where for name, _, _ in readings(condition))]
    if isinstance(source, InMemory) or not is_path(source):
        table = _open_in_memory(source.table if isinstance(source, InMemory) else source, part)
    elif is_hub_name(source) or os.path.isdir(Path(source).expanduser()):  # noqa: PTH112 (Path raises on a long name.)
        table = _open_dataset(str(Path(source).expanduser()), part, subset, revision)
    else:
        table = _open_file(Path(source).expanduser(), hints, part, or_lines, skip_bad_lines)
    return filtered(with_nested_fields(table, hints), where)


def _open_file(path: Path, hints: Sequence[str], part: str | None, or_lines: bool, skip_bad_lines: bool) -> Table:
    try:
        file = _unpack(path)
        start = _first_bytes(file.path)
        if start.startswith((ZIP, b"\xd0\xcf\x11\xe0")):
            return _open_workbook(file, hints, part)
        if start.startswith(b"PAR1"):
            refuse_part(file.name, part)
            return _open_parquet(file)
        return open_text(file, hints, part, or_lines=or_lines, skip_bad_lines=skip_bad_lines)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or first_line(error)}.") from error


def is_parquet(path: Path) -> bool:
    return path.is_file() and _first_bytes(path).startswith(b"PAR1")


def is_hub_name(source: str | Path) -> bool:
    """Return whether `source` has the form owner/name, and is neither named like a file nor a path here."""
    path = Path(source)
    named = isinstance(source, str) and re.fullmatch(r"\w[\w.-]{0,95}/[\w.-]{1,96}", source)
    return bool(named) and not FILE_SUFFIX.fullmatch(path.suffix) and not path.exists()


def holds_lines(source: Source) -> bool:
    """Return whether `source` is a .txt file, which may have a text on each line and no header."""
    return is_path(source) and Path(source).suffix.lower() == ".txt"


def _unpack(path: Path) -> File:
    """Return the file, or a copy of what it holds if it is compressed, an archive of one table, or a pipe."""
    file = File(str(path), path)
    if str(path) == "-":
        file = _copy(sys.stdin.buffer, "standard input")
    elif not path.is_file():
        with path.open("rb") as stream:
            file = _copy(stream, str(path))
    start = _first_bytes(file.path)
    codec = next((name for magic, name in CODECS.items() if start.startswith(magic)), None)
    try:
        if codec or start.startswith(XZ):
            with pa.input_stream(file.path, compression=codec) if codec else lzma.open(file.path) as stream:
                return _copy(stream, file.name)
        return _only_table(file) if start.startswith(ZIP) and zipfile.is_zipfile(file.path) else file
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise UserError(f"Cannot unpack {file.name}: {first_line(error).rstrip('.')}.") from error


def _copy(stream: IO[bytes], name: str) -> File:
    copy = tempfile.NamedTemporaryFile()  # noqa: SIM115 (It is closed with the File.)
    shutil.copyfileobj(stream, copy)
    copy.flush()
    return File(name, Path(copy.name), copy)


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(8)


def _only_table(file: File) -> File:
    with zipfile.ZipFile(file.path) as archive:
        if WORKBOOK_PARTS & {*archive.namelist()}:
            return file
        names = [
            member.filename
            for member in archive.infolist()
            if not member.is_dir()
            and not PurePosixPath(member.filename).name.casefold().startswith((".", "readme", "license", "licence"))
        ]
        if len(names) != 1:
            raise UserError(
                f"{file.name} holds {listing(names) or 'no table'}, and must hold one. Unpack the one you mean."
            )
        with archive.open(names[0]) as stream:
            return _copy(stream, f"{file.name} ({names[0]})")


def _open_parquet(file: File) -> Table:
    @contextmanager
    def opened() -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(file.path) as parquet:
                yield parquet
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"{file.name} is not a sound Parquet file: {first_line(error)}") from error

    def batches(names: list[str]) -> Iterable[Any]:
        with opened() as parquet:
            yield from parquet.iter_batches(BATCH_ROWS, columns=names)

    with opened() as parquet:
        return _arrow_table(file.name, parquet.schema_arrow.names, batches, {})


def _open_dataset(name: str, split: str | None, subset: str | None, revision: str | None) -> Table:
    """Open a dataset in a folder or on the Hub. Its class labels are read as their names."""
    import datasets

    try:
        with log_level(logging.ERROR, "datasets"), ExitStack() as restore:
            if not datasets.are_progress_bars_disabled():
                datasets.disable_progress_bars()
                restore.callback(datasets.enable_progress_bars)
            if any(Path(name, file).is_file() for file in ("state.json", "dataset_dict.json")):
                dataset = datasets.load_from_disk(name)
            else:
                # Its CSV reader would take a label such as None for a missing value.
                is_csv = datasets.load_dataset_builder(name, subset, revision=revision).name == "csv"
                options = {"keep_default_na": False} if is_csv else {}
                dataset = datasets.load_dataset(name, subset, revision=revision, **options)
    except Exception as error:  # The Hub client and each of the library's readers have errors of their own.
        raise UserError(
            f"Cannot load the dataset '{name}': {first_line(error).rstrip('.')}. Check its name, task.subset, the "
            "network and HF_TOKEN, or give a file."
        ) from error
    return _dataset_table(dataset, name, split)


def _open_in_memory(table: Any, split: str | None) -> Table:
    """Open a pandas DataFrame, an Arrow table, or a Dataset or DatasetDict of Hugging Face's."""
    import pandas as pd

    where = f"the {type(table).__name__}"
    if not isinstance(table, pa.Table | pd.DataFrame):
        import datasets

        if not isinstance(table, datasets.Dataset | datasets.DatasetDict):
            raise UserError(f"Give a path, a DataFrame, an Arrow table or a Dataset, not a {type(table).__name__}.")
        return _dataset_table(table, where, split)
    if split:
        raise UserError(f"A table in memory has no sheets or splits, so it has no '{split}'. Remove that key.")
    if isinstance(table, pa.Table):
        return _arrow_table(where, table.column_names, lambda names: table.select(names).to_batches(BATCH_ROWS), {})

    def rows(positions: Sequence[int]) -> Rows:  # Not through Arrow, which refuses a column of mixed types.
        columns = table.iloc[:, list(positions)]
        return enumerate(columns.astype(object).where(columns.notna(), None).itertuples(index=False, name=None), 1)

    return Table(where=where, header=list(map(str, table.columns)), rows=rows, row_word="row")


def _dataset_table(dataset: Any, name: str, split: str | None) -> Table:
    import datasets

    if isinstance(dataset, datasets.DatasetDict):
        split = split or ("train" if len(dataset) > 1 else next(iter(dataset)))
        if split not in dataset:
            raise UserError(f"The dataset '{name}' has no split '{split}'. {suggestion(split, dataset)}")
        dataset, name = dataset[split], f"{name} ({split})"
    elif split:
        raise UserError(f"The dataset '{name}' has no splits, so it has no '{split}'. Remove that key.")
    class_names = {
        column: dict(enumerate(feature.names))
        for column, feature in dataset.features.items()
        if isinstance(feature, datasets.ClassLabel)
    }

    def batches(names: list[str]) -> Iterable[Any]:
        return dataset.select_columns(names).with_format("arrow").iter(BATCH_ROWS)

    return _arrow_table(name, dataset.column_names, batches, class_names)


def _arrow_table(
    where: str, header: list[str], batches: Callable[[list[str]], Iterable[Any]], class_names: dict[str, dict[int, str]]
) -> Table:
    """Return a table that is read a batch at a time, since its columns may not fit in memory twice."""

    def rows(positions: Sequence[int]) -> Rows:
        names, numbers = [header[i] for i in positions], count(1)
        if repeated := [name for name in names if header.count(name) > 1]:
            raise UserError(f"{where} has several columns called '{repeated[0][:40]}'. Rename all but one.")
        for batch in batches(list(dict.fromkeys(names))):
            columns = batch.to_pydict()
            columns |= {name: [*map(class_names[name].get, columns[name])] for name in class_names.keys() & columns}
            yield from ((next(numbers), fields) for fields in zip(*map(columns.get, names), strict=True))

    return Table(where=where, header=header, rows=rows, row_word="row")


def _open_workbook(file: File, hints: Sequence[str], sheet: str | None) -> Table:
    """Open the named sheet, or else the one whose header has the most hinted names."""
    from python_calamine import CalamineError, CalamineWorkbook  # An MLflow model does without it.

    try:
        with file.path.open("rb") as stream:
            book = CalamineWorkbook.from_filelike(stream)
        if sheet is not None and sheet not in book.sheet_names:
            raise UserError(f"{file.name} has no sheet '{sheet}'. {suggestion(sheet, book.sheet_names)}")
        sheets = {
            name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            for name in ([sheet] if sheet else book.sheet_names)
        }
    except CalamineError as error:
        raise UserError(
            f"{file.name} is a damaged archive, or a damaged or locked workbook. Save its table as CSV."
        ) from error
    candidates = {
        (number, name): list(map(_cell_text, row))
        for name, cells in sheets.items()
        for number, row in enumerate(cells[:HEADER_WITHIN_LINES], 1)
    }
    if not candidates:
        raise UserError(f"{file.name} is empty.")
    notes: list[str] = []
    start, name = locate_header(file.name, candidates, hints, notes)
    header, where = candidates[start, name], f"{file.name} (sheet '{name}')"
    for (_, other), fields in candidates.items():
        if other != name and 0 < count_hints(fields, hints) == count_hints(header, hints):
            raise UserError(
                f"{file.name} has such a table on the sheets '{name}' and '{other}'. Keep one, or for a task set "
                "task.sheet."
            )

    def rows(positions: Sequence[int]) -> Rows:
        for number, cells in enumerate(sheets[name][start:], start + 1):
            fields = list(map(_cell_text, cells))
            if any(map(str.strip, fields)) and not (
                hints and is_repeated_header(f"{where}, row {number}", header, fields)
            ):
                yield number, [unescaped(fields[i]) for i in positions]

    return Table(where=where, header=header, rows=rows, row_word="row", typed=False, notes=notes)


def _cell_text(value: object) -> str:
    """Return a cell as text. A workbook stores every number as a float, so a whole one loses its '.0'."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
