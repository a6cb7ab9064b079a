"""The journal: a file with a line for every reply so far, from which a run that was cut off resumes."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from rebe_core.errors import UserError

LINE_START = b'{"key": "'


class Journal:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.replies: dict[str, list[str]] = defaultdict(list)
        file.seek(0)
        if not LINE_START.startswith(file.readline(len(LINE_START)).rstrip(b"\n")):
            raise UserError(f"{file.name} is not ReBE's, and its name is needed. Move it, or choose another --out.")
        file.seek(0)
        line = b"\n"
        for line in file:
            with suppress(
                ValueError, KeyError, TypeError, RecursionError
            ):  # A line that was cut off is asked for again.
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
