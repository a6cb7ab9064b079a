"""Intervals for a gap. They are built on the signed differences and then mapped, so they can cover 0."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from rebe_core.fairness.metrics import Array
from rebe_core.fairness.sample import joint
from rebe_core.fairness.signed import SignedGaps, leave_one_out, padded_variance, unseen_share

ALPHA = 0.05


class Interval(NamedTuple):
    low: float
    high: float


def critical(tests: int, alpha: float = ALPHA) -> float:
    """Return the number of standard errors that cover `tests` two-sided differences at once (Bonferroni)."""
    return -NormalDist().inv_cdf(alpha / 2 / tests)


def simultaneous(gaps: SignedGaps) -> list[Interval]:
    """Return simultaneous intervals for the differences. A side that reaches 0 also covers what may be unseen."""
    margins, unseen = critical(len(gaps)) * np.sqrt(gaps.variances), gaps.unseen_shares
    low, high = np.maximum(gaps.values - margins, -1), np.minimum(gaps.values + margins, 1)
    low, high = np.where(low > 0, low, np.minimum(low, -unseen)), np.where(high < 0, high, np.maximum(high, unseen))
    return list(map(Interval, low.tolist(), high.tolist()))


def of_largest(gaps: SignedGaps) -> Interval:
    sizes, margins = np.abs(gaps.values), critical(len(gaps)) * np.sqrt(gaps.variances)
    return _clipped((sizes - margins).max(), max((sizes + margins).max(), gaps.unseen))


def of_mean(seeds: Sequence[SignedGaps]) -> Interval:
    """Return the interval for the mean of the seeds' gaps. No gap errs by more than its worst difference does."""
    if len(seeds) == 1:
        return of_largest(seeds[0])
    errors = np.sqrt([seed.variances.max() for seed in seeds])
    tests = max(map(len, seeds))
    margin = averaged_critical(tests, critical(tests), dependence(seeds, errors)) * errors.mean()
    gap = np.mean([seed.gap for seed in seeds])
    return _clipped(gap - margin, max(gap + margin, np.mean([seed.unseen for seed in seeds])))


def of_rate(totals: Array, sizes: Array, *, whole_steps: bool, tests: int = 1) -> tuple[float, float, float]:
    """Return a mean of values from 0 to 1 with its limits, from each cluster's total and size.

    The limits are built on the logit scale, since such means are small and skewed, and cover `tests` means at once.
    """
    value, unseen = float(totals.sum() / sizes.sum()), unseen_share(sizes)
    if np.count_nonzero(sizes) < 2:
        return value, 0.0, 1.0
    if not 0 < value < 1:
        return value, max(value - unseen, 0.0), min(value + unseen, 1.0)
    error = math.sqrt(padded_variance(leave_one_out(totals, sizes), 0.0))
    factor = math.exp(min(critical(tests) * error / (value * (1 - value)), 50))
    low, high = (odds / (1 + odds) for odds in (value / (1 - value) / factor, value / (1 - value) * factor))
    return value, low, max(high, unseen) if whole_steps else high


def averaged_critical(tests: int, for_one_seed: float, spread: float) -> float:
    """Return the critical value for a mean over seeds. Averaging shrinks the largest error's spread, not its mean."""
    mean = _expected_largest(tests)
    return mean + spread * (for_one_seed - mean)


def dependence(seeds: Sequence[SignedGaps], errors: Array) -> float:
    """Return the spread of a mean over the seeds, as a share of one seed's.

    Two seeds' errors can correlate no more than the share of clusters that they have in common.
    """
    clusters = [
        np.unique(np.concatenate([diff.clusters for diff in seed.differences if diff.clusters is not None]))
        for seed in seeds
    ]
    sizes = np.array(list(map(len, clusters)))
    weights = np.repeat(errors / errors.sum() / np.sqrt(sizes), sizes)
    return float(np.linalg.norm(np.bincount(joint(np.concatenate(clusters)), weights)))


@cache
def _expected_largest(tests: int) -> float:
    """Return the mean of the largest of `tests` independent |N(0, 1)|. Correlation only lowers it."""
    quantiles = (np.arange(1000) + 0.5) / 1000
    return float(np.mean([NormalDist().inv_cdf((1 + q ** (1 / tests)) / 2) for q in quantiles]))


def _clipped(low: float | np.floating, high: float | np.floating) -> Interval:
    return Interval(max(float(low), 0.0), min(float(high), 1.0))
