"""Asking a model many things at once from threads, without losing an answer to an error."""

import threading
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.pool import ThreadPool
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def as_completed(
    ask: Callable[[Item], Result], items: Sequence[Item], concurrency: int, patience_s: float | None = None
) -> Iterator[tuple[int, Result]]:
    """Yield each item's position and result. Items start in their order, `concurrency` at a time.

    After an error no further item starts. Those under way are yielded, and then the error is raised.

    Raises:
        multiprocessing.TimeoutError: No item has ended for `patience_s` seconds.
    """
    stop, errors = threading.Event(), list[Exception]()

    def attempt(position: int) -> list[tuple[int, Result]]:
        try:
            return [] if stop.is_set() else [(position, ask(items[position]))]
        except Exception as error:
            errors.append(error)
            stop.set()
            return []

    # Unlike an executor's, this pool's threads do not keep Ctrl-C waiting.
    with ThreadPool(concurrency) as threads:
        try:
            results = threads.imap_unordered(attempt, range(len(items)))
            for _ in items:
                yield from results.next(patience_s)
        finally:
            stop.set()
    if errors:
        raise errors[0]
