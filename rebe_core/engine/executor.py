"""What a job asks of whatever runs its models. Ray and torch are imported only once they are chosen."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Protocol

from rebe_core.config.schema import ResourceConfig
from rebe_core.engine.replica import Placement, WorkerFactory
from rebe_core.store.location import JOB_VARIABLE

if TYPE_CHECKING:
    import pyarrow as pa

    from rebe_core.engine.planning.resources import Node
    from rebe_core.engine.planning.sizing import Requirements
    from rebe_core.models.local.checkpoint import Location
    from rebe_core.store.searches import Arrays, Trial
    from rebe_core.store.trials import TrialStore

    Prepare = Callable[[pa.Table], pa.Table]
    ShardResults = Generator[tuple[int, pa.Table], None, None]


class Executor(Protocol):
    """Scores shards and runs trials, with workers that it makes where it sees fit. `open_executor` gives one.

    Which executor did the work changes no result and no key. Each halves a worker's batch when memory runs out.
    """

    nodes: Sequence[Node]
    """The machines that there are, or on an autoscaling cluster those that there can be."""

    def place(self, needs: Requirements) -> Placement:
        """Return the copies of a model that would run, and the resources of each. Nothing is started.

        Args:
            needs: The model, and the work that it is to do.

        Raises:
            UserError: The model does not fit the machines, or this executor cannot run it as `resources` asks.
        """

    def fetch(self, *models: Location) -> None:
        """Download weights now, if the workers will find them in this machine's cache.

        Args:
            models: The checkpoints that the work to come will load.

        Raises:
            UserError: A download failed.
        """

    def run_shards(
        self,
        make_worker: WorkerFactory,
        name: str,
        shards: Sequence[pa.Table],
        placement: Placement,
        prepare: Prepare | None = None,
    ) -> ShardResults:
        """Yield each shard's position and the worker's result for it, once and in any order.

        Closing the generator ends the work.

        Args:
            make_worker: Makes the worker, which takes a shard and returns a table. It must be picklable.
            name: The model's name in messages.
            shards: Tables of at least one row each.
            placement: What `place` returned.
            prepare: Work on a shard that needs no model, and may be done ahead on other CPUs. It may be skipped.

        Raises:
            UserError: The worker raised it, or a shard fits the memory at no batch size.
        """

    def run_trials(self, make_worker: WorkerFactory, name: str, trials: TrialQueue, placement: Placement) -> None:
        """Take each of the queue's trials to its end, and save every checkpoint on the way.

        At each validation but the last, a trial stops if its objective is worse than the median of the trials that
        reached that validation before it (asynchronous successive halving). One that never fits the memory fails alone.

        Args:
            make_worker: Makes the worker, which takes a trial's checkpoint and returns the next. It must be picklable.
            name: The model's name in messages.
            trials: Where the trials come from, and where their checkpoints go.
            placement: What `place` returned, with no more actors than there are trials.

        Raises:
            UserError: The worker raised it, or a checkpoint cannot be saved.
        """


@dataclass(frozen=True, kw_only=True)
class TrialQueue:
    """The trials that an executor is to run."""

    store: TrialStore
    next_trial: Callable[[], Trial | None]
    """Called whenever a worker is free, until it gives None. So a search can propose from the results so far."""
    on_update: Callable[[Trial], None]
    """Called with the trial of each checkpoint, once that is saved."""
    validations: int = 0
    """How often a trial that runs to its end is validated."""
    ended: Sequence[Trial] = ()
    """The trials that an earlier run of the same search completed. New trials compete with them."""

    def checkpoint(self, trial: Trial) -> tuple[Trial, Arrays]:
        """Return what a worker needs to take the trial up where it stands."""
        return trial, self.store.state(trial.key) if trial.losses else {}

    def save(self, trial: Trial, state: Arrays) -> None:
        self.store.save(trial, state)
        self.on_update(trial)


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
    from rebe_core.engine.local import LocalExecutor

    @cache
    def on_ray() -> Executor:
        from rebe_core.engine.on_ray.executor import RayExecutor

        return RayExecutor(resources, device, owned)

    ray_is_up = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    has_cluster = resources.address or os.environ.get("RAY_ADDRESS") or ray_is_up
    with ExitStack() as owned:
        if JOB_VARIABLE in os.environ or resources.executor == "ray" or (resources.executor == "auto" and has_cluster):
            yield on_ray()
        else:
            local = LocalExecutor(resources, device, on_ray if resources.executor == "auto" else None)
            yield owned.enter_context(closing(local))
