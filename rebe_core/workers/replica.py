"""One copy of a model, in this process. Only it imports torch: an actor that leads a gang need not."""

import gc
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from rebe_core.errors import UserError
from rebe_core.fileio.spool import unpack
from rebe_core.planning.placement import Placement
from rebe_core.process_settings import garbage_collection_paused

WorkerFactory = Callable[[Placement], Callable[[Any], Any]]
"""Loads a model, or a rank's part of it, and returns the worker that handles requests with it."""


class Response(NamedTuple):
    result: Any
    error: Literal["user error", "out of memory"] | None = None


class LocalReplica:
    """Loads its model with the first request, so that the wait for an actor does not include a download."""

    def __init__(self, make_worker: bytes, placement: Placement) -> None:
        with garbage_collection_paused():  # It takes a sixth of the time of importing torch and transformers.
            import torch

            self._make_worker: WorkerFactory = unpack(make_worker)
        torch.set_num_threads(placement.cpus)
        self._placement = placement
        self._worker: Callable[[Any], Any] | None = None

    def handle(self, request: Any) -> Response:
        from rebe_core.models.devices import out_of_memory

        try:
            self._worker = self._worker or self._make_worker(self._placement)
            return Response(self._worker(request))
        except UserError as error:  # If it were raised, it would reach the user inside pages of Ray's tracebacks.
            return Response(error, "user error")
        except Exception as error:
            if not out_of_memory(error):
                raise
            return Response(None, "out of memory")

    def close(self) -> None:
        import torch

        self._worker = None
        gc.collect()
        torch.cuda.empty_cache()
