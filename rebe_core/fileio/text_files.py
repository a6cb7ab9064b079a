"""Reading text files: delimited text, JSON Lines, JSON documents and plain lines."""

import csv
import importlib.util
import json
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import charset_normalizer

from rebe_core.errors import UserError, first_line
from rebe_core.fileio.json_records import all_are, records_of
from rebe_core.fileio.sources import File
from rebe_core.fileio.table import (
    HEADER_WITHIN_LINES,
    Record,
    Rows,
    Table,
    count_hints,
    is_repeated_header,
    locate_header,
    unescaped,
)
from rebe_core.wording import counted

SEPARATORS = ",;\t|"
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
SAMPLE_ROWS = 1000
MAX_FIELD_CHARACTERS = 2**24
QUOTED_TSV_FIELD = re.compile(r'(?:^|\t) *"(?:[^"\t]|"")*+"(?:[\t\r\n]|$)')
JSON_START = re.compile(r"\{|\[\s*([{[\]]|$)")
ANSWERS, FILTER = "filtered_resps", "filter"
"""In lm-eval's sample logs, the answers and the name of what extracted them."""

Objects = Callable[[], Iterator[tuple[int, Record]]]
"""A function that reads each row's number and its object, from the start."""

# csv.field_size_limit applies to the whole process, but a second instance of its C module has a limit of its own.
_spec: Any = importlib.util.find_spec("_csv")
_csv = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_csv)
_csv.field_size_limit(MAX_FIELD_CHARACTERS)


class _QuotingError(UserError):
    pass


class TextFile:
    """A file's lines, which can be read several times, and the notes on how they were read."""

    def __init__(self, file: File, skip_bad_lines: bool) -> None:
        self._file, self._skip_bad_lines = file, skip_bad_lines
        self.where = file.name
        self.notes: list[str] = []
        # With no chunks, the library does not judge how like prose the text is, which misleads it on tables.
        # For a moment it holds the whole file, in two to five times its size.
        match = charset_normalizer.from_path(
            file.path, cp_isolation=ENCODINGS, steps=1, chunk_size=0, preemptive_behaviour=False
        ).best()
        if match is None or match.encoding == "cp1252":
            self._refuse_mixed_encodings()
        if match is None:
            raise UserError(
                f"{file.name} is not text in UTF-8, UTF-16 with a byte-order mark or Windows-1252. Save it as UTF-8."
            )
        self.encoding = "utf_8_sig" if match.encoding == "utf_8" else match.encoding

    def __iter__(self) -> Iterator[str]:
        with self._file.path.open(encoding=self.encoding, newline="") as text:
            yield from text

    def report(self, faults: Sequence[str]) -> None:
        """Refuse the lines that are not rows, or count them in a note if they are to be skipped."""
        if not faults:
            return
        if not self._skip_bad_lines:
            raise UserError(
                f"{self.where} has {counted(len(faults), 'bad line')}. The first: {faults[0]} Correct them, or leave "
                "them out with --skip-bad-lines in an audit, or task.skip_bad_lines in a task."
            )
        note = f"Bad lines of {self.where} skipped: {len(faults):,}. The first: {faults[0]}"
        if note not in self.notes:
            self.notes.append(note)

    def _refuse_mixed_encodings(self) -> None:
        """Refuse a file that is UTF-8 only in part. Read as Windows-1252, it would spell one group in two ways."""
        first_lines: dict[bool, int] = {}
        with self._file.path.open("rb") as stream:
            for number, line in enumerate(stream, 1):
                if not line.isascii():
                    is_utf_8 = line.decode(errors="ignore").encode() == line
                    first_lines.setdefault(is_utf_8, number)
        if len(first_lines) > 1:
            raise UserError(
                f"{self.where}, line {first_lines[False]} is not UTF-8, though others are. Save all of it as UTF-8."
            )


def refuse_part(where: str, part: str | None) -> None:
    if part:
        raise UserError(f"{where} has no sheets or splits, so it has no '{part}'. Remove that key.")


def open_text(file: File, hints: Sequence[str], part: str | None, *, or_lines: bool, skip_bad_lines: bool) -> Table:
    """Open a text file. With `or_lines`, each line is one value, unless the first names a hinted column."""
    text = TextFile(file, skip_bad_lines)
    head = list(islice(text, HEADER_WITHIN_LINES))
    first = next(filter(str.strip, head), "").strip()
    if not first:
        raise UserError(f"{text.where} is empty.")
    if "\0" in first:
        raise UserError(
            f"{text.where} has a NUL byte in its first line. Remove it. If every other byte is one, the file is UTF-16 "
            "without a byte-order mark: save it as UTF-8."
        )

    def lines(_: Sequence[int]) -> Rows:
        return ((number, [line.strip()]) for number, line in enumerate(text, 1) if line.strip())

    named_json = ".json" in file.name.lower().rpartition("/")[2] and any(map(JSON_START.match, head))
    if or_lines and not count_hints(first.split("\t"), hints):
        refuse_part(text.where, part)
        table = Table(where=text.where, header=[hints[0]], rows=lines, notes=text.notes)
    elif named_json or JSON_START.match(first):
        table = _open_json(text, hints, part)
    else:
        refuse_part(text.where, part)
        table = _open_delimited(text, head, hints)
    if text.encoding == "cp1252":
        table.notes.append(
            f"{text.where} is not UTF-8, and is read as Windows-1252. If it is in another, save it as UTF-8."
        )
    return table


def _open_delimited(text: TextFile, head: list[str], hints: Sequence[str]) -> Table:
    parse = partial(_csv.reader, skipinitialspace=True)
    candidates = {
        (number, separator): next(parse([line[:MAX_FIELD_CHARACTERS]], delimiter=separator))
        for number, line in enumerate(head)
        if line.strip()
        for separator in SEPARATORS
    }
    skipped, separator = locate_header(text.where, candidates, hints, text.notes)
    header = candidates[skipped, separator]
    if "\n" in header[-1]:  # A quoted name goes on in the next line.
        header = next(parse(head[skipped:], delimiter=separator))
    # Empty fields past the last name do no harm if the rows all have them. In a few, they mark a shift.
    below = [fields for (number, mark), fields in candidates.items() if mark == separator and number > skipped]
    wider = [not any(fields[len(header) :]) for fields in below if len(fields) > len(header)]
    padded = sum(wider) > sum(len(fields) == len(header) and any(fields) for fields in below)
    read = partial(_delimited_rows, text, skipped, separator, padded, bool(hints))

    def rows(positions: Sequence[int]) -> Rows:
        quoting: int = csv.QUOTE_MINIMAL
        if separator == "\t":
            try:
                deque(read(quoting, (), []), 0)
            except _QuotingError as error:
                _check_quotes_are_text(text, skipped, error)
                quoting = csv.QUOTE_NONE
        faults: list[str] = []
        yield from read(quoting, positions, faults)
        text.report(faults)

    return Table(where=text.where, header=list(map(unescaped, header)), rows=rows, typed=False, notes=text.notes)


def _check_quotes_are_text(text: TextFile, skipped: int, error: _QuotingError) -> None:
    """Many programs write TSV with no quoting at all, and then most quotes do not enclose a whole field."""
    with_quotes = {number: line for number, line in enumerate(text, 1) if number > skipped and '"' in line}
    if quoted := [number for number, line in with_quotes.items() if QUOTED_TSV_FIELD.search(line)]:
        if 2 * len(quoted) >= len(with_quotes):
            raise UserError(f"{error} Quotes cannot be plain text here: line {quoted[0]} uses them.") from error
        text.notes.append(
            f"{text.where} does not quote its fields, so quotes are kept as text, as in line {quoted[0]}."
        )


def _delimited_rows(
    text: TextFile,
    skipped: int,
    separator: str,
    padded: bool,
    drops_headers: bool,
    quoting: int,
    positions: Sequence[int],
    faults: list[str],
) -> Rows:
    """Yield the rows below the header, and add to `faults` what is wrong with each line that is no row."""
    lines = islice(text, skipped, None)
    reader = _csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    line = skipped
    try:
        header = next(reader)
        line += reader.line_num
        width = len(header)
        named = max((i for i, name in enumerate(header) if name.strip()), default=0) + 1
        names = {name.strip().casefold() for name in header if drops_headers}
        seen_values: list[set[str]] = [set() for _ in header]
        for fields in reader:
            start, line = line + 1, skipped + reader.line_num
            if not (fields and (fields[0].strip() or any(map(str.strip, fields)))):
                continue
            fits = len(fields) > width and not any(fields[width:]) if padded else named <= len(fields) <= width
            if not fits:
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
            like_a_header = fields[named - 1].strip().casefold() in names
            if like_a_header and is_repeated_header(f"{text.where}, line {line}", header, fields):
                continue
            if len(fields) < width:
                fields += [""] * (width - len(fields))
            yield start, [unescaped(fields[i]) if "'" in fields[i] else fields[i] for i in positions]
    except _csv.Error as error:
        raise _QuotingError(
            f"{text.where}, line {line + 1} is not valid CSV: {error}. "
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


def _open_json(text: TextFile, hints: Sequence[str], path: str | None) -> Table:
    """Open JSON Lines, or a document that holds the rows."""

    def on_lines() -> Iterator[tuple[int, Record]]:
        faults = []
        for number, line in enumerate(text, 1):
            try:
                row = json.loads(line) if line.strip() else {}
            except (ValueError, RecursionError) as error:
                faults.append(f"line {number} is not valid JSON: {first_line(error)}.")
                continue
            if not isinstance(row, dict):
                faults.append(f"line {number} is not a JSON object.")
            elif row:
                yield number, row
        text.report(faults)

    first, *more = (line.strip() for line in islice(filter(str.strip, text), 2))
    goes_on = re.match(r"\[\s*([{[]|$)", first) or first.endswith("[")
    if more and not goes_on and (first.endswith("}") or re.match(r"\{.", more[0])):
        refuse_part(text.where, path)
        return _table_of_objects(text, on_lines, hints, "line")
    if not JSON_START.match(first):
        number = next(number for number, line in enumerate(text, 1) if line.strip())
        raise UserError(
            f"{text.where} is not valid JSON: line {number} is not JSON, but {first[:40]!r}. Remove what stands before "
            "and after the JSON."
        )
    try:
        rows = records_of(json.loads("".join(text)), hints, path, text.where)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{text.where} is not valid JSON, or not a table: {first_line(error)}.") from error
    return _table_of_objects(text, lambda: enumerate(rows, 1), hints, "row")


def _table_of_objects(text: TextFile, objects: Objects, hints: Sequence[str], row_word: str) -> Table:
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
            keys = keys_of[tuple(row)]
            if logged:
                row = _with_choice(row)
            yield number, [row[keys[i]] if i in keys else None for i in positions]

    return Table(where=text.where, header=header, rows=rows, row_word=row_word, notes=text.notes)


def _with_choice(row: Record) -> Record:
    """Return a row of lm-eval's with the likeliest choice in place of each choice's (log-likelihood, is greedy).

    The choice is written as the target is: as its position, or else as its text.
    """
    try:
        scores = [float(score) for score, _ in row[ANSWERS]] if all_are(row[ANSWERS], list) else []
        if len(scores) < 2:
            return row
        best = scores.index(max(scores))
        return row | {ANSWERS: best if str(row["target"]).isdigit() else row["arguments"][f"gen_args_{best}"]["arg_1"]}
    except (KeyError, TypeError, ValueError):  # It is another kind of list, which is refused where it is read.
        return row
