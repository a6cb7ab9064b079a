"""The signed differences behind each gap, and the intervals of gaps and rates.

Errors come from leaving out one cluster at a time. A gap's interval is built on its signed differences and then mapped,
so it can cover 0.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations, product
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from rebe_core.fairness.metrics import GAPS, Array, Codes
from rebe_core.fairness.sample import Sample, joint

PADDING = 3
"""Typical deviations that are added to a variance. A few events understate it, and none make it 0."""
UNSEEN_CHANCE = 0.025
ALPHA = 0.05


class Difference(NamedTuple):
    """The rate of `predicted` among rows of `label` in the first group, minus that in the second."""

    groups: tuple[int, int]
    label: int | None
    predicted: int | None
    """`label` and `predicted` are None for a difference in accuracy."""
    hits: tuple[int, int]
    rows: tuple[int, int]
    value: float
    """The difference, or NaN if either group has no such rows."""
    variance: float
    unseen: float
    """A difference this large could lie in clusters that the test set happens to lack."""
    clusters: Codes | None = None
    deviations: Array | None = None
    """How far leaving out each of `clusters` moves the value."""


@dataclass(frozen=True)
class SignedGaps:
    """The differences of which one gap is the largest. An undefined one may be anything."""

    differences: Sequence[Difference]

    @property
    def defined(self) -> bool:
        return any(not math.isnan(diff.value) for diff in self.differences)

    @cached_property
    def values(self) -> Array:
        return np.array([0.0 if math.isnan(diff.value) else diff.value for diff in self.differences])

    @cached_property
    def variances(self) -> Array:
        return np.array([diff.variance for diff in self.differences])

    @property
    def gap(self) -> float:
        return float(np.abs(self.values).max())

    @property
    def likely_gap(self) -> float:
        """The gap without the noise that inflates it. It is a guess to plan with, and decides nothing."""
        return float(np.sqrt((self.values**2 - self.observed_variances).max(initial=0)))

    @property
    def observed_variances(self) -> Array:
        """The variances without their padding, but whole where too few clusters leave a difference wide open."""
        return np.array(
            [
                diff.variance if diff.deviations is None or diff.unseen == 1 else diff.deviations @ diff.deviations
                for diff in self.differences
            ]
        )

    @property
    def unseen_shares(self) -> Array:
        return np.array([diff.unseen for diff in self.differences])

    @property
    def unseen(self) -> float:
        return float(self.unseen_shares.max())

    def __len__(self) -> int:
        return len(self.differences)


def together(seeds: Sequence[SignedGaps]) -> SignedGaps:
    """Return the differences of all the seeds, whose gap is the worst of the seeds' gaps."""
    return SignedGaps([diff for seed in seeds for diff in seed.differences])


def signed_gaps(sample: Sample, *, keep_deviations: bool = True) -> dict[str, SignedGaps]:
    """Return the differences behind each gap. Comparisons need their deviations, which are as large as the sample."""
    by_gap = defaultdict(list)
    from_counts = not keep_deviations and len(sample) and sample.independent
    for diff in _independent_differences(sample.counts()) if from_counts else _differences(sample):
        name = "avg_gf" if diff.label is None else "max_tg" if diff.label == diff.predicted else "max_fg"
        by_gap[name].append(diff if keep_deviations else diff._replace(clusters=None, deviations=None))
    return {name: SignedGaps(by_gap[name]) for name in GAPS}


def padded_variance(deviations: Array, least_step: float, times: Codes | int = 1) -> Any:
    """Return the variance from the clusters' deviations, which lie along the last axis. Each occurs so many `times`."""
    squares = deviations**2
    total = (times * squares).sum(axis=-1)
    # With rare events, this is the square of one event's step. With many, it acts like Student's t.
    typical = (times * squares**2).sum(axis=-1) / np.where(total, total, 1)
    return total + PADDING * np.maximum(typical, least_step**2)


def unseen_share(sizes: Codes | Array) -> float:
    """Return the largest share of odd clusters that so few would plausibly miss: the rule of three."""
    return float(1 - UNSEEN_CHANCE ** ((sizes**2).sum() / sizes.sum() ** 2))


def leave_one_out(totals: Codes | Array, sizes: Codes | Array) -> Array:
    """Return how far each cluster moves the mean sum(totals) / sum(sizes). Clusters lie along the last axis."""
    rows = sizes.sum()
    return (totals - sizes * totals.sum(axis=-1, keepdims=True) / rows) / np.maximum(rows - sizes, 1)


def _differences(sample: Sample) -> Iterator[Difference]:
    labels = np.unique(sample.label).tolist()
    members = {
        (group, label): np.flatnonzero((sample.group == group) & (sample.label == label))
        for group, label in product(range(sample.n_groups), labels)
    }
    right = (sample.label == sample.prediction).astype(np.int64)
    row = joint(sample.row)
    copies = np.bincount(row)[row]
    everyone = [np.flatnonzero(sample.group == group) for group in range(sample.n_groups)]
    for pair in combinations(range(sample.n_groups), 2):
        _, accuracy = _between(pair, None, [everyone[group] for group in pair], right, 2, sample.cluster, copies)
        yield accuracy._replace(predicted=None)
        for label in labels:
            rows = [members[group, label] for group in pair]
            yield from _between(pair, label, rows, sample.prediction, sample.n_labels, sample.cluster, copies)


def _independent_differences(counts: Codes) -> Iterator[Difference]:
    """Yield what `_differences` does if each row is a cluster of its own, at a cost free of the rows."""
    labels = np.flatnonzero(counts.sum(axis=(0, 2))).tolist()
    right = np.trace(counts, axis1=1, axis2=2)
    wrong_and_right = np.column_stack([counts.sum(axis=(1, 2)) - right, right])
    for pair in combinations(range(len(counts)), 2):
        _, accuracy = _between_counts(pair, None, wrong_and_right[list(pair)])
        yield accuracy._replace(predicted=None)
        for label in labels:
            yield from _between_counts(pair, label, counts[list(pair), label])


def _between_counts(groups: tuple[int, int], label: int | None, hits: Codes) -> Iterator[Difference]:
    """Yield the difference in the rate of each outcome, given its rows as [the two groups, outcomes]."""
    rows = hits.sum(axis=1, keepdims=True)
    rates = hits / np.where(rows > 0, rows, np.nan)
    variances, unseen, fewest = np.ones(hits.shape[1]), 1.0, int(rows.min())
    if fewest > 1:
        deviations = np.concatenate([(1 - rates) / (rows - 1), rates / (rows - 1)]).T
        variances = padded_variance(deviations, 1 / fewest, np.concatenate([hits, rows - hits]).T)
        unseen = 1 - UNSEEN_CHANCE ** (1 / fewest)
    totals, values = (int(rows[0, 0]), int(rows[1, 0])), (rates[0] - rates[1]).tolist()
    for predicted, ((first, second), variance) in enumerate(zip(hits.T.tolist(), variances.tolist(), strict=True)):
        yield Difference(groups, label, predicted, (first, second), totals, values[predicted], variance, unseen)


def _between(
    groups: tuple[int, int],
    label: int | None,
    rows: Sequence[Codes],
    outcome: Codes,
    outcomes: int,
    cluster: Codes,
    copies: Codes,
) -> Iterator[Difference]:
    """Yield, for each outcome, the difference in its rate between two groups' `rows`.

    A row has as many `copies` as there are pooled seeds that test it.
    """
    both, totals = np.concatenate(rows), (len(rows[0]), len(rows[1]))
    clusters, where = np.unique(cluster[both], return_inverse=True)
    side, shape = np.repeat([0, 1], totals), (2, outcomes, len(clusters))
    counts = np.bincount((side * outcomes + outcome[both]) * len(clusters) + where, minlength=math.prod(shape))
    counts = counts.reshape(shape)
    sizes, hits = counts.sum(axis=1), counts.sum(axis=2).T.tolist()
    deviations, variances, unseen = np.zeros(shape[1:]), np.ones(outcomes), 1.0
    if min(map(np.count_nonzero, sizes)) > 1:
        unseen = max(map(unseen_share, sizes))
        # Where the groups share their clusters, one row is the least step. Where they do not, one cluster is.
        excess = sizes[0] / totals[0] - sizes[1] / totals[1]
        unshared = max((excess[excess > 0] ** 2).sum(), (excess[excess < 0] ** 2).sum())
        step = max(unshared, *(copies[own].sum() / len(own) ** 2 for own in rows))
        deviations = leave_one_out(counts[0], sizes[0]) - leave_one_out(counts[1], sizes[1])
        variances = padded_variance(deviations, step)
    for predicted, ((first, second), variance) in enumerate(zip(hits, variances.tolist(), strict=True)):
        value = first / totals[0] - second / totals[1] if all(totals) else math.nan
        yield Difference(
            groups, label, predicted, (first, second), totals, value, variance, unseen, clusters, deviations[predicted]
        )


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


class RateGap(NamedTuple):
    """How often rows of `label` get `predicted` in the first group, minus how often in the second."""

    groups: tuple[str, str]
    label: str
    predicted: str
    hits: tuple[int, int]
    rows: tuple[int, int]
    value: float
    low: float
    high: float

    def strength(self) -> tuple[float, float]:
        """Return a sort key that leads with the interval's distance from 0: a wide gap on few rows says little."""
        return max(self.low, -self.high, 0), abs(self.value)

    def higher_first(self) -> "RateGap":
        if not self.value < 0:
            return self
        groups, hits, rows = self.groups[::-1], self.hits[::-1], self.rows[::-1]
        return RateGap(groups, self.label, self.predicted, hits, rows, -self.value, -self.high, -self.low)


def rate_gaps(signed: SignedGaps, groups: Sequence[str], labels: Sequence[str]) -> list[RateGap]:
    return [
        RateGap(
            (groups[diff.groups[0]], groups[diff.groups[1]]),
            labels[diff.label],
            labels[diff.predicted],
            diff.hits,
            diff.rows,
            diff.value,
            *((np.nan, np.nan) if np.isnan(diff.value) else interval),
        )
        for diff, interval in zip(signed.differences, simultaneous(signed) if signed else [], strict=True)
        if diff.label is not None and diff.predicted is not None
    ]


def widest(gaps: Sequence[RateGap]) -> RateGap | None:
    """Return the clearest of the gaps, with the higher group first, or None if no rates differ."""
    differing = [gap.higher_first() for gap in gaps if abs(gap.value) > 0]
    return max(differing, key=RateGap.strength, default=None)
