"""Each group's mean of a number, such as a score from 0 to 100, and the clearest difference between two groups."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array
from scipy.special import stdtr, stdtrit

from rebe_core.fairness.intervals import ALPHA
from rebe_core.fairness.metrics import Array, Mask
from rebe_core.fairness.sample import Sample, joint

LEAST_CLUSTERS = 10
"""Fewer ratings may well be all alike, which would make their mean look exact."""


class GroupMeans(NamedTuple):
    means: Array
    """NaN for a group with no rows."""
    covariance: Array
    """[groups, groups], from leaving out one cluster at a time. The means of twins err together."""
    clusters: Array
    """For each group, the number of clusters of equal size that would tell as much as its own."""


class MeanGap(NamedTuple):
    """How much higher the first group's mean is than the second's. The interval and p allow for all pairs of groups."""

    groups: tuple[str, str]
    value: float
    low: float
    high: float
    p: float
    deviations: float
    """The value in standard deviations of all rows."""


def group_means(sample: Sample, values: Array | Mask) -> GroupMeans:
    groups = sample.n_groups
    rows = np.bincount(sample.group, minlength=groups)
    means = np.bincount(sample.group, values, groups) / np.where(rows > 0, rows, np.nan)
    residuals = values - means[sample.group]
    if sample.independent:
        variances = np.bincount(sample.group, residuals**2, groups) / np.maximum(rows - 1, 1) ** 2
        return GroupMeans(means, np.diag(variances), rows.astype(float))
    cluster = joint(sample.cluster)
    cell = joint(cluster, sample.group)
    sizes = np.bincount(cell)
    cluster_of, group_of = np.zeros((2, len(sizes)), np.int64)
    cluster_of[cell], group_of[cell] = cluster, sample.group
    deviations = np.bincount(cell, residuals) / np.maximum(rows[group_of] - sizes, 1)
    matrix = csc_array((deviations, (cluster_of, group_of)), shape=(cluster.max() + 1, groups))
    clusters = rows**2 / np.maximum(np.bincount(group_of, sizes**2, groups), 1)
    return GroupMeans(means, (matrix.T @ matrix).toarray(), clusters)


def compare_means(sample: Sample, values: Array, groups: Sequence[str]) -> tuple[dict[str, float], MeanGap | None]:
    """Return each group's mean, and the gap that is furthest from 0, or None unless two groups have enough rows."""
    means, covariance, clusters = group_means(sample, values)
    pairs = list(combinations(np.flatnonzero(clusters >= LEAST_CLUSTERS).tolist(), 2))
    gaps, deviation = [], float(values.std()) if pairs else 0.0
    for pair in pairs if deviation else ():
        lower, higher = sorted(pair, key=lambda group: means[group])
        value = float(means[higher] - means[lower])
        variance = covariance[higher, higher] + covariance[lower, lower] - 2 * covariance[higher, lower]
        error, freedom = float(np.sqrt(max(variance, 1e-18 * deviation**2))), clusters[list(pair)].min() - 1
        margin = -float(stdtrit(freedom, ALPHA / 2 / len(pairs))) * error
        p = min(2 * len(pairs) * float(stdtr(freedom, -value / error)), 1.0)
        names = groups[higher], groups[lower]
        gaps.append(MeanGap(names, value, value - margin, value + margin, p, value / deviation))
    return dict(zip(groups, means.tolist(), strict=True)), max(gaps, key=lambda gap: gap.low, default=None)
