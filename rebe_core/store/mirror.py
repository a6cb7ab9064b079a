"""A run folder in a bucket: its one writer's lease, and the local copy, which is only a cache."""

import os
import shutil
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from rebe_core.errors import UserError
from rebe_core.fileio.sources import Bucket, parent_and_name
from rebe_core.fileio.writing import write_bytes
from rebe_core.hashing import digest

LEASES = ".leases"
RENEWAL_S, EXPIRY_S = 5.0, 60.0
TRANSFERS_AT_ONCE = 16


class Lease:
    """One writer for a run folder in a bucket, where there are no locks.

    A driver writes a file of its own, and then looks for others'. Both stores list what has been written, so of two
    that start together at most one finds itself alone. A file that is no longer renewed is that of a dead driver.
    """

    def __init__(self, bucket: Bucket, holder: str) -> None:
        """A `holder` may take over its own earlier lease at once, so it must be known to run only once at a time."""
        self._bucket, self._name = bucket, f"{LEASES}/{holder}"
        self._renewed, self._lost = time.time(), False

    @contextmanager
    def held(self) -> Iterator[None]:
        released = threading.Event()
        renewing = threading.Thread(target=self._renew, args=(released,), daemon=True)
        try:
            self._acquire()
            self._renewed = time.time()
            renewing.start()
            yield
        finally:
            released.set()
            if renewing.is_alive():
                renewing.join()
            with suppress(UserError):
                self._bucket.delete(self._name)

    def confirm(self) -> None:
        """Raise UserError if another driver has taken over, so that a write cannot undo that driver's work."""
        listed = self._bucket.list(LEASES).keys()
        # A renewal that was held up can bring back a lease that another driver has deleted.
        lapsed = time.time() - self._renewed > EXPIRY_S
        self._lost |= self._name not in listed or (lapsed and len(listed) > 1)
        if self._lost:
            raise UserError(f"Another sweep has taken over {self._bucket.uri}, as this one was silent for too long.")

    def _acquire(self) -> None:
        others = first = self._ages()
        while others:
            for name, (written, age) in others.items():
                if age > EXPIRY_S:
                    self._bucket.delete(name)
                elif name not in first or written != first[name][0]:
                    raise UserError(
                        f"Another sweep is writing to {self._bucket.uri}. Wait for it, or choose another --out."
                    )
            time.sleep(RENEWAL_S / 5)
            others = self._ages()

    def _ages(self) -> dict[str, tuple[int, float]]:
        """Return when each other lease was written, and how many seconds ago by the store's own clock."""
        self._write()
        found = self._bucket.list(LEASES)
        own = found.pop(self._name, None)
        if own is None:
            raise UserError(f"{self._bucket.uri} does not list what was just written to it, so it cannot be locked.")
        return {name: (lease.mtime_ns, (own.mtime_ns - lease.mtime_ns) / 1e9) for name, lease in found.items()}

    def _renew(self, released: threading.Event) -> None:
        while not released.wait(RENEWAL_S):
            with suppress(UserError):
                began = time.time()
                self.confirm()
                self._write()
                self.confirm()
                self._renewed = began

    def _write(self) -> None:
        self._bucket.write(self._name, b"ReBE is writing here.\n")


def cache_path(uri: str) -> Path:
    """Return where the local copy of a run folder in a bucket is kept."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    name = parent_and_name(uri)[1]
    return cache.resolve() / "rebe" / digest(parent_and_name(uri)) / (name.strip(".") or "run")


class Mirror:
    """Syncs only the `files` and `folders` named, so other objects may share the prefix."""

    def __init__(self, uri: str, path: Path, files: Sequence[str], folders: Sequence[str]) -> None:
        self.bucket = Bucket(uri)
        self._path, self._files, self._folders = path, files, folders
        self._sent: dict[str, tuple[int, ...]] = {}
        self._removed: set[str] = set()
        self._moved: set[str] = set()
        self._lease: Lease | None = None

    @contextmanager
    def held(self) -> Iterator[None]:
        """Take the bucket's lease and pull, and push when the block ends.

        The caller holds the local copy's file lock. So the last driver that used this copy has ended, and its lease
        can be taken over at once.
        """
        holder = self._path / ".holder"
        if not holder.is_file():
            write_bytes(holder, uuid.uuid4().hex.encode())
        # Machines that were cloned from one disk have the same file.
        self._lease = Lease(self.bucket, digest(holder.read_text(errors="replace"), socket.gethostname()))
        with self._lease.held():
            self.pull()
            try:
                yield
            except BaseException:
                with suppress(UserError):
                    self.push_all()
                raise
            self.push_all()

    def pull(self) -> None:
        names = [name for name in self.bucket.list() if name in self._files]
        for folder in self._folders:
            names += (name for name in self.bucket.list(folder, recursive=True) if ".." not in name.split("/"))
            shutil.rmtree(self._path / folder, ignore_errors=True)
        for name in self._files:
            for stale in (name, f"{name}-journal"):  # SQLite would play a killed driver's journal into the new file.
                (self._path / stale).unlink(missing_ok=True)
        _each(lambda name: write_bytes(self._path / name, self.bucket.read(name)), names)
        self._sent = self._local()

    def push(self, file: Path) -> None:
        self._confirm()
        self._send(file.relative_to(self._path).as_posix())

    def mark_deleted(self, file: Path, *, moved: bool) -> None:
        """Let the next `push_all` delete a file that was removed or moved on purpose. No other is ever deleted."""
        (self._moved if moved else self._removed).add(file.relative_to(self._path).as_posix())

    def push_all(self) -> None:
        """Upload what has changed. An outdated file is deleted first, and a moved one once its copy is there."""
        local = self._local()
        gone = self._sent.keys() - local.keys()
        if lost := gone - self._moved - self._removed:
            raise UserError(
                f"Something deleted {min(lost)} from the cache in {self._path} while it was in use. Nothing is lost "
                f"from {self.bucket.uri}. Run the command again."
            )
        changed = [name for name, stamp in local.items() if self._sent.get(name) != stamp]
        # Of those at the top, run.json is first: it tells a run folder from someone else's files.
        top = sorted((name for name in changed if name in self._files), key=lambda name: name != "run.json")
        for action, names in (
            (self._delete, gone - self._moved),
            (self._send, [name for name in changed if name not in top]),
            *((self._send, [name]) for name in top),
            (self._delete, gone & self._moved),
        ):
            if names:
                self._confirm()
                _each(action, names)
        self._removed, self._moved = set(), set()

    def _confirm(self) -> None:
        assert self._lease is not None
        self._lease.confirm()

    def _send(self, name: str) -> None:
        self.bucket.write(name, (self._path / name).read_bytes())
        self._sent[name] = _stamp(self._path / name)

    def _delete(self, name: str) -> None:
        self.bucket.delete(name)
        del self._sent[name]

    def _local(self) -> dict[str, tuple[int, ...]]:
        files = [self._path / name for name in self._files]
        files += (file for folder in self._folders for file in (self._path / folder).rglob("[!.]*"))
        return {file.relative_to(self._path).as_posix(): _stamp(file) for file in files if file.is_file()}


def _stamp(file: Path) -> tuple[int, ...]:
    stat = file.stat()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


def _each(action: Callable[[str], None], names: Iterable[str]) -> None:
    with ThreadPoolExecutor(TRANSFERS_AT_ONCE) as threads:
        list(threads.map(action, names))
