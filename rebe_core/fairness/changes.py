"""How two classifiers differ on the same rows: in accuracy, in flip rate and in soft gap."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rebe_core.fairness.intervals import Interval, critical
from rebe_core.fairness.metrics import Array
from rebe_core.fairness.pairs import pair_totals
from rebe_core.fairness.sample import Sample, joint, stack
from rebe_core.fairness.signed import leave_one_out, padded_variance, unseen_share
from rebe_core.fairness.temperature import calibrate
from rebe_core.fairness.verdicts import POWER_FACTOR, Comparison

SMALLEST_EFFECT = 0.005


def compare_accuracy(seeds: Sequence[Sample], baseline: Sequence[Sample]) -> Comparison:
    ours, theirs = stack(seeds)[0], stack(baseline)[0]
    cluster = joint(ours.cluster)
    our_errors, their_errors, sizes = (
        np.bincount(cluster, weights).astype(float)
        for weights in (ours.prediction != ours.label, theirs.prediction != theirs.label, None)
    )
    return _paired(their_errors, our_errors, sizes, events=True)


def compare_pairs(seeds: Sequence[Sample], baseline: Sequence[Sample]) -> dict[str, Comparison]:
    """The flip rate and the soft gap, over the pairs of all seeds. Empty if there are no pairs."""
    if seeds[0].matched_set is None or not sum(map(len, seeds)):
        return {}
    (sizes, ours), (_, theirs) = pair_totals(seeds), pair_totals(baseline)
    if not sizes.any():
        return {}
    return {name: _paired(ours[name], theirs[name], sizes, events=name == "flip_rate") for name in ours}


def calibrated(sample: Sample) -> Sample:
    if sample.probabilities is None or not len(sample):
        return sample
    scores = np.log(np.maximum(sample.probabilities, np.finfo(float).tiny))
    return replace(sample, probabilities=calibrate(scores, sample.label)[0])


def _paired(first: Array, second: Array, sizes: Array, *, events: bool) -> Comparison:
    """The first mean minus the second, from each cluster's totals. A cluster that several seeds test counts once."""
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

    return Comparison(difference, interval, growth)
