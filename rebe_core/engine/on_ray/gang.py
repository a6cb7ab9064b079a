"""A gang: the tensor-parallel ranks of one model. Each gets every request, and rank 0 responds.

The actor that leads a gang holds the CPUs and GPUs of all its ranks, so they share its machine and end with it.
"""

import os
import tempfile
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ray
from filelock import FileLock
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rebe_core.engine.replica import LoadModel, LocalReplica, Placement, Replica, WorkerFactory, exit_after
from rebe_core.errors import UserError, first_line
from rebe_core.fileio.spool import unpack
from rebe_core.process_settings import garbage_collection_paused

EXIT_WAIT_S = 300
JOIN_S = EXIT_WAIT_S + 600
"""The longest that a rank waits for the others to start."""


class GangLostError(Exception):
    """A rank died or raised an error, and so the whole gang was ended."""


def on_this_node() -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)


def start_replica(make_worker: bytes, placement: Placement) -> Replica:
    """Return what an actor holds: a gang, or a worker in its own process. `make_worker` is a packed WorkerFactory."""
    return Gang(make_worker, placement) if placement.ranks > 1 else _in_this_actor(make_worker, placement)


def _in_this_actor(make_worker: bytes, placement: Placement, join: Callable[[], None] = lambda: None) -> LocalReplica:
    with garbage_collection_paused():  # It takes a sixth of the time of importing torch and transformers.
        from rebe_core.models.local.loading import load_model

        factory: WorkerFactory = unpack(make_worker)

    def join_and_load(placement: Placement, load: LoadModel) -> Callable[[Any], Any]:
        join()
        return factory(placement, load)

    return LocalReplica(join_and_load, load_model, placement._replace(in_actor=True))


class Rank:
    def __init__(
        self, rank: int, leader: str, rendezvous_file: str, gpus: str, make_worker: bytes, placement: Placement
    ) -> None:
        # ray.kill does not wait, so the rank that this one replaces may still hold its memory. Its exit frees the lock.
        self._lock = FileLock(Path(tempfile.gettempdir(), f"rebe-rank-{leader}-{rank}.lock"))
        self._lock.acquire(EXIT_WAIT_S)
        if placement.gpus:  # NCCL takes its fast paths only between GPUs that a process can see.
            os.environ["CUDA_VISIBLE_DEVICES"] = gpus
        self._replica = _in_this_actor(make_worker, placement, partial(_join, rank, rendezvous_file, placement))

    def handle(self, request: Any) -> Any:
        return self._replica.handle(request)


def _join(rank: int, rendezvous_file: str, placement: Placement) -> None:
    from rebe_core.models.local.tensor_parallel import join_ranks

    with exit_after(JOIN_S):
        join_ranks(rank, placement.ranks, rendezvous_file, placement.device)


class Gang:
    def __init__(self, make_worker: bytes, placement: Placement) -> None:
        self._rendezvous = Path(tempfile.gettempdir(), f"rebe-gang-{uuid.uuid4().hex}")  # A few hundred bytes.
        start = ray.remote(Rank).options(num_cpus=0, scheduling_strategy=on_this_node()).remote
        leader = ray.get_runtime_context().get_actor_id() or self._rendezvous.name  # It outlasts a restart.
        shared = (leader, str(self._rendezvous), os.environ.get("CUDA_VISIBLE_DEVICES", ""), make_worker, placement)
        self._ranks = [start(rank, *shared) for rank in range(placement.ranks)]

    def handle(self, request: Any) -> Any:
        try:
            shared = ray.put(request)
            pending = responses = [rank.handle.remote(shared) for rank in self._ranks]
            while pending:
                done, pending = ray.wait(pending)
                response = ray.get(done[0])
                if isinstance(response, UserError):  # The others would wait for this rank until they time out.
                    self.close()
                    return response
            return ray.get(responses[0])
        except RayError as error:
            self.close()
            raise GangLostError(first_line(getattr(error, "cause", error))) from None

    def close(self) -> None:
        for rank in self._ranks:
            ray.kill(rank)
        self._rendezvous.unlink(missing_ok=True)
