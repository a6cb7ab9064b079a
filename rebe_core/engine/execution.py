"""Running a Ray Data dataset so that it can be stopped at any moment, which takes Ray's private methods.

Dataset.iter_batches cannot be stopped while it waits, and lets busy actors run on when it is dropped.
"""

import queue
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import ray

Arrivals = queue.SimpleQueue[Any]
"""Tables, and then None or an error."""


@contextmanager
def executing(dataset: Any) -> Iterator[Arrivals]:
    """However the block ends, the dataset's actors end with it."""
    arrivals: Arrivals = queue.SimpleQueue()
    over, stopped = threading.Event(), threading.Event()
    # Out of Ctrl-C's reach: an executor that is half started or half stopped has actors, and ignores a shutdown.
    keeper = threading.Thread(target=_keep, args=(dataset, arrivals, over, stopped), daemon=True)
    try:
        keeper.start()
        yield arrivals
    finally:
        over.set()
        try:
            if keeper.ident:
                stopped.wait()
        except KeyboardInterrupt:
            stopped.wait()  # One more Ctrl-C does not wait.
            raise


def _keep(dataset: Any, arrivals: Arrivals, over: threading.Event, stopped: threading.Event) -> None:
    with ExitStack() as ending:
        ending.callback(stopped.set)
        try:
            executor = dataset._create_executor()
            # After an error of its own it would shut down without force, which forgets busy actors and lets them run.
            shutdown = executor.shutdown
            executor.shutdown = lambda force, exception=None: shutdown(True, exception)
            ending.callback(delattr, executor, "shutdown")
            ending.callback(_release_remains, executor)
            ending.callback(shutdown, True)
            bundles = dataset._build_bundle_iterator(executor)
            threading.Thread(target=_receive, args=(bundles, arrivals), daemon=True).start()
        except Exception as error:
            arrivals.put(error)
        over.wait()


def _receive(bundles: Iterator[Any], arrivals: Arrivals) -> None:
    try:
        for bundle in bundles:
            for table in ray.get(list(bundle.block_refs)):
                arrivals.put(table)
        arrivals.put(None)
    except BaseException as error:  # It is raised again in the thread that waits.
        arrivals.put(error)


def _release_remains(executor: Any) -> None:
    """A shutdown does nothing after a failed start.

    And it waits only 2 s for the executor's thread, whose last step may then replace the actors and ask for machines.
    """
    if executor._execution_started:
        executor.join()
        executor._cluster_autoscaler.on_executor_shutdown()
    for operator in executor._topology or ():
        operator._do_shutdown(force=True)
