"""The signed differences behind each gap, with their errors from leaving out one cluster at a time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from rebe_core.fairness.metrics import GAPS, Array, Codes
from rebe_core.fairness.sample import Sample, joint

PADDING = 3
"""Typical deviations that are added to a variance. A few events understate it, and none make it 0."""
UNSEEN_CHANCE = 0.025


class Difference(NamedTuple):
    """The rate of `predicted` among rows of `label` in the first group, minus that in the second."""

    groups: tuple[int, int]
    label: int | None
    predicted: int | None
    """`label` and `predicted` are None for a difference in accuracy."""
    hits: tuple[int, int]
    rows: tuple[int, int]
    value: float
    """The difference, or NaN if either group has no such rows."""
    variance: float
    unseen: float
    """A difference this large could lie in clusters that the test set happens to lack."""
    clusters: Codes | None = None
    deviations: Array | None = None
    """How far leaving out each of `clusters` moves the value."""


@dataclass(frozen=True)
class SignedGaps:
    """The differences of which one gap is the largest. An undefined one may be anything."""

    differences: Sequence[Difference]

    @property
    def defined(self) -> bool:
        return any(not np.isnan(diff.value) for diff in self.differences)

    @property
    def values(self) -> Array:
        return np.nan_to_num([diff.value for diff in self.differences])

    @property
    def variances(self) -> Array:
        return np.array([diff.variance for diff in self.differences])

    @property
    def gap(self) -> float:
        return float(np.abs(self.values).max())

    @property
    def likely_gap(self) -> float:
        """The gap without the noise that inflates it. It is a guess to plan with, and decides nothing."""
        return float(np.sqrt((self.values**2 - self.observed_variances).max(initial=0)))

    @property
    def observed_variances(self) -> Array:
        """The variances without their padding, but whole where too few clusters leave a difference wide open."""
        return np.array(
            [
                diff.variance if diff.deviations is None or diff.unseen == 1 else diff.deviations @ diff.deviations
                for diff in self.differences
            ]
        )

    @property
    def unseen_shares(self) -> Array:
        return np.array([diff.unseen for diff in self.differences])

    @property
    def unseen(self) -> float:
        return float(self.unseen_shares.max())

    def __len__(self) -> int:
        return len(self.differences)


def together(seeds: Sequence[SignedGaps]) -> SignedGaps:
    """Return the differences of all the seeds, whose gap is the worst of the seeds' gaps."""
    return SignedGaps([diff for seed in seeds for diff in seed.differences])


def signed_gaps(sample: Sample, *, keep_deviations: bool = True) -> dict[str, SignedGaps]:
    """Return the differences behind each gap. Comparisons need their deviations, which are as large as the sample."""
    by_gap = defaultdict(list)
    for diff in _differences(sample):
        name = "avg_gf" if diff.label is None else "max_tg" if diff.label == diff.predicted else "max_fg"
        by_gap[name].append(diff if keep_deviations else diff._replace(clusters=None, deviations=None))
    return {name: SignedGaps(by_gap[name]) for name in GAPS}


def padded_variance(deviations: Array, least_step: float) -> float:
    squares = deviations**2
    total = squares.sum()
    # With rare events, this is the square of one event's step. With many, it acts like Student's t.
    typical = (squares**2).sum() / total if total else 0.0
    return float(total + PADDING * max(typical, least_step**2))


def unseen_share(sizes: Codes | Array) -> float:
    """Return the largest share of odd clusters that so few would plausibly miss: the rule of three."""
    return float(1 - UNSEEN_CHANCE ** ((sizes**2).sum() / sizes.sum() ** 2))


def leave_one_out(totals: Codes | Array, sizes: Codes | Array) -> Array:
    """Return how far each cluster moves the mean sum(totals) / sum(sizes)."""
    return (totals - sizes * totals.sum() / sizes.sum()) / np.maximum(sizes.sum() - sizes, 1)


def _differences(sample: Sample) -> Iterator[Difference]:
    labels = np.unique(sample.label).tolist()
    members = {
        (group, label): np.flatnonzero((sample.group == group) & (sample.label == label))
        for group, label in product(range(sample.n_groups), labels)
    }
    right = sample.label == sample.prediction
    row = joint(sample.row)
    copies = np.bincount(row)[row]
    for pair in combinations(range(sample.n_groups), 2):
        sides = _Sides(sample.cluster, copies, [np.flatnonzero(sample.group == group) for group in pair])
        yield sides.difference(pair, None, None, [right[rows] for rows in sides.rows])
        for label in labels:
            sides = _Sides(sample.cluster, copies, [members[group, label] for group in pair])
            predictions = [sample.prediction[rows] for rows in sides.rows]
            for predicted in range(sample.n_labels):
                yield sides.difference(pair, label, predicted, [side == predicted for side in predictions])


class _Sides:
    """Two groups' rows, counted by cluster. A row has as many `copies` as there are pooled seeds that test it."""

    def __init__(self, cluster: Codes, copies: Codes, rows: list[Codes]) -> None:
        self.rows = rows
        self._clusters, where = np.unique(cluster[np.concatenate(rows)], return_inverse=True)
        self._where = np.split(where, [len(rows[0])])
        self._sizes = [np.bincount(side, minlength=len(self._clusters)) for side in self._where]
        self._measurable = min(map(np.count_nonzero, self._sizes)) > 1
        self._unseen, self._step = 1.0, 1.0
        if self._measurable:
            self._unseen = max(map(unseen_share, self._sizes))
            # Where the groups share their clusters, one row is the least step. Where they do not, one cluster is.
            excess = self._sizes[0] / len(rows[0]) - self._sizes[1] / len(rows[1])
            unshared = max((excess[excess > 0] ** 2).sum(), (excess[excess < 0] ** 2).sum())
            self._step = max(unshared, *(copies[side].mean() / len(side) for side in rows))

    def difference(
        self, groups: tuple[int, int], label: int | None, predicted: int | None, events: list[Codes]
    ) -> Difference:
        hits = int(events[0].sum()), int(events[1].sum())
        rows = len(events[0]), len(events[1])
        value = hits[0] / rows[0] - hits[1] / rows[1] if all(rows) else np.nan
        deviations, variance = np.zeros(len(self._clusters)), 1.0
        if self._measurable:
            for sign, where, sizes, event in zip((1, -1), self._where, self._sizes, events, strict=True):
                deviations += sign * leave_one_out(np.bincount(where[event], minlength=len(sizes)), sizes)
            variance = padded_variance(deviations, self._step)
        return Difference(
            groups, label, predicted, hits, rows, value, variance, self._unseen, self._clusters, deviations
        )
