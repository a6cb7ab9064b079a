"""Writing to a path that the user names, without destroying what someone else put there."""

import hashlib
import os
from collections.abc import Collection
from pathlib import Path

from rebe_core.errors import UserError
from rebe_core.fileio.atomic import write_bytes
from rebe_core.fileio.sources import Source, is_path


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
