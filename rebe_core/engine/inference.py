"""Scoring one model's shards with a pool of Ray Data actors."""

import logging
import pickle
import warnings
from collections.abc import Generator, Sequence
from dataclasses import replace

import pyarrow as pa
import ray
import ray.data
import torch
from ray.exceptions import ActorUnschedulableError, GetTimeoutError, OutOfMemoryError, RayActorError

from rebe_core.engine.resources import Placement
from rebe_core.engine.shards import Shard
from rebe_core.engine.worker import Scored, Worker, WorkerSpec
from rebe_core.errors import UserError, first_line
from rebe_core.scoring.checkpoint import silence_transformers

RETRIES = 3


class ScoringActor:
    """Loads its model with the first shard, so that the wait for an actor does not include a download."""

    def __init__(self, spec: WorkerSpec, threads: int) -> None:
        torch.set_num_threads(threads)
        silence_transformers()
        self._spec = spec
        self._worker: Worker | None = None

    def __call__(self, batch: pa.Table) -> pa.Table:
        return pa.table(
            {"result": [pickle.dumps(self._score(pickle.loads(one))) for one in batch["shard"].to_pylist()]}
        )

    def _score(self, shard: Shard) -> Scored | UserError:
        # A user's mistake goes back as data. Raised, it would reach them inside pages of Ray's tracebacks.
        try:
            self._worker = self._worker or Worker(self._spec)
            return self._worker.score(shard)
        except UserError as error:
            return error
        except torch.OutOfMemoryError:
            return UserError(
                f"{self._spec.model.name} ran out of GPU memory. Lower resources.batch_tokens, use a 16-bit dtype, "
                "or use a larger GPU."
            )


def score_shards(spec: WorkerSpec, shards: Sequence[Shard], placement: Placement) -> Generator[Scored, None, None]:
    """Yield each shard's scores as it finishes. Closing the generator frees the actors."""
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    resources = spec.config.resources
    # Read tasks would compete with the actors for CPUs, and can deadlock with them. from_items has none.
    source = ray.data.from_items([{"shard": pickle.dumps(shard)} for shard in shards], override_num_blocks=len(shards))
    context = source.context
    context.enable_progress_bars = context.enable_operator_progress_bars = context.print_on_execution_start = False
    context.wait_for_min_actors_s = resources.wait_s
    # With one task for each actor, utilisation never reaches Ray's default threshold, and the pool would never grow.
    context.autoscaling_config = replace(context.autoscaling_config, actor_pool_util_upscaling_threshold=1.0)
    context.execution_no_progress_timeout_s = -1  # A large model can take longer to download than any default.

    actors = min(placement.actors, len(shards))
    with warnings.catch_warnings():
        # Ray has deprecated this limit with no successor. Without it, a shard that kills its actor is tried for ever.
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
        results = source.map_batches(
            ScoringActor,
            fn_constructor_args=(spec, placement.cpus),
            batch_size=1,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(
                min_size=actors if resources.actors else 1, max_size=actors, max_tasks_in_flight_per_actor=1
            ),
            num_cpus=placement.cpus,
            num_gpus=placement.gpus,
            max_task_retries=RETRIES,
        )
    try:
        for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            for result in map(pickle.loads, batch["result"].to_pylist()):
                if isinstance(result, UserError):
                    raise result
                yield result
    except GetTimeoutError as error:
        raise UserError(
            f"Ray started no actor for {spec.model.name} in {resources.wait_s} s. The cluster is busy or cannot grow: "
            "see 'ray status', or raise resources.wait_s."
        ) from error
    except ActorUnschedulableError as error:
        raise UserError(f"Ray cannot start an actor for {spec.model.name}: {error}") from error
    except (RayActorError, OutOfMemoryError) as error:
        raise UserError(
            f"The actors of {spec.model.name} keep dying, most often for lack of memory: {first_line(error)} "
            "Finished shards are saved. Lower resources.actors or resources.batch_tokens, and run the sweep again."
        ) from error
