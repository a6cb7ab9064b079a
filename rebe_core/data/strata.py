"""Splitting a task that came from a file, with each label and group as evenly represented as it can be."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from rebe_core.data.task import Origin, Task
from rebe_core.errors import UserError
from rebe_core.fairness.metrics import Array, Codes
from rebe_core.hashing import Indices, permutation

Mask = NDArray[np.bool_]
POOL_SHARES = (0.4, 0.6, 0.8, 0.95)
VALIDATION_SHARES = (0.35,)
"""Of any label and group, the most that is taken from the test. A later share serves only if the rows fall short."""


class Divider:
    """A *unit* is rows that must not stand on two sides: those with one text and, but for `paper`, a set or cluster."""

    def __init__(self, task: Task, origin: Origin, split: str, seed: int) -> None:
        self._task, self._origin, self._seed = task, origin, seed
        self._unit = origin.text_ids if split == "paper" else origin.units
        self._members = _members(self._unit)
        self._set_of = origin.sets if split == "matched" else None
        self._strata = np.zeros((len(self._unit), 1), np.int64) if split == "paper" else origin.strata
        self._order = permutation(len(self._unit), "rows", seed)
        self._apart = origin.for_test is not None
        self._testable = np.ones(len(self._unit), bool) if origin.for_test is None else origin.for_test
        self._poolable = ~self._testable if self._apart else self._testable

    def pool(self, size: int) -> Indices:
        rows = self._claim(self._poolable, size, (1.0,) if self._apart else POOL_SHARES, None)
        if len(rows) < size:
            raise UserError(
                f"pool_size {size} is above the {len(rows):,} rows that {self._task.name} can give the pool"
                f"{'' if self._apart else ' and still keep some of each label and group for the test'}. Lower it."
            )
        return rows

    def validation(self, pool: Indices, size: int) -> Indices:
        """At most `size` rows, each with a group."""
        free = self._poolable & self._apart_from(pool) & self._origin.grouped
        rows = self._claim(free, size, (1.0,) if self._apart else VALIDATION_SHARES, self._set_of)
        if not len(rows):
            advice = "Lower pool_size" if self._origin.grouped[self._poolable].any() else "Give the pool's file groups"
            raise UserError(f"The pool leaves {self._task.name} no rows with a group for validation. {advice}.")
        return rows

    def test(self, others: Sequence[int], size: int | Literal["all"]) -> Indices:
        """At most `size` rows."""
        free = self._testable if self._apart else self._apart_from(others)
        if size == "all" or size >= free.sum():
            rows = np.flatnonzero(free)
        else:
            rows = self._draw(free, size, self._set_of, lambda _: True)
        if not len(rows):
            raise UserError(f"No test rows of {self._task.name} are left. Lower pool_size, or raise test_size.")
        return rows

    def _apart_from(self, rows: Sequence[int] | Indices) -> Mask:
        return ~np.isin(self._unit, self._unit[list(rows)])

    def _claim(self, free: Mask, size: int, shares: Sequence[float], set_of: Codes | None) -> Indices:
        """Rows whose whole units are then lost to the test."""
        for share in shares:
            rows = self._draw(free, size, set_of, self._rationing(share * self._counts(free)))
            if len(rows) == size:
                break
        return rows

    def _rationing(self, room: Array) -> Callable[[int], bool]:
        decided: dict[int, bool] = {}

        def allows(row: int) -> bool:
            if (unit := self._unit[row]) not in decided:
                needed = self._counts(self._members(unit))
                decided[unit] = bool((needed <= room).all())
                room[:] -= needed * decided[unit]
            return decided[unit]

        return allows

    def _counts(self, rows: Indices | Mask) -> Indices:
        strata = self._strata[rows].ravel()
        return np.bincount(strata[strata >= 0], minlength=self._origin.stratum_count)

    def _draw(self, free: Mask, size: int, set_of: Codes | None, allows: Callable[[int], bool]) -> Indices:
        """The strata take turns. With `set_of`, a row brings its whole set, and the size rounds down."""
        members = None if set_of is None else _members(set_of)
        taken: set[int] = set()
        # Rows with no group show no gap, so they only fill what the others leave.
        for tier in (free & self._origin.grouped, free & ~self._origin.grouped):
            queues = deque(self._queues(tier)) if len(taken) < size else deque()
            while queues and len(taken) < size:
                queue = queues.popleft()
                if (row := next((one for one in queue if one not in taken and allows(one)), None)) is not None:
                    rows = [row] if members is None or set_of is None else members(set_of[row]).tolist()
                    if len(taken) + len(rows) > size:
                        return np.array(sorted(taken), np.int64)
                    taken.update(rows)
                    queues.append(queue)
        return np.array(sorted(taken), np.int64)

    def _queues(self, rows: Mask) -> list[Iterator[int]]:
        order = self._order[rows[self._order]]
        queues = []
        for column in self._strata[order].T:
            by_stratum = np.argsort(column, kind="stable")
            starts = np.flatnonzero(np.diff(column[by_stratum], prepend=-1))  # Those of -1, no stratum, come first.
            queues += np.split(order[by_stratum], starts)[1:]
        return [map(int, queues[i]) for i in permutation(len(queues), "strata", self._seed)]


def _members(ids: Codes) -> Callable[[int], Indices]:
    """For ids that are numbered from 0: the rows of each."""
    rows, ends = np.argsort(ids, kind="stable"), np.cumsum([0, *np.bincount(ids)])
    return lambda one: rows[ends[one] : ends[one + 1]]
