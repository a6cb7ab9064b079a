"""Everything that ReBE takes from Ray's private modules. Check this file first when upgrading Ray.

Most of it stops a dataset at any moment: Dataset.iter_batches cannot be stopped while it waits, and lets busy actors
run on when it is dropped.
"""

import queue
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakSet

import ray
from ray._common.utils import get_system_memory
from ray._private import auto_init_hook, ray_constants, state
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._private.auto_init_hook import auto_init_ray
from ray._private.utils import get_num_cpus
from ray._private.worker import global_worker
from ray.data._internal.execution.streaming_executor import StreamingExecutor

Arrivals = queue.SimpleQueue[Any]
"""A dataset's output tables, and then None or an error."""

_orphans: WeakSet[threading.Thread] = WeakSet()


def cpus_and_memory() -> tuple[int, int]:
    """Return what Ray would find on this machine, within a container's limits."""
    return int(get_num_cpus(override_docker_cpu_warning=True)), get_system_memory()


def actor_states(class_name: str) -> dict[str, str]:
    """Return the state of each of this job's actors of a class, by id. The public API needs the dashboard."""
    actors = state.actors(job_id=ray.JobID.from_hex(ray.get_runtime_context().get_job_id()))
    return {key: actor["State"] for key, actor in actors.items() if class_name in actor["ActorClassName"]}


def session_folder() -> str:
    return global_worker.node.get_session_dir_path()


def kuberay_config(cluster: str, namespace: str) -> Any:
    """Return a RayCluster in the form of the cluster launcher's file."""
    from ray.autoscaler._private.kuberay.autoscaling_config import AutoscalingConfigProducer

    return AutoscalingConfigProducer(cluster, namespace)()


@contextmanager
def single_node() -> Iterator[None]:
    """Keep a Ray that starts in this block on loopback, and make its authentication token if it needs one."""
    # Ray reads this setting into a constant when it is imported, which may have happened already.
    usual, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        ensure_token_if_auth_enabled()
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = usual


def shut_down(earlier_threads: Collection[threading.Thread]) -> None:
    """End Ray. A background thread that began with it and outlives it must not start another with Ray's defaults."""
    _orphans.update(thread for thread in threading.enumerate() if thread.daemon and thread not in earlier_threads)
    auto_init_hook.auto_init_ray = lambda: threading.current_thread() in _orphans or auto_init_ray()
    ray.shutdown()


class _Executor(StreamingExecutor):
    _last_operator: Any = None

    def execute(self, dag: Any, *arguments: Any, **options: Any) -> Any:
        self._last_operator = dag  # Ray keeps the operators only once all of them have started.
        return super().execute(dag, *arguments, **options)

    def shutdown(self, force: bool, exception: Exception | None = None) -> None:
        """Always use force. After an error of its own Ray would use none, and let busy actors run on."""
        super().shutdown(True, exception)

    def release_remains(self) -> None:
        """End what `shutdown` leaves behind.

        It does nothing after a failed start. And it waits only 2 s for this thread, whose last step may then replace
        the actors and ask for machines.
        """
        if self._execution_started:
            self.join()
            self._cluster_autoscaler.on_executor_shutdown()
        for operator in self._last_operator.post_order_iter() if self._last_operator else ():
            operator._do_shutdown(force=True)


@contextmanager
def executing(dataset: Any) -> Iterator[Arrivals]:
    """Run a dataset and yield the queue of its output. However the block ends, the dataset's actors end with it."""
    arrivals: Arrivals = queue.SimpleQueue()
    over, stopped = threading.Event(), threading.Event()
    # Out of Ctrl-C's reach: an executor that is half started or half stopped has actors, and ignores a shutdown.
    owner = threading.Thread(target=_own_executor, args=(dataset, arrivals, over, stopped), daemon=True)
    try:
        owner.start()
        yield arrivals
    finally:
        over.set()
        try:
            if owner.ident:
                stopped.wait()
        except KeyboardInterrupt:
            stopped.wait()  # One more Ctrl-C does not wait.
            raise


def _own_executor(dataset: Any, arrivals: Arrivals, over: threading.Event, stopped: threading.Event) -> None:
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
