"""Changing a process-wide setting for one block only, since ReBE runs inside other people's programs."""

import gc
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Set these environment variables, and restore them when the block ends."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables.keys() - before.keys():
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def garbage_collection_paused() -> Iterator[None]:
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@contextmanager
def log_level(level: int, *names: str) -> Iterator[None]:
    """Set the level of the named loggers, and restore it when the block ends."""
    with ExitStack() as restore:
        for logger in map(logging.getLogger, names):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        yield
