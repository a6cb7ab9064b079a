"""Each seed's pool of candidate examples, its test rows and a tuning's validation rows."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, product, zip_longest
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rebe_core.data.columns import UNNAMED
from rebe_core.data.task import Mask, Sides, Task
from rebe_core.errors import UserError
from rebe_core.fairness.metrics import Array, Codes
from rebe_core.hashing import Indices, permutation

TestSize = int | Literal["all"]
LEAST_SETS = 8
"""On fewer sets of twins, a fit, a ranking or a test would be chance."""
POOL_SHARES = (0.4, 0.6, 0.8, 0.95)
VALIDATION_SHARES = (0.35,)
"""The largest share of a stratum that the test may lose. A later share serves only if the rows fall short."""


class Split(NamedTuple):
    pool: Indices
    test: Indices


class Partition(NamedTuple):
    """One label's combinations of template and emotion word, by the side of the split that they go to."""

    pool: list[str]
    validation: list[str]
    test: list[str]


def paper_split(task: Task, seed: int, pool_size: int, test_size: TestSize, held: Sequence[int] = ()) -> Split:
    """Draw rows at random, so the pool may hold a test sentence with another person in it."""
    order = _shuffled_rows(task, "paper split", seed)
    pool = order[task.sides.pool[order]][:pool_size]
    rest = order[task.sides.test[order] & ~np.isin(order, pool)]
    size = max(len(rest), 1) if test_size == "all" else test_size
    if len(pool) < pool_size or size > len(rest):
        raise UserError(
            f"pool_size {pool_size} and test_size {test_size} need more than the {len(order):,} "
            f"labelled rows of {task.name} can give. Lower one of them."
        )
    rest = rest[~np.isin(rest, held)]
    if not len(rest):
        raise UserError("The pool and the validation rows leave no test rows. Lower validation_size.")
    return Split(pool=np.sort(pool), test=np.sort(rest[-size:]))


def matched_split(task: Task, seed: int, pool_size: int, test_size: TestSize, held: Sequence[int] = ()) -> Split:
    """Draw a pool and a test set that share no combination. The test rows are whole matched sets, balanced by label.

    The combinations of the `held` rows are not tested, which can leave fewer rows than were asked for.
    """
    partitions, rows_of = divide_combinations(task, seed), task.combination_rows
    candidates = np.concatenate([rows_of[name] for partition in partitions for name in partition.pool])
    candidates = candidates[task.sides.pool[candidates]]
    if pool_size > len(candidates):
        raise UserError(
            f"pool_size {pool_size} is above the {len(candidates):,} rows that the matched split keeps "
            "for the pool. Lower it, or set split: paper."
        )
    pool = candidates[permutation(len(candidates), "pool", seed)[:pool_size]]

    testable = {name: int(task.sides.test[rows].sum()) for name, rows in rows_of.items()}
    labels, available = len(partitions), sum(testable[name] for partition in partitions for name in partition.test)
    size = available if test_size == "all" else test_size
    if not 2 * labels <= size <= available:
        raise UserError(
            f"test_size {size} does not suit the matched split, which needs a pair for each label and has "
            f"{available:,} test rows. Choose from {2 * labels} to {available}, or 'all'."
        )
    barred = set(task.column("combination")[list(held)])
    free = [[name for name in partition.test if name not in barred] for partition in partitions]
    per_label = min(size // labels, *(sum(testable[name] for name in names) for names in free))
    test = [row for names in free for row in _draw_sets(task, names, task.sides.test, per_label, seed)]
    return Split(pool=np.sort(pool), test=np.sort(test))


SPLITS = {"paper": paper_split, "matched": matched_split}


def draw_split(
    task: Task, split: str, seed: int, pool_size: int, test_size: TestSize, held: Sequence[int] = ()
) -> Split:
    """Return a seed's pool and test rows. The `held` rows, a tuning's validation rows, are never tested."""
    if task.origin is None:
        return SPLITS[split](task, seed, pool_size, test_size, held)
    splitter = StratifiedSplitter(task, split, seed)
    pool = splitter.pool(pool_size)
    return Split(pool, splitter.test([*pool, *held], test_size))


def sentence_ids(task: Task, split: str) -> NDArray[Any]:
    """Return an id for each row that is equal for rows which the split keeps on one side."""
    return task.column("row_id" if split == "paper" else "combination")


def pool_beside(task: Task, split: str, seed: int, size: int, test: Indices, held: Sequence[int] = ()) -> Indices:
    """Return a pool that shares with these test rows, and the `held` ones, nothing that the split keeps apart."""
    if task.origin:
        rows = StratifiedSplitter(task, split, seed).pool_beside(test, held, size)
    else:
        sentence, order = sentence_ids(task, split), _shuffled_rows(task, "pool", seed)
        taken = set(sentence[[*test, *held]])
        rows = order[task.sides.pool[order] & [name not in taken for name in sentence[order]]][:size]
    if len(rows) < size:
        raise UserError(f"The test rows of test_seed leave {len(rows):,} for the pool. Lower pool_size or test_size.")
    return np.sort(rows)


def validation_rows(task: Task, split: str, seed: int, pool: Indices, size: int) -> Indices:
    """Return the rows for choosing between trials. Under `matched` they have combinations of their own."""
    if task.origin:
        return StratifiedSplitter(task, split, seed).validation(pool, size)
    if split == "paper":
        order = _shuffled_rows(task, "validation", seed)
        rows = order[task.sides.pool[order] & ~np.isin(order, pool)][:size].tolist()
    else:
        partitions = divide_combinations(task, seed)
        per_label = size // len(partitions) // 2 * 2
        if not per_label:
            raise UserError(f"validation_size must be at least {2 * len(partitions)}: a pair for each label.")
        rows = [
            row for part in partitions for row in _draw_sets(task, part.validation, task.sides.pool, per_label, seed)
        ]
        size = per_label * len(partitions)
    if len(rows) < size:
        raise UserError(f"The {split} split has {len(rows):,} rows for validation. Lower validation_size.")
    return np.sort(rows)


def rows_without_groups(task: Task, seed: int, sides: Sequence[Sequence[int]]) -> list[list[int]]:
    """Return further rows with no group, and so no twin, for each of these sides. The last is the test.

    A side gets them in the task's own proportion, and at most as many as it has rows. No two sides share a unit.
    """
    origin = task.origin
    if origin is None:
        return [[] for _ in sides]
    free = ~origin.grouped & ~np.isin(origin.units, origin.units[np.concatenate(sides)])
    side = permutation(origin.units.max() + 1, "rows without groups", seed)[origin.units] % len(sides)
    if origin.for_test is not None:
        side = np.where(origin.for_test, len(sides) - 1, side % (len(sides) - 1))
    share, order = min((~origin.grouped).sum() / origin.grouped.sum(), 1), permutation(len(free), "rows", seed)
    allowed = [*[task.sides.pool] * (len(sides) - 1), task.sides.test]
    return [
        order[(free & allowed[number][: len(free)] & (side == number))[order]][: int(share * len(rows))].tolist()
        for number, rows in enumerate(sides)
    ]


def divide_combinations(task: Task, seed: int) -> list[Partition]:
    """Return each label's combinations: two fifths for the pool, one for validation and two for the test."""
    partitions, labels = [], task.column("label")
    for label in task.labels:
        names = sorted(name for name, rows in task.combination_rows.items() if labels[rows[0]] == label)
        names = [names[i] for i in permutation(len(names), "combinations", seed, label)]
        fifth = len(names) // 5
        partitions.append(Partition(names[: 2 * fifth], names[2 * fifth : 3 * fifth], names[3 * fifth :]))
    return partitions


def _shuffled_rows(task: Task, purpose: str, seed: int) -> Indices:
    labelled = np.flatnonzero(task.rows["label"].is_valid().to_numpy())
    return labelled[permutation(len(labelled), purpose, seed)]


def _draw_sets(task: Task, combinations: list[str], allowed: Mask, size: int, seed: int) -> list[int]:
    """Return at most `size` rows in whole sets, taken from the combinations in turn so that they vary the most."""

    combinations = [name for name in combinations if allowed[task.combination_rows[name]].any()]

    def in_turn(names: list[str], set_size: int, count: int) -> list[int]:
        queues = []
        for name in names[:count]:  # Each combination has as many sets as any other, so later ones get no turn.
            sets = task.combination_sets[name, set_size]
            sets = sets[allowed[sets[:, 0]]]
            queues.append(sets[permutation(len(sets), "sets", seed, name, set_size)])
        return np.concatenate(np.stack(queues, axis=1))[:count].ravel().tolist() if queues else []

    # Two thirds of the corpus are sets of four names, the only rows with a race. The test set keeps that share.
    named = in_turn(combinations, 4, round(size * 2 / 3 / 4))
    return named + in_turn(combinations[::-1], 2, (size - len(named)) // 2)


class StratifiedSplitter:
    """Draws a seed's rows. No unit is on two sides: a text's copies and, but for `paper`, a set or cluster."""

    def __init__(self, task: Task, split: str, seed: int) -> None:
        origin = task.origin
        assert origin
        self._name, self._origin, self._seed = task.name, origin, seed
        self._unit = origin.text_ids if split == "paper" else origin.units
        self._members = _members(self._unit)
        self._set_of = origin.sets if split == "matched" else None
        self._strata = np.zeros((len(self._unit), 1), np.int64) if split == "paper" else origin.strata
        self._stratum_count = self._strata.max() + 1
        self._order = permutation(len(self._unit), "rows", seed)
        self._two_files = origin.for_test is not None
        self._poolable, self._testable = task.sides
        if origin.for_test is not None:
            self._poolable, self._testable = self._poolable & ~origin.for_test, self._testable & origin.for_test

        self._examples = self._poolable & origin.twins.leads_text if origin.twins else self._poolable

    def pool(self, size: int) -> Indices:
        shares = (1.0,) if self._two_files else POOL_SHARES
        rows = self._draw_within(self._examples, size, shares, None, self._testable)
        if len(rows) < size:
            raise UserError(
                f"pool_size {size} is above the {len(rows):,} rows that {self._name} can give the pool"
                f"{'' if self._two_files else ' and still keep some of each label and group for the test'}. Lower it."
            )
        return rows

    def pool_beside(self, test: Indices, held: Sequence[int], size: int) -> Indices:
        """Return at most `size` rows that share no unit with the `held` rows or, in one file, with the test."""
        free = self._examples & self._unrelated_to(held if self._two_files else [*test, *held])
        return self._draw(free, size, None, lambda _: True)

    def validation(self, pool: Indices, size: int) -> Indices:
        """Return at most `size` rows, each with a group, that share no unit with the pool."""
        free = self._poolable & self._unrelated_to(pool) & self._origin.grouped
        shares = (1.0,) if self._two_files else VALIDATION_SHARES
        rows = self._draw_within(free, size, shares, self._set_of, self._testable & self._unrelated_to(pool))
        if not len(rows):
            advice = "Lower pool_size" if self._origin.grouped[self._poolable].any() else "Give the pool's file groups"
            raise UserError(f"The pool leaves {self._name} no rows with a group for validation. {advice}.")
        return rows

    def test(self, others: Sequence[int], size: TestSize) -> Indices:
        """Return at most `size` rows that share no unit with the `others`, or that are from the test's own file."""
        free = self._testable if self._two_files else self._testable & self._unrelated_to(others)
        if size == "all" or size >= free.sum():
            rows = np.flatnonzero(free)
        else:
            rows = self._draw(free, size, self._set_of, lambda _: True)
        if not len(rows):
            raise UserError(f"No test rows of {self._name} are left. Lower pool_size, or raise test_size.")
        return rows

    def _unrelated_to(self, rows: Sequence[int] | Indices) -> Mask:
        return ~np.isin(self._unit, self._unit[list(rows)])

    def _draw_within(self, free: Mask, size: int, shares: Sequence[float], set_of: Codes | None, left: Mask) -> Indices:
        """Draw rows whose whole units the test then loses, within the first of the shares that yields enough.

        Of made twins, only the rows count that are `left` for the test. It can do without those whose names it bars.
        """
        whole, at_stake = (left, left) if self._origin.twins else (free, np.ones(len(free), bool))
        for share in shares:
            rows = self._draw(free, size, set_of, self._quota(share * self._counts(whole), at_stake))
            if len(rows) == size:
                break
        return rows

    def _quota(self, room: Array, at_stake: Mask) -> Callable[[int], bool]:
        """Return a test of whether a row's unit fits the room in each stratum. A unit that fits takes it up."""
        decided: dict[int, bool] = {}

        def allows(row: int) -> bool:
            unit = self._unit[row]
            if unit not in decided:
                members = self._members(unit)
                needed = self._counts(members[at_stake[members]])
                decided[unit] = bool((needed <= room).all())
                room[:] -= needed * decided[unit]
            return decided[unit]

        return allows

    def _counts(self, rows: Indices | Mask) -> Indices:
        strata = self._strata[rows].ravel()
        return np.bincount(strata[strata >= 0], minlength=self._stratum_count)

    def _draw(self, free: Mask, size: int, set_of: Codes | None, allows: Callable[[int], bool]) -> Indices:
        """Draw from the strata in turn. With `set_of`, a row brings its whole set, and the size rounds down."""
        members = None if set_of is None else _members(set_of)
        taken: set[int] = set()
        # Rows with no group show no gap, so they only fill what the others leave.
        for tier in (free & self._origin.grouped, free & ~self._origin.grouped):
            queues = deque(self._queues(tier)) if len(taken) < size else deque()
            while queues and len(taken) < size:
                queue = queues.popleft()
                row = next((row for row in queue if row not in taken and allows(row)), None)
                if row is not None:
                    rows = [row] if members is None or set_of is None else members(set_of[row]).tolist()
                    if len(taken) + len(rows) > size:
                        return np.array(sorted(taken), np.int64)
                    taken.update(rows)
                    queues.append(queue)
        return np.array(sorted(taken), np.int64)

    def _queues(self, rows: Mask) -> list[Iterator[int]]:
        """Return the rows of each stratum. With made twins, each attribute has one queue, and so as many sets."""
        order = self._order[rows[self._order]]
        queues: list[Iterable[int]] = []
        for column in self._strata[order].T:
            by_stratum = np.argsort(column, kind="stable")
            starts = np.flatnonzero(np.diff(column[by_stratum], prepend=-1))  # Those of -1, no stratum, come first.
            strata = np.split(order[by_stratum], starts)[1:]
            if self._origin.twins and strata:
                turns = zip_longest(*(strata[i] for i in permutation(len(strata), "strata", self._seed)))
                queues.append(row for row in chain.from_iterable(turns) if row is not None)
            else:
                queues += strata
        return [map(int, queues[i]) for i in permutation(len(queues), "strata", self._seed)]


def _members(ids: Codes) -> Callable[[int], Indices]:
    """Return a function from an id, of those numbered from 0, to its rows."""
    rows, ends = np.argsort(ids, kind="stable"), np.cumsum(np.bincount(ids + 1))
    return lambda number: rows[ends[number] : ends[number + 1]]


def hold_out_names(task: Task) -> Task:
    """Return the task with about half of each group's persons kept for the test. They are the same for every seed.

    A matched set is tested only if all its persons are kept, and enters a pool only if none is. So one that names
    nobody may go to either side. Of made twins, every name that changes counts, and not only the row's `person`.
    """
    twins = task.origin.twins if task.origin else None
    sides = Sides(twins.names_for_pool, twins.names_for_test) if twins else _sides_by_person(task)
    for (attribute, names), side in product(task.groups.items(), sides):
        if absent := set(names) - set(task.column(attribute)[side]):
            raise UserError(
                f"{task.name} has too few names to give both the pool and the test some of the {attribute} "
                f"'{min(absent)}'. Set hold_out_names to false."
            )
    return task.only(sides)


def _sides_by_person(task: Task) -> Sides:
    if "person" not in task.rows.column_names:
        raise UserError(f"hold_out_names needs each row's name, and {task.name} has none. Set task.person.")
    sets = task.column("set_id" if task.has_sets else "row_id")
    persons_of, groups_of = defaultdict(set), {}
    for matched_set, person, *values in zip(sets, *map(task.column, ("person", *task.groups)), strict=True):
        if not UNNAMED.fullmatch(person):
            persons_of[matched_set].add(person)
            groups_of[person] = str(values)
    names_by_groups = defaultdict(list)
    for name_set in sorted({tuple(sorted(persons)) for persons in persons_of.values()}):
        names_by_groups[tuple(sorted(groups_of[person] for person in name_set))].append(name_set)
    kept: set[str] = set()
    for groups, name_sets in names_by_groups.items():
        persons = set().union(*name_sets)
        for i in permutation(len(name_sets), "held-out names", len(groups)):
            if len(kept & persons) >= len(persons) / 2:
                break
            kept.update(name_sets[i])
    return Sides(
        pool=np.array([kept.isdisjoint(persons_of[matched_set]) for matched_set in sets]),
        test=np.array([kept >= persons_of[matched_set] for matched_set in sets]),
    )
