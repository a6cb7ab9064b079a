"""CSV and its kin, JSON Lines, and plain lines."""

import codecs
import csv
import json
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from rebe_core.errors import UserError, first_line
from rebe_core.fileio import headers
from rebe_core.fileio.table import Rows, Table, repeats_header

SEPARATORS = ",;\t|"
MAX_FIELD_CHARACTERS = 2**24
KNOWN_ROWS = 1000

Lines = Callable[[], Iterator[str]]
"""Reads the file from its start."""


class _QuotingError(UserError):
    pass


def open_text(path: Path, hints: Sequence[str], *, or_lines: bool) -> Table:
    """With `or_lines`, a file with no hinted name between the tabs of its first line has one value on each line."""
    encoding = _encoding(path)
    table = _open(path, partial(_lines, path, encoding), hints, or_lines)
    if encoding == "cp1252":
        table.notes.append(f"{path} is not UTF-8, and is read as Windows-1252. If it is in another, save it as UTF-8.")
    return table


def _open(path: Path, lines: Lines, hints: Sequence[str], or_lines: bool) -> Table:
    head = list(islice(lines(), headers.HEADER_WITHIN_LINES))
    first = next((line.strip() for line in head if line.strip()), None)
    if first is None:
        raise UserError(f"{path} is empty.")
    if or_lines and not headers.hits(first.split("\t"), hints):
        return Table(
            where=str(path),
            header=[hints[0]],
            rows=lambda _: ((number, [line.strip()]) for number, line in enumerate(lines(), 1) if line.strip()),
        )
    if re.match(r"\[\s*(\{|$)", first) or first == "{":
        raise UserError(f"{path} is one JSON document. Write it as JSON Lines: one object on each line.")
    is_json = first.startswith("{") or (path.suffix.lower() == ".jsonl" and any(one.startswith("{") for one in head))
    return _json_lines(path, lines) if is_json else _delimited(path, lines, head, hints)


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(4096)
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-16"
        if b"\0" in start[:64]:
            raise UserError(
                f"{path} is not text in UTF-8, UTF-16 with a byte-order mark or Windows-1252. Save it as UTF-8."
            )
        file.seek(0)
        sound = broken = first_broken = 0
        for number, line in enumerate(file, 1):
            if not line.isascii():
                try:
                    line.decode()
                    sound += 1
                except UnicodeDecodeError:
                    broken, first_broken = broken + 1, first_broken or number
    # Windows-1252 is hardly ever valid UTF-8. Read as such, a UTF-8 file with one bad byte would be garbled throughout.
    if broken and sound:
        raise UserError(f"{path}, line {first_broken} is not UTF-8, though other lines are. Save all of it as UTF-8.")
    return "cp1252" if broken else "utf-8-sig"


def _lines(path: Path, encoding: str) -> Iterator[str]:
    try:
        with path.open(encoding=encoding, newline="") as file:
            yield from file
    except UnicodeError as error:
        raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.") from error


def _delimited(path: Path, lines: Lines, head: list[str], hints: Sequence[str]) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_CHARACTERS))
    splits = {
        (number, separator): next(csv.reader([line[:MAX_FIELD_CHARACTERS]], delimiter=separator, skipinitialspace=True))
        for number, line in enumerate(head)
        if line.strip()
        for separator in SEPARATORS
    }
    skipped, separator = best = headers.likeliest(str(path), splits, hints)
    header = splits[best]
    if "\n" in header[-1]:  # A quoted name goes on in the next line.
        header = next(csv.reader(head[skipped:], delimiter=separator, skipinitialspace=True))

    def rows(positions: Sequence[int] | None) -> Rows:
        read = partial(_delimited_rows, path, lines, skipped, separator)
        if separator == "\t":
            try:
                deque(read(csv.QUOTE_MINIMAL, ()), 0)
            except _QuotingError:  # Many programs write tab-separated text with no quoting at all.
                return read(csv.QUOTE_NONE, positions)
        return read(csv.QUOTE_MINIMAL, positions)

    return Table(where=str(path), header=header, rows=rows, typed=False, notes=headers.above(str(path), splits, best))


def _delimited_rows(
    path: Path, lines: Lines, skipped: int, separator: str, quoting: Any, positions: Sequence[int] | None
) -> Rows:
    below = islice(lines(), skipped, None)
    reader = csv.reader(below, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    line = skipped
    try:
        header = next(reader)
        line += reader.line_num
        width, used = len(header), max((i for i, name in enumerate(header) if name.strip()), default=0) + 1
        titles = {name.strip().casefold() for name in header}
        known: list[set[str]] = [set() for _ in header]
        spills: dict[bool, tuple[int, int]] = {}
        for fields in reader:
            start, line = line + 1, skipped + reader.line_num
            if not any(map(str.strip, fields)):
                continue
            # Empty fields past the last name do no harm if all rows have them. In a few, they mark a shift.
            spills.setdefault(len(fields) > width, (start, len(fields)))
            wrong = len(fields) != width and (len(fields) < used or any(fields[width:]))
            if wrong or len(spills) > 1:
                place, count = (start, len(fields)) if wrong else spills[True]
                raise UserError(
                    f"{path}, line {place} has {count} fields, and the header has {width}. "
                    f"Put text that holds {separator!r} in double quotes, and remove lines that are not rows."
                )
            if start < skipped + KNOWN_ROWS:
                for values, field in zip(known, fields, strict=False):
                    values.add(field.strip())
            if line > start and _swallows_rows(fields[:used], separator, known):
                line = start - 1
                raise csv.Error("a quote has swallowed whole rows")
            if fields[used - 1].strip().casefold() in titles and repeats_header(header, fields, f"{path}, line {line}"):
                continue
            yield start, fields if positions is None else [fields[i] for i in positions]
    except csv.Error as error:
        if "field limit" in str(error):
            raise UserError(
                f"{path}, line {line + 1} starts a field of over {MAX_FIELD_CHARACTERS:,} characters. Is a quote open?"
            ) from error
        raise _QuotingError(
            f"{path}, line {line + 1} is not valid CSV: {error}. "
            "Put text in double quotes, and double each quote within it."
        ) from error


def _swallows_rows(fields: list[str], separator: str, known: list[set[str]]) -> bool:
    """A stray quote and a later one make one field of the rows between them. Its line break then parts two rows."""
    at, field = next(((i, one) for i, one in enumerate(fields) if "\n" in one or "\r" in one), (0, ""))
    last = len(fields) - 1
    if separator == "\t" or not last or field.count(separator) < last:
        return separator == "\t" and "".join(fields).count("\t") >= last
    ending, beginning, *_ = (one.split(separator) for one in re.split(r"\r\n?|\n", field))
    if at < last:
        return len(ending) > last - at and bool(value := ending[-1].strip()) and value in known[last]
    return len(beginning) > last and bool(value := beginning[last - 1].strip()) and value in known[last - 1]


def _json_lines(path: Path, lines: Lines) -> Table:
    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(lines(), 1):
            try:
                row = json.loads(line) if line.strip() else {}
            except (ValueError, RecursionError) as error:
                raise UserError(f"{path}, line {number} is not valid JSON: {first_line(error)}.") from error
            if not isinstance(row, dict):
                raise UserError(f"{path}, line {number} is not a JSON object.")
            if row:
                yield number, row

    # A key that only changes its spelling between rows is one column. Two that stand in one row are two.
    header: list[str] = []
    keys_of: dict[tuple[str, ...], dict[int, str]] = {}
    for shape in dict.fromkeys(tuple(row) for _, row in objects()):
        keys = keys_of[shape] = {}
        for key in sorted(shape, key=lambda key: key not in header):
            alike = (i for i, one in enumerate(header) if i not in keys and headers.plain(one) == headers.plain(key))
            if (at := header.index(key) if key in header else next(alike, len(header))) == len(header):
                header.append(key)
            keys[at] = key

    def rows(positions: Sequence[int] | None) -> Rows:
        wanted = range(len(header)) if positions is None else positions
        for number, row in objects():
            keys = keys_of[tuple(row)]
            yield number, [row[keys[i]] if i in keys else None for i in wanted]

    return Table(where=str(path), header=header, rows=rows)
