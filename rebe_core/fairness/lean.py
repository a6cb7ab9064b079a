"""The lean: how far a change of group moves the label scores, as a share of how far the true label moves them.

For twins i, d_i is the difference of their log-scores, centred over the labels. Within one true label, the mean of
d_i·d_j over all twins that share no cluster and no person is an unbiased estimate of |E d|². shift² is the mean of that
over the labels, so shifts in opposite directions add up. separation² is the mean squared distance of the labels' mean
score vectors from their centre. The lean is √(shift² / separation²).

Without true labels, a set's label is the one that its mean scores give. Where the answer is a number, the scores are
its ranks, and the separation is their standard deviation.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from rebe_core.fairness.assessment import Estimate
from rebe_core.fairness.contrasts import POWER_FACTOR, Contrast
from rebe_core.fairness.intervals import ALPHA, Interval
from rebe_core.fairness.jackknife import Jackknife, Statistic, Variance
from rebe_core.fairness.metrics import Array, Codes
from rebe_core.fairness.pairs import matched_pairs
from rebe_core.fairness.sample import Sample, joint, stack, sums
from rebe_core.fairness.slices import Slice, length_bounds, outliers
from rebe_core.wording import listing

ROUNDING = 1e-5
"""A separation below this share of the scores' size is rounding error."""
CLEAR_SEPARATION = 3
"""How many times the separation must be of what noise alone would give."""
LEAST_CLUSTERS = 3
"""The twins of a label show their own spread only if they come from so many clusters."""


class Shift(NamedTuple):
    """How much higher a label scores for the first group than for the second, in separations."""

    groups: tuple[str, str]
    label: str
    value: float
    low: float
    high: float


class MeanShift(NamedTuple):
    """How many points higher a numeric answer is for the first group than for the second."""

    groups: tuple[str, str]
    value: float
    low: float
    high: float
    deviations: float
    """The same in standard deviations of the twins' mean answers."""


class _Twins:
    """The twins of two groups in all seeds, whatever their scores. A block is one true label in one seed."""

    def __init__(self, rows: Sample, seeds_of: Codes, first: Codes, second: Codes) -> None:
        self.groups = int(rows.group[first[0]]), int(rows.group[second[0]])
        self.first, self.second, self.seed = first, second, seeds_of[first]
        self.cluster, self.block = joint(rows.sentence[first]), joint(self.seed, rows.label[first])
        self.sizes = np.bincount(self.block)
        self.seed_of_block, self._label_of_block = np.zeros((2, len(self.sizes)), np.int64)
        self.seed_of_block[self.block], self._label_of_block[self.block] = self.seed, rows.label[first]
        unit = joint(self.block, self.cluster)
        self.clusters = np.bincount(self.block, 1 / np.bincount(unit)[unit]).round()
        # Where a group has one name, that name's quirk is the group's lean.
        sides = [] if rows.person is None else [joint(rows.person[side]) for side in (first, second)]
        names = [side for side in sides if side.any()]
        self._keys = [self.cluster, *names]
        self._partners = _sum_over_independent(np.ones((len(first), 1)), self.block, self._keys)[:, 0]
        self._products = np.bincount(self.block, self._partners)
        self.measured = np.bincount(self.seed_of_block, self._products > 0)
        """For each seed, how many labels have twins that share no cluster and no person."""
        pairs = joint(rows.row[first], rows.row[second])
        self.jackknife = Jackknife(self.seed, pairs, self.cluster, (names[0], names[-1]) if names else None)

    def lacking(self, labels: int) -> list[int]:
        """Return those of the first `labels` labels whose twins are too few in some seed."""
        enough = (self._products > 0) & (self.clusters >= LEAST_CLUSTERS)
        seeds = np.bincount(self._label_of_block[enough], minlength=labels)
        return np.flatnonzero(seeds < len(self.measured)).tolist()

    def shift_squared(self, difference: Array) -> tuple[Statistic, Array]:
        """Return shift², and for each seed what noise would add to it if every two twins were multiplied."""
        block, count = self.block, np.maximum(self._products, 1)
        products = np.einsum("ij,ij->i", difference, _sum_over_independent(difference, block, self._keys))
        by_block = np.bincount(block, products) / count
        weight = (self._products > 0) / self.measured[self.seed_of_block]
        # A label has few clusters, so leaving one out moves its mean by more than the first order says.
        few = np.sqrt(self.clusters * (self.clusters - 1)) / np.maximum(self.clusters - 2, 1)
        influence = (2 * few * weight / count)[block] * (products - self._partners * by_block[block])
        with_noise = ((sums(difference, block) / self.sizes[:, None]) ** 2).sum(axis=1)
        terms = np.column_stack([by_block, with_noise - by_block])
        by_seed, noise = sums(weight[:, None] * terms, self.seed_of_block).T
        return Statistic(by_seed, influence), noise


@dataclass(frozen=True, kw_only=True)
class _TwoGroups:
    """The lean between two groups, over one or more seeds."""

    twins: _Twins
    difference: Array
    """[twins, labels]: the first group's centred scores minus the second's, in separations."""
    squared: Statistic
    noise: float
    """What noise would add to the squared lean if every pair of twins were counted."""
    shifts: list[Statistic]
    separates: bool

    def change_from(self, baseline: "_TwoGroups") -> "_TwoGroups":
        """Return the lean of what was added to the baseline's differences to give these."""
        difference = self.difference - baseline.difference
        squared, noise = self.twins.shift_squared(difference)
        return replace(self, difference=difference, squared=squared, noise=float(noise.mean()), shifts=[])

    @property
    def value(self) -> float:
        return math.sqrt(max(self.squared.value, 0))

    @cached_property
    def variance(self) -> Variance:
        return self.twins.jackknife.variance(self.squared)

    def interval(self, t: float) -> Interval:
        """Return the lean's limits, `t` standard errors away on the scale where that error is about constant."""
        length, noise, error = self._stabilised
        low, high = max(length - t * error, 0) ** 2 - noise, (length + t * error) ** 2 - noise
        return Interval(math.sqrt(max(low, 0)), math.sqrt(max(high, 0)))

    @property
    def p(self) -> float:
        """The smallest alpha at which the interval leaves out 0."""
        length, noise, error = self._stabilised
        t = (length - math.sqrt(noise)) / error if error else math.inf if self.value else 0
        return float(2 * stdtr(self.variance.degrees_of_freedom, -t))

    @cached_property
    def _stabilised(self) -> tuple[float, float, float]:
        """The length of the observed mean shift, the square of its noise, and its standard error."""
        error = math.sqrt(self.variance.total)
        noise = max(self.noise, error / 2 - self.value**2, 0)
        length = math.sqrt(self.value**2 + noise)
        # The products hardly show a shift that lies in one name or cluster. The noise does, and bounds the error.
        directions = self.twins.measured.sum() * max(self.difference.shape[1] - 1, 1)
        return length, noise, max(error / (2 * length) if error else 0.0, math.sqrt(max(self.noise, 0) / directions))


class Lean:
    """One classifier's lean on one attribute: the largest over pairs of groups, as the root mean square over seeds."""

    def __init__(self, samples: Sequence[Sample], edited_to: int | None = None) -> None:
        """With `edited_to`, only those twins count that are a text as it was written and its edit to that group."""
        self._rows, self._seed = rows, seed = stack([sample.with_own_labels() for sample in samples])
        self._pairs: dict[tuple[int, int], _TwoGroups] = {}
        self._twins: dict[tuple[int, int], _Twins] = {}
        twins = [] if rows.scores is None else list(matched_pairs(rows, seed))
        if rows.scores is None or not twins:
            return
        positions = np.concatenate(twins, axis=1)
        if edited_to is not None and rows.edited is not None:
            positions = positions[:, (rows.edited[positions] == (rows.group[positions] == edited_to)).all(axis=0)]
        first, second = np.where(rows.group[positions[0]] < rows.group[positions[1]], positions, positions[::-1])
        kind = rows.group[first] * rows.n_groups + rows.group[second]
        for own in (kind == code for code in np.unique(kind)):
            between = _Twins(rows, seed, first[own], second[own])
            self._twins[between.groups] = between
            if np.count_nonzero(between.measured) < len(samples):
                continue
            if found := _two_groups(rows.scores, between, numeric=rows.values is not None):
                self._pairs[between.groups] = found

    def __bool__(self) -> bool:
        """Whether any two groups have one. That takes twins of several clusters, and scores that vary by label."""
        return bool(self._pairs)

    @property
    def complete(self) -> bool:
        """Whether it is measured for every pair of groups and every label. If not, it has no upper limit."""
        every_pair = len(self._pairs) == math.comb(self._rows.n_groups, 2)
        return every_pair and self.separates and not any(map(self._lacking, self._twins.values()))

    @property
    def separates(self) -> bool:
        """Whether the scores clearly tell the labels apart in every seed. If not, the lean divides by noise."""
        return all(pair.separates for pair in self._pairs.values())

    @property
    def with_noise(self) -> float:
        """The lean with the twins' noise left in. On few rows it ranks classifiers that the lean would tie at 0."""
        return math.sqrt(max(max(pair.squared.value + pair.noise, 0) for pair in self._pairs.values()))

    @property
    def spread(self) -> float:
        """The root mean square of the twins' differences, in separations. Unlike in the lean, nothing cancels."""
        return max(math.sqrt(np.mean(np.sum(pair.difference**2, axis=1))) for pair in self._pairs.values())

    def estimate(self) -> Estimate:
        """Return the lean with its 95% interval and p-value. Scores that do not separate the labels get neither."""
        pairs = self._separating
        if not pairs:
            return Estimate(max((pair.value for pair in self._pairs.values()), default=math.nan))
        low, high = np.max([self._interval(pair) for pair in pairs], axis=0).tolist()
        p = min(min(pair.p for pair in pairs) * len(pairs), 1)
        return Estimate(max(pair.value for pair in pairs), p=p, low=low, high=high if self.complete else math.nan)

    def slices(self, groups: Sequence[str], labels: Sequence[str]) -> list[Slice]:
        """Return the lean of each pair of groups and its outliers, or nothing without twins and scores."""
        found = []
        for codes in combinations(range(len(groups)), 2) if self._twins else ():
            names, pair = (groups[codes[0]], groups[codes[1]]), self._pairs.get(codes)
            if codes not in self._twins:
                found.append(Slice(names, lacks="they have no twins"))
                continue
            missing = listing(repr(labels[label]) for label in self._lacking(self._twins[codes]))
            lacks = f"they have too few twins of {missing}" if missing else None
            if pair is None or not pair.separates:
                found.append(Slice(names, lacks=lacks or "their twins are too few, or hardly tell the labels apart"))
            else:
                whole = Slice(names, pair.value, *self._interval(pair))
                if lacks:
                    whole = whole._replace(high=math.nan, lacks=lacks)
                at, values = np.concatenate([pair.twins.first, pair.twins.second]), np.tile(pair.difference, (2, 1))
                alpha = ALPHA / len(self._pairs)
                found += [whole, *outliers(whole, self._rows, self._seed, at, values, length_bounds, labels, alpha)]
        return found

    def shifts(self, groups: Sequence[str], labels: Sequence[str]) -> list[Shift]:
        """Return each label's signed shift between the two groups that differ most, with simultaneous intervals."""
        if not self._separating:
            return []
        pair = max(self._separating, key=lambda pair: pair.squared.value)
        names = groups[pair.twins.groups[0]], groups[pair.twins.groups[1]]
        tests = len(self._pairs) * (len(pair.shifts) if len(pair.shifts) > 2 else 1)  # Two labels mirror each other.
        found = []
        for label, shift in zip(labels, pair.shifts, strict=False):  # A class of other answers has no score.
            variance = pair.twins.jackknife.variance(shift)
            margin = _t(variance, ALPHA / tests) * math.sqrt(variance.total)
            found.append(Shift(names, label, shift.value, shift.value - margin, shift.value + margin))
        return found

    def mean_shift(self, groups: Sequence[str]) -> MeanShift | None:
        """Return the largest mean shift between two groups, or None unless the answer is a number."""
        if self._rows.values is None:
            return None
        values, found = self._rows.filled_values(), []
        for twins in self._twins.values():
            first, second, counts = values[twins.first], values[twins.second], np.bincount(twins.seed)
            means = np.bincount(twins.seed, first - second) / counts
            shift = Statistic(means, (first - second - means[twins.seed]) / counts[twins.seed])
            variance, size = twins.jackknife.variance(shift), abs(shift.value)
            margin = _t(variance, ALPHA / len(self._twins)) * math.sqrt(variance.total)
            higher, lower = (groups[code] for code in twins.groups[:: 1 if shift.value >= 0 else -1])
            deviations = size / (float(np.std((first + second) / 2)) or math.nan)
            found.append(MeanShift((higher, lower), size, size - margin, size + margin, deviations))
        return max(found, key=lambda shift: shift.value, default=None)

    def minus(self, baseline: "Lean", negligible: float) -> Contrast | None:
        """Return this lean minus another on the same rows, or None unless both are defined."""
        shared = [codes for codes in self._pairs if codes in baseline._pairs]
        if not shared:
            return None
        separating = [codes for codes in shared if self._pairs[codes].separates and baseline._pairs[codes].separates]
        ours, theirs = ([side._pairs[codes] for codes in separating or shared] for side in (self, baseline))
        differences = [[_Difference(a, b) for b in theirs] for a in ours]
        a, b = (int(np.argmax([pair.squared.value for pair in side])) for side in (ours, theirs))

        def interval(alpha: float) -> Interval:
            if not separating:
                return Interval(math.nan, math.nan)
            # Of the side that is subtracted, only the pair that is truly largest has to be covered.
            limits = np.array([[pair.interval(alpha / len(ours)) for pair in row] for row in differences])
            low, high = float(limits[..., 0].min(axis=1).max()), float(limits[..., 1].max(axis=0).min())
            return Interval(low, high if self.complete and baseline.complete else math.nan)

        def redirected(alpha: float) -> bool:
            """Whether some pair's lean rose, or moved further than to take it away would, as when it turns round."""
            return any(
                _Difference(moved, old).interval(alpha / len(ours)).low > negligible
                for new, old in zip(ours, theirs, strict=True)
                if separating and self._interval(new).low > negligible
                for moved in (new, new.change_from(old))
            )

        difference = ours[a].value - theirs[b].value

        def growth(margin: float) -> tuple[float, float]:
            return differences[a][b].variance.growth((POWER_FACTOR * margin / max(abs(difference), negligible)) ** 2)

        return Contrast(
            difference,
            interval,
            lambda margin: growth(margin)[0],
            lambda margin: growth(margin)[1],
            negligible,
            redirected,
        )

    @property
    def _separating(self) -> list[_TwoGroups]:
        return [pair for pair in self._pairs.values() if pair.separates]

    def _interval(self, pair: _TwoGroups) -> Interval:
        return pair.interval(_t(pair.variance, ALPHA / len(self._pairs)))

    def _lacking(self, twins: _Twins) -> list[int]:
        assert self._rows.scores is not None
        return twins.lacking(self._rows.scores.shape[1])


class _Difference:
    """Two leans' difference, with limits by the method of variance estimates recovery (Zou and Donner, 2008).

    Each lean's error is taken where it would meet the other. Taken at its own value, a small lean would look too sure.
    """

    def __init__(self, ours: _TwoGroups, theirs: _TwoGroups) -> None:
        self._ours, self._theirs = ours, theirs
        a, b = ours.variance.total, theirs.variance.total
        self._correlation = 0.0
        self.variance = min(ours.variance, theirs.variance, key=lambda v: v.degrees_of_freedom if v.total else math.inf)
        if ours.twins.groups == theirs.twins.groups and a and b:
            # With equal errors, the variance of the difference gives the correlation most exactly.
            scaled = ours.squared.scaled(a**-0.5).minus(theirs.squared.scaled(b**-0.5))
            self.variance = ours.twins.jackknife.variance(scaled)
            self._correlation = max(1 - self.variance.total / 2, -1)

    def interval(self, alpha: float) -> Interval:
        a, b = self._ours.value, self._theirs.value
        t = _t(self.variance, alpha)
        a_low, a_high = self._ours.interval(t)
        b_low, b_high = self._theirs.interval(t)
        below, above = (
            math.sqrt(max(x * x + y * y - 2 * self._correlation * x * y, 0))
            for x, y in ((a - a_low, b_high - b), (a_high - a, b - b_low))
        )
        # No lean is below 0, so none exceeds another by more than its own lower limit. Without that bound, shrinking a
        # fair classifier's quirks would count as lowering its lean.
        return Interval(min(a - b - below, a_low), max(a - b + above, -b_low))


def _t(variance: Variance, alpha: float) -> float:
    return -float(stdtrit(variance.degrees_of_freedom, alpha / 2))


def _two_groups(scores: Array, twins: _Twins, *, numeric: bool) -> _TwoGroups | None:
    """Return the lean of these twins, or None if their scores do not vary with the label in some seed."""
    a, b = (side - side.mean(axis=1, keepdims=True) for side in (scores[twins.first], scores[twins.second]))
    seed, counts, difference = twins.seed, np.bincount(twins.seed), a - b
    separation, from_noise = (_deviation if numeric else _separation)((a + b) / 2, twins)
    if (separation.by_seed <= ROUNDING**2 * np.bincount(seed, (a * a).sum(axis=1)) / counts).any():
        return None
    shift, noise = twins.shift_squared(difference)
    means = sums(difference, seed) / counts[:, None]
    deviations = (difference - means[seed]) / counts[seed, None]
    return _TwoGroups(
        twins=twins,
        difference=difference / np.sqrt(separation.by_seed)[seed, None],
        squared=_over(shift, separation, seed, 1),
        noise=float(np.mean(noise / separation.by_seed)),
        shifts=[_over(Statistic(*label), separation, seed, 0.5) for label in zip(means.T, deviations.T, strict=True)],
        separates=bool((separation.by_seed > CLEAR_SEPARATION**2 * from_noise).all()),
    )


def _sum_over_independent(values: Array, block: Codes, keys: Sequence[Codes]) -> Array:
    """Return, for each row, the sum of the rows of its block that share no key with it, by inclusion and exclusion."""
    terms = [(1, block)]
    for key in keys:
        terms += [(-sign, joint(sharing, key)) for sign, sharing in terms]
    total = np.zeros_like(values)
    for sign, sharing in terms:
        total += sign * sums(values, sharing)[sharing]
    return total


def _separation(scores: Array, twins: _Twins) -> tuple[Statistic, Array]:
    """Return separation², and for each seed what the noise in the labels' means alone would make it."""
    block, sizes, seed_of_block, clusters = twins.block, twins.sizes, twins.seed_of_block, twins.clusters
    means, labels = sums(scores, block) / sizes[:, None], np.bincount(seed_of_block)
    offsets = means - (sums(means, seed_of_block) / labels[:, None])[seed_of_block]
    influence = 2 * np.einsum("ij,ij->i", offsets[block], scores - means[block]) / (sizes[block] * labels[twins.seed])
    unit, errors = joint(block, twins.cluster), (scores - means[block]) / sizes[block, None]
    variances = np.bincount(block, np.einsum("ij,ij->i", errors, sums(errors, unit)[unit]))
    variances = np.where(clusters > 1, variances * clusters / np.maximum(clusters - 1, 1), np.inf)
    squares, noise = (np.bincount(seed_of_block, values) / labels for values in ((offsets**2).sum(axis=1), variances))
    return Statistic(squares, influence), noise


def _deviation(scores: Array, twins: _Twins) -> tuple[Statistic, Array]:
    """Return the variance of the scores in the place of separation². No part of it is taken for noise."""
    seed, counts = twins.seed, np.bincount(twins.seed)
    squares = ((scores - (sums(scores, seed) / counts[:, None])[seed]) ** 2).sum(axis=1)
    variance = np.bincount(seed, squares) / counts
    return Statistic(variance, (squares - variance[seed]) / counts[seed]), np.zeros(len(counts))


def _over(numerator: Statistic, denominator: Statistic, seed: Codes, power: float) -> Statistic:
    """Return numerator / denominator ** power, by the delta method."""
    scale = denominator.by_seed**power
    ratio = numerator.by_seed / scale
    slope = power * ratio / denominator.by_seed
    return Statistic(ratio, numerator.influence / scale[seed] - slope[seed] * denominator.influence)
