"""Running a Ray Data dataset so that it can be stopped at any moment, which takes Ray's private methods.

Dataset.iter_batches cannot be stopped while it waits, and lets busy actors run on when it is dropped.
"""

import queue
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import ray
from ray.data._internal.execution.streaming_executor import StreamingExecutor

Arrivals = queue.SimpleQueue[Any]
"""Tables, and then None or an error."""


class _Executor(StreamingExecutor):
    _last_operator: Any = None

    def execute(self, dag: Any, *arguments: Any, **options: Any) -> Any:
        self._last_operator = dag  # Ray keeps the operators only once all of them have started.
        return super().execute(dag, *arguments, **options)

    def shutdown(self, force: bool, exception: Exception | None = None) -> None:
        """After an error of its own it would use no force, which forgets busy actors and lets them run."""
        super().shutdown(True, exception)

    def release_remains(self) -> None:
        """A shutdown does nothing after a failed start.

        And it waits only 2 s for this thread, whose last step may then replace the actors and ask for machines.
        """
        if self._execution_started:
            self.join()
            self._cluster_autoscaler.on_executor_shutdown()
        for operator in self._last_operator.post_order_iter() if self._last_operator else ():
            operator._do_shutdown(force=True)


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
            executor = _Executor(dataset.context, dataset.get_dataset_id())
            ending.callback(executor.release_remains)
            ending.callback(executor.shutdown, True)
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
