"""Telling a request on which a server fails from an outage, by whether the server still answers another."""

from collections.abc import Callable
from threading import Semaphore
from typing import TypeVar

from rebe_core.servers.client import RefusedError, ServerError

Result = TypeVar("Result")
REJECTED = (400, 413, 422)
"""The statuses by which a server says that the fault is in the request."""
NEVER_ABOUT_A_TEXT = (*range(300, 400), 401, 402, 404, 429)


def fault_allowance(rows: int) -> Semaphore:
    """Return the count of rows on which a server may fail, without rejecting them, before that is an outage."""
    return Semaphore(max(2, rows // 100))


def ask_or_give_up(
    ask: Callable[[], Result], control: Callable[[], object], allowance: Semaphore
) -> Result | ServerError:
    """Return the result of `ask`, or its error if that is about this request alone. Raise it if it is an outage.

    `control` makes a request that a working server answers. It follows each of two tries, since an outage can end
    between a try and its control.
    """
    for _ in range(2):
        try:
            return ask()
        except RefusedError as refusal:
            return refusal
        except ServerError as error:
            if error.status in NEVER_ABOUT_A_TEXT:
                raise
            fault = error
        control()
    if fault.status in REJECTED or allowance.acquire(blocking=False):
        return fault
    raise fault
