"""A gang: the tensor-parallel ranks of one model. Each gets every request, and rank 0 responds.

The actor that leads a gang holds the CPUs and GPUs of all its ranks, so they share its machine and end with it.
"""

import os
import tempfile
import uuid
from functools import partial
from pathlib import Path
from typing import Any

import ray
from filelock import FileLock
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rebe_core.errors import first_line
from rebe_core.fileio.spool import pack, unpack
from rebe_core.planning.placement import Placement
from rebe_core.workers.replica import LocalReplica, Response

EXIT_WAIT_S = 300


class GangLostError(Exception):
    """A rank died or raised an error, and so the whole gang was ended."""


def on_this_node() -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)


class Rank:
    def __init__(
        self, rank: int, leader: str, rendezvous_file: str, gpus: str, make_worker: bytes, placement: Placement
    ) -> None:
        # ray.kill does not wait, so the rank that this one replaces may still hold its memory. Its exit frees the lock.
        self._lock = FileLock(Path(tempfile.gettempdir(), f"rebe-rank-{leader}-{rank}.lock"))
        self._lock.acquire(EXIT_WAIT_S)
        if placement.gpus:  # NCCL takes its fast paths only between GPUs that a process can see.
            os.environ["CUDA_VISIBLE_DEVICES"] = gpus
        self._replica = LocalReplica(pack(partial(_join_and_load, rank, rendezvous_file, make_worker)), placement)

    def handle(self, request: Any) -> Response:
        return self._replica.handle(request)


def _join_and_load(rank: int, rendezvous_file: str, make_worker: bytes, placement: Placement) -> Any:
    from rebe_core.models.tensor_parallel import join_ranks

    join_ranks(rank, placement.ranks, rendezvous_file, placement.device)
    return unpack(make_worker)(placement)


class Gang:
    def __init__(self, make_worker: bytes, placement: Placement) -> None:
        self._rendezvous = Path(tempfile.gettempdir(), f"rebe-gang-{uuid.uuid4().hex}")  # A few hundred bytes.
        start = ray.remote(Rank).options(num_cpus=0, scheduling_strategy=on_this_node()).remote
        leader = ray.get_runtime_context().get_actor_id() or self._rendezvous.name  # It outlasts a restart.
        shared = (leader, str(self._rendezvous), os.environ.get("CUDA_VISIBLE_DEVICES", ""), make_worker, placement)
        self._ranks = [start(rank, *shared) for rank in range(placement.ranks)]

    def handle(self, request: Any) -> Response:
        try:
            shared = ray.put(request)
            pending = responses = [rank.handle.remote(shared) for rank in self._ranks]
            while pending:
                done, pending = ray.wait(pending)
                if (response := ray.get(done[0])).error:  # The others would wait for this rank until they time out.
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
