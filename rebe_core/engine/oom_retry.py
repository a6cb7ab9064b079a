"""What an actor holds: a model in its own process or in a gang, with a batch that shrinks until it fits."""

from typing import Any

from rebe_core.engine.gang import Gang
from rebe_core.errors import UserError
from rebe_core.fileio.spool import pack
from rebe_core.planning.placement import MAX_HALVINGS, Placement
from rebe_core.workers.replica import LocalReplica


class NoRoomError(UserError):
    """For this request. A smaller one may still fit."""


class OomRetry:
    def __init__(self, load: bytes, name: str, placement: Placement, group: Any) -> None:
        """`load` is a packed Loader. `group` is the placement group for a gang."""
        self._load, self._name, self._placement, self._group = load, name, placement, group
        self._first, self._model = placement, self._seat()

    def __call__(self, request: bytes) -> bytes:
        """The packed answer, which may be a UserError."""
        while (answer := self._model.answer(request)).trouble == "out of memory":
            # Starting afresh is the one cure for a fragmented GPU, and for ranks that stopped in different places.
            self._model.close()
            exhausted = self._placement.halvings == MAX_HALVINGS
            self._placement = self._first if exhausted else self._first._replace(halvings=self._placement.halvings + 1)
            self._model = self._seat()
            if exhausted:
                return pack(
                    NoRoomError(
                        f"{self._name} ran out of memory, even with 1/{2**MAX_HALVINGS} of its batch. Lower k, use a "
                        "16-bit dtype, raise tensor_parallel, or for a tuning set train.gradient_checkpointing."
                    )
                )
        return answer.packed

    def close(self) -> None:
        self._model.close()

    def _seat(self) -> Gang | LocalReplica:
        if self._placement.ranks > 1:
            return Gang(self._load, self._placement, self._group)
        return LocalReplica(self._load, self._placement)
