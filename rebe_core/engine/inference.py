"""Running one model's shards on Ray Data until each has its result, whatever happens to the actors."""

from collections.abc import Generator
from contextlib import closing
from typing import Any

from ray.exceptions import RayError

from rebe_core.config.schema import ResourceConfig
from rebe_core.engine.pool import Failure, run_pool
from rebe_core.errors import UserError, first_line
from rebe_core.fileio.spool import Spool, pack
from rebe_core.planning.placement import Placement
from rebe_core.workers.replica import WorkerFactory

RETRIES = 3
"""The most passes in a row that may finish no shard."""


def run_shards(
    make_worker: WorkerFactory, name: str, shards: Spool[Any], placement: Placement, resources: ResourceConfig
) -> Generator[Any, None, None]:
    """Yield each shard's result as it finishes. Closing the generator frees the actors.

    Ray would retry a shard on the actor that lost it, and wait for ever if that actor's machine never came back.
    So a lost shard waits for the next pass instead, in which any actor can take it.
    """
    left, idle_passes = list(range(len(shards))), 0
    while left:
        done, failure = set(), Failure("", lost=True)
        try:
            with closing(run_pool(pack(make_worker), name, shards, left, placement, resources.wait_s)) as results:
                for index, result in results:
                    if isinstance(result, UserError):
                        raise result
                    if isinstance(result, Failure):
                        failure = result
                    elif index not in done:
                        done.add(index)
                        yield result
        except RayError as error:  # Such as a result that was lost with its machine.
            failure = Failure(first_line(error), lost=True)
        idle_passes = 0 if done else idle_passes + 1
        if idle_passes > RETRIES:
            raise _giving_up(name, failure)
        # In another order, since a shard that kills its actor can take the next ones with it.
        left = [index for index in reversed(left) if index not in done]


def _giving_up(name: str, failure: Failure) -> Exception:
    if not failure.lost:
        return RuntimeError(f"The actors of {name} keep failing:\n{failure.text}")
    cause = f" ({failure.text})" if failure.text else ""
    return UserError(
        f"The actors of {name} keep dying, most often for lack of memory{cause}. Finished shards are saved. Lower "
        "resources.actors or resources.batch_tokens, and run the sweep again. If their logs say 'Timeout', they "
        "stalled: on a very slow machine, raise resources.stall_s."
    )
