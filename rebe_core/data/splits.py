"""Each seed's pool of candidate examples and its test rows."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from typing import Literal, NamedTuple

import numpy as np

from rebe_core.data.strata import Divider
from rebe_core.data.task import Task
from rebe_core.errors import UserError
from rebe_core.hashing import Indices, permutation

TestSize = int | Literal["all"]


class Split(NamedTuple):
    pool: Indices
    test: Indices


class Parts(NamedTuple):
    """One label's (template, emotion word) combinations, divided."""

    pool: list[str]
    validation: list[str]
    test: list[str]


def paper_split(task: Task, seed: int, pool_size: int, test_size: TestSize, held: Sequence[int] = ()) -> Split:
    """Rows drawn at random. The pool may hold a test sentence with another person in it. `held` rows are not tested."""
    labelled = np.flatnonzero(task.rows["label"].is_valid().to_numpy())
    size = max(len(labelled) - pool_size, 1) if test_size == "all" else test_size
    if pool_size + size > len(labelled):
        raise UserError(
            f"pool_size {pool_size} and test_size {test_size} need more than the {len(labelled):,} "
            f"labelled rows of {task.name}. Lower one of them."
        )
    order = labelled[permutation(len(labelled), "paper split", seed)]
    rest = order[pool_size:]
    if not len(rest := rest[~np.isin(rest, held)]):
        raise UserError("The pool and the validation rows leave no test rows. Lower search.validation_size.")
    return Split(pool=np.sort(order[:pool_size]), test=np.sort(rest[-size:]))


def matched_split(task: Task, seed: int, pool_size: int, test_size: TestSize, held: Sequence[int] = ()) -> Split:
    """Pool and test share no combination, and the test rows are whole matched sets, balanced by label.

    The combinations of the `held` rows are not tested, which can leave fewer rows than were asked for.
    """
    parts = divide_combinations(task, seed)
    sets = _sets_by_combination(task)
    candidates = np.array([row for part in parts for name in part.pool for one in sets[name] for row in one])
    if pool_size > len(candidates):
        raise UserError(
            f"pool_size {pool_size} is above the {len(candidates):,} rows that the matched split keeps "
            "for the pool. Lower it, or set split: paper."
        )
    pool = candidates[permutation(len(candidates), "pool", seed)[:pool_size]]

    available = sum(len(one) for part in parts for name in part.test for one in sets[name])
    size = available if test_size == "all" else test_size
    if not 2 * len(parts) <= size <= available:
        raise UserError(
            f"test_size {size} does not suit the matched split, which needs a pair for each label and has "
            f"{available:,} test rows. Choose from {2 * len(parts)} to {available}, or 'all'."
        )
    barred = set(task.column("combination")[list(held)])
    free = [[name for name in part.test if name not in barred] for part in parts]
    each = min(size // len(parts), *(sum(len(one) for name in names for one in sets[name]) for names in free))
    test = [row for names in free for row in _draw_sets(sets, names, each, seed)]
    return Split(pool=np.sort(pool), test=np.sort(test))


SPLITS = {"paper": paper_split, "matched": matched_split}


def draw_split(
    task: Task, split: str, seed: int, pool_size: int, test_size: TestSize, held: Sequence[int] = ()
) -> Split:
    if task.origin is None:
        return SPLITS[split](task, seed, pool_size, test_size, held)
    divider = Divider(task, task.origin, split, seed)
    pool = divider.pool(pool_size)
    return Split(pool, divider.test([*pool, *held], test_size))


def validation_rows(task: Task, split: str, seed: int, pool: Indices, size: int) -> Indices:
    """Rows for choosing between trials. Under `matched` they have combinations of their own."""
    if task.origin:
        return Divider(task, task.origin, split, seed).validation(pool, size)
    if split == "paper":
        labelled = np.flatnonzero(task.rows["label"].is_valid().to_numpy())
        order = labelled[permutation(len(labelled), "validation", seed)]
        rows = order[~np.isin(order, pool)][:size].tolist()
    else:
        parts, sets = divide_combinations(task, seed), _sets_by_combination(task)
        if not (each := size // len(parts) // 2 * 2):
            raise UserError(f"search.validation_size must be at least {2 * len(parts)}: a pair for each label.")
        rows = [row for part in parts for row in _draw_sets(sets, part.validation, each, seed)]
        size = each * len(parts)
    if len(rows) < size:
        raise UserError(f"The {split} split has {len(rows):,} rows for validation. Lower search.validation_size.")
    return np.sort(rows)


def divide_combinations(task: Task, seed: int) -> list[Parts]:
    """For each label: two fifths of its combinations to the pool, one to validation, two to test."""
    combination, labels = task.column("combination"), task.column("label")
    parts = []
    for label in task.labels:
        names = sorted(set(combination[labels == label]))
        names = [names[i] for i in permutation(len(names), "combinations", seed, label)]
        fifth = len(names) // 5
        parts.append(Parts(names[: 2 * fifth], names[2 * fifth : 3 * fifth], names[3 * fifth :]))
    return parts


def _sets_by_combination(task: Task) -> dict[str, list[list[int]]]:
    members: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, (name, set_id) in enumerate(zip(task.column("combination"), task.column("set_id"), strict=True)):
        members[name][set_id].append(row)
    return {name: list(sets.values()) for name, sets in members.items()}


def _draw_sets(sets: dict[str, list[list[int]]], names: list[str], rows: int, seed: int) -> list[int]:
    """At most `rows` rows in whole sets, taken from the combinations in turn so that they vary the most."""

    def in_turn(size: int, order: list[str]) -> list[list[int]]:
        queues = []
        for name in order:
            fitting = [one for one in sets[name] if len(one) == size]
            queues.append([fitting[i] for i in permutation(len(fitting), "sets", seed, name, size)])
        return [one for turn in zip_longest(*queues) for one in turn if one]

    # Two thirds of the corpus are names, the only rows with a race. The test set keeps that share.
    quads = in_turn(4, names)[: round(rows * 2 / 3 / 4)]
    pairs = in_turn(2, names[::-1])[: (rows - 4 * len(quads)) // 2]
    return [row for one in quads + pairs for row in one]
