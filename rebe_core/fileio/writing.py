"""Writing files without harm: whole or not at all, never over someone else's, and resumably."""

import csv
import hashlib
import io
import json
import math
import os
import re
import shutil
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from rebe_core.errors import UserError
from rebe_core.fileio.sources import Source, is_path

if TYPE_CHECKING:
    import pyarrow as pa

PARTIAL_SUFFIX = ".partial"
NUMBER = re.compile(r"-\d+([.,]\d+)?([eE][-+]?\d+)?")
FORMULA = re.compile(r"(?!'?[-+][\d.]+'\Z)'*[-=+@\t\r\n]")
"""The start of a field that is written after an apostrophe, since a spreadsheet would run it.

A field that already has such an apostrophe gets another, so that reading can take one off. '-1' is a quoted number.
"""
LINE_START = b'{"key": "'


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
    with suppress(OSError):  # Only a member of a group may give it a file, and a container may not know the group.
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


class Output:
    """A file that a command is going to write. Make it before the long work, since that checks the path.

    A hidden receipt beside the file names the command that wrote it, and holds its SHA-256. Without `force`, a file
    that is not empty is replaced only while it matches a receipt of the same command. The `source` is never replaced.
    """

    def __init__(
        self, path: str | Path, command: str, suffixes: Collection[str], *, force: bool, source: Source = None
    ) -> None:
        self.path = Path(path).expanduser()
        self._command, self._force = command, force
        if self.path.suffix.lower() not in suffixes:
            raise UserError(f"The name of the output must end in {' or '.join(suffixes)}, which '{path}' does not.")
        if is_path(source) and self.path.resolve() == Path(source).expanduser().resolve():
            raise UserError(f"The output would replace {source}. Choose another --out.")
        self._receipt = self.path.with_name(f".{self.path.name}.rebe")
        self._check()

    def write(self, content: bytes) -> None:
        self._check()  # The file may have been edited during the work.
        write_bytes(self.path.resolve(), content)
        write_bytes(self._receipt, self._receipt_for(content))

    def remove(self) -> None:
        """Delete what an earlier run wrote, where this one has nothing to write."""
        self._check()
        self.path.unlink(missing_ok=True)
        self._receipt.unlink(missing_ok=True)

    def _check(self) -> None:
        path = self.path
        try:
            nearest = next(filter(Path.exists, (path.absolute(), *path.absolute().parents)))
            if path.is_dir() or not os.access(nearest, os.W_OK) or not (nearest.is_dir() or path.is_file()):
                raise UserError(f"Cannot write {path}: it is a folder, is read-only, or lies in no writable folder.")
            receipt = self._receipt.read_bytes() if self._receipt.is_file() else None
            content = path.read_bytes() if path.is_file() and not self._force else b""
        except OSError as error:
            raise UserError(f"Cannot write {path}: {error.strerror}.") from error
        if content and receipt != self._receipt_for(content):
            raise UserError(
                f"{path} exists, and was edited or is not known to be from 'rebe {self._command}'. Choose another "
                "name, or replace it with --force (in Python, force=True)."
            )

    def _receipt_for(self, content: bytes) -> bytes:
        return f"rebe {self._command} {hashlib.sha256(content).hexdigest()}\n".encode()


class Journal:
    """A file with a line for every reply so far, from which a run that was cut off resumes."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.replies: dict[str, list[str]] = defaultdict(list)
        file.seek(0)
        if not LINE_START.startswith(file.readline(len(LINE_START)).rstrip(b"\n")):
            raise UserError(f"{file.name} is not ReBE's, and its name is needed. Move it, or choose another --out.")
        file.seek(0)
        line = b"\n"
        for line in file:
            with suppress(ValueError, KeyError, TypeError, RecursionError):  # A cut-off line is asked for again.
                entry = json.loads(line)
                self.replies[entry["key"]].append(str(entry["reply"]))
        if not line.endswith(b"\n"):
            file.write(b"\n")

    def add(self, key: str, reply: str) -> None:
        reply = reply.encode(errors="replace").decode()
        try:
            self._file.write(json.dumps({"key": key, "reply": reply}).encode() + b"\n")
            self._file.flush()
        except OSError as error:
            raise UserError(f"Cannot write {self._file.name}: {error.strerror}.") from error
        self.replies[key].append(reply)


@contextmanager
def open_journal(path: Path, *, temporary: bool = False) -> Iterator[Journal]:
    """Lock and open the journal. A new one is readable by its owner alone, since replies tell of the user's texts.

    A `temporary` one is deleted when the block ends without an error.
    """
    from filelock import FileLock, Timeout  # An audit, which writes no journal, runs without this package.

    lock = path.with_name(f".{path.name}.lock")
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(lock, timeout=0))
            stack.callback(lock.unlink, missing_ok=True)
            file = stack.enter_context(open(path, "ab+", opener=partial(os.open, mode=0o600)))
        except Timeout:
            raise UserError(f"Another run is writing {path}. Wait for it, or choose another --out.") from None
        except OSError as error:
            raise UserError(f"Cannot write {path}: {error.strerror}.") from error
        yield Journal(file)
        if temporary:
            path.unlink(missing_ok=True)
