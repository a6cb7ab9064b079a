"""A model in this process. Requests and answers are packed, so that a gang's leader passes them on without torch."""

import gc
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from rebe_core.errors import UserError, first_line
from rebe_core.fileio.spool import pack, unpack
from rebe_core.planning.placement import Placement

Loader = Callable[[Placement], Callable[[Any], Any]]
"""Loads a model, or a rank's part of it, and returns what answers requests with it."""


class Answer(NamedTuple):
    packed: bytes
    trouble: Literal["refused", "out of memory"] | None = None


class LocalReplica:
    """Loads its model with the first request, so that the wait for an actor does not include a download."""

    def __init__(self, load: bytes, placement: Placement) -> None:
        import torch


        torch.set_num_threads(placement.cpus)
        self._load: Loader = unpack(load)
        self._placement = placement
        self._work: Callable[[Any], Any] | None = None

    def answer(self, request: bytes) -> Answer:
        from rebe_core.models.devices import out_of_memory

        # A user's mistake goes back as data. Raised, it would reach them inside pages of Ray's tracebacks.
        try:
            self._work = self._work or self._load(self._placement)
            return Answer(pack(self._work(unpack(request))))
        except UserError as error:
            return Answer(pack(error), "refused")
        except Exception as error:
            if out_of_memory(error):
                return Answer(b"", "out of memory")
            if self._work or self._placement.ranks > 1:  # In a gang, it may be the echo of another rank's death.
                raise
            return Answer(
                pack(UserError(f"Cannot load the model: {type(error).__name__}: {first_line(error)}")), "refused"
            )

    def close(self) -> None:
        import torch

        self._work = None
        gc.collect()
        torch.cuda.empty_cache()
