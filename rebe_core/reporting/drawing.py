"""Having the figures drawn: in other processes if a job has more to do, since Matplotlib holds Python's lock."""

import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor

MOST_PROCESSES = 4
IDLE_S = 60


class Picture(NamedTuple):
    svg: bytes
    pdf: bytes


Drawing = Callable[[ModuleType], Picture | None]
"""Calls a function of the module `figures`, which only the process that draws has to import."""
DrawAll = Callable[[Iterable[Drawing]], Iterable[Picture | None]]


def draw(drawing: Drawing) -> Picture | None:
    figures = import_module("rebe_core.reporting.figures")
    with figures.styled():
        return drawing(figures)


@contextmanager
def drawing_processes() -> Iterator[DrawAll]:
    """Yield a function that draws in other processes. They start now, so that a short job need not wait for them."""
    if multiprocessing.current_process().daemon:  # Such as a pool's worker, which may start none.
        yield partial(map, draw)
        return
    processes = ProcessPoolExecutor(max(min(cpu_count() - 1, MOST_PROCESSES), 1), timeout=IDLE_S)
    try:
        processes.submit(draw, _nothing)
        yield partial(processes.map, draw)
    finally:
        processes.shutdown(kill_workers=True)


def _nothing(_: ModuleType) -> None:
    pass
