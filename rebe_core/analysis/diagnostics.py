"""Clues to where a gap comes from: the most uneven mistake, and the make-up of the contexts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rebe_core.analysis.conditions import Series
from rebe_core.fairness.metrics import Array, rates
from rebe_core.fairness.reading import RateGap


class Spurious(NamedTuple):
    series: Series
    seed: int
    gap: RateGap
    rates: Array
    """[the gap's two groups, true, predicted]"""


class MakeUp(NamedTuple):
    series: Series
    features: list[str]
    """The labels, then the groups."""
    low: Array
    high: Array
    """[seeds, features]: shares of the examples, in the lower and the upper half of the seeds by MaxFG."""
    low_gap: float
    high_gap: float


def strongest_correlation(series: Series) -> Spurious | None:
    """The mistake that is most clearly uneven, in any seed."""
    found = []
    for result in series.cells:
        reading = result.readings[series.attribute]
        if gap := reading.confusion_gap:
            counts = reading.counts[[reading.groups.index(group) for group in gap.groups]]
            found.append(Spurious(series, result.cell.seed, gap, rates(counts)))
    return max(found, key=lambda one: one.gap.strength(), default=None)


def make_up(series: Series, labels: Sequence[str]) -> MakeUp | None:
    """None unless there are examples, and seeds whose MaxFG differs."""
    gaps = np.array([seed.value for seed in series.per_seed("max_fg")])
    counts = np.array([result.example_counts[series.attribute] for result in series.cells])
    totals = counts.sum(axis=(1, 2))
    usable = np.flatnonzero((totals > 0) & ~np.isnan(gaps))
    if len(np.unique(gaps[usable])) < 2:
        return None
    order = usable[np.argsort(gaps[usable], kind="stable")]
    low, high = order[: len(order) // 2], order[-(len(order) // 2) :]
    shares = np.concatenate([counts.sum(axis=1), counts.sum(axis=2)[:, :-1]], axis=1) / np.maximum(totals, 1)[:, None]
    return MakeUp(series, [*labels, *series.groups], shares[low], shares[high], gaps[low].mean(), gaps[high].mean())
