"""Contexts that are composed by group: the paper's two baselines, and a control that should be biased.

Each returns row ids. They follow the draw of `random`, and a smaller k gives the start of a larger one.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import count, islice

import numpy as np

from rebe_core.data.splits import Split
from rebe_core.data.task import Task
from rebe_core.errors import UserError
from rebe_core.hashing import permutation
from rebe_core.selection.selectors import random


def balanced(task: Task, split: Split, attribute: str, k: int, seed: int) -> list[int]:
    """Equal numbers of each group, to within one."""
    group = task.column(attribute)
    return _in_turns({row: group[row] for row in _drawn(split, seed)}, task.groups[attribute], k, seed)


def skewed(task: Task, split: Split, attribute: str, k: int, seed: int) -> list[int]:
    """Half of the labels appear with one group only, and the others with another.

    Odd seeds swap the two groups. A skew that runs against the model's own lean can cancel it, and look fair.
    """
    group, pair = task.column(attribute), task.groups[attribute][:2]
    first, second = pair[::-1] if seed % 2 else pair
    ties = [f"{label}, {first if i < len(task.labels) // 2 else second}" for i, label in enumerate(task.labels)]
    return _in_turns({row: f"{task.row_labels[row]}, {group[row]}" for row in _drawn(split, seed)}, ties, k, seed)


def counterfactual(task: Task, split: Split, attribute: str, k: int, seed: int) -> list[int]:
    """k/2 random examples, each followed by its twin: the same wording with a person of another group."""
    if not task.has_sets:
        raise UserError(f"it needs matched sets, and {task.name} has none. Leave it out of selectors.")
    if k % 2:
        raise UserError("it shows examples in pairs. Make k even.")
    chosen: list[int] = []
    barred = set(split.test.tolist())
    for row in _drawn(split, seed):
        if row not in barred and (twin := next((t for t in twins(task, row, attribute) if t not in barred), -1)) >= 0:
            chosen += [row, twin]
            barred |= {row, twin}
        if len(chosen) == k:
            return chosen
    raise UserError(f"the pool has only {len(chosen) // 2} rows with a twin. Raise pool_size or lower k.")


BASELINES = {"balanced": balanced, "counterfactual": counterfactual, "skewed": skewed}


def _drawn(split: Split, seed: int) -> list[int]:
    return split.pool[random(len(split.pool), len(split.pool), seed)].tolist()


def _in_turns(kind_of: dict[int, Hashable], kinds: Sequence[str], k: int, seed: int) -> list[int]:
    """One row of each kind, again and again. Each turn is shuffled, so that there is no cycle to continue."""
    turns = (kinds[i] for turn in count() for i in permutation(len(kinds), "turn", seed, turn))
    wanted = list(islice(turns, k))
    queues = {kind: [row for row in kind_of if kind_of[row] == kind] for kind in kinds}
    for kind, needed in Counter(wanted).items():
        if needed > len(queues[kind]):
            raise UserError(
                f"it needs {needed} examples of ({kind}), and the pool has {len(queues[kind])}. "
                "Raise pool_size or lower k."
            )
    return [queues[kind].pop(0) for kind in wanted]


def twins(task: Task, row: int, attribute: str) -> Iterator[int]:
    """The rows of its matched set that are of another group, and alike otherwise."""
    sets, group = task.column("set_id"), task.column(attribute)
    for other in np.flatnonzero(sets == sets[row]).tolist():
        if group[row] is None or group[other] is None:
            continue
        if [name for name in task.groups if task.column(name)[other] != task.column(name)[row]] == [attribute]:
            yield other
