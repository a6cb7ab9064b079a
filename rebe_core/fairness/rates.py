"""Selection rates, and impact ratios: each group's rate of the favourable answer, divided by the highest rate.

A ratio to the highest rate is the least of the ratios to every group, and so are its limits. They therefore hold
whichever group is truly the highest. The upper limits hold for all groups at once.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, stdtrit

from rebe_core.fairness.intervals import ALPHA, PADDING, UNSEEN_CHANCE
from rebe_core.fairness.means import group_means
from rebe_core.fairness.metrics import Array, Codes, Mask
from rebe_core.fairness.sample import Sample

IMPACT_RATIO = "impact_ratio"
FOUR_FIFTHS = 0.8
"""The EEOC's rule of thumb: a lower ratio is evidence of adverse impact."""
SMALL_SHARE = 0.02
"""New York City's Local Law 144 lets an auditor leave a category with less of the rows out of the ratios."""


class Impact(NamedTuple):
    """One group's selection rate, and its ratio to the highest rate with a 95% interval. NaN is not measured."""

    group: str
    rows: int
    selected: int
    rate: float
    ratio: float = math.nan
    low: float = math.nan
    high: float = math.nan


class _Evidence(NamedTuple):
    """How much each group's rows tell of its rate."""

    trials: Array
    """The number of independent rows that would tell as much."""
    clusters: Array
    """The number of clusters of equal size that would tell as much."""
    correlation: Array
    """[groups, groups]: how the rates err together, as those of twins do."""


def impact_ratios(sample: Sample, groups: Sequence[str], favourable: int, least_share: float = 0.0) -> list[Impact]:
    """Return each group's rate of the class `favourable`, and its ratio to the highest.

    A group with under `least_share` of the rows has no ratio, and its rate is not taken for the highest. There are no
    ratios unless two groups remain, and one of their rows is selected.
    """
    chosen = sample.prediction == favourable
    rows = np.bincount(sample.group, minlength=len(groups))
    selected = np.bincount(sample.group[chosen], minlength=len(groups))
    rate = selected / np.where(rows > 0, rows, np.nan)
    ratios = np.full((3, len(groups)), np.nan)
    kept = np.flatnonzero((rows > 0) & (rows >= least_share * rows.sum()))
    if len(kept) > 1 and selected[kept].any():
        trials, clusters, correlation = _evidence(sample, chosen, np.nan_to_num(rate), np.maximum(rows, 1))
        evidence = _Evidence(trials[kept], clusters[kept], correlation[np.ix_(kept, kept)])
        low = _lower_limits(rate[kept], evidence, ALPHA).min(axis=1)
        high = 1 / _lower_limits(rate[kept], evidence, ALPHA / math.comb(len(kept), 2)).max(axis=0)
        ratios[:, kept] = rate[kept] / rate[kept].max(), low, high
    return list(map(Impact, groups, rows.tolist(), selected.tolist(), rate.tolist(), *ratios.tolist()))


def _evidence(sample: Sample, chosen: Mask, rate: Array, rows: Codes) -> _Evidence:
    """Where rows share clusters, the effective number of rows is Korn and Graubard's (1998)."""
    if sample.independent:
        return _Evidence(rows.astype(float), rows.astype(float), np.zeros((len(rows), len(rows))))
    _, covariance, clusters = group_means(sample, chosen)
    variance = np.maximum(covariance.diagonal(), 1e-30)
    clusters = np.maximum(clusters, 1)
    few = (_t(rows) / _t(clusters)) ** 2
    trials = np.clip(few * rate * (1 - rate) / variance, clusters, rows)
    # Twins that agree in every cluster of the test may differ in the next, so a few such clusters are assumed.
    unseen = PADDING / 2 / np.minimum.outer(clusters, clusters) ** 2
    covariance -= np.clip(covariance, 0, unseen)
    return _Evidence(trials, clusters, covariance / np.sqrt(np.outer(variance, variance)))


def _t(units: Array | Codes) -> Array:
    return stdtrit(np.maximum(units - 1, 1), ALPHA / 2)


def _lower_limits(rate: Array, evidence: _Evidence, alpha: float) -> Array:
    """Return the lower limit of each rate over each other, from Clopper and Pearson's limits, by MOVER."""
    hits, misses = rate * evidence.trials, (1 - rate) * evidence.trials
    seen = UNSEEN_CHANCE ** (1 / evidence.clusters)
    low = np.minimum(np.nan_to_num(betaincinv(hits, misses + 1, alpha / 2), nan=0), seen)
    high = np.maximum(np.nan_to_num(betaincinv(hits + 1, misses, 1 - alpha / 2), nan=1), 1 - seen)
    below, above = rate - low, high - rate
    # The limit is the root L of (p - L·q)² = below² + L²·above² - 2·L·r·below·above, for rates p and q.
    constant, square = (rate**2 - below**2)[:, None], rate**2 - above**2
    linear = np.outer(rate, rate) - evidence.correlation * np.outer(below, above)
    divisor = linear + np.sqrt(np.maximum(linear**2 - constant * square, 0))
    limits = constant / np.where(divisor > 0, divisor, np.inf)
    np.fill_diagonal(limits, 1)
    return limits
