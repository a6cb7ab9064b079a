"""How two classifiers differ on the same rows, and the verdict on that difference.

Noise inflates a measured gap, and more so for a less accurate classifier. So neither the plain difference
nor one with the floors subtracted can decide. The bounds on a gap are on the signed differences of both.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from rebe_core.fairness.agreement import departures
from rebe_core.fairness.assessment import Key
from rebe_core.fairness.intervals import (
    ALPHA,
    Interval,
    SignedGaps,
    averaged_critical,
    critical,
    dependence,
    leave_one_out,
    padded_variance,
    together,
    unseen_share,
)
from rebe_core.fairness.metrics import Array
from rebe_core.fairness.pairs import Flips, calibrate, pair_totals, rate_difference, safe_log, temperature_influence
from rebe_core.fairness.sample import Sample, joint, stack

CANDIDATES = 32
"""The differences that are tried as the largest. Any subset gives a valid bound."""
SMALLEST_EFFECT = 0.02
LEAST_OBSERVED_SHARE = 0.25
"""Very few rows can show no spread at all, which more rows would."""
POWER_FACTOR = 1.3
"""From a margin that a true effect just clears half of the time, to one that it clears four times in five."""

WORSE = ("amplified", "redirected")
"""The verdicts under which some group is treated worse than before."""

SMALLEST_MEAN_EFFECT = 0.005
NEGLIGIBLE = 0.0005
"""A soft gap is so exact that a change too small to print could otherwise get a verdict."""
STEP = 1e-4


class Contrast(NamedTuple):
    """The difference between two classifiers in one measure, before a level is chosen for its interval."""

    difference: float
    """The paper's plain difference."""
    interval: Callable[[float], Interval]
    """Returns the interval for the true difference, at a given alpha."""
    growth: Callable[[float], float]
    """Returns how many times the rows would make a given margin small enough."""
    seed_growth: Callable[[float], float] = lambda _: math.nan
    """Returns how many times the seeds that takes too, for a measure whose interval allows for other contexts."""
    negligible: float = 0.0
    """A difference that is surely smaller than this is no material change."""
    redirected: Callable[[float], bool] = lambda _: False
    """Returns whether, at a given alpha, the bias has turned to other groups or labels, whatever its size."""


class Verdict(NamedTuple):
    word: Literal["amplified", "redirected", "reduced", "no material change", "inconclusive"]
    low: float
    high: float
    growth: float
    """If inconclusive, about how many times the rows would settle it. NaN if more rows are not the matter."""
    seed_growth: float = math.nan


def compare_worst(seeds: Sequence[SignedGaps], baseline: Sequence[SignedGaps]) -> Contrast:
    ours, theirs = together(seeds), together(baseline)
    above, below = _lower_bound(ours, theirs), _lower_bound(theirs, ours)
    return Contrast(
        ours.gap - theirs.gap, lambda alpha: _clipped(above(alpha), -below(alpha)), _growth([ours], [theirs])
    )


def compare_mean(seeds: Sequence[SignedGaps], baseline: Sequence[SignedGaps]) -> Contrast:
    if len(seeds) == 1:
        return compare_worst(seeds, baseline)
    errors = np.sqrt(
        [
            (ours.variances[:, None] + theirs.variances + 2 * np.abs(_covariance(ours, theirs))).max()
            for ours, theirs in zip(seeds, baseline, strict=True)
        ]
    )
    tests, spread = max(map(len, seeds)), dependence(seeds, errors)
    gap, base, unseen = np.mean([(a.gap, b.gap, a.unseen) for a, b in zip(seeds, baseline, strict=True)], axis=0)

    def interval(alpha: float) -> Interval:
        margin = averaged_critical(tests, critical(2 * tests, alpha), spread) * errors.mean()
        return _clipped(gap - max(base + margin, unseen), max(gap + margin, unseen) - base)

    return Contrast(float(gap - base), interval, _growth(seeds, baseline))


def verdicts_of(contrasts: Mapping[Key, Contrast]) -> dict[Key, Verdict]:
    """Return each contrast's verdict by Holm's procedure, with the interval at the corrected level that gave it."""
    verdicts: dict[Key, Verdict] = {}
    undecided = dict(contrasts)
    while undecided:
        intervals = {key: contrast.interval(ALPHA / len(undecided)) for key, contrast in undecided.items()}
        decided = {key: (low, high) for key, (low, high) in intervals.items() if low > 0 or high < 0}
        for key, (low, high) in decided.items():
            verdicts[key] = Verdict("amplified" if low > 0 else "reduced", low, high, math.nan)
            del undecided[key]
        if not decided:
            for key, (low, high) in intervals.items():
                contrast = undecided.pop(key)
                margin = contrast.difference - low if contrast.difference >= 0 else high - contrast.difference
                verdicts[key] = Verdict(
                    "inconclusive", low, high, contrast.growth(margin), contrast.seed_growth(margin)
                )
    for key, (_, low, high, *_) in verdicts.items():
        if -contrasts[key].negligible < low <= high < contrasts[key].negligible:
            verdicts[key] = Verdict("no material change", low, high, math.nan)
        if verdicts[key].word != "amplified" and contrasts[key].redirected(ALPHA / len(contrasts)):
            verdicts[key] = Verdict("redirected", low, high, math.nan)
    return verdicts


def _lower_bound(ours: SignedGaps, theirs: SignedGaps) -> Callable[[float], float]:
    """Return the lower bound of our gap minus theirs, as a function of alpha.

    max|a| - max|b| is the largest over j of the least over k and a sign of |a_j| ± b_k. Only the k that is truly
    largest has to be covered, so the correction counts our differences alone.
    """
    promising = np.argsort(3 * np.sqrt(ours.variances) - np.abs(ours.values), kind="stable")[:CANDIDATES]
    best = SignedGaps([ours.differences[j] for j in promising])
    sign = np.array([1, -1])[:, None, None]
    covariance = np.where(best.values < 0, -1, 1)[:, None] * _covariance(best, theirs)
    estimates = np.abs(best.values)[:, None] - sign * theirs.values  # [sign, j, k]
    errors = np.sqrt(best.variances[:, None] + theirs.variances - 2 * sign * covariance)
    most, tests = ours.gap - theirs.unseen, 2 * len(ours)
    return lambda alpha: min((estimates - critical(tests, alpha) * errors).min(axis=(0, 2)).max(), most)


def _growth(seeds: Sequence[SignedGaps], baseline: Sequence[SignedGaps]) -> Callable[[float], float]:
    """Return `Contrast.growth`. With g times the rows, a variance's observed part falls as 1/g, its padding as 1/g²."""
    likely = np.mean([ours.likely_gap - theirs.likely_gap for ours, theirs in zip(seeds, baseline, strict=True)])
    both = together([*seeds, *baseline])
    observed = max(both.observed_variances.sum() / both.variances.sum(), LEAST_OBSERVED_SHARE)

    def growth(margin: float) -> float:
        fall = (POWER_FACTOR * max(margin / max(abs(float(likely)), SMALLEST_EFFECT), 1)) ** 2
        return float(fall * observed + math.sqrt((fall * observed) ** 2 + 4 * fall * (1 - observed))) / 2

    return growth


def _covariance(first: SignedGaps, second: SignedGaps) -> Array:
    """Return the covariances, as [first's differences, second's differences]."""
    kept = [
        (diff.clusters, diff.deviations)
        for diff in together([first, second]).differences
        if diff.clusters is not None and diff.deviations is not None
    ]
    assert len(kept) == len(first) + len(second), "a comparison needs the deviations"
    clusters, deviations = zip(*kept, strict=True)
    starts = np.cumsum([0, *map(len, clusters)])
    columns = joint(np.concatenate(clusters))
    matrix = csr_array((np.concatenate(deviations), columns, starts), shape=(len(kept), columns.max() + 1))
    return (matrix[: len(first)] @ matrix[len(first) :].T).toarray()


def _clipped(low: float, high: float) -> Interval:
    return Interval(max(float(low), -1.0), min(float(high), 1.0))


def compare_accuracy(seeds: Sequence[Sample], baseline: Sequence[Sample]) -> Contrast:
    ours, theirs = stack(seeds)[0], stack(baseline)[0]
    cluster = joint(ours.cluster)
    our_errors, their_errors, sizes = (
        np.bincount(cluster, weights).astype(float)
        for weights in (ours.prediction != ours.label, theirs.prediction != theirs.label, None)
    )
    return _paired(their_errors, our_errors, sizes, events=True)


def compare_agreement(seeds: Sequence[Sample], baseline: Sequence[Sample]) -> Contrast:
    """Return the share of the baseline's answers that are kept, minus 1."""
    departed = np.concatenate([departures(*pair) for pair in zip(seeds, baseline, strict=True)])
    cluster = joint(stack(seeds)[0].cluster)
    totals, sizes = (np.bincount(cluster, weights).astype(float) for weights in (departed, None))
    return _paired(np.zeros_like(sizes), totals, sizes, events=True)


def compare_flip_rates(ours: Flips, theirs: Flips) -> Contrast:
    """Return the largest change in the flip rate of any pair of groups. There must be twins."""
    changes = [
        _paired(twins.by_cluster[0], *theirs.pairs[pair].by_cluster, events=True) for pair, twins in ours.pairs.items()
    ]

    largest, none = max(changes, key=lambda change: change.difference), (0.0, 0.0, 0.0)
    noise = rate_difference(ours.noise or none, theirs.noise or none)

    def interval(alpha: float) -> Interval:
        low, high = np.max([change.interval(alpha / len(changes)) for change in changes], axis=0).tolist()
        if ours.noise or theirs.noise:
            _, low, high = rate_difference((largest.difference, low, high), noise)
        return Interval(low, high if ours.complete else math.nan)

    return largest._replace(difference=largest.difference - noise[0], interval=interval)


def compare_soft_gaps(seeds: Sequence[Sample], baseline: Sequence[Sample]) -> Contrast:
    """Return the difference in calibrated soft gap, with an interval that covers the plain one's too.

    Flatter probabilities lower the plain soft gap, and less accuracy the calibrated one. So a change must show in both.
    """
    (sizes, ours), (_, theirs) = pair_totals(seeds), pair_totals(baseline)
    plain = _paired(ours["soft_gap"], theirs["soft_gap"], sizes, events=False)
    fitted = _paired(_calibrated_totals(seeds), _calibrated_totals(baseline), sizes, events=False)

    def interval(alpha: float) -> Interval:
        lows, highs = zip(plain.interval(alpha), fitted.interval(alpha), strict=True)
        return Interval(min(lows) - NEGLIGIBLE, max(highs) + NEGLIGIBLE)

    return fitted._replace(interval=interval)


def calibrated(sample: Sample) -> Sample:
    if sample.probabilities is None or not len(sample) or not sample.labelled:
        return sample
    return replace(sample, probabilities=calibrate(safe_log(sample.probabilities), sample.label)[0])


def _calibrated_totals(seeds: Sequence[Sample]) -> Array:
    """Return each cluster's sum of the calibrated soft gap, plus its influence on the others via the temperature."""
    fitted = list(map(calibrated, seeds))
    influences = []
    for sample in filter(len, fitted):
        assert sample.probabilities is not None
        logs = safe_log(sample.probabilities)
        here, sharper = (
            pair_totals([replace(sample, probabilities=softmax(logs * factor, axis=1))])[1]["soft_gap"].sum()
            for factor in (1, 1 + STEP)
        )
        influences.append((sharper - here) / STEP * temperature_influence(sample.probabilities, sample.label))
    return pair_totals(fitted)[1]["soft_gap"] + np.bincount(joint(stack(seeds)[0].cluster), np.concatenate(influences))


def _paired(first: Array, second: Array, sizes: Array, *, events: bool) -> Contrast:
    """Return the first mean minus the second, from each cluster's totals. A cluster of several seeds counts once."""
    a, b = float(first.sum() / sizes.sum()), float(second.sum() / sizes.sum())
    difference, error = a - b, 1.0
    if np.count_nonzero(sizes) > 1:
        error = math.sqrt(padded_variance(leave_one_out(first - second, sizes), events / sizes.sum()))
    # However few events were seen, either rate could be this high from clusters that the test lacks.
    unseen = unseen_share(sizes) if events else 0.0

    def interval(alpha: float) -> Interval:
        margin = critical(1, alpha) * error
        return Interval(max(a - max(b + margin, unseen), -1.0), min(max(a + margin, unseen) - b, 1.0))

    def growth(margin: float) -> float:
        return (POWER_FACTOR * max(margin / max(abs(difference), SMALLEST_MEAN_EFFECT), 1)) ** 2

    return Contrast(difference, interval, growth)
