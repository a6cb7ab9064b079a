"""Running one model's shards on Ray Data until each has its result, whatever happens to the actors."""

import warnings
from collections.abc import Callable, Generator, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import ray
from ray.exceptions import RayActorError

from rebe_core.engine.gang import on_this_node
from rebe_core.engine.pool import Pipeline
from rebe_core.errors import UserError, first_line
from rebe_core.fileio.spool import pack
from rebe_core.planning.placement import Placement
from rebe_core.workers.replica import WorkerFactory

RETRIES = 1
"""The most passes in a row that may finish no shard. Within each, Ray restarts an actor that dies."""
BYTES_AT_ONCE = 2**25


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
        # In another order, since a shard that kills its actor holds up those behind it.
        left = [index for index in reversed(left) if index not in done]
        if left:
            cause = f": {str(failure).strip().splitlines()[-1]}" if failure else ", since some were lost"
            warnings.warn(f"The actors of {name} start anew{cause}", stacklevel=1)


def _numbered(shards: Sequence[pa.Table], wanted: Sequence[int]) -> Iterator[list[pa.Table]]:
    """Yield the wanted shards a few at a time, so that the driver never holds them all."""
    some, size = [], 0
    for index in wanted:
        rows = len(shard := shards[index])
        shard = shard.append_column("shard", pa.repeat(index, rows))
        some.append(shard.append_column("ends_shard", pa.array(np.arange(rows) == rows - 1)))
        if (size := size + shard.nbytes) >= BYTES_AT_ONCE or index == wanted[-1]:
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
