"""Where a user's data may be: at a path, in memory, or under a prefix in S3 or Google Cloud Storage."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from rebe_core.errors import UserError, first_line

Source = Any
"""A path, a Hub name, a pandas DataFrame, an Arrow table or a `datasets.Dataset`."""
SCHEMES = ("s3", "gs")


class File(NamedTuple):
    """A file that can be read several times: the user's own, or a copy of what a stream or an archive held."""

    name: str
    """The name in messages."""
    path: Path
    copy: object = None
    """The temporary file, which is deleted with this object."""


def is_path(source: Source) -> bool:
    return isinstance(source, str | PathLike)


class InMemory(str):
    """A table in a config. It is the text that stands for the table wherever the config is stored or shown."""

    __slots__ = ("table",)
    table: Source

    @classmethod
    def of(cls, table: Source, key: str) -> "InMemory":
        named = cls(f"<{type(table).__name__} in {key}>")
        named.table = table
        return named

    @staticmethod
    def is_named_by(text: str) -> bool:
        """Return whether `text` stands for a table. In a stored config it is a plain string."""
        return bool(re.fullmatch(r"<\w+ in [\w.]+>", text))


def is_table(value: object) -> bool:
    return any(kind.__module__.partition(".")[0] in ("pandas", "pyarrow", "datasets") for kind in type(value).__mro__)


def is_uri(location: object) -> bool:
    return isinstance(location, str) and "://" in location


def absolute(location: str) -> str:
    return location if is_uri(location) else str(Path(location).expanduser().resolve())


def below(uri: str, name: str) -> str:
    """A URI's options stay at its end."""
    path, mark, options = uri.partition("?")
    return f"{path.rstrip('/')}/{name}{mark}{options}"


def parent_and_name(uri: str) -> tuple[str, str]:
    path, mark, options = uri.partition("?")
    parent, _, name = path.rstrip("/").rpartition("/")
    return parent + mark + options, name


class Bucket:
    """Names are relative to the prefix. An object is written whole or not at all."""

    def __init__(self, uri: str) -> None:
        from pyarrow import fs

        scheme, _, rest = uri.partition("://")
        if scheme not in SCHEMES:
            raise UserError(f"'{uri}' is neither a folder nor an address that starts with s3:// or gs://.")
        path, mark, options = rest.partition("?")
        if ":" in path.rpartition("@")[0]:
            raise UserError(f"Give the keys for {scheme}:// in the environment. In an address, they would be logged.")
        if scheme == "gs" and "retry_limit_seconds" not in options:  # Its client would go on for a quarter of an hour.
            mark, options = "?", "&".join(filter(None, [options, "retry_limit_seconds=60"]))
        self.uri = uri
        with self._explained("open"):
            self._files, root = fs.FileSystem.from_uri(f"{scheme}://{quote(path, safe='/@')}{mark}{options}")
        self._root = root.rstrip("/")

    def list(self, folder: str = "", *, recursive: bool = False) -> dict[str, Any]:
        """Each object's pyarrow FileInfo."""
        from pyarrow import fs

        selector = fs.FileSelector(f"{self._root}/{folder}".rstrip("/"), allow_not_found=True, recursive=recursive)
        with self._explained("read"):
            found = self._files.get_file_info(selector)
        return {info.path.removeprefix(f"{self._root}/"): info for info in found if info.is_file}

    def read(self, name: str) -> bytes:
        with self._explained("read"), self._files.open_input_stream(f"{self._root}/{name}", compression=None) as file:
            return file.read()

    def write(self, name: str, content: bytes) -> None:
        path = f"{self._root}/{name}"
        with self._explained("write to"), self._files.open_output_stream(path, compression=None) as file:
            file.write(content)

    def delete(self, name: str) -> None:
        with self._explained("write to"), suppress(FileNotFoundError):
            self._files.delete_file(f"{self._root}/{name}")

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, NotImplementedError) as error:
            raise UserError(
                f"Cannot {action} {self.uri}: {first_line(error).rstrip('.')}. Check that the bucket exists, and the "
                "network and the credentials."
            ) from None
