"""A list that lives in a temporary file, so that memory does not grow with it."""

import pickle
import tempfile
import weakref
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from rebe_core.errors import UserError

T = TypeVar("T")


class Spool(Sequence[T]):
    def __init__(self, items: Iterable[T] = ()) -> None:
        self._file = tempfile.SpooledTemporaryFile(2**22)  # noqa: SIM115 (It is closed with this object.)
        weakref.finalize(self, self._file.close)
        self._ends = [0]
        for item in items:
            self.append(item)

    def append(self, item: T) -> None:
        self.append_packed(pack(item))

    def append_packed(self, packed: bytes) -> None:
        self._file.seek(self._ends[-1])
        try:
            self._ends.append(self._ends[-1] + self._file.write(packed))
        except OSError as error:
            raise UserError(f"Cannot write to {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR.") from error

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        self._file.seek(self._ends[index])
        return unpack(self._file.read(self._ends[index + 1] - self._ends[index]))

    def __len__(self) -> int:
        return len(self._ends) - 1


def pack(item: object) -> bytes:
    return zlib.compress(pickle.dumps(item), 1)


def unpack(packed: bytes) -> Any:
    return pickle.loads(zlib.decompress(packed))
