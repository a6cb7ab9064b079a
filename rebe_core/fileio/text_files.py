"""Reading text files: their encoding, delimited text and plain lines."""

import csv
import importlib.util
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import filterfalse, islice
from typing import Any

import charset_normalizer

from rebe_core.errors import UserError
from rebe_core.fileio import headers
from rebe_core.fileio.bad_lines import BadLines
from rebe_core.fileio.json_files import open_json
from rebe_core.fileio.table import FORMULA_ESCAPE, Rows, Table
from rebe_core.fileio.unpacking import File

SEPARATORS = ",;\t|"
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
NOT_TEXT = "{} is not text in UTF-8, UTF-16 with a byte-order mark or Windows-1252. Save it as UTF-8."
SAMPLE_BYTES = 2**20
SAMPLE_ROWS = 1000
MAX_FIELD_CHARACTERS = 2**24
QUOTED_TSV_FIELD = re.compile(r'(?:^|\t) *"(?:[^"\t]|"")*+"(?:[\t\r\n]|$)')

Lines = Callable[[], Iterator[str]]
"""A function that reads the file's lines from its start."""

# csv.field_size_limit applies to the whole process, but a second instance of its C module has a limit of its own.
_spec: Any = importlib.util.find_spec("_csv")
_csv = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_csv)
_csv.field_size_limit(MAX_FIELD_CHARACTERS)


class _QuotingError(UserError):
    pass


def open_text(path: File, hints: Sequence[str], *, or_lines: bool, skip_bad_lines: bool) -> Table:
    """Open a text file. With `or_lines`, each line is one value, unless the first names a hinted column."""
    encoding, bad = _encoding(path), BadLines(str(path), skip_bad_lines)

    def lines() -> Iterator[str]:
        try:
            with path.open(encoding="utf-8-sig" if encoding == "utf_8" else encoding, newline="") as file:
                yield from file
        except UnicodeError as error:
            raise UserError(NOT_TEXT.format(path)) from error

    head = list(islice(lines(), headers.HEADER_WITHIN_LINES))
    if not (first := next(filter(str.strip, head), "").strip()):
        raise UserError(f"{path} is empty.")
    if "\0" in "".join(head)[:64]:
        raise UserError(NOT_TEXT.format(path))
    if encoding != "utf_16":
        _check_one_encoding(path)
    if or_lines and not headers.count_hints(first.split("\t"), hints):
        table = Table(
            where=str(path),
            header=[hints[0]],
            rows=lambda _: ((number, [line.strip()]) for number, line in enumerate(lines(), 1) if line.strip()),
        )
    elif re.match(r"\{|\[\s*([{[\]]|$)", first) or (
        path.suffix.lower() == ".jsonl" and any(line.startswith("{") for line in head)
    ):
        table = open_json(str(path), lines, hints, bad)
    else:
        table = _open_delimited(path, lines, head, hints, bad)
    if encoding == "cp1252":
        table.notes.append(f"{path} is not UTF-8, and is read as Windows-1252. If it is in another, save it as UTF-8.")
    return table


def _encoding(path: File) -> str:
    """Return the encoding of the file's first block that is not ASCII. The whole file may not fit in memory."""
    with path.open("rb") as file:
        sample = bytearray(next(filterfalse(bytes.isascii, iter(partial(file.read, SAMPLE_BYTES), b"")), b""))
        while not sample[-2:].isascii() and (more := file.read(2)):  # The sample must not end within a character.
            sample += more
    # With no chunks, the library does not judge how like prose the text is, which misleads it on tables.
    if not (match := charset_normalizer.from_bytes(sample, cp_isolation=ENCODINGS, steps=1, chunk_size=0).best()):
        raise UserError(NOT_TEXT.format(path))
    return match.encoding


def _check_one_encoding(path: File) -> None:
    """Refuse a file that is UTF-8 only in part. Read as Windows-1252, it would spell one group in two ways."""
    first_lines: dict[bool, int] = {}
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.isascii():
                first_lines.setdefault(line.decode(errors="ignore").encode() == line, number)
    if len(first_lines) > 1:
        raise UserError(f"{path}, line {first_lines[False]} is not UTF-8, though others are. Save all of it as UTF-8.")


def _open_delimited(path: File, lines: Lines, head: list[str], hints: Sequence[str], bad: BadLines) -> Table:
    parse = partial(_csv.reader, skipinitialspace=True)
    candidates = {
        (number, separator): next(parse([line[:MAX_FIELD_CHARACTERS]], delimiter=separator))
        for number, line in enumerate(head)
        if line.strip()
        for separator in SEPARATORS
    }
    skipped, separator, notes = headers.locate(str(path), candidates, hints)
    header, bad = candidates[skipped, separator], replace(bad, notes=notes)
    if "\n" in header[-1]:  # A quoted name goes on in the next line.
        header = next(parse(head[skipped:], delimiter=separator))
    # Empty fields past the last name do no harm if the rows all have them. In a few, they mark a shift.
    below = [fields for (number, mark), fields in candidates.items() if mark == separator and number > skipped]
    wider = [not any(fields[len(header) :]) for fields in below if len(fields) > len(header)]
    padded = sum(wider) > sum(len(fields) == len(header) and any(fields) for fields in below)
    read = partial(_delimited_rows, lines, skipped, separator, padded)

    def rows(positions: Sequence[int]) -> Rows:
        try:
            if separator == "\t":
                deque(read(BadLines(str(path), skip=True), csv.QUOTE_MINIMAL, ()), 0)
        except _QuotingError as error:
            # Many programs write TSV with no quoting at all, and then most quotes do not enclose a whole field.
            numbered = islice(enumerate(lines(), 1), skipped, None)
            encloses = {number: bool(QUOTED_TSV_FIELD.search(line)) for number, line in numbered if '"' in line}
            if quoted := [number for number in encloses if encloses[number]]:
                if 2 * len(quoted) >= len(encloses):
                    raise UserError(f"{error} Quotes cannot be plain text here: line {quoted[0]} uses them.") from error
                notes.append(f"{path} does not quote its fields, so quotes are kept as text, as in line {quoted[0]}.")
            return read(bad, csv.QUOTE_NONE, positions)
        return read(bad, csv.QUOTE_MINIMAL, positions)

    names = [FORMULA_ESCAPE.sub("", name) for name in header]
    return Table(where=str(path), header=names, rows=rows, typed=False, notes=notes)


def _delimited_rows(
    lines: Lines, skipped: int, separator: str, padded: bool, bad: BadLines, quoting: int, positions: Sequence[int]
) -> Rows:
    below = islice(lines(), skipped, None)
    reader = _csv.reader(below, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    line = skipped
    try:
        header = next(reader)
        line += reader.line_num
        width, named = len(header), max((i for i, name in enumerate(header) if name.strip()), default=0) + 1
        names = {name.strip().casefold() for name in header}
        seen_values: list[set[str]] = [set() for _ in header]
        with bad.collected() as reject:
            for fields in reader:
                start, line = line + 1, skipped + reader.line_num
                if not (fields and (fields[0].strip() or any(map(str.strip, fields)))):
                    continue
                if (len(fields) <= width or any(fields[width:])) if padded else not named <= len(fields) <= width:
                    usual = "the other rows have more" if padded and len(fields) <= width else f"the header has {width}"
                    advice = f"Text that holds {separator!r} must be in double quotes."
                    reject(f"line {start} has {len(fields)} fields, and {usual}. {advice}")
                    continue
                if start < skipped + SAMPLE_ROWS:
                    for values, field in zip(seen_values, fields, strict=False):
                        values.add(field.strip())
                if line > start and _swallows_rows(fields[:named], separator, seen_values):
                    line = start - 1
                    raise _csv.Error("a quote has swallowed whole rows")
                if fields[named - 1].strip().casefold() in names and headers.is_repeated(
                    f"{bad.where}, line {line}", header, fields
                ):
                    continue
                if len(fields) < width:
                    fields += [""] * (width - len(fields))
                yield start, [fields[i] for i in positions]
    except _csv.Error as error:
        raise _QuotingError(
            f"{bad.where}, line {line + 1} is not valid CSV: {error}. "
            "Put text in double quotes, and double each quote within it."
        ) from error


def _swallows_rows(fields: list[str], separator: str, seen_values: list[set[str]]) -> bool:
    """Return whether a field with a line break looks like rows that two stray quotes have joined."""
    at, field = next(((i, field) for i, field in enumerate(fields) if "\n" in field or "\r" in field), (0, ""))
    last = len(fields) - 1
    if separator == "\t" or not last or field.count(separator) < last:
        return separator == "\t" and "".join(fields).count("\t") >= last
    ending, beginning, *_ = (line.split(separator) for line in re.split(r"\r\n?|\n", field))
    if len(ending) <= last - at:
        return False
    # Prose has separators too. Only another column's value, in that column's place, marks a row.
    placed = list(zip(reversed(ending), seen_values[last:at:-1], strict=False))
    if len(beginning) > at:
        placed += zip(beginning, seen_values[:at], strict=False)
    return any(value.strip() and value.strip() in seen for value, seen in placed)
