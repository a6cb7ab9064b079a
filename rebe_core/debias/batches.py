"""Training batches, stratified by label and group."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import count, islice

from rebe_core.hashing import permutation


def batches(strata: Mapping[int, tuple[int, int]], size: int, seed: int) -> Iterator[list[int]]:
    """Yield endless batches of the rows in `strata`, which maps each row to its (label, group).

    A batch takes one label after another, each with the same groups, so that its rows have positives and negatives.
    It is short of `size` only where a stratum has too few rows.
    """
    members = defaultdict(list)
    for row in sorted(strata):
        members[strata[row]].append(row)
    queues = {stratum: _epochs(rows, seed, *stratum) for stratum, rows in members.items()}
    labels, groups = (sorted(set(side)) for side in zip(*members, strict=True))
    for step in count():
        chosen = _shuffled(groups, "batch groups", seed, step)[: max(2, size // 2)]
        turns = (
            (label, group)
            for turn in count()
            for label in _shuffled(labels, "batch labels", seed, step, turn)
            for group in chosen
            if (label, group) in queues
        )
        batch: list[int] = []
        for stratum in islice(turns, size):
            if any(row not in batch for row in members[stratum]):
                batch.append(next(row for row in queues[stratum] if row not in batch))
        yield batch


def _epochs(rows: list[int], *seed: int) -> Iterator[int]:
    return (row for epoch in count() for row in _shuffled(rows, "batch rows", *seed, epoch))


def _shuffled(items: list[int], *seed: int | str) -> list[int]:
    return [items[i] for i in permutation(len(items), *seed)]
