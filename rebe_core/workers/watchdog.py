"""Ending an actor that has stalled, so that the engine replaces it and gives its work to another."""

import faulthandler
from collections.abc import Iterator
from contextlib import contextmanager

from rebe_core.planning.placement import Placement
from rebe_core.planning.specs import WorkerSpec

SLOWEST_FLOPS = {"cpu": 1e9, "cuda": 2e12}
"""For one core or one whole GPU. Far below any working machine's rate."""


@contextmanager
def watchdog(spec: WorkerSpec, placement: Placement, tokens: int) -> Iterator[None]:
    """Exit this process, with a traceback in its log, if the block takes far longer than `tokens` tokens can."""
    flops = SLOWEST_FLOPS[placement.device] * (placement.gpus or placement.cpus) * placement.ranks
    # This timer is a C thread, which runs even while a blocked library call holds the GIL.
    faulthandler.dump_traceback_later(spec.stall_s + tokens * 2 * spec.parameters / flops, exit=True, file=2)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
