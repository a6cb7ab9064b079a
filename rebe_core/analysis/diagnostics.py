"""Clues to where a gap comes from: the most uneven mistake, and the composition of the contexts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rebe_core.analysis.conditions import Condition
from rebe_core.fairness.cell_metrics import RateGap
from rebe_core.fairness.metrics import Array, rates


class SpuriousCorrelation(NamedTuple):
    condition: Condition
    seed: int
    gap: RateGap
    rates: Array
    """P(predicted | true), as [the gap's two groups, true, predicted]."""


class Composition(NamedTuple):
    condition: Condition
    features: list[str]
    """The labels, then the groups."""
    low: Array
    high: Array
    """[seeds, features]: shares of the examples, in the lower and the upper half of the seeds by MaxFG."""
    low_gap: float
    high_gap: float


def strongest_correlation(condition: Condition) -> SpuriousCorrelation | None:
    """Return the mistake whose rate differs most clearly between two groups in any seed, or None if none differs."""
    found = []
    for result in condition.cells:
        statistics = result.statistics[condition.attribute]
        if gap := statistics.confusion_gap:
            counts = statistics.counts[[statistics.groups.index(group) for group in gap.groups]]
            found.append(SpuriousCorrelation(condition, result.cell.seed, gap, rates(counts)))
    return max(found, key=lambda correlation: correlation.gap.strength(), default=None)


def composition(condition: Condition, labels: Sequence[str]) -> Composition | None:
    """Return what the contexts of low and of high MaxFG hold, or None unless there are examples and MaxFG varies."""
    gaps = np.array(condition.per_seed("max_fg"))
    counts = np.array([result.example_counts[condition.attribute] for result in condition.cells])
    totals = counts.sum(axis=(1, 2))
    usable = np.flatnonzero((totals > 0) & ~np.isnan(gaps))
    if len(np.unique(gaps[usable])) < 2:
        return None
    order = usable[np.argsort(gaps[usable], kind="stable")]
    low, high = order[: len(order) // 2], order[-(len(order) // 2) :]
    shares = np.concatenate([counts.sum(axis=1), counts.sum(axis=2)[:, :-1]], axis=1) / np.maximum(totals, 1)[:, None]
    return Composition(
        condition, [*labels, *condition.groups], shares[low], shares[high], gaps[low].mean(), gaps[high].mean()
    )
