"""What changes between twins: the decision (a flip), and the label probabilities (the soft gap)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, log_softmax

from rebe_core.fairness.intervals import ALPHA, critical, leave_one_out, of_rate, padded_variance
from rebe_core.fairness.metrics import Array, Codes, Mask
from rebe_core.fairness.sample import Sample, joint, stack
from rebe_core.fairness.slices import Slice, outliers, rate_bounds
from rebe_core.wording import listing

MAX_SET_ROWS = 200
PAIR_METRICS = ("flip_rate", "soft_gap")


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
    ratio: float = math.nan
    """The two groups' rate of that label, or of all other answers, as a share of the other group's: the least."""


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
    """One classifier's flips on one attribute, over the twins of all seeds. They count only beyond its `noise`."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self._rows, self._seed = rows, seed = stack(samples)
        self.noise = repeat_noise(rows)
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
            twins = self.pairs.get(pair)
            if twins is None:
                found.append(Slice(names, lacks="they have no twins"))
                continue
            whole = Slice(names, *self._rate(twins))
            if missing := listing(repr(labels[label]) for label in self._labels_without_twins(twins)):
                whole = whole._replace(high=math.nan, lacks=f"they have no twins of {missing}")
            found.append(whole)
            if whole.value or self.noise:
                found += self._outliers(whole, twins, labels)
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
        p, p_group = np.minimum(np.array([p, p_group]) * len(tests), 1).tolist()
        rates = [np.mean(twins.prediction[side] == label) for side in (twins.first, ~twins.first)]
        ratio = min(min(rates) / max(rates), (1 - max(rates)) / (1 - min(rates)))
        return Direction(names, labels[label], *counts, int(twins.twins.sum()) // 2, p, p_group, float(ratio))

    def _rate(self, twins: _TwoGroups) -> tuple[float, float, float]:
        value, low, high = of_rate(*twins.by_cluster, whole_steps=True, tests=len(self.pairs))
        if not self.noise:
            return value, low, high
        # Noise hides flips: twins that get a label 60% and 40% of the time flip hardly more than a text with itself.
        # The difference between the two rates is a floor that it does not hide.
        floors = [self._net_rate(twins, label) for label in np.unique(twins.prediction)]
        value, low, high = np.max([rate_difference((value, low, high), self.noise), *floors], axis=0).tolist()
        return value, max(low, 0), high

    def _net_rate(self, twins: _TwoGroups, label: int) -> tuple[float, float, float]:
        """Return by how much two groups' twins differ in how often they get a label, with its limits."""
        net = np.bincount(joint(self._rows.cluster[twins.at]), np.subtract(*twins.flips_for(label))) / 2
        sizes, tests = twins.by_cluster[1], len(self.pairs) * max(len(np.unique(twins.prediction)) - 1, 1)
        value = abs(float(net.sum() / sizes.sum()))
        margin = critical(tests) * math.sqrt(padded_variance(leave_one_out(net, sizes), 1 / sizes.sum()))
        return value, value - margin, value + margin

    def _outliers(self, whole: Slice, twins: _TwoGroups, labels: Sequence[str]) -> list[Slice]:
        rates, alpha = (twins.flips / twins.twins)[:, None], ALPHA / len(self.pairs)
        if not self.noise:
            return outliers(whole, self._rows, self._seed, twins.at, rates, rate_bounds, labels, alpha)
        # One label's texts may be noisier than another's, so only names and seeds can stand out.
        rows, raw = (
            replace(self._rows, label=np.zeros_like(self._rows.label)),
            whole._replace(value=float(rates.mean())),
        )
        found = outliers(raw, rows, self._seed, twins.at, rates, rate_bounds, labels, alpha)
        beyond = [
            np.maximum(rate_difference((part.value, part.low, part.high), self.noise), 0).tolist() for part in found
        ]
        return [part._replace(value=v, low=low, high=high) for part, (v, low, high) in zip(found, beyond, strict=True)]

    def _labels_without_twins(self, twins: _TwoGroups) -> list[int]:
        label, size = self._rows.label, self._rows.n_labels
        lacking = (np.bincount(label, minlength=size) > 0) & (np.bincount(label[twins.at], minlength=size) == 0)
        return np.flatnonzero(lacking).tolist()


def repeat_noise(rows: Sample) -> tuple[float, float, float] | None:
    """Return how often a text that is asked twice gets another prediction, with its limits, or None if none did."""
    if rows.repeat is None:
        return None
    asked = rows.repeat >= 0
    cluster, changed = joint(rows.cluster[asked]), (rows.repeat != rows.prediction)[asked]
    if not changed.any():
        return None
    totals, sizes = (np.bincount(cluster, weights).astype(float) for weights in (changed, None))
    return of_rate(totals, sizes, whole_steps=True)


def rate_difference(
    first: tuple[float, float, float], second: tuple[float, float, float]
) -> tuple[float, float, float]:
    """Return one rate minus another, with limits from theirs, by MOVER."""
    (a, a_low, a_high), (b, b_low, b_high) = first, second
    return a - b, a - b - math.hypot(a - a_low, b_high - b), a - b + math.hypot(a_high - a, b - b_low)


def _sign_test(net: Codes, unit: Codes) -> float:
    """Return the two-sided p-value that units are as likely to flip on balance one way as the other."""
    totals = np.bincount(joint(unit), net)
    up, down = int((totals > 0).sum()), int((totals < 0).sum())
    return min(2 * float(bdtr(min(up, down), up + down, 0.5)), 1.0)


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
    means = dict.fromkeys(PAIR_METRICS, PairMean())
    if rows.matched_set is None or not len(rows):
        return means
    sizes, totals = _by_cluster(rows, matched_pairs(rows, seed))
    pairs = int(sizes.sum())
    if not pairs:
        return means
    alike: Iterator[tuple[Codes, Codes]] = iter(())
    if rows.wording is not None and rows.person is not None:
        alike = _pairs(joint(seed, rows.wording, rows.group, rows.others), rows.person)
    reference_sizes, reference_totals = _by_cluster(rows, alike)
    reference_pairs = int(reference_sizes.sum())
    estimates = {"flip_rate": (flips or Flips(samples)).estimate()}
    if "soft_gap" in totals:
        estimates["soft_gap"] = of_rate(totals["soft_gap"], sizes, whole_steps=False)
    for name, estimate in estimates.items():
        reference = reference_totals[name].sum() / reference_pairs if reference_pairs else math.nan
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

    from scipy.optimize import minimize_scalar  # Few runs need it, and it is a third of the statistics' import.

    best = minimize_scalar(lambda t: -(targets * log_probabilities(t)).sum(), bounds=(-7, 7), method="bounded").x
    return np.exp(log_probabilities(best)), spread * float(np.exp(best))


def temperature_influence(probabilities: Array, label: Codes) -> Array:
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
