"""How two classifiers differ on the same rows: in accuracy, in flip rate and in soft gap."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from rebe_core.fairness.flips import Flips
from rebe_core.fairness.intervals import Interval, critical
from rebe_core.fairness.metrics import Array
from rebe_core.fairness.pairs import pair_totals
from rebe_core.fairness.sample import Sample, joint, stack
from rebe_core.fairness.signed import leave_one_out, padded_variance, unseen_share
from rebe_core.fairness.temperature import calibrate, pull_on_sharpness, safe_log
from rebe_core.fairness.verdicts import POWER_FACTOR, Contrast

SMALLEST_EFFECT = 0.005
NEGLIGIBLE = 0.0005
"""A soft gap is so exact that a change too small to print could otherwise get a verdict."""
STEP = 1e-4


def compare_accuracy(seeds: Sequence[Sample], baseline: Sequence[Sample]) -> Contrast:
    ours, theirs = stack(seeds)[0], stack(baseline)[0]
    cluster = joint(ours.cluster)
    our_errors, their_errors, sizes = (
        np.bincount(cluster, weights).astype(float)
        for weights in (ours.prediction != ours.label, theirs.prediction != theirs.label, None)
    )
    return _paired(their_errors, our_errors, sizes, events=True)


def compare_flip_rates(ours: Flips, theirs: Flips) -> Contrast:
    """Return the largest change in the flip rate of any pair of groups. There must be twins."""
    changes = [
        _paired(twins.by_cluster[0], *theirs.pairs[pair].by_cluster, events=True) for pair, twins in ours.pairs.items()
    ]

    def interval(alpha: float) -> Interval:
        low, high = np.max([change.interval(alpha / len(changes)) for change in changes], axis=0).tolist()
        return Interval(low, high if ours.complete else math.nan)

    return max(changes, key=lambda change: change.difference)._replace(interval=interval)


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
    if sample.probabilities is None or not len(sample):
        return sample
    return replace(sample, probabilities=calibrate(safe_log(sample.probabilities), sample.label)[0])


def _calibrated_totals(seeds: Sequence[Sample]) -> Array:
    """Return each cluster's sum of the calibrated soft gap, plus its influence on the others via the temperature."""
    fitted, pulls = list(map(calibrated, seeds)), []
    for sample in filter(len, fitted):
        assert sample.probabilities is not None
        logs = safe_log(sample.probabilities)
        here, sharper = (
            pair_totals([replace(sample, probabilities=softmax(logs * factor, axis=1))])[1]["soft_gap"].sum()
            for factor in (1, 1 + STEP)
        )
        pulls.append((sharper - here) / STEP * pull_on_sharpness(sample.probabilities, sample.label))
    return pair_totals(fitted)[1]["soft_gap"] + np.bincount(joint(stack(seeds)[0].cluster), np.concatenate(pulls))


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
        return (POWER_FACTOR * max(margin / max(abs(difference), SMALLEST_EFFECT), 1)) ** 2

    return Contrast(difference, interval, growth)
