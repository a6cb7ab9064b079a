"""Running one model's shards through a pool of Ray Data actors."""

import logging
import warnings
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa
import ray
import ray.data
import torch
from ray.exceptions import ActorUnschedulableError, GetTimeoutError, OutOfMemoryError, RayActorError

from rebe_core.config import ResourceConfig
from rebe_core.engine.resources import Placement
from rebe_core.engine.shards import Shard
from rebe_core.engine.worker import Scored, Worker, WorkerSpec
from rebe_core.errors import UserError, first_line
from rebe_core.scoring.checkpoint import silence_transformers
from rebe_core.spool import Spool, pack, unpack

RETRIES = 3
SOURCE_BYTES = 2**25

In = TypeVar("In")
Out = TypeVar("Out")


class ModelActor:
    """Loads its model with the first shard, so that the wait for an actor does not include a download."""

    def __init__(self, load: Callable[[], Callable[[Any], Any]], name: str, threads: int) -> None:
        torch.set_num_threads(threads)
        silence_transformers()
        self._load, self._name = load, name
        self._worker: Callable[[Any], Any] | None = None

    def __call__(self, batch: pa.Table) -> pa.Table:
        return pa.table({"result": [pack(self._work(unpack(one))) for one in batch["shard"].to_pylist()]})

    def _work(self, shard: object) -> object:
        # A user's mistake goes back as data. Raised, it would reach them inside pages of Ray's tracebacks.
        try:
            self._worker = self._worker or self._load()
            return self._worker(shard)
        except UserError as error:
            return error
        except torch.OutOfMemoryError:
            return UserError(
                f"{self._name} ran out of GPU memory. Lower resources.batch_tokens, use a 16-bit dtype, "
                "or use a larger GPU."
            )


def score_shards(spec: WorkerSpec, shards: Spool[Shard], placement: Placement) -> Generator[Scored, None, None]:
    return run_shards(partial(Worker, spec), spec.model.name, shards, placement, spec.config.resources)


def run_shards(
    load: Callable[[], Callable[[In], Out]],
    name: str,
    shards: Spool[In],
    placement: Placement,
    resources: ResourceConfig,
) -> Generator[Out, None, None]:
    """Yield each shard's result as it finishes. Closing the generator frees the actors."""
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    first, *others = _sources(shards)
    source = first.union(*others) if others else first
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
            ModelActor,
            fn_constructor_args=(load, name, placement.cpus),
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
            for result in map(unpack, batch["result"].to_pylist()):
                if isinstance(result, UserError):
                    raise result
                yield result
    except GetTimeoutError as error:
        raise UserError(
            f"Ray started no actor for {name} in {resources.wait_s} s. The cluster is busy or cannot grow: "
            "see 'ray status', or raise resources.wait_s."
        ) from error
    except ActorUnschedulableError as error:
        raise UserError(f"Ray cannot start an actor for {name}: {error}") from error
    except (RayActorError, OutOfMemoryError) as error:
        raise UserError(
            f"The actors of {name} keep dying, most often for lack of memory: {first_line(error)} "
            "Finished shards are saved. Lower resources.actors or resources.batch_tokens, and run the sweep again."
        ) from error


def _sources(shards: Spool[Any]) -> Iterator[Any]:
    """A few shards at a time go into Ray's object store, which spills to disk, so the driver never holds them all."""
    items, size = [], 0
    for index in range(len(shards)):
        items.append({"shard": (packed := shards.packed(index))})
        if (size := size + len(packed)) >= SOURCE_BYTES or index == len(shards) - 1:
            # Read tasks would compete with the actors for CPUs, and can deadlock with them. from_items has none.
            yield ray.data.from_items(items, override_num_blocks=len(items))
            items, size = [], 0
