"""A gang: the tensor-parallel ranks of one model, on one machine. Each gets every request, and rank 0 responds."""

import os
import uuid
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from rebe_core.errors import first_line
from rebe_core.fileio.spool import pack, unpack
from rebe_core.planning.placement import Placement
from rebe_core.workers.replica import LocalReplica, Response

RANK_START_S = 300
"""How long ranks may take to start in a placement group that is ready. Any longer, and the machine is gone."""


class GangLostError(Exception):
    """A rank died or raised an error, and so the whole gang was ended."""


class Rank:
    def __init__(self) -> None:
        self._replica: LocalReplica | None = None

    def gpus(self) -> str:
        return os.environ.get("CUDA_VISIBLE_DEVICES", "")

    def rendezvous_file(self) -> str:
        """Return a new path in Ray's own folder, since ranks are ended by force and cannot remove the file."""
        from rebe_core.engine.ray_internals import session_folder  # It imports Ray Data, which only this rank pays for.

        return str(Path(session_folder(), f"rebe-gang-{uuid.uuid4().hex}"))

    def set_up(self, rank: int, rendezvous_file: str, gpus: str, make_worker: bytes, placement: Placement) -> None:
        if placement.gpus:  # NCCL takes its fast paths only between GPUs that a process can see.
            os.environ["CUDA_VISIBLE_DEVICES"] = gpus
        self._replica = LocalReplica(pack(partial(_join_and_load, rank, rendezvous_file, make_worker)), placement)

    def handle(self, request: bytes) -> Response:
        assert self._replica is not None
        return self._replica.handle(request)


def _join_and_load(rank: int, rendezvous_file: str, make_worker: bytes, placement: Placement) -> Any:
    from rebe_core.models.tensor_parallel import join_ranks

    join_ranks(rank, placement.ranks, rendezvous_file, placement.device)
    return unpack(make_worker)(placement)


class Gang:
    """The ranks take the last bundles of `group`, and end with the process that made them."""

    def __init__(self, make_worker: bytes, placement: Placement, group: Any) -> None:
        self._make_worker, self._placement, self._group = make_worker, placement, group
        self._ranks: list[Any] = []

    def handle(self, request: bytes) -> Response:
        try:
            if not self._ranks:
                self._start()
            responses = [rank.handle.remote(request) for rank in self._ranks]
            pending = responses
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
        self._ranks = []

    def _start(self) -> None:
        placement, remote = self._placement, ray.remote(Rank)
        first = self._group.bundle_count - placement.ranks
        self._ranks = [
            remote.options(
                num_cpus=placement.cpus,
                num_gpus=placement.gpus,
                scheduling_strategy=PlacementGroupSchedulingStrategy(self._group, first + rank),
            ).remote()
            for rank in range(placement.ranks)
        ]
        gpus = ",".join(ray.get([rank.gpus.remote() for rank in self._ranks], timeout=RANK_START_S))
        file = ray.get(self._ranks[0].rendezvous_file.remote())
        ray.get([rank.set_up.remote(i, file, gpus, self._make_worker, placement) for i, rank in enumerate(self._ranks)])
