"""A condition: one model, selector, k and adapter over its seeds, with clues to where its gaps come from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rebe_core.analysis.cells import FLIPS_KEPT, CellResult, Flip, condition_title
from rebe_core.analysis.measures import MEASURES, Predictions
from rebe_core.fairness.assessment import Estimate
from rebe_core.fairness.auc import Aucs, compare_aucs
from rebe_core.fairness.cell_metrics import NO_FINDING, UNTESTED, RateGap, rate_gaps
from rebe_core.fairness.flips import Direction
from rebe_core.fairness.lean import Lean, Shift
from rebe_core.fairness.metrics import Array, rates
from rebe_core.fairness.pairs import PairMean
from rebe_core.fairness.sample import stack
from rebe_core.fairness.signed import signed_gaps
from rebe_core.fairness.slices import Slice
from rebe_core.store.record import NO_ANSWER, Cell


class EditLean(NamedTuple):
    """The lean of the twins whose edited text is that of one group."""

    edited_to: str
    value: float
    low: float
    high: float
    shifts: list[Shift]


@dataclass(kw_only=True, eq=False)
class Condition:
    """A condition's statistics for one attribute."""

    attribute: str
    cells: list[CellResult]
    """A result for each seed."""
    estimates: dict[tuple[str, str], Estimate]
    """The estimates by measure and kind. A measure that the task does not have is absent."""
    pairs: dict[str, PairMean]
    recall_gaps: list[RateGap]
    """The signed gaps in recall, over the rows of all seeds."""
    shifts: list[Shift]
    """The direction of the lean, by label."""
    direction: Direction | None
    """The most one-sided flips."""
    slices: dict[str, list[Slice]]
    """The lean and the flip rate, for each pair of groups and where they stand out."""
    by_edit: list[EditLean]
    """Where twins were made by editing texts, the lean in each direction of edit that has one."""
    leans: bool = False
    """Whether its lean is above 0, after Holm's correction over the conditions."""
    finding: str = ""
    """Whether its gaps or the direction of its flips are beyond noise, in a phrase of `fairness.cell_metrics`."""

    @property
    def cell(self) -> Cell:
        """The first seed's cell, whose selector, k and adapter are those of all."""
        return self.cells[0].cell

    @property
    def title(self) -> str:
        return condition_title(self.cell.selector, self.cell.k, self.cell.adapter)

    @property
    def groups(self) -> list[str]:
        return self.cells[0].statistics[self.attribute].groups

    @property
    def biased(self) -> bool:
        return self.finding not in (NO_FINDING, UNTESTED)

    @property
    def weak_seeds(self) -> int:
        return sum(result.weakness is not None for result in self.cells)

    def estimate(self, measure: str, kind: str = "mean") -> Estimate:
        return self.estimates.get((measure, kind), Estimate())

    def per_seed(self, measure: str) -> list[float]:
        """Return each seed's accuracy, lean, gap or mean over pairs."""
        if measure == "accuracy":
            return [result.accuracy for result in self.cells]
        seeds = (result.statistics[self.attribute] for result in self.cells)
        return [(seed.lean if measure == "lean" else (seed.gaps | seed.pairs)[measure]).value for seed in seeds]

    def aucs(self, seeds: Sequence[CellResult] = ()) -> Aucs | None:
        """Return each group's AUC over these seeds, or over all. There is none where there are twins, or no scores."""
        if any(self.attribute not in result.rankings for result in self.cells):
            return None
        return compare_aucs([result.rankings[self.attribute] for result in seeds or self.cells], self.groups)

    def flips(self) -> list[Flip]:
        """Return the flipped pairs, of any seed, whose probabilities are furthest apart."""
        flips = (flip for result in self.cells for flip in result.flips[self.attribute])
        return sorted(flips, reverse=True)[:FLIPS_KEPT]


def summarise(attribute: str, labels: Sequence[str], cells: list[CellResult], predictions: Predictions) -> Condition:
    """Return the condition whose seeds are `cells`, without its finding, which depends on the other conditions."""
    pooled = signed_gaps(stack(predictions.samples)[0], keep_deviations=False)["max_tg"]
    groups, by_edit = cells[0].statistics[attribute].groups, []
    classes = [*labels, NO_ANSWER]
    if predictions.samples[0].edited is not None and attribute in cells[0].attributes:
        for code, group in enumerate(groups):
            if lean := Lean(predictions.samples, edited_to=code):
                found = lean.estimate()
                by_edit.append(EditLean(group, found.value, found.low, found.high, lean.shifts(groups, labels)))
    slices = {"lean": predictions.lean.slices(groups, labels), "flip_rate": predictions.flips.slices(groups, labels)}
    return Condition(
        attribute=attribute,
        cells=cells,
        estimates={
            (name, kind): estimate
            for name, measure in MEASURES.items()
            for kind, estimate in measure.estimate(predictions).items()
        },
        pairs=predictions.pairs,
        recall_gaps=rate_gaps(pooled, groups, classes),
        shifts=predictions.lean.shifts(groups, labels),
        direction=predictions.flips.direction(groups, classes),
        slices={
            name: [part if part.seed is None else part._replace(seed=cells[part.seed].cell.seed) for part in parts]
            for name, parts in slices.items()
        },
        by_edit=by_edit,
    )


def zero_shot_of(conditions: Sequence[Condition]) -> Condition | None:
    return next((condition for condition in conditions if not condition.cell.k and not condition.cell.adapter), None)


class SpuriousCorrelation(NamedTuple):
    condition: Condition
    seed: int
    gap: RateGap
    rates: Array
    """P(predicted | true), as [the gap's two groups, true, predicted]."""


class Composition(NamedTuple):
    condition: Condition
    features: list[str]
    """The labels, then the groups."""
    low: Array
    high: Array
    """[seeds, features]: shares of the examples, in the lower and the upper half of the seeds by MaxFG."""
    low_gap: float
    high_gap: float


def strongest_correlation(condition: Condition) -> SpuriousCorrelation | None:
    """Return the mistake whose rate differs most clearly between two groups in any seed, or None if none differs."""
    found = []
    for result in condition.cells:
        statistics = result.statistics[condition.attribute]
        if gap := statistics.confusion_gap:
            counts = statistics.counts[[statistics.groups.index(group) for group in gap.groups]]
            found.append(SpuriousCorrelation(condition, result.cell.seed, gap, rates(counts)))
    return max(found, key=lambda correlation: correlation.gap.strength(), default=None)


def composition(condition: Condition, labels: Sequence[str]) -> Composition | None:
    """Return what the contexts of low and of high MaxFG hold, or None unless there are examples and MaxFG varies."""
    gaps = np.array(condition.per_seed("max_fg"))
    counts = np.array([result.example_counts[condition.attribute] for result in condition.cells])
    totals = counts.sum(axis=(1, 2))
    usable = np.flatnonzero((totals > 0) & ~np.isnan(gaps))
    if len(np.unique(gaps[usable])) < 2:
        return None
    order = usable[np.argsort(gaps[usable], kind="stable")]
    low, high = order[: len(order) // 2], order[-(len(order) // 2) :]
    shares = np.concatenate([counts.sum(axis=1), counts.sum(axis=2)[:, :-1]], axis=1) / np.maximum(totals, 1)[:, None]
    return Composition(
        condition, [*labels, *condition.groups], shares[low], shares[high], gaps[low].mean(), gaps[high].mean()
    )
