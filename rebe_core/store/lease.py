"""One writer for a run folder in a bucket, where there are no locks.

A driver writes a file of its own, and then looks for others'. Both stores list what has been written, so of two that
start together at most one finds itself alone. A file that is no longer renewed is that of a dead driver.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rebe_core.errors import UserError
from rebe_core.fileio.sources import Bucket

LEASES = ".leases"
RENEWAL_S, EXPIRY_S = 5.0, 60.0


class Lease:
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
        if (own := found.pop(self._name, None)) is None:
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
