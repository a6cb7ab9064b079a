"""Joining a Ray cluster, or starting a private one on this machine."""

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
from typing import Self
from urllib.parse import urlsplit

import ray
from huggingface_hub import constants

import rebe_core
from rebe_core.engine.machines import cluster_nodes, this_machine
from rebe_core.engine.ray_internals import shut_down, single_node
from rebe_core.errors import UserError, first_line
from rebe_core.models.checkpoint import Location, fetch_weights
from rebe_core.models.files import on_network_disk
from rebe_core.planning.resources import Node, planning_nodes
from rebe_core.process_settings import environment, log_level
from rebe_core.store.location import job_runtime_env


class Cluster:
    """An embedded Ray starts only when there is work. A Ray that the caller started is left running."""

    def __init__(self, address: str | None) -> None:
        self._address = address or os.environ.get("RAY_ADDRESS") or "local"
        self._embedded = self._address == "local" and not ray.is_initialized()
        self._owned = ExitStack()

    def __enter__(self) -> Self:
        if not ray.is_initialized() and self._address != "local":
            with ExitStack() as joining:
                _join(joining, self._address)
                self._owned = joining.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._owned.close()

    def start(self, *models: Location) -> None:
        """Download these models, if the workers will find them in this machine's cache, and then have Ray running."""
        if self._embedded or on_network_disk(Path(constants.HF_HUB_CACHE)):
            for model in models:
                fetch_weights(model)
        if not ray.is_initialized():
            self._owned.enter_context(embedded_ray())

    def nodes(self, device: str, gpu: str | float | None = None) -> Sequence[Node]:
        """Return the machines that there are, or on an autoscaling cluster those that there can be."""
        if not ray.is_initialized():
            return [this_machine(device)]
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
        if (token := real_home / ".ray" / "auth_token").is_file():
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
            _init(running, address="local", include_dashboard=False, runtime_env=workers)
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
