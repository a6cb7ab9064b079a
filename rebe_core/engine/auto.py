"""Choosing the executor that `resources.executor` asks for. Ray is imported only once it is chosen."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa

from rebe_core.config.schema import ResourceConfig
from rebe_core.engine.executor import Executor, TrialQueue
from rebe_core.engine.local import LocalExecutor
from rebe_core.engine.planning.placement import Placement
from rebe_core.engine.planning.resources import is_long, place
from rebe_core.engine.planning.sizing import Requirements
from rebe_core.engine.workers.replica import WorkerFactory
from rebe_core.models.local.checkpoint import Location
from rebe_core.store.location import JOB_VARIABLE

if TYPE_CHECKING:
    from rebe_core.engine.executor import Prepare, ShardResults


@contextmanager
def open_executor(resources: ResourceConfig, device: str) -> Iterator[Executor]:
    """Yield a job's executor. When the block ends, its model is freed and any Ray that it started is ended.

    A Ray job always runs on Ray, since its driver may be on a head that has no room for a model.

    Args:
        resources: The config's section, whose `executor` makes the choice.
        device: The config's `device`.

    Raises:
        UserError: The cluster cannot be joined or has no CPUs, or torch cannot use this machine's GPU.
    """
    ray_is_up = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    has_cluster = resources.address or os.environ.get("RAY_ADDRESS") or ray_is_up
    with ExitStack() as owned:
        if JOB_VARIABLE in os.environ or resources.executor == "ray" or (resources.executor == "auto" and has_cluster):
            yield _on_ray(resources, device, owned)
        else:
            local = owned.enter_context(closing(LocalExecutor(resources, device)))
            yield local if resources.executor == "local" else _AutoExecutor(local, resources, device, owned)


def _on_ray(resources: ResourceConfig, device: str, owned: ExitStack) -> Executor:
    from rebe_core.engine.on_ray.executor import RayExecutor

    return RayExecutor(resources, device, owned)


class _AutoExecutor:
    """An `Executor` for this machine alone. Work for one process stays in this one, and the rest goes to Ray."""

    def __init__(self, local: LocalExecutor, resources: ResourceConfig, device: str, owned: ExitStack) -> None:
        self._local, self._resources, self._device, self._owned = local, resources, device, owned
        self.nodes = local.nodes

    def place(self, needs: Requirements) -> Placement:
        placement = place(needs, self._resources, self.nodes)
        short = needs.tokens > 0 and not is_long(needs, placement.cpus)
        if short and placement.ranks == 1 and not self._resources.actors:
            return placement._replace(actors=1)
        return placement

    def fetch(self, *models: Location) -> None:
        self._local.fetch(*models)

    def run_shards(
        self,
        make_worker: WorkerFactory,
        name: str,
        shards: Sequence[pa.Table],
        placement: Placement,
        prepare: Prepare | None = None,
    ) -> ShardResults:
        placement = placement._replace(actors=min(placement.actors, len(shards)))
        return self._executor_for(placement).run_shards(make_worker, name, shards, placement, prepare)

    def run_trials(self, make_worker: WorkerFactory, name: str, trials: TrialQueue, placement: Placement) -> None:
        self._executor_for(placement).run_trials(make_worker, name, trials, placement)

    def _executor_for(self, placement: Placement) -> Executor:
        if placement.actors * placement.ranks <= 1:
            return self._local
        self._local.close()  # The actors were placed as if they had the machine's memory to themselves.
        return self._ray

    @cached_property
    def _ray(self) -> Executor:
        return _on_ray(self._resources, self._device, self._owned)
