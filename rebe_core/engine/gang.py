"""A model as a gang of ranks on one machine. Every rank gets every request, and the first one answers for all."""

import os
import uuid
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray._private.worker import global_worker
from ray.exceptions import RayError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from rebe_core.errors import first_line
from rebe_core.fileio.spool import pack, unpack
from rebe_core.planning.placement import Placement
from rebe_core.workers.replica import Answer, LocalReplica

RANK_START_S = 300
"""In a group that has its machine. It is this slow only if the machine is gone."""


class GangLostError(Exception):
    pass


class Rank:
    def __init__(self) -> None:
        self._replica: LocalReplica | None = None

    def gpus(self) -> str:
        return os.environ.get("CUDA_VISIBLE_DEVICES", "")

    def meeting_file(self) -> str:
        """In Ray's own folder, since ranks are ended by force and cannot remove it."""
        return str(Path(global_worker.node.get_session_dir_path(), f"rebe-gang-{uuid.uuid4().hex}"))

    def seat(self, rank: int, meeting_file: str, gpus: str, load: bytes, placement: Placement) -> None:
        if placement.gpus:  # NCCL takes its fast paths only between GPUs that a process can see.
            os.environ["CUDA_VISIBLE_DEVICES"] = gpus
        self._replica = LocalReplica(pack(partial(_join_and_load, rank, meeting_file, load)), placement)

    def answer(self, request: bytes) -> Answer:
        assert self._replica is not None
        return self._replica.answer(request)


def _join_and_load(rank: int, meeting_file: str, load: bytes, placement: Placement) -> Any:
    from rebe_core.models.tensor_parallel import join_ranks

    join_ranks(rank, placement.ranks, meeting_file, placement.device)
    return unpack(load)(placement)


class Gang:
    """The ranks take the last bundles of `group`, and end with the process that made them."""

    def __init__(self, load: bytes, placement: Placement, group: Any) -> None:
        self._load, self._placement, self._group = load, placement, group
        self._ranks: list[Any] = []

    def answer(self, request: bytes) -> Answer:
        try:
            if not self._ranks:
                self._start()
            answers = [rank.answer.remote(request) for rank in self._ranks]
            pending = answers
            while pending:
                done, pending = ray.wait(pending)
                if (answer := ray.get(done[0])).trouble:  # The others would wait for this rank until they time out.
                    self.close()
                    return answer
            return ray.get(answers[0])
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
        file = ray.get(self._ranks[0].meeting_file.remote())
        ray.get([rank.seat.remote(i, file, gpus, self._load, placement) for i, rank in enumerate(self._ranks)])
