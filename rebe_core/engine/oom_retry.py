"""What an actor holds: a model in its own process or in a gang, with a batch that shrinks until it fits."""

from typing import Any

from rebe_core.engine.gang import Gang
from rebe_core.errors import UserError
from rebe_core.planning.placement import MAX_HALVINGS, Placement
from rebe_core.workers.replica import LocalReplica


class OutOfMemoryError(UserError):
    """This request does not fit in memory at any batch size. A smaller request may."""


class OomRetry:
    def __init__(self, make_worker: bytes, name: str, placement: Placement) -> None:
        """`make_worker` is a packed WorkerFactory."""
        self._make_worker, self._name, self._placement = make_worker, name, placement
        self._first, self._replica = placement, self._new_replica()

    def __call__(self, request: Any) -> Any:
        """Return the worker's result, which may be a UserError."""
        while (response := self._replica.handle(request)).error == "out of memory":
            # Starting afresh is the one cure for a fragmented GPU, and for ranks that stopped in different places.
            self._replica.close()
            exhausted = self._placement.halvings == MAX_HALVINGS
            self._placement = self._first if exhausted else self._first._replace(halvings=self._placement.halvings + 1)
            self._replica = self._new_replica()
            if exhausted:
                return OutOfMemoryError(
                    f"{self._name} ran out of memory, even with 1/{2**MAX_HALVINGS} of its batch. Lower k, use a "
                    "16-bit dtype, raise tensor_parallel, or for a tuning set train.gradient_checkpointing."
                )
        return response.result

    def close(self) -> None:
        self._replica.close()

    def _new_replica(self) -> Gang | LocalReplica:
        if self._placement.ranks > 1:
            return Gang(self._make_worker, self._placement)
        return LocalReplica(self._make_worker, self._placement)
