"""One pass of a Ray Data actor pool over some shards. A shard whose actor dies gets no result in this pass."""

import logging
import os
import queue
import time
import traceback
import uuid
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
import ray
import ray.data

from rebe_core.engine.gang import GangLostError
from rebe_core.engine.oom_retry import OomRetry
from rebe_core.engine.ray_internals import Arrivals, actor_states, executing
from rebe_core.engine.reservations import Reservations, own_group
from rebe_core.errors import UserError
from rebe_core.fileio.spool import Spool, pack, unpack
from rebe_core.planning.placement import Placement
from rebe_core.process_settings import log_level
from rebe_core.redaction import without_secrets

SOURCE_BYTES = 2**25
LOSSES_PER_ACTOR = 2
WATCH_INTERVAL_S = 1.0


class Failure(NamedTuple):
    """What a shard gets in place of a result when its actor fails."""

    text: str
    lost: bool
    """Whether a process died. Otherwise the text is a traceback."""


class ModelActor:
    """Holds a model, or leads a gang. Until its gang has a machine, it is still starting, and gets no shard."""

    def __init__(self, make_worker: bytes, name: str, placement: Placement, pool_id: str) -> None:
        group = own_group(pool_id) if placement.ranks > 1 else None
        self._replica, self._failed = OomRetry(make_worker, name, placement, group), False

    def __call__(self, batch: pa.Table) -> pa.Table:
        if self._failed:
            os._exit(1)  # Its machine may be gone for good. The pool starts another actor, which gets a new one.
        (shard,) = batch["shard"].to_pylist()
        try:
            packed = self._replica(shard)
        except Exception as error:
            lost = isinstance(error, GangLostError)
            self._failed = True
            packed = pack(Failure(str(error) if lost else without_secrets(traceback.format_exc()), lost))
        return pa.table({"index": batch["index"], "result": [packed]})


def run_pool(
    make_worker: bytes, name: str, shards: Spool[Any], wanted: Sequence[int], placement: Placement, wait_s: int
) -> Generator[tuple[int, Any], None, None]:
    """Yield each shard's index and result. However this ends, no actor or placement group is left."""
    pool_id = uuid.uuid4().hex
    reservations = Reservations(pool_id, placement)
    watcher = _Watcher(pool_id, reservations, name, wait_s, LOSSES_PER_ACTOR * min(placement.actors, len(wanted)))
    try:
        with (
            log_level(logging.CRITICAL, "ray.data"),
            executing(_dataset(make_worker, name, shards, wanted, placement, pool_id)) as arrivals,
        ):
            while (table := watcher.next(arrivals)) is not None:
                for index, packed in zip(table["index"].to_pylist(), table["result"].to_pylist(), strict=True):
                    if not isinstance(result := unpack(packed), Failure):
                        watcher.note_result()
                    yield index, result
    finally:
        reservations.keep_for(set())


def _dataset(
    make_worker: bytes, name: str, shards: Spool[Any], wanted: Sequence[int], placement: Placement, pool_id: str
) -> Any:
    first, *others = _sources(shards, wanted)
    source = first.union(*others) if others else first
    actors, context = min(placement.actors, len(wanted)), source.context
    context.enable_progress_bars = context.enable_operator_progress_bars = context.print_on_execution_start = False
    # All actors are asked for at once, which is what makes a cluster grow. The first that is ready starts the work.
    context.wait_for_min_actors_s = -1
    context.execution_no_progress_timeout_s = -1  # A large model can take longer to download than any default.
    # One death can cost several shards, so it is deaths that are counted, by the watcher.
    context.max_errored_blocks = context.max_consecutive_actor_init_deaths = -1

    options: dict[str, Any] = {"num_cpus": placement.cpus, "num_gpus": placement.gpus}
    if placement.accelerator:
        options["resources"] = placement.special_resources
    if placement.ranks > 1:  # A leader stays with the driver, where it keeps no GPU machine from being given up.
        options = {"num_cpus": 0, "label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()}}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # max_restarts has no successor.
        return source.map_batches(
            type(f"ModelActor_{pool_id}", (ModelActor,), {}),  # Ray lists actors by the name of their class.
            fn_constructor_args=(make_worker, name, placement, pool_id),
            batch_size=1,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(size=actors, max_tasks_in_flight_per_actor=1),
            max_restarts=0,
            # Else Ray Data has each replacement ask for a few bytes of memory, and an autoscaler whose kinds declare
            # none adds no machine for it.
            memory=0,
            **options,
        )


def _sources(shards: Spool[Any], wanted: Sequence[int]) -> Iterator[Any]:
    """A few shards at a time go into Ray's object store, which spills to disk, so the driver never holds them all."""
    items, size = [], 0
    for index in wanted:
        items.append({"index": index, "shard": (packed := shards.packed(index))})
        if (size := size + len(packed)) >= SOURCE_BYTES or index == wanted[-1]:
            # Read tasks would compete with the actors for CPUs, and can deadlock with them. from_items has none.
            yield ray.data.from_items(items, override_num_blocks=len(items))
            items, size = [], 0


class _Watcher:
    """While the driver waits, it keeps a machine for each living leader, and notices if waiting is of no use."""

    def __init__(self, pool_id: str, reservations: Reservations, name: str, wait_s: int, most_deaths: int) -> None:
        self._pool_id, self._reservations = pool_id, reservations
        self._name, self._wait_s, self._most_deaths = name, wait_s, most_deaths
        self._last_alive = self._last_poll = time.monotonic()
        self._dead = self._dead_at_last_result = 0

    def next(self, arrivals: Arrivals) -> pa.Table | None:
        """Return the next results. None ends the pass: it is done, or too many actors died with no shard finished."""
        while True:
            if time.monotonic() - self._last_poll >= WATCH_INTERVAL_S:
                self._poll()
            with suppress(queue.Empty):
                if isinstance(arrival := arrivals.get(timeout=WATCH_INTERVAL_S), BaseException):
                    raise arrival
                self._last_alive = time.monotonic()
                return arrival
            if self._dead - self._dead_at_last_result > self._most_deaths:
                return None
            if self._last_poll - self._last_alive > self._wait_s:
                raise UserError(
                    f"Ray has had no actor for {self._name} for {self._wait_s} s. The cluster is busy, cannot grow or "
                    "has lost its workers: see 'ray status', or raise resources.wait_s. Finished shards are saved."
                )

    def note_result(self) -> None:
        self._dead_at_last_result = self._dead

    def _poll(self) -> None:
        self._last_poll = time.monotonic()
        actors = actor_states(self._pool_id)
        living = {actor for actor, status in actors.items() if status != "DEAD"}
        self._reservations.keep_for(living)
        self._dead = len(actors) - len(living)
        if "ALIVE" in actors.values():
            self._last_alive = self._last_poll
