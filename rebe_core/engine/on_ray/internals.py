"""Everything that ReBE takes from Ray's private modules, and why no public call serves. Check it when upgrading Ray."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import ray
from ray._private import auto_init_hook, ray_constants
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._private.auto_init_hook import auto_init_ray

_orphans: WeakSet[threading.Thread] = WeakSet()


def kuberay_config(cluster: str, namespace: str) -> Any:
    """Return a RayCluster in the form of the cluster launcher's file. Ray publishes no autoscaler's node types."""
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
