"""Running one model's shards on Ray Data until each has its result, whatever happens to the actors.

A pipeline takes Arrow rows through a CPU stage and a pool of model actors. It runs inside one actor, which owns the
pool. Ray Data cannot be stopped before its first output, and lets busy actors run on after an error of its own. Ending
the owner ends them all, at any moment.
"""

import logging
import os
import queue
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import ray
from ray.exceptions import RayActorError

from rebe_core.engine.on_ray.gang import GangLostError, on_this_node, start_replica
from rebe_core.engine.replica import OomRetry, Placement, WorkerFactory
from rebe_core.errors import UserError, first_line
from rebe_core.fileio.spool import pack, unpack
from rebe_core.redaction import without_secrets

RETRIES = 1
"""The most passes in a row that may finish no shard. Within each, Ray restarts an actor that dies."""
BYTES_AT_ONCE = 2**25
DEATHS_PER_ACTOR = 2
HEARTBEAT_S, IDLE_S = 0.5, 120
PIECES_PER_SHARD, MOST_CPU_ACTORS = 64, 8
ENVIRONMENT = {
    # Even for a pool of fixed size, Ray Data asks the cluster for one actor more than it has, once they are busy.
    **{
        f"RAY_DATA_DEFAULT_CLUSTER_SCALING_UP_{resource}_UTIL_THRESHOLD": "1000"
        for resource in ("CPU", "GPU", "MEMORY", "OBJECT_STORE_MEMORY")
    },
    "RAY_DATA_AUTOSCALING_REQUEST_EXPIRE_TIME_S": "30",  # A pipeline that is ended by force cannot withdraw its own.
}


def run_shards(
    make_worker: WorkerFactory,
    name: str,
    shards: Sequence[pa.Table],
    placement: Placement,
    wait_s: int,
    prepare: Callable[[pa.Table], pa.Table] | None = None,
) -> Generator[tuple[int, pa.Table], None, None]:
    """Yield each shard's position and the worker's result for it. Closing the generator frees the actors.

    `prepare` works on each shard first, on CPUs, while the actors work on others.
    """
    left, idle_passes = list(range(len(shards))), 0
    while left:
        done, failure = set[int](), None
        pipeline = Pipeline.options(scheduling_strategy=on_this_node()).remote(  # type: ignore[attr-defined]
            pack(make_worker), prepare and pack(prepare), name, placement, wait_s
        )
        try:
            for some in _numbered(shards, left):
                ray.get(pipeline.add.remote(some))
            ray.get(pipeline.start.remote())
            while (results := ray.get(pipeline.next_result.remote())) is not None:
                if isinstance(results, Exception):
                    raise results
                for index in {*results["shard"].to_pylist()} - done:
                    done.add(index)
                    yield index, results.filter(pc.field("shard") == index)
            failure = ray.get(pipeline.last_failure.remote())
        except RayActorError as error:
            failure = error
        finally:
            ray.kill(pipeline)
        idle_passes = 0 if done else idle_passes + 1
        if idle_passes > RETRIES:
            raise _giving_up(name, failure)
        # After a pass in vain, from the other end: a shard that kills its actor holds up those behind it.
        left = sorted(set(left) - done, reverse=not done)
        if left:
            cause = f": {str(failure).strip().splitlines()[-1]}" if failure else ", since some were lost"
            warnings.warn(f"The actors of {name} start anew{cause}", stacklevel=1)


def _numbered(shards: Sequence[pa.Table], wanted: Sequence[int]) -> Iterator[list[pa.Table]]:
    """Yield the wanted shards a few at a time, so that the driver never holds them all."""
    some, size = [], 0
    for index in wanted:
        shard = shards[index]
        rows = len(shard)
        shard = shard.append_column("shard", pa.repeat(index, rows))
        some.append(shard.append_column("ends_shard", pa.array(np.arange(rows) == rows - 1)))
        size += shard.nbytes
        if size >= BYTES_AT_ONCE or index == wanted[-1]:
            yield some
            some, size = [], 0


def _giving_up(name: str, failure: Exception | None) -> Exception:
    if isinstance(failure, RuntimeError):
        return RuntimeError(f"The actors of {name} keep failing:\n{failure}")
    cause = f" ({first_line(failure)})" if failure else ""
    return UserError(
        f"The actors of {name} keep dying, most often for lack of memory{cause}. Finished shards are saved. Lower "
        "resources.actors or resources.batch_tokens, and run the sweep again. If their logs say 'Timeout', they "
        "stalled: on a very slow machine, raise resources.stall_s."
    )


class ModelActor:
    """Holds a model, or leads a gang. After any failure it exits, and Ray restarts it and gives it its rows again."""

    def __init__(self, pipeline: Any, make_worker: bytes, name: str, placement: Placement) -> None:
        self._pipeline, self._busy, self._pieces = pipeline, True, list[pa.Table]()
        if ray.get_runtime_context().was_current_actor_reconstructed:
            pipeline.note_death.remote()
        threading.Thread(target=self._beat, daemon=True).start()
        self._replica = OomRetry(partial(start_replica, make_worker), name, placement)
        self._busy = False

    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        """Gather each shard's rows, since they share prefixes. A stage with GPUs gets batches of one size."""
        start = 0
        for end in batch["ends_shard"].to_numpy().nonzero()[0] + 1:
            shard = pa.concat_tables([*self._pieces, batch[start:end]])
            self._pieces, start = [], end
            assert len(shard["shard"].unique()) == 1
            result = self._handle(shard)
            yield result.append_column("shard", pa.repeat(shard["shard"][0], len(result)))
        self._pieces.append(batch[start:])

    def _handle(self, shard: pa.Table) -> pa.Table:
        self._busy = True
        try:
            return self._replica(shard)
        except UserError as error:
            failure: Exception = UserError(str(error))  # A subclass could take torch to unpickle.
        except GangLostError as error:
            failure = error
        except Exception:  # A CUDA error spoils its process.
            failure = RuntimeError(without_secrets(traceback.format_exc()))
        finally:
            self._busy = False
        ray.get(self._pipeline.note_failure.remote(failure))
        os._exit(1)

    def _beat(self) -> None:
        while True:
            self._pipeline.note_heartbeat.remote(self._busy)
            time.sleep(HEARTBEAT_S)


class CpuActor:
    """An actor, since Ray ends a task's worker once it is idle, and the next would import the libraries again."""

    def __init__(self, prepare: bytes) -> None:
        self._prepare = unpack(prepare)

    def __call__(self, rows: pa.Table) -> pa.Table:
        return self._prepare(rows)


@ray.remote(num_cpus=0, max_concurrency=4, runtime_env={"env_vars": ENVIRONMENT})
class Pipeline:
    """One pass over some shards. The driver calls `add`, then `start`, and then `next_result` until that gives None."""

    def __init__(self, make_worker: bytes, prepare: bytes | None, name: str, placement: Placement, wait_s: int) -> None:
        self._make_worker, self._prepare, self._name, self._placement = make_worker, prepare, name, placement
        self._wait_s, self._deaths = wait_s, 0
        self._idle_s = wait_s  # Until the first result, the CPU stage may be starting.
        self._sources: list[Any] = []
        self._sizes: list[int] = []
        self._results = queue.SimpleQueue[pa.Table | Exception | None]()
        self._failure: Exception | None = None

    def add(self, shards: list[pa.Table]) -> None:
        """Put shards in Ray's object store, which spills to disk. `from_arrow` runs tasks, which need a machine."""
        self._sources.append(ray.data.from_blocks(shards))
        self._sizes += map(len, shards)

    def start(self) -> None:
        self._alive_at = self._busy_at = time.monotonic()
        threading.Thread(target=self._run, args=(self._dataset(),), daemon=True).start()

    def next_result(self) -> pa.Table | Exception | None:
        """Return the results of some shards, or an error that ends the job, or None at the end of this pass."""
        while True:
            with suppress(queue.Empty):
                return self._results.get(timeout=HEARTBEAT_S)
            if time.monotonic() - self._alive_at > self._wait_s:
                return UserError(
                    f"Ray has had no actor for {self._name} for {self._wait_s} s. The cluster is busy, cannot grow or "
                    "has lost its workers: see 'ray status', or raise resources.wait_s. Finished shards are saved."
                )
            # Ray retries a shard for ever, and only on the actor that lost it, whose machine may never come back.
            stranded = self._alive_at - self._busy_at > self._idle_s
            if stranded or self._deaths > DEATHS_PER_ACTOR * min(self._placement.actors, len(self._sizes)):
                return None

    def last_failure(self) -> Exception | None:
        return self._failure

    def note_heartbeat(self, busy: bool) -> None:
        self._alive_at = time.monotonic()
        self._busy_at = self._alive_at if busy else self._busy_at

    def note_death(self) -> None:
        self._deaths += 1

    def note_failure(self, failure: Exception) -> None:
        self._failure = failure
        if isinstance(failure, UserError):
            self._results.put(failure)

    def _run(self, dataset: Any) -> None:
        try:
            for table in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
                self._deaths, self._busy_at, self._idle_s = 0, time.monotonic(), min(IDLE_S, self._wait_s)
                self._results.put(table)
        except Exception:  # Such as a result that was lost with its machine.
            self._failure = RuntimeError(without_secrets(traceback.format_exc()))
        self._results.put(None)

    def _dataset(self) -> Any:
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        placement, (dataset, *others) = self._placement, self._sources
        dataset = dataset.union(*others) if others else dataset
        actors, context = min(placement.actors, len(self._sizes)), dataset.context
        context.enable_progress_bars = context.enable_operator_progress_bars = context.print_on_execution_start = False
        context.target_max_block_size = None  # A block is a shard, and stays whole.
        # All actors are asked for at once, which is what makes a cluster grow. The first that is ready starts the work.
        context.wait_for_min_actors_s = context.execution_no_progress_timeout_s = -1
        context.max_consecutive_actor_init_deaths = DEATHS_PER_ACTOR * actors
        if self._prepare:  # These reserve no CPU, since the model actors may hold them all.
            dataset = dataset.map_batches(
                CpuActor,
                fn_constructor_args=(self._prepare,),
                batch_size=None,
                batch_format="pyarrow",
                compute=ray.data.ActorPoolStrategy(size=min(actors, MOST_CPU_ACTORS)),
                num_cpus=0,
                memory=0,
            )
        resources = placement.resources
        return dataset.map_batches(
            ModelActor,
            fn_constructor_args=(ray.get_runtime_context().current_actor, self._make_worker, self._name, placement),
            batch_size=max(min(self._sizes), max(self._sizes) // PIECES_PER_SHARD),  # Smaller blocks share a task.
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(size=actors),
            num_cpus=resources.pop("CPU"),
            num_gpus=resources.pop("GPU", 0),
            resources=resources,
            memory=0,  # Else a replacement asks for a few bytes, and an autoscaler that declares none adds no machine.
        )
