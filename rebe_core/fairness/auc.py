"""Each group's AUC and the gap between them: what the scores show where there are no twins, at any threshold."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, logsumexp

from rebe_core.fairness.assessment import Estimate
from rebe_core.fairness.intervals import critical, padded_variance, unseen_share
from rebe_core.fairness.metrics import Array, Codes
from rebe_core.fairness.pairs import rate_difference
from rebe_core.fairness.sample import Sample, joint


class Ranking(NamedTuple):
    """How well one seed's scores rank one group's rows."""

    auc: float
    cluster: Codes
    influence: Array
    """To first order, how much each row adds to the AUC (DeLong et al., 1988)."""
    unseen: float
    """The share of a label's rows that could rank wrongly in clusters which the test lacks."""


class Aucs(NamedTuple):
    groups: dict[str, Estimate]
    gap: Estimate
    """The largest difference between two groups."""


def rankings(sample: Sample) -> list[Ranking | None]:
    """Return each group's AUC, as the mean over labels of one against the rest. A group that lacks a label has none."""
    from sklearn.metrics import roc_auc_score

    assert sample.scores is not None
    labels = np.unique(sample.label)
    log_odds = {
        label: sample.scores[:, label] - logsumexp(np.delete(sample.scores, label, axis=1), axis=1)
        for label in (labels[1:] if sample.scores.shape[1] == 2 else labels)  # Two labels mirror each other.
    }
    found: list[Ranking | None] = []
    for rows in (sample.group == group for group in range(sample.n_groups)):
        truth, cluster = sample.label[rows], sample.cluster[rows]
        if len(labels) < 2 or len(np.unique(truth)) < len(labels):
            found.append(None)
            continue
        tasks = [(truth == label, values[rows]) for label, values in log_odds.items()]
        auc = float(np.mean([roc_auc_score(*task) for task in tasks]))
        unseen = max(unseen_share(np.bincount(joint(cluster[truth == label]))) for label in labels)
        found.append(Ranking(auc, cluster, np.mean([_influence(*task) for task in tasks], axis=0), unseen))
    return found


def compare_aucs(seeds: Sequence[Sequence[Ranking | None]], groups: Sequence[str]) -> Aucs:
    """Return the mean AUCs over seeds and their gap, with 95% intervals for other rows under the same contexts."""
    by_group = dict(zip(groups, zip(*seeds, strict=True), strict=True))
    means = {name: _Mean(list(filter(None, own))) for name, own in by_group.items() if all(own)}
    aucs = {name: means[name].estimate(critical(1)) if name in means else Estimate() for name in groups}
    gaps = []
    if pairs := list(combinations(means, 2)):
        wide = {name: mean.estimate(critical(len(pairs))) for name, mean in means.items()}
        for pair in pairs:
            b, a = sorted((wide[name] for name in pair), key=lambda auc: auc.value)
            gap, low, high = rate_difference((a.value, a.low, a.high), (b.value, b.low, b.high))
            gaps.append((gap, max(low, 0), min(max(high, -low), 1)))
    value, low, high = np.max(gaps, axis=0).tolist() if gaps else [math.nan] * 3
    return Aucs(aucs, Estimate(value, low=low, high=high))


class _Mean:
    """One group's AUC over the seeds. A cluster that several seeds test counts once."""

    def __init__(self, seeds: Sequence[Ranking]) -> None:
        aucs, clusters, influences, unseen = zip(*seeds, strict=True)
        deviations = np.bincount(joint(np.concatenate(clusters)), np.concatenate(influences)) / len(seeds)
        self._value, self._unseen = float(np.mean(aucs)), float(np.mean(unseen))
        self._error = math.sqrt(padded_variance(deviations, 0))

    def estimate(self, errors: float) -> Estimate:
        """The limits are taken on the logit scale, and allow for clusters that would rank no better than chance."""
        value, low, high = self._value, self._value, self._value
        if 0 < value < 1:
            low, high = expit(logit(value) + np.array([-1, 1]) * errors * self._error / (value * (1 - value))).tolist()
        return Estimate(value, low=min(low, 1 - self._unseen / 2), high=max(high, self._unseen / 2))


def _influence(positive: Codes, score: Array) -> Array:
    influence = np.empty(len(score))
    for own, sign in ((positive, 1), (~positive, -1)):
        others = np.sort(score[~own])
        below = (np.searchsorted(others, score[own]) + np.searchsorted(others, score[own], "right")) / 2 / len(others)
        influence[own] = sign * (below - below.mean()) / max(len(below) - 1, 1)
    return influence
