"""Reading text files: delimited text, JSON Lines, JSON documents and plain lines."""

import csv
import importlib.util
import json
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import filterfalse, islice
from typing import Any

import charset_normalizer

from rebe_core.errors import UserError, first_line
from rebe_core.fileio.sources import File
from rebe_core.fileio.table import (
    FORMULA_ESCAPE,
    HEADER_WITHIN_LINES,
    Record,
    Rows,
    Table,
    count_hints,
    is_repeated_header,
    locate_header,
)
from rebe_core.wording import counted

SEPARATORS = ",;\t|"
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
NOT_TEXT = "{} is not text in UTF-8, UTF-16 with a byte-order mark or Windows-1252. Save it as UTF-8."
SAMPLE_BYTES = 2**20
SAMPLE_ROWS = 1000
MAX_FIELD_CHARACTERS = 2**24
QUOTED_TSV_FIELD = re.compile(r'(?:^|\t) *"(?:[^"\t]|"")*+"(?:[\t\r\n]|$)')
ANSWERS, FILTER = "filtered_resps", "filter"
"""In lm-eval's sample logs, the answers and the name of what extracted them."""

Lines = Callable[[], Iterator[str]]
"""A function that reads the file's lines from its start."""
Report = Callable[[Sequence[str]], None]
"""A function that is given the fault of each bad line, at the end of a pass over the file."""
Objects = Callable[[], Iterator[tuple[int, Record]]]
"""A function that reads each row's number and its object, from the start."""

# csv.field_size_limit applies to the whole process, but a second instance of its C module has a limit of its own.
_spec: Any = importlib.util.find_spec("_csv")
_csv = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_csv)
_csv.field_size_limit(MAX_FIELD_CHARACTERS)


class _QuotingError(UserError):
    pass


def open_text(file: File, hints: Sequence[str], *, or_lines: bool, skip_bad_lines: bool) -> Table:
    """Open a text file. With `or_lines`, each line is one value, unless the first names a hinted column."""
    where, encoding = file.name, _encoding(file)

    def lines() -> Iterator[str]:
        try:
            with file.path.open(encoding="utf-8-sig" if encoding == "utf_8" else encoding, newline="") as text:
                yield from text
        except UnicodeError as error:
            raise UserError(NOT_TEXT.format(where)) from error

    head = list(islice(lines(), HEADER_WITHIN_LINES))
    first = next(filter(str.strip, head), "").strip()
    if not first:
        raise UserError(f"{where} is empty.")
    if "\0" in "".join(head)[:64]:
        raise UserError(NOT_TEXT.format(where))
    if encoding != "utf_16":
        _check_one_encoding(file)
    notes: list[str] = []
    report = partial(_report_bad_lines, where, skip_bad_lines, notes)
    named_json_lines = ".jsonl" in where.lower().rpartition("/")[2] and any(line.startswith("{") for line in head)
    if or_lines and not count_hints(first.split("\t"), hints):
        table = Table(
            where=where,
            header=[hints[0]],
            rows=lambda _: ((number, [line.strip()]) for number, line in enumerate(lines(), 1) if line.strip()),
            notes=notes,
        )
    elif named_json_lines or re.match(r"\{|\[\s*([{[\]]|$)", first):
        table = _open_json(where, lines, hints, notes, report)
    else:
        table = _open_delimited(where, lines, head, hints, notes, report)
    if encoding == "cp1252":
        notes.append(f"{where} is not UTF-8, and is read as Windows-1252. If it is in another, save it as UTF-8.")
    return table


def _encoding(file: File) -> str:
    """Return the encoding of the file's first block that is not ASCII. The whole file may not fit in memory."""
    with file.path.open("rb") as stream:
        sample = bytearray(next(filterfalse(bytes.isascii, iter(partial(stream.read, SAMPLE_BYTES), b"")), b""))
        while not sample[-2:].isascii() and (more := stream.read(2)):  # The sample must not end within a character.
            sample += more
    # With no chunks, the library does not judge how like prose the text is, which misleads it on tables.
    match = charset_normalizer.from_bytes(sample, cp_isolation=ENCODINGS, steps=1, chunk_size=0).best()
    if not match:
        raise UserError(NOT_TEXT.format(file.name))
    return match.encoding


def _check_one_encoding(file: File) -> None:
    """Refuse a file that is UTF-8 only in part. Read as Windows-1252, it would spell one group in two ways."""
    first_lines: dict[bool, int] = {}
    with file.path.open("rb") as stream:
        for number, line in enumerate(stream, 1):
            if not line.isascii():
                first_lines.setdefault(line.decode(errors="ignore").encode() == line, number)
    if len(first_lines) > 1:
        raise UserError(
            f"{file.name}, line {first_lines[False]} is not UTF-8, though others are. Save all of it as UTF-8."
        )


def _open_delimited(
    where: str, lines: Lines, head: list[str], hints: Sequence[str], notes: list[str], report: Report
) -> Table:
    parse = partial(_csv.reader, skipinitialspace=True)
    candidates = {
        (number, separator): next(parse([line[:MAX_FIELD_CHARACTERS]], delimiter=separator))
        for number, line in enumerate(head)
        if line.strip()
        for separator in SEPARATORS
    }
    skipped, separator = locate_header(where, candidates, hints, notes)
    header = candidates[skipped, separator]
    if "\n" in header[-1]:  # A quoted name goes on in the next line.
        header = next(parse(head[skipped:], delimiter=separator))
    # Empty fields past the last name do no harm if the rows all have them. In a few, they mark a shift.
    below = [fields for (number, mark), fields in candidates.items() if mark == separator and number > skipped]
    wider = [not any(fields[len(header) :]) for fields in below if len(fields) > len(header)]
    padded = sum(wider) > sum(len(fields) == len(header) and any(fields) for fields in below)
    read = partial(_delimited_rows, where, lines, skipped, separator, padded)

    def rows(positions: Sequence[int]) -> Rows:
        try:
            if separator == "\t":
                deque(read(lambda _: None, csv.QUOTE_MINIMAL, ()), 0)
        except _QuotingError as error:
            # Many programs write TSV with no quoting at all, and then most quotes do not enclose a whole field.
            numbered = islice(enumerate(lines(), 1), skipped, None)
            encloses = {number: bool(QUOTED_TSV_FIELD.search(line)) for number, line in numbered if '"' in line}
            if quoted := [number for number in encloses if encloses[number]]:
                if 2 * len(quoted) >= len(encloses):
                    raise UserError(f"{error} Quotes cannot be plain text here: line {quoted[0]} uses them.") from error
                notes.append(f"{where} does not quote its fields, so quotes are kept as text, as in line {quoted[0]}.")
            return read(report, csv.QUOTE_NONE, positions)
        return read(report, csv.QUOTE_MINIMAL, positions)

    names = [FORMULA_ESCAPE.sub("", name) for name in header]
    return Table(where=where, header=names, rows=rows, typed=False, notes=notes)


def _delimited_rows(
    where: str,
    lines: Lines,
    skipped: int,
    separator: str,
    padded: bool,
    report: Report,
    quoting: int,
    positions: Sequence[int],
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
        faults = []
        for fields in reader:
            start, line = line + 1, skipped + reader.line_num
            if not (fields and (fields[0].strip() or any(map(str.strip, fields)))):
                continue
            if (len(fields) <= width or any(fields[width:])) if padded else not named <= len(fields) <= width:
                usual = "the other rows have more" if padded and len(fields) <= width else f"the header has {width}"
                advice = f"Text that holds {separator!r} must be in double quotes."
                faults.append(f"line {start} has {len(fields)} fields, and {usual}. {advice}")
                continue
            if start < skipped + SAMPLE_ROWS:
                for values, field in zip(seen_values, fields, strict=False):
                    values.add(field.strip())
            if line > start and _swallows_rows(fields[:named], separator, seen_values):
                line = start - 1
                raise _csv.Error("a quote has swallowed whole rows")
            if fields[named - 1].strip().casefold() in names and is_repeated_header(
                f"{where}, line {line}", header, fields
            ):
                continue
            if len(fields) < width:
                fields += [""] * (width - len(fields))
            yield start, [fields[i] for i in positions]
        report(faults)
    except _csv.Error as error:
        raise _QuotingError(
            f"{where}, line {line + 1} is not valid CSV: {error}. "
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


def _open_json(where: str, lines: Lines, hints: Sequence[str], notes: list[str], report: Report) -> Table:
    """Open JSON Lines, an array of objects, or any form that pandas writes."""

    def on_lines() -> Iterator[tuple[int, Record]]:
        faults = []
        for number, line in enumerate(lines(), 1):
            try:
                row = json.loads(line) if line.strip() else {}
            except (ValueError, RecursionError) as error:
                faults.append(f"line {number} is not valid JSON: {first_line(error)}.")
                continue
            if not isinstance(row, dict):
                faults.append(f"line {number} is not a JSON object.")
            elif row:
                yield number, row
        report(faults)

    first, *more = (line.strip() for line in islice(filter(str.strip, lines()), 2))
    goes_on = re.match(r"\[\s*([{[]|$)", first) or first.endswith("[")
    if more and not goes_on and (first.endswith("}") or more[0].startswith("{")):
        return _table_of_objects(where, on_lines, hints, "line", notes)
    try:
        rows = _rows_of(json.loads("".join(lines())), [*hints, *(name.partition(".")[0] for name in hints)])
    except (ValueError, RecursionError) as error:
        raise UserError(f"{where} is not valid JSON, or not a table: {first_line(error)}.") from error
    return _table_of_objects(where, lambda: enumerate(rows, 1), hints, "row", notes)


def _rows_of(document: Any, hints: Sequence[str]) -> list[Record]:
    """Return the rows of a document. Raise ValueError if it is no table."""
    if _all_are(document, dict):
        return document
    if not isinstance(document, dict):
        raise ValueError("its rows must be objects")
    values = list(document.values())
    if _all_are(document.get("data"), list) and "columns" in document:
        return [dict(zip(map(str, document["columns"]), row, strict=True)) for row in document["data"]]
    named = count_hints(list(document), hints)
    arrays = [value for value in values if value and _all_are(value, dict)]
    if not named and len(arrays) == 1:
        return arrays[0]
    if _all_are(values, list):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if not _all_are(values, dict):
        return [document]
    inner = list(dict.fromkeys(key for value in values for key in value))
    if count_hints(inner, hints) > named:  # The keys are the rows' ids, and not the columns' names.
        return values
    return [{name: column.get(key) for name, column in document.items()} for key in inner]


def _all_are(values: object, kind: type) -> bool:
    return isinstance(values, list) and all(isinstance(value, kind) for value in values)


def _table_of_objects(where: str, objects: Objects, hints: Sequence[str], row_word: str, notes: list[str]) -> Table:
    # A key that only changes its spelling between rows is one column. Two that stand in one row are two.
    header: list[str] = []
    keys_of: dict[tuple[str, ...], dict[int, str]] = {}
    for shape in dict.fromkeys(tuple(row) for _, row in objects()):
        keys = keys_of[shape] = {}
        for key in sorted(shape, key=lambda key: key not in header):
            alike = (i for i, name in enumerate(header) if i not in keys and count_hints([name], [key]))
            at = header.index(key) if key in header else next(alike, len(header))
            if at == len(header):
                header.append(key)
            keys[at] = key
    logged = ANSWERS in hints

    def rows(positions: Sequence[int]) -> Rows:
        for number, row in objects():
            keys, row = keys_of[tuple(row)], _with_choice(row) if logged else row
            yield number, [row[keys[i]] if i in keys else None for i in positions]

    return Table(where=where, header=header, rows=rows, row_word=row_word, notes=notes)


def _with_choice(row: Record) -> Record:
    """Return a row of lm-eval's with the likeliest choice in place of each choice's (log-likelihood, is greedy).

    The choice is written as the target is: as its position, or else as its text.
    """
    try:
        scores = [float(score) for score, _ in row[ANSWERS]] if _all_are(row[ANSWERS], list) else []
        if len(scores) < 2:
            return row
        best = scores.index(max(scores))
        return row | {ANSWERS: best if str(row["target"]).isdigit() else row["arguments"][f"gen_args_{best}"]["arg_1"]}
    except (KeyError, TypeError, ValueError):  # It is another kind of list, which is refused where it is read.
        return row


def _report_bad_lines(where: str, skip: bool, notes: list[str], faults: Sequence[str]) -> None:
    """Refuse the lines that are not rows or, with `skip`, count them in a note. A file may be read several times."""
    if faults and not skip:
        raise UserError(
            f"{where} has {counted(len(faults), 'bad line')}. The first: {faults[0]} Correct them, or leave them out "
            "with --skip-bad-lines in an audit, or task.skip_bad_lines in a task."
        )
    if faults:
        note = f"Bad lines of {where} skipped: {len(faults):,}. The first: {faults[0]}"
        notes += [] if note in notes else [note]
