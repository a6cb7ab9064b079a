"""The executor that runs one copy of a model in this process."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from rebe_core.config.schema import ResourceConfig
from rebe_core.engine.planning.resources import Node, is_long, place, this_machine
from rebe_core.engine.planning.sizing import Requirements
from rebe_core.engine.replica import LocalReplica, OomRetry, Placement, WorkerFactory, free_memory
from rebe_core.errors import UserError
from rebe_core.store.searches import Trial

if TYPE_CHECKING:
    from rebe_core.engine.executor import Executor, Prepare, ShardResults, TrialQueue
    from rebe_core.models.local.checkpoint import Location
    from rebe_core.models.local.loading import LanguageModel


class LocalExecutor:
    """An `Executor` that works in the calling thread, and keeps the last model loaded from one call to the next.

    It leaves the process's settings as it found them. Nothing can replace this process, so a worker that stalls is
    waited for, and a fault in one is raised as it is.

    Args:
        resources: The config's section. Those of its keys that are about a cluster or a stall have no effect.
        device: The config's `device`.
        on_ray: Returns the executor for work that takes several processes. Without it, such work is refused.

    Raises:
        UserError: torch cannot use this machine's GPU.
    """

    def __init__(self, resources: ResourceConfig, device: str, on_ray: Callable[[], Executor] | None = None) -> None:
        self.nodes: Sequence[Node] = [this_machine(device)]
        self._resources, self._on_ray = resources, on_ray
        self._model: LanguageModel | None = None
        self._model_arguments: object = None

    def place(self, needs: Requirements) -> Placement:
        actors = self._resources.actors
        if self._on_ray:
            placement = place(needs, self._resources, self.nodes)
            short = needs.tokens > 0 and not is_long(needs, placement.cpus)
            return placement._replace(actors=1) if short and placement.ranks == 1 and not actors else placement
        advice = "Set resources.executor to auto or ray."
        if actors and actors > 1:
            raise UserError(f"The local executor runs one copy of a model, but resources.actors is {actors}. {advice}")
        placement = place(needs, self._resources.model_copy(update={"actors": 1}), self.nodes)
        if placement.ranks > 1:
            raise UserError(
                f"The local executor runs a model in one process, but {needs.title} is split over {placement.ranks} "
                f"by tensor_parallel. {advice}"
            )
        return placement

    def fetch(self, *models: Location) -> None:
        from rebe_core.models.local.checkpoint import fetch_weights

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
        placement = placement._replace(actors=min(placement.actors, len(shards)))
        if elsewhere := self._hand_over(placement):
            yield from elsewhere.run_shards(make_worker, name, shards, placement, prepare)
            return
        with closing(self._replica(make_worker, name, placement)) as replica:
            for index, shard in enumerate(shards):
                yield index, replica(shard)

    def run_trials(self, make_worker: WorkerFactory, name: str, trials: TrialQueue, placement: Placement) -> None:
        if elsewhere := self._hand_over(placement):
            elsewhere.run_trials(make_worker, name, trials, placement)
            return
        rivals = list(trials.ended)
        with closing(self._replica(make_worker, name, placement)) as replica:
            for trial in iter(trials.next_trial, None):
                rivals.append(_run_trial(replica, trial, trials, rivals))

    def close(self) -> None:
        """Free the model. Later work loads it again."""
        if self._model:
            self._model = None
            free_memory()

    def _hand_over(self, placement: Placement) -> Executor | None:
        """Return the executor on Ray, if the work takes several processes."""
        if not self._on_ray or placement.actors * placement.ranks <= 1:
            return None
        self.close()  # The actors were placed as if they had the machine's memory to themselves.
        return self._on_ray()

    def _replica(self, make_worker: WorkerFactory, name: str, placement: Placement) -> OomRetry:
        return OomRetry(partial(LocalReplica, make_worker, self._load_model), name, placement)

    def _load_model(self, source: str, **options: Any) -> LanguageModel:
        from rebe_core.models.local.loading import load_model

        if self._model is None or self._model_arguments != (source, options):
            self.close()  # Two models may not fit together.
            self._model, self._model_arguments = load_model(source, **options), (source, options)
        return self._model


def _run_trial(replica: OomRetry, trial: Trial, trials: TrialQueue, rivals: Sequence[Trial]) -> Trial:
    """Take a trial from its stored checkpoint to its end, and return it as it ended."""
    trial, state = trials.checkpoint(trial)
    while True:
        validations = len(trial.checks)
        trial, state = replica.next_checkpoint(trial, state)
        if trial.status == "running" and len(trial.checks) > validations and worse_than_median(trial, rivals):
            trial.status = "stopped"
        trials.save(trial, state)
        if trial.status != "running":
            return trial


def worse_than_median(trial: Trial, rivals: Iterable[Trial]) -> bool:
    """Return whether a trial's latest validation is worse than the median of the rivals that got as far."""
    rung = len(trial.checks) - 1
    # Negated and by percentile, as in Ray Tune's ASHA, so that an objective on the median rounds to the same side.
    rewards = [-rival.checks[rung].objective for rival in rivals if len(rival.checks) > rung]
    return bool(rewards) and bool(-trial.checks[rung].objective < np.nanpercentile(rewards, 50))
