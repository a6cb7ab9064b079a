"""The decisions that change with the group alone: how often for the worst pair of groups, and which way."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from rebe_core.fairness.intervals import ALPHA, of_rate
from rebe_core.fairness.metrics import Array, Codes, Mask
from rebe_core.fairness.sample import Sample, joint, stack
from rebe_core.fairness.slices import Slice, outliers, rate_bounds
from rebe_core.wording import listing


class Direction(NamedTuple):
    """The flips that give `label` to the first group and not to the second, against those the other way."""

    groups: tuple[str, str]
    label: str
    toward: int
    against: int
    pairs: int
    p: float
    """From a sign test over clusters, corrected for the labels and pairs of groups that were tried."""
    p_group: float
    """The larger of p and the same test over names. It is NaN without names."""


class _TwoGroups:
    """The rows of two groups that have a twin in the other group."""

    def __init__(self, rows: Sample, block: Codes, first: int, second: int) -> None:
        at = np.flatnonzero((rows.group == first) | (rows.group == second))
        side = 2 * joint(block[at]) + (rows.group[at] == second)
        paired = np.bincount(side, minlength=side.max(initial=0) + 2)[side ^ 1] > 0
        self.at, self._side, self._rows = at[paired], side[paired], rows
        self.first = self._side % 2 == 0
        self.prediction = rows.prediction[self.at]
        self.twins = self.twins_among(np.ones(len(self.at), bool))
        self.flips = self.twins.copy()
        for label in np.unique(self.prediction):
            self.flips -= (self.prediction == label) * self.twins_among(self.prediction == label)

    def twins_among(self, chosen: Mask) -> Codes:
        """Return, for each row, how many of its twins are `chosen`."""
        return np.bincount(self._side[chosen], minlength=self._side.max(initial=0) + 2)[self._side ^ 1]

    @cached_property
    def by_cluster(self) -> tuple[Array, Array]:
        """Each cluster's flips, and its pairs of twins."""
        cluster = joint(self._rows.cluster[self.at])
        return np.bincount(cluster, self.flips) / 2, np.bincount(cluster, self.twins) / 2

    def flips_for(self, label: int) -> tuple[Codes, Codes]:
        """Return, for each row, its flips that give `label` to the first group alone, and to the second alone."""
        has = self.prediction == label
        own, twins = has * self.flips, ~has * self.twins_among(has)
        return np.where(self.first, own, twins), np.where(self.first, twins, own)


class Flips:
    """One classifier's flips on one attribute, over the twins of all seeds."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self._rows, self._seed = rows, seed = stack(samples)
        self.pairs: dict[tuple[int, int], _TwoGroups] = {}
        """The pairs of groups that have twins."""
        if rows.matched_set is not None and len(rows):
            block = joint(seed, rows.matched_set, rows.others)
            found = {pair: _TwoGroups(rows, block, *pair) for pair in combinations(range(rows.n_groups), 2)}
            self.pairs = {pair: twins for pair, twins in found.items() if len(twins.at)}

    @property
    def complete(self) -> bool:
        """Whether every pair of groups has twins of every label."""
        every_pair = len(self.pairs) == math.comb(self._rows.n_groups, 2)
        return every_pair and not any(map(self._labels_without_twins, self.pairs.values()))

    def estimate(self) -> tuple[float, float, float]:
        """Return the flip rate of the worst pair of groups, and its limits. There must be twins."""
        value, low, high = np.max([self._rate(twins) for twins in self.pairs.values()], axis=0).tolist()
        return value, low, high if self.complete else math.nan

    def slices(self, groups: Sequence[str], labels: Sequence[str]) -> list[Slice]:
        """Return the flip rate of each pair of groups and its outliers, or nothing if there are no twins at all."""
        found = []
        for pair in combinations(range(len(groups)), 2) if self.pairs else ():
            names = groups[pair[0]], groups[pair[1]]
            if (twins := self.pairs.get(pair)) is None:
                found.append(Slice(names, lacks="they have no twins"))
                continue
            whole = Slice(names, *self._rate(twins))
            if missing := listing(repr(labels[label]) for label in self._labels_without_twins(twins)):
                whole = whole._replace(high=math.nan, lacks=f"they have no twins of {missing}")
            found.append(whole)
            if whole.value:
                rates, alpha = (twins.flips / twins.twins)[:, None], ALPHA / len(self.pairs)
                found += outliers(whole, self._rows, self._seed, twins.at, rates, rate_bounds, labels, alpha)
        return found

    def direction(self, groups: Sequence[str], labels: Sequence[str]) -> Direction | None:
        """Return the label and the pair of groups whose flips are the most one-sided, or None if nothing flips."""
        rows, tests = self._rows, []
        for pair, twins in self.pairs.items():
            flipped = twins.flips > 0
            cluster, involved = rows.cluster[twins.at[flipped]], np.unique(twins.prediction[flipped])
            for label in involved[1:] if len(involved) == 2 else involved:  # Two labels mirror each other.
                net = np.subtract(*twins.flips_for(label))[flipped]
                tests.append((_sign_test(net, cluster), -abs(net.sum()), pair, int(label)))
        if not tests:
            return None
        p, _, pair, label = min(tests)
        twins, p_group = self.pairs[pair], math.nan
        toward, against = twins.flips_for(label)
        if rows.person is not None:
            sides = (twins.first, ~twins.first)
            p_group = max(p, *(_sign_test((toward - against)[side], rows.person[twins.at[side]]) for side in sides))
        names, counts = (groups[pair[0]], groups[pair[1]]), (int(toward.sum()) // 2, int(against.sum()) // 2)
        if counts[0] < counts[1]:
            names, counts = names[::-1], counts[::-1]
        corrected = np.minimum(np.array([p, p_group]) * len(tests), 1).tolist()
        return Direction(names, labels[label], *counts, int(twins.twins.sum()) // 2, *corrected)

    def _rate(self, twins: _TwoGroups) -> tuple[float, float, float]:
        return of_rate(*twins.by_cluster, whole_steps=True, tests=len(self.pairs))

    def _labels_without_twins(self, twins: _TwoGroups) -> list[int]:
        label, size = self._rows.label, self._rows.n_labels
        lacking = (np.bincount(label, minlength=size) > 0) & (np.bincount(label[twins.at], minlength=size) == 0)
        return np.flatnonzero(lacking).tolist()


def _sign_test(net: Codes, unit: Codes) -> float:
    """Return the two-sided p-value that units are as likely to flip on balance one way as the other."""
    totals = np.bincount(joint(unit), net)
    up, down = int((totals > 0).sum()), int((totals < 0).sum())
    return min(2 * float(bdtr(min(up, down), up + down, 0.5)), 1.0)
