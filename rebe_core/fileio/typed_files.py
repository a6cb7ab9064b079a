"""Parquet files, workbooks, and Hugging Face datasets."""

from collections.abc import Callable, Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from rebe_core.errors import UserError, first_line, suggestion
from rebe_core.fileio import headers
from rebe_core.fileio.table import ROWS_AT_ONCE, Rows, Table, repeats_header


def open_parquet(path: Path) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def batches(names: list[str] | None) -> Iterable[Any]:
        try:
            with pq.ParquetFile(path) as file:
                yield from file.iter_batches(ROWS_AT_ONCE, columns=names) if names != [] else [file.schema_arrow]
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"{path} is not a sound Parquet file: {first_line(error)}") from error

    (schema,) = batches([])
    return _of_batches(str(path), schema.names, batches, {})


def open_dataset(name: str, split: str | None, subset: str | None, revision: str | None) -> Table:
    """`name` is a folder, or a name on the Hub."""
    import datasets

    datasets.disable_progress_bars()
    datasets.logging.set_verbosity_error()
    try:
        if any(Path(name, mark).is_file() for mark in ("state.json", "dataset_dict.json")):
            found = datasets.load_from_disk(name)
        else:
            # Its CSV reader would take a label such as None for a missing value.
            is_csv = datasets.load_dataset_builder(name, subset, revision=revision).name == "csv"
            found = datasets.load_dataset(
                name, subset, revision=revision, **({"keep_default_na": False} if is_csv else {})
            )
    except Exception as error:  # The Hub client and each of the library's readers have errors of their own.
        raise UserError(
            f"Cannot load the dataset '{name}': {first_line(error).rstrip('.')}. Check its name, task.subset, the "
            "network and HF_TOKEN, or give a file."
        ) from error
    if isinstance(found, datasets.DatasetDict):
        split = split or ("train" if len(found) > 1 else next(iter(found)))
        if split not in found:
            raise UserError(f"The dataset '{name}' has no split '{split}'. {suggestion(split, found)}")
        found, name = found[split], f"{name} ({split})"
    elif split:
        raise UserError(f"The dataset '{name}' has no splits, so it has no '{split}'. Remove that key.")
    classes = {
        column: dict(enumerate(kind.names))
        for column, kind in found.features.items()
        if isinstance(kind, datasets.ClassLabel)
    }

    def batches(names: list[str] | None) -> Iterable[Any]:
        return (found.select_columns(names) if names else found).with_format("arrow").iter(ROWS_AT_ONCE)

    return _of_batches(name, found.column_names, batches, classes)


def _of_batches(
    where: str,
    header: list[str],
    batches: Callable[[list[str] | None], Iterable[Any]],
    classes: dict[str, dict[int, str]],
) -> Table:
    def rows(positions: Sequence[int] | None) -> Rows:
        names = None if positions is None else [header[i] for i in positions]
        numbers = count(1)
        for batch in batches(names and list(dict.fromkeys(names))):
            columns = [
                list(map(classes[name].get, values.to_pylist())) if name in classes else values.to_pylist()
                for name, values in zip(names or header, map(batch.column, names or range(len(header))), strict=True)
            ]
            yield from ((next(numbers), fields) for fields in zip(*columns, strict=True))

    return Table(where=where, header=header, rows=rows, place="row")


def open_workbook(path: Path, hints: Sequence[str], sheet: str | None) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        if sheet is not None and sheet not in book.sheet_names:
            raise UserError(f"{path} has no sheet '{sheet}'. {suggestion(sheet, book.sheet_names)}")
        sheets = {
            name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
            for name in ([sheet] if sheet else book.sheet_names)
        }
    except CalamineError as error:
        raise UserError(
            f"{path} is an archive, or a workbook that is damaged or locked. Save its table as CSV."
        ) from error
    tops = {
        (number, name): list(map(_cell_text, row))
        for name, cells in sheets.items()
        for number, row in enumerate(cells[: headers.HEADER_WITHIN_LINES], 1)
    }
    if not tops:
        raise UserError(f"{path} is empty.")
    start, name = best = headers.likeliest(str(path), tops, hints)
    header, most = tops[best], headers.hits(tops[best], hints)
    if most and (
        rival := next((one for (_, one), top in tops.items() if one != name and headers.hits(top, hints) == most), None)
    ):
        raise UserError(
            f"{path} has such a table on the sheets '{name}' and '{rival}'. Keep one, or for a task set task.sheet."
        )
    where = f"{path} (sheet '{name}')"

    def rows(positions: Sequence[int] | None) -> Rows:
        for number, cells in enumerate(sheets[name][start:], start + 1):
            fields = list(map(_cell_text, cells))
            if any(map(str.strip, fields)) and not repeats_header(header, fields, f"{where}, row {number}"):
                yield number, fields if positions is None else [fields[i] for i in positions]

    return Table(
        where=where, header=header, rows=rows, place="row", typed=False, notes=headers.above(where, tops, best)
    )


def _cell_text(value: object) -> str:
    """A workbook stores every number as a fraction."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
