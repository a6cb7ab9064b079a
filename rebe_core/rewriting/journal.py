"""The journal: a file with a line for every reply so far, from which a paraphrasing run resumes."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from rebe_core.errors import UserError


class Journal:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.replies: dict[str, list[str]] = defaultdict(list)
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
def open_journal(path: Path) -> Iterator[Journal]:
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_name(f".{path.name}.lock"), timeout=0))
            file = stack.enter_context(path.open("ab+"))
        except Timeout:
            raise UserError(f"Another run is writing {path}. Wait for it, or choose another --out.") from None
        except OSError as error:
            raise UserError(f"Cannot write {path}: {error.strerror}.") from error
        yield Journal(file)
