"""The sets of twins that a repair is fitted and chosen on, and how a candidate does on them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace

import pyarrow as pa

from rebe_core.data.splits import LEAST_SETS
from rebe_core.data.task import Task, attributes_of
from rebe_core.errors import UserError
from rebe_core.fairness.agreement import departures
from rebe_core.fairness.competence import weakness
from rebe_core.fairness.lean import Lean
from rebe_core.fairness.pairs import Flips
from rebe_core.fairness.sample import Sample, sample_of
from rebe_core.hashing import permutation
from rebe_core.models.scores import batch_offsets, predict_labels
from rebe_core.store.record import Cell
from rebe_core.store.samples import answer_sample
from rebe_core.store.searches import Standing


def spread_sets(task: Task, rows: Iterable[int], attributes: Sequence[str], role: str, key: str) -> list[list[int]]:
    """Return the rows as matched sets, in an order whose every start spreads over labels and clusters.

    Raises UserError if an attribute has too few twins. `role` names the rows there, and `key` sets their count.
    """
    by_set = defaultdict(list)
    for row in rows:
        by_set[task.column("set_id")[row]].append(row)
    sets = list(by_set.values())
    sets = [sets[i] for i in permutation(len(sets), f"{role} sets")]

    def has_twins(rows: list[int], attribute: str) -> bool:
        return sum(isinstance(name, str) for name in set(task.column(attribute)[rows])) > 1

    for attribute in attributes:
        count = sum(has_twins(rows, attribute) for rows in sets)
        if count < LEAST_SETS:
            raise UserError(
                f"The {role} rows have {count} sets of twins for {attribute}, and it takes at least {LEAST_SETS}. "
                f"Raise {key}, change pool_size, or add texts that have twins."
            )
    sets = _in_turns(sets, lambda rows: task.column("combination")[rows[0]])
    return _in_turns(sets, lambda rows: (task.row_labels[rows[0]], *(has_twins(rows, name) for name in attributes)))


def _in_turns(sets: list[list[int]], kind: Callable[[list[int]], Hashable]) -> list[list[int]]:
    """Return the first set of each kind, then the second of each, and so on."""
    seen: Counter[Hashable] = Counter()

    def turn(rows: list[int]) -> int:
        seen[kind(rows)] += 1
        return seen[kind(rows)]

    return sorted(sets, key=turn)


def standing_of(
    task: Task,
    cell: Cell,
    table: pa.Table,
    attributes: Sequence[str],
    *,
    calibrated: bool,
    original: Sample | None = None,
) -> Standing:
    """Return the figures of a candidate's stored rows. Each measure of bias is that of the worst attribute.

    Without true labels, its agreement with the `original` on the same rows takes the place of its accuracy.
    """
    sample, _ = answer_sample(cell, table, task.labels, "within-set")
    if calibrated and sample.scores is not None:  # These offsets cost no tokens. The winner gets its own for the test.
        scores = sample.scores - batch_offsets(sample.scores, sample.label)
        sample = replace(sample, scores=scores, prediction=predict_labels(scores))
    every = attributes_of({name: list(groups) for name, groups in task.groups.items()}, table)
    samples = [sample_of(sample, name, every[name], every).unless_censored() for name in attributes]
    leans = [Lean([twins]) for twins in samples]
    return Standing(
        rows=len(table),
        accuracy=sample.accuracy if task.labelled else min(1 - departures(sample, original or sample).mean(), 1),
        lean=max(lean.with_noise for lean in leans) if all(leans) else None,
        censored=cell.has_scores and any(twins.scores is None for twins in samples),
        weakness=weakness(sample),
        spread=max(lean.spread for lean in leans) if all(leans) else None,
        flip_rate=max((flips.estimate()[0] for twins in samples if (flips := Flips([twins])).pairs), default=0),
    )
