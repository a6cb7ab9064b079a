"""Reading named columns, or whole rows, of a user's CSV, TSV, JSON Lines or Parquet file."""

import codecs
import csv
import json
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from rebe_core.errors import UserError, first_line, suggestion
from rebe_core.hashing import Indices

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50
MAX_FIELD_CHARACTERS = 2**24

Record = dict[str, Any]
Whole = list[Record] | None
"""Where a reader also puts each row with all of its columns."""


class Column(NamedTuple):
    values: list[str]
    """Distinct, as the file spells them. A missing value is empty."""
    codes: Indices


def read_columns(path: Path, names: Sequence[str]) -> dict[str, Column]:
    """Names match whatever their letter case and outer spaces. Rows that are wholly empty are skipped."""
    return _read(path, names, None)


def read_records(path: Path, column: str | None) -> tuple[list[Record], list[str]]:
    """Every row whole, and its text in `column`. By default that is 'text', or each line of a .txt file without one."""
    records: list[Record] = []
    (found,) = _read(path, [column or "text"], records, lines=column is None and path.suffix.lower() == ".txt").values()
    return records, [found.values[code] for code in found.codes]


def _read(path: Path, names: Sequence[str], whole: Whole, *, lines: bool = False) -> dict[str, Column]:
    try:
        with path.open("rb") as file:
            start = file.read(4)
        if start == b"PAR1":
            return _parquet(path, names, whole)
        if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0") or start.startswith(b"\x1f\x8b"):
            raise UserError(f"{path} is a workbook or an archive. Save it as CSV, JSON Lines or Parquet.")
        utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        try:
            return _text(path, names, "utf-16" if utf16 else "utf-8-sig", whole, lines)
        except UnicodeDecodeError:
            if utf16 or start.startswith(codecs.BOM_UTF8):
                raise
            return _text(path, names, "cp1252", whole, lines)
    except UnicodeError as error:
        raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or first_line(error)}.") from error


def _text(path: Path, names: Sequence[str], encoding: str, whole: Whole, lines: bool) -> dict[str, Column]:
    with path.open(encoding=encoding, newline="") as file:
        head = list(islice(file, HEADER_WITHIN_LINES))
        first = next((line.strip() for line in head if line.strip()), None)
        if first is None:
            raise UserError(f"{path} is empty.")
        if lines and "\t" not in first and not {*map(_title, names)} & {*map(_title, re.split("[,;|]", first))}:
            file.seek(0)
            rows = [[line.strip()] for line in file if line.strip()]
            if whole is not None:
                whole[:] = [dict(zip(names, row, strict=True)) for row in rows]
            return _collect(names, rows)
        if re.match(r"\[\s*(\{|$)", first) or first == "{":
            raise UserError(f"{path} is one JSON document. Write it as JSON Lines: one object on each line.")
        file.seek(0)
        if first.startswith("{"):
            return _collect(names, _json_rows(path, file, names, whole))
        skipped, separator = _find_header(path, head, names)
        try:
            return _collect(names, _csv_rows(path, file, names, skipped, separator, csv.QUOTE_MINIMAL, whole))
        except _QuotingError:
            if separator != "\t":
                raise
            file.seek(0)  # Many programs write tab-separated text with no quoting at all.
            return _collect(names, _csv_rows(path, file, names, skipped, separator, csv.QUOTE_NONE, whole))


class _QuotingError(UserError):
    pass


def _find_header(path: Path, head: list[str], names: Sequence[str]) -> tuple[int, str]:
    """The lines above the header, and the separator: where the most of `names` are found."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_CHARACTERS))
    splits = {
        (number, separator): next(csv.reader([line[:MAX_FIELD_CHARACTERS]], delimiter=separator, skipinitialspace=True))
        for number, line in enumerate(head)
        for separator in SEPARATORS
    }
    wanted = set(map(_plain, names))
    best = max(splits, key=lambda at: (len(wanted & set(map(_plain, splits[at]))), len(splits[at]) > 1, -at[0]))
    _positions(path, splits[best], names)
    return best


def _csv_rows(
    path: Path, file: TextIO, names: Sequence[str], skipped: int, separator: str, quoting: int, whole: Whole
) -> Iterator[list[str]]:
    lines = islice(file, skipped, None)
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)  # type: ignore[arg-type]
    line = skipped
    try:
        header = next(reader)
        line += reader.line_num
        positions, width = _positions(path, header, names), len(header)
        used = max(i for i, name in enumerate(header) if name.strip()) + 1
        titles = {name.strip().casefold() for name in header}
        keys = _distinct(header)
        if whole is not None:
            whole.clear()  # This may be a second reading, in another encoding or quoting.
        for fields in reader:
            start, line = line + 1, skipped + reader.line_num
            if len(fields) != width and any(map(str.strip, fields)) and (len(fields) < used or any(fields[width:])):
                raise UserError(
                    f"{path}, line {start} has {len(fields)} fields, and the header has {width}. "
                    f"Put text that holds {separator!r} in double quotes, and remove lines that are not rows."
                )
            if line > start and separator == "\t" and "".join(fields).count("\t") >= width - 1:
                raise csv.Error("a quote has swallowed whole rows")
            if not "".join(fields).strip():
                continue
            # A header comes again where files were joined.
            if fields[-1].strip().casefold() in titles and sorted(map(_title, fields)) == sorted(map(_title, header)):
                if list(map(_title, fields)) != list(map(_title, header)):
                    raise UserError(f"{path}, line {line} is a second header, in another order. Use one order.")
                continue
            if whole is not None:
                whole.append(
                    {key: field for key, name, field in zip(keys, header, fields, strict=False) if name or field}
                )
            yield [fields[i] for i in positions]
    except csv.Error as error:
        raise _QuotingError(
            f"{path}, line {line + 1} is not valid CSV: {error}. "
            "Put text in double quotes, and double each quote within it."
        ) from error


def _json_rows(path: Path, file: TextIO, names: Sequence[str], whole: Whole) -> Iterator[list[str]]:
    keys: dict[tuple[str, ...], list[str | None]] = {}
    if whole is not None:
        whole.clear()
    for number, line in enumerate(file, 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path}, line {number} is not valid JSON: {first_line(error)}.") from error
        if not isinstance(row, dict):
            raise UserError(f"{path}, line {number} is not a JSON object.")
        if (shape := tuple(row)) not in keys:
            found = (_matches(path, shape, name) for name in names)
            keys[shape] = [None if position is None else shape[position] for position in found]
        where = f"{path}, line {number}"
        if whole is not None:
            whole.append(row)
        yield [_as_text(row.get(key), where, name) for key, name in zip(keys[shape], names, strict=True)]
    for i, name in enumerate(names):
        if not any(found[i] for found in keys.values()):
            _positions(path, list(dict.fromkeys(key for shape in keys for key in shape)), [name])


def _parquet(path: Path, names: Sequence[str], whole: Whole) -> dict[str, Column]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = {}
    try:
        with pq.ParquetFile(path) as file:
            header = file.schema_arrow.names
            for name, position in zip(names, _positions(path, header, names), strict=True):
                column = file.read([header[position]]).column(0).combine_chunks()
                if pa.types.is_nested(column.type):
                    raise UserError(f"{path}: the column '{name}' holds {column.type}, not single values.")
                if pa.types.is_dictionary(column.type):
                    column = column.dictionary_decode()
                encoded = column.dictionary_encode()
                values = [_as_text(value, str(path), name) for value in encoded.dictionary.to_pylist()]
                columns[name] = Column([*values, ""], encoded.indices.fill_null(len(values)).to_numpy())
            if whole is not None:
                whole[:] = file.read().rename_columns(_distinct(header)).to_pylist()
    except pa.ArrowException as error:
        raise UserError(f"{path} is not a sound Parquet file: {first_line(error)}") from error
    return columns


def _as_text(value: object, where: str, name: str) -> str:
    if isinstance(value, list | dict):
        raise UserError(f"{where}: '{name}' holds several values, and must hold one.")
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return "" if value is None or value != value else str(value)


def _collect(names: Sequence[str], rows: Iterable[list[str]]) -> dict[str, Column]:
    numbers: list[dict[str, int]] = [defaultdict(count().__next__) for _ in names]
    codes = array("q")
    for row in rows:
        codes.extend(map(dict.__getitem__, numbers, row))
    table = np.asarray(codes).reshape(-1, len(names))
    return {name: Column(list(numbers[i]), table[:, i]) for i, name in enumerate(names)}


def _positions(path: Path, header: Sequence[str], names: Sequence[str]) -> list[int]:
    positions = []
    for name in names:
        if (position := _matches(path, header, name)) is None:
            known = [one.strip()[:40] for one in header[:50] if one.strip()]
            raise UserError(f"{path} has no column '{name}'. {suggestion(name, known)}")
        positions.append(position)
    return positions


def _matches(path: Path, header: Sequence[str], name: str) -> int | None:
    found = [i for i, one in enumerate(header) if one == name]
    found = found or [i for i, one in enumerate(header) if _plain(one) == _plain(name)]
    if len(found) > 1:
        raise UserError(f"{path} has {len(found)} columns called '{name}'. Rename all but one.")
    return found[0] if found else None


def _distinct(header: Sequence[str]) -> list[str]:
    """A name of its own for each column, also for those with none or with another's."""
    keys: list[str] = []
    for position, name in enumerate(header, 1):
        key = name.strip() or f"column_{position}"
        while key in keys:
            key += f"_{position}"
        keys.append(key)
    return keys


def _title(field: str) -> str:
    return _plain(field.strip('\ufeff"'))


def _plain(name: str) -> str:
    return " ".join(name.split()).casefold()
