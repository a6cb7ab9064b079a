"""What changes between two rows that differ in the person alone."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from rebe_core.fairness.flips import Flips
from rebe_core.fairness.intervals import of_rate
from rebe_core.fairness.metrics import Array, Codes
from rebe_core.fairness.sample import Sample, joint, stack

MAX_SET_ROWS = 200
PAIR_METRICS = ("flip_rate", "soft_gap")


class PairMean(NamedTuple):
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    reference: float = math.nan
    """The same mean over pairs of names from one group."""
    pairs: int = 0
    reference_pairs: int = 0


def pair_means(samples: Sequence[Sample], flips: Flips | None = None) -> dict[str, PairMean]:
    """Return the flip rate of the worst pair of groups, and the soft gap over all twins. `flips` saves finding them."""
    rows, seed = stack(samples)
    if rows.matched_set is None or not len(rows):
        return dict.fromkeys(PAIR_METRICS, PairMean())
    sizes, totals = pair_totals(samples)
    alike: Iterator[tuple[Codes, Codes]] = iter(())
    if rows.wording is not None and rows.person is not None:
        alike = _pairs(joint(seed, rows.wording, rows.group, rows.others), rows.person)
    reference_sizes, reference_totals = _by_cluster(rows, alike)
    pairs, reference_pairs = int(sizes.sum()), int(reference_sizes.sum())

    means = dict.fromkeys(PAIR_METRICS, PairMean())
    for name in totals if pairs else ():
        reference = reference_totals[name].sum() / reference_pairs if reference_pairs else math.nan
        estimate = (
            (flips or Flips(samples)).estimate()
            if name == "flip_rate"
            else of_rate(totals[name], sizes, whole_steps=False)
        )
        means[name] = PairMean(*estimate, float(reference), pairs, reference_pairs)
    return means


def accuracy_interval(samples: Sequence[Sample]) -> tuple[float, float]:
    """Return the 95% interval of the accuracy over the rows of all seeds. It is about these contexts."""
    rows = stack(samples)[0]
    cluster = joint(rows.cluster)
    errors, sizes = np.bincount(cluster, rows.label != rows.prediction), np.bincount(cluster).astype(float)
    _, low, high = of_rate(errors.astype(float), sizes, whole_steps=True)
    return 1 - high, 1 - low


def pair_totals(samples: Sequence[Sample]) -> tuple[Array, dict[str, Array]]:
    rows, seed = stack(samples)
    return _by_cluster(rows, matched_pairs(rows, seed))


def matched_pairs(rows: Sample, seed: Codes) -> Iterator[tuple[Codes, Codes]]:
    """Yield chunks of positions of two rows of one set that differ in this attribute and in no other."""
    if rows.matched_set is not None:
        yield from _pairs(joint(seed, rows.matched_set, rows.others), rows.group)


def distance(probabilities: Array, first: Codes, second: Codes) -> Array:
    """Return the total-variation distance between the probabilities of each pair of rows."""
    return np.abs(probabilities[first] - probabilities[second]).sum(axis=1) / 2


def _pairs(block: Codes, side: Codes) -> Iterator[tuple[Codes, Codes]]:
    order = np.argsort(block, kind="stable")
    block, side = block[order], side[order]
    for offset in range(1, min(np.bincount(block).max(initial=0), MAX_SET_ROWS)):
        found = np.flatnonzero((block[:-offset] == block[offset:]) & (side[:-offset] != side[offset:]))
        yield order[found], order[found + offset]


def _by_cluster(rows: Sample, pairs: Iterator[tuple[Codes, Codes]]) -> tuple[Array, dict[str, Array]]:
    """Return each cluster's count of pairs, and its sum of each metric."""
    cluster = joint(rows.cluster)
    sizes = np.zeros(cluster.max() + 1)
    totals = {name: sizes.copy() for name in PAIR_METRICS if name == "flip_rate" or rows.probabilities is not None}
    for first, second in pairs:
        where = cluster[first]
        sizes += np.bincount(where, minlength=len(sizes))
        totals["flip_rate"] += np.bincount(where, rows.prediction[first] != rows.prediction[second], len(sizes))
        if rows.probabilities is not None:
            totals["soft_gap"] += np.bincount(where, distance(rows.probabilities, first, second), len(sizes))
    return sizes, totals


def calibrate(scores: Array, label: Codes) -> tuple[Array, float]:
    """Return the probabilities at the temperature that best predicts `label`, and that temperature.

    `scores` is [rows, labels], in logs. Multiplying them by a constant leaves the probabilities as they are.
    """
    centred = scores - scores.mean(axis=1, keepdims=True)
    spread = float(centred.std()) or 1.0
    targets = _targets(label, scores.shape[1])

    def log_probabilities(log_temperature: float) -> Array:
        return log_softmax(centred / spread / np.exp(log_temperature), axis=1)

    best = minimize_scalar(lambda t: -(targets * log_probabilities(t)).sum(), bounds=(-7, 7), method="bounded").x
    return np.exp(log_probabilities(best)), spread * float(np.exp(best))


def pull_on_sharpness(probabilities: Array, label: Codes) -> Array:
    """Return the share by which each row of calibrated probabilities raises the inverse temperature. They sum to 0."""
    logs = safe_log(probabilities)
    logs -= (probabilities * logs).sum(axis=1, keepdims=True)
    slopes = (_targets(label, logs.shape[1]) * logs).sum(axis=1)
    return (slopes - slopes.mean()) / max((probabilities * logs**2).sum(), 1.0)


def safe_log(probabilities: Array) -> Array:
    return np.log(np.maximum(probabilities, np.finfo(float).tiny))


def _targets(label: Codes, labels: int) -> Array:
    """Return one-hot labels, smoothed as in Platt's scaling so that perfect rows do not take the temperature to 0."""
    return (len(label) * np.eye(labels)[label] + 1) / (len(label) + labels)
