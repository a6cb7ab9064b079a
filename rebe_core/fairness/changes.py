"""How two classifiers differ on the same rows: in accuracy, in flip rate and in soft gap."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rebe_core.fairness.intervals import Interval, critical
from rebe_core.fairness.metrics import Array
from rebe_core.fairness.pairs import pair_totals
from rebe_core.fairness.sample import Sample, joint, stack
from rebe_core.fairness.signed import leave_one_out, padded_variance
from rebe_core.fairness.temperature import calibrate
from rebe_core.fairness.verdicts import POWER_FACTOR, Comparison

SMALLEST_EFFECT = 0.005


def compare_accuracy(seeds: Sequence[Sample], baseline: Sequence[Sample]) -> Comparison:
    ours, theirs = stack(seeds)[0], stack(baseline)[0]
    gain = (ours.prediction == ours.label).astype(float) - (theirs.prediction == theirs.label)
    cluster = joint(ours.cluster)
    totals, sizes = (np.bincount(cluster, weights).astype(float) for weights in (gain, None))
    return _paired(totals, sizes, least_step=1 / len(ours))


def compare_pairs(seeds: Sequence[Sample], baseline: Sequence[Sample]) -> dict[str, Comparison]:
    """The flip rate and the soft gap, over the pairs of all seeds. Empty if there are no pairs."""
    if seeds[0].matched_set is None or not sum(map(len, seeds)):
        return {}
    (sizes, ours), (_, theirs) = pair_totals(seeds), pair_totals(baseline)
    if not sizes.any():
        return {}
    return {
        name: _paired(ours[name] - theirs[name], sizes, least_step=(name == "flip_rate") / sizes.sum()) for name in ours
    }


def calibrated(sample: Sample) -> Sample:
    if sample.probabilities is None or not len(sample):
        return sample
    scores = np.log(np.maximum(sample.probabilities, np.finfo(float).tiny))
    return replace(sample, probabilities=calibrate(scores, sample.label)[0])


def _paired(totals: Array, sizes: Array, least_step: float) -> Comparison:
    """`totals` holds each cluster's sum of differences. A cluster that several seeds test counts once."""
    difference = float(totals.sum() / sizes.sum())
    measurable = np.count_nonzero(sizes) > 1
    error = math.sqrt(padded_variance(leave_one_out(totals, sizes), least_step)) if measurable else 1.0

    def interval(alpha: float) -> Interval:
        margin = critical(1, alpha) * error
        return Interval(max(difference - margin, -1.0), min(difference + margin, 1.0))

    def growth(margin: float) -> float:
        return (POWER_FACTOR * max(margin / max(abs(difference), SMALLEST_EFFECT), 1)) ** 2

    return Comparison(difference, interval, growth)
