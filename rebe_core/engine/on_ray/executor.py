"""The executor on Ray: joining a cluster, or starting a private one on this machine."""

from __future__ import annotations

import logging
import os
import shutil
import site
import socket
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import pyarrow as pa
import ray
from huggingface_hub import constants

import rebe_core
from rebe_core.config.schema import ResourceConfig
from rebe_core.engine.executor import TrialQueue
from rebe_core.engine.on_ray.internals import shut_down, single_node
from rebe_core.engine.on_ray.machines import cluster_nodes
from rebe_core.engine.on_ray.shards import run_shards
from rebe_core.engine.planning.resources import Node, place, planning_nodes, this_machine
from rebe_core.engine.planning.sizing import Requirements
from rebe_core.engine.replica import Placement, WorkerFactory
from rebe_core.errors import UserError, first_line
from rebe_core.models.local.checkpoint import Location, fetch_weights
from rebe_core.models.local.files import on_network_disk
from rebe_core.process_settings import environment, log_level
from rebe_core.store.location import job_runtime_env

if TYPE_CHECKING:
    from rebe_core.engine.executor import Prepare, ShardResults


class RayExecutor:
    """An `Executor` that scores on Ray Data and trains on Ray Tune. Each call has actors of its own.

    An actor that dies or stalls is replaced, and its work is done again. If that keeps happening, or no actor starts
    within `resources.wait_s`, a call raises UserError. A fault that keeps recurring in a worker is a RuntimeError.

    Args:
        resources: The config's section. With no cluster to join, a private Ray starts once there is work.
        device: The config's `device`.
        owned: Ends the connection, or the private Ray, when it closes. A Ray that the caller started is left running.

    Raises:
        UserError: The cluster cannot be joined, or has no CPUs and no known way to grow.
    """

    def __init__(self, resources: ResourceConfig, device: str, owned: ExitStack) -> None:
        self._resources, self._owned = resources, owned
        address = resources.address or os.environ.get("RAY_ADDRESS") or "local"
        if address != "local" and not ray.is_initialized():
            _join(owned, address)
        self._embedded = not ray.is_initialized()
        self.nodes = [this_machine(device)] if self._embedded else _usable_nodes(device, resources.gpu)

    def place(self, needs: Requirements) -> Placement:
        return place(needs, self._resources, self.nodes)

    def fetch(self, *models: Location) -> None:
        if self._embedded or on_network_disk(Path(constants.HF_HUB_CACHE)):
            for model in models:
                fetch_weights(model)

    def run_shards(
        self,
        make_worker: WorkerFactory,
        name: str,
        shards: Sequence[pa.Table],
        placement: Placement,
        prepare: Prepare | None = None,
    ) -> ShardResults:
        self._start()
        return run_shards(make_worker, name, shards, placement, self._resources.wait_s, prepare)

    def run_trials(self, make_worker: WorkerFactory, name: str, trials: TrialQueue, placement: Placement) -> None:
        from rebe_core.engine.on_ray.trials import run_trials  # A sweep need not wait for Ray Tune's import.

        self._start()
        run_trials(make_worker, name, trials, placement, self._resources.wait_s)

    def _start(self) -> None:
        if not ray.is_initialized():
            self._owned.enter_context(embedded_ray())


def _usable_nodes(device: str, gpu: str | float | None) -> Sequence[Node]:
    nodes = cluster_nodes(device)
    if any(node.cpus for node in nodes):
        return nodes
    # A cluster with nothing to run on must be one that grows.
    if gpu is None:
        raise UserError(
            "The cluster has no CPUs to work on, and ReBE cannot find what its autoscaler may add. Start a worker, "
            "or name the type of its GPUs in resources.gpu."
        )
    return planning_nodes(nodes, gpu)


@contextmanager
def embedded_ray() -> Iterator[None]:
    """Run a private Ray that listens on loopback and talks to nobody."""
    real_home = Path.home()
    with tempfile.TemporaryDirectory() as home, single_node(), ExitStack() as running:
        # Even with usage statistics off, Ray asks cloud metadata addresses which provider it is on, unless
        # this file in the home folder names one. So its daemons get a home of their own. Workers keep the
        # real one, and both must find the same authentication token.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        token = real_home / ".ray" / "auth_token"
        if token.is_file():
            Path(home, ".ray").mkdir(mode=0o700)
            shutil.copy(token, Path(home, ".ray"))
        with environment(
            HOME=home,
            PYTHONUSERBASE=site.getuserbase(),
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            RAY_DISABLE_DOCKER_CPU_WARNING="1",
            # With no dashboard and no autoscaler, these reports would only take CPU time from the model.
            RAY_enable_metrics_collection="0",
            RAY_task_events_report_interval_ms="0",
            RAY_raylet_report_resources_period_milliseconds="1000",
        ):
            workers = {"env_vars": {"HOME": str(real_home)}}
            cpus = this_machine("cpu").cpus  # Actors are placed by this count, and Ray's own may be lower.
            _init(running, address="local", num_cpus=cpus, include_dashboard=False, runtime_env=workers)
        yield


def _join(running: ExitStack, address: str) -> None:
    advice = "Give the head's host:port (6379 by default), or unset RAY_ADDRESS and resources.address to run here."
    if "://" in address:
        raise UserError(f"A sweep cannot run through '{address}'. Send it there with 'ray job submit'. {advice}")
    job = job_runtime_env()
    # Workers may lack this package. A job that brings its own code has it sent already.
    code = {} if job.get("working_dir") or job.get("py_modules") else {"py_modules": rebe_core.__path__[:1]}
    try:
        if address != "auto":
            # Ray itself would retry a dead address for minutes.
            head = urlsplit(f"//{address}")
            socket.create_connection((head.hostname, head.port or 6379), timeout=10).close()
        _init(running, address=address, runtime_env=code)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot join the Ray cluster at '{address}': {first_line(error)}. {advice}") from error


def _init(running: ExitStack, **options: object) -> None:
    """Connect to Ray until `running` closes."""
    running.enter_context(log_level(logging.ERROR, "ray"))
    running.callback(shut_down, threading.enumerate())
    with ExitStack() as quiet:
        if "RAY_BACKEND_LOG_LEVEL" not in os.environ:
            # Ray Data's own way of starting an actor makes Ray's core print an error that does not apply.
            # The core then announces its new level, straight to the file descriptor.
            quiet.enter_context(environment(RAY_BACKEND_LOG_LEVEL="fatal"))
            quiet.enter_context(_without_stderr())
        ray.init(logging_level=logging.ERROR, log_to_driver=False, **options)


@contextmanager
def _without_stderr() -> Iterator[None]:
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
