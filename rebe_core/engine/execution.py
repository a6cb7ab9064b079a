"""Running a Ray Data dataset so that it can be stopped at any moment, which takes Ray's private methods.

Dataset.iter_batches cannot be stopped while it waits, and lets busy actors run on when it is dropped.
"""

import queue
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import ray

Arrivals = queue.SimpleQueue[Any]
"""Tables, and then None or an error."""


@contextmanager
def executing(dataset: Any) -> Iterator[Arrivals]:
    """However the block ends, the dataset's actors end with it."""
    executor = dataset._create_executor()
    arrivals: Arrivals = queue.SimpleQueue()
    try:
        # Out of Ctrl-C's reach: an executor that is half started has actors, and ignores a shutdown.
        with ThreadPoolExecutor(1) as starter:
            bundles = starter.submit(dataset._build_bundle_iterator, executor).result()
        threading.Thread(target=_receive, args=(bundles, arrivals), daemon=True).start()
        yield arrivals
    finally:
        _stop(executor)


def _receive(bundles: Iterator[Any], arrivals: Arrivals) -> None:
    try:
        for bundle in bundles:
            for table in ray.get(list(bundle.block_refs)):
                arrivals.put(table)
        arrivals.put(None)
    except BaseException as error:  # It is raised again in the thread that waits.
        arrivals.put(error)


def _stop(executor: Any) -> None:
    executor.shutdown(force=True)
    if executor._execution_started:
        # The shutdown waits only 2 s for the executor's thread, whose last step may then replace the killed actors.
        executor.join()
        for operator in executor._topology:
            operator._do_shutdown(force=True)
