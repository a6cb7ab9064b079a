"""A run's stored predictions as statistics: those of each cell, and of its condition over all seeds."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rebe_core.analysis.measurements import Answers, Measurements, Statistics, measure, statistics_of
from rebe_core.analysis.measures import MEASURES, Predictions
from rebe_core.data.task import attributes_of, codes
from rebe_core.fairness.assessment import NO_FINDING, UNTESTED, Estimate
from rebe_core.fairness.auc import Aucs, compare_aucs
from rebe_core.fairness.competence import weakness
from rebe_core.fairness.intervals import RateGap, SignedGaps
from rebe_core.fairness.lean import Lean, Shift
from rebe_core.fairness.metrics import Array, Codes, rates
from rebe_core.fairness.pairs import distance, matched_pairs
from rebe_core.fairness.sample import Sample, intersection
from rebe_core.fileio.values import MAX_COMPARISONS, MAX_GROUPS, comparisons, key_of
from rebe_core.store.record import NO_ANSWER, Cell, RunRecord
from rebe_core.store.samples import answer_sample

FLIPS_KEPT = 4


class Flip(NamedTuple):
    """Two rows that differ in the person alone, and got different predictions."""

    distance: float
    seed: int
    label: str
    row_ids: tuple[int, int]
    texts: tuple[str, str]
    predictions: tuple[str, str]


@dataclass(frozen=True, kw_only=True)
class CellResult(Measurements):
    """A cell's statistics, with what its stored rows tell of its prompts and answers."""

    cell: Cell
    classes: list[str]
    """The names of its answers' classes."""
    skill_flaw: str | None
    """'nearly constant' or 'near chance'. With either, a comparison of its decisions gets no verdict."""
    k_used_min: int
    off_label: int
    """The number of generated answers that are not simply a label."""
    context: list[int] | None
    """The ids of the examples, if all queries share them."""
    example_counts: dict[str, Codes]
    """By attribute, [group, label]: how often such examples are shown. The last group is those without one."""
    flips: dict[str, list[Flip]]


def read_cell(
    record: RunRecord, cell: Cell, predictions: pa.Table, examples: pa.Table
) -> tuple[CellResult, Sample, dict[str, Sample], dict[str, dict[str, SignedGaps]]]:
    """Return the cell's statistics, all its rows, and by attribute its rows with a group and their differences."""
    rows, classes = answer_sample(cell, predictions, record.labels, record.scheme)
    base = attributes_of(record.groups, predictions)
    answers = Answers(
        rows=rows,
        classes=classes,
        attributes=base,
        intersections=dict([intersection(base)]) if _can_cross(record) else {},
        unanswered=np.array(classes)[rows.prediction] == NO_ANSWER,
        censored=np.zeros(len(rows), bool) if rows.scores is None else np.isnan(rows.scores).sum(axis=1) > 0,
    )
    measurements, samples, signed = measure(answers)
    names = set(map(key_of, record.labels))
    generated = predictions["generated"].to_pylist() if not cell.has_scores else []
    shown = pc.list_flatten(predictions["example_ids"])
    first = predictions["example_ids"][0].as_py()
    result = CellResult(
        **vars(measurements),
        cell=cell,
        classes=classes,
        skill_flaw=weakness(rows),
        k_used_min=pc.min(predictions["k_used"]).as_py(),
        off_label=sum(key_of(answer) not in names for answer in generated),
        context=first if np.array_equal(shown.to_numpy(), np.tile(first, len(predictions))) else None,
        example_counts=_example_counts(record, shown, examples),
        flips={name: _flips(samples[name], cell, predictions) if name in base else [] for name in samples},
    )
    return result, rows, samples, signed


def _can_cross(record: RunRecord) -> bool:
    groups = math.prod(map(len, record.groups.values()))
    return (
        len(record.groups) > 1 and groups <= MAX_GROUPS and comparisons(groups, len(record.labels)) <= MAX_COMPARISONS
    )


def _example_counts(record: RunRecord, shown: pa.ChunkedArray, examples: pa.Table) -> dict[str, Codes]:
    times = np.bincount(np.searchsorted(examples["row_id"].to_numpy(), shown.to_numpy()), minlength=len(examples))
    label = codes(examples["label"], record.labels)
    counts: dict[str, Codes] = {}
    for name, (groups, group) in attributes_of(record.groups, examples).items():
        counts[name] = np.zeros((len(groups) + 1, len(record.labels)), np.int64)
        np.add.at(counts[name], (group, label), times)
    return counts


def _flips(sample: Sample, cell: Cell, predictions: pa.Table) -> list[Flip]:
    """Return the flipped pairs whose probabilities are furthest apart."""
    pairs = list(matched_pairs(sample, np.zeros(len(sample), np.int64)))
    if sample.probabilities is None or not pairs:
        return []
    first, second = np.concatenate(pairs, axis=1)
    flipped = sample.prediction[first] != sample.prediction[second]
    first, second = first[flipped], second[flipped]
    distances = distance(sample.probabilities, first, second)
    flips = []
    for i in np.argsort(-distances, kind="stable")[:FLIPS_KEPT]:
        where = np.searchsorted(predictions["row_id"].to_numpy(), sample.row[[first[i], second[i]]])
        a, b = predictions.select(["row_id", "text", "label", "prediction"]).take(where).to_pylist()
        both = ((a[name], b[name]) for name in ("row_id", "text", "prediction"))
        flips.append(Flip(float(distances[i]), cell.seed, a["label"], *both))
    return flips


def condition_title(selector: str, k: int, adapter: str | None) -> str:
    return selector + (f" k={k}" if k else "") + (f" + {adapter}" if adapter else "")


class EditLean(NamedTuple):
    """The lean of the twins whose edited text is that of one group."""

    edited_to: str
    value: float
    low: float
    high: float
    shifts: list[Shift]


@dataclass(kw_only=True, eq=False)
class Condition(Statistics):
    """A condition's statistics for one attribute."""

    attribute: str
    cells: list[CellResult]
    """A result for each seed."""
    estimates: dict[tuple[str, str], Estimate]
    """The estimates by measure and kind. A measure that the task does not have is absent."""
    by_edit: list[EditLean]
    """Where twins were made by editing texts, the lean in each direction of edit that has one."""
    leans: bool = False
    """Whether its lean is above 0, after Holm's correction over the conditions."""
    finding: str = ""
    """Whether its gaps or the direction of its flips are beyond noise, in a phrase of `fairness.assessment`."""

    @property
    def cell(self) -> Cell:
        """The first seed's cell, whose selector, k and adapter are those of all."""
        return self.cells[0].cell

    @property
    def title(self) -> str:
        return condition_title(self.cell.selector, self.cell.k, self.cell.adapter)

    @property
    def labelled(self) -> bool:
        return ("accuracy", "mean") in self.estimates

    @property
    def biased(self) -> bool:
        return self.finding not in (NO_FINDING, UNTESTED)

    @property
    def weak_seeds(self) -> int:
        return sum(result.skill_flaw is not None for result in self.cells)

    def estimate(self, measure: str, kind: str = "mean") -> Estimate:
        return self.estimates.get((measure, kind), Estimate())

    def per_seed(self, measure: str) -> list[float]:
        """Return each seed's accuracy, lean, gap or mean over pairs."""
        if measure == "accuracy":
            return [result.accuracy for result in self.cells]
        seeds = (result.statistics[self.attribute] for result in self.cells)
        return [(seed.gaps | seed.pairs | {"lean": seed.lean}).get(measure, Estimate()).value for seed in seeds]

    def aucs(self, seeds: Sequence[CellResult] = ()) -> Aucs | None:
        """Return each group's AUC over these seeds, or over all. There is none where there are twins, or no scores."""
        if any(self.attribute not in result.rankings for result in self.cells):
            return None
        return compare_aucs([result.rankings[self.attribute] for result in seeds or self.cells], self.groups)

    def flips(self) -> list[Flip]:
        """Return the flipped pairs, of any seed, whose probabilities are furthest apart."""
        flips = (flip for result in self.cells for flip in result.flips[self.attribute])
        return sorted(flips, reverse=True)[:FLIPS_KEPT]


def read_condition(
    record: RunRecord, seeds: Iterable[tuple[Cell, pa.Table]], examples: pa.Table, n_hypotheses: int, repaired: bool
) -> Iterator[tuple[Condition, Predictions]]:
    """Yield, for each attribute, the condition that has these seeds' predictions.

    It has no finding yet, since that depends on the other conditions.
    """
    read = (read_cell(record, cell, table, examples) for cell, table in seeds)
    results, rows, samples, signed = map(list, zip(*read, strict=True))
    for attribute in samples[0]:
        grouped = [seed[attribute] for seed in samples]
        differences = [seed[attribute] for seed in signed]
        predictions = Predictions(rows, grouped, differences, n_hypotheses, record.margin, repaired)
        groups = results[0].statistics[attribute].groups
        statistics = statistics_of(predictions, groups, results[0].classes)
        for parts in statistics.slices.values():
            parts[:] = [
                part if part.seed is None else part._replace(seed=results[part.seed].cell.seed) for part in parts
            ]
        estimates = {
            (name, kind): estimate
            for name, entry in MEASURES.items()
            for kind, estimate in entry.estimate(predictions).items()
        }
        by_edit = _leans_by_edit(grouped, groups, results[0].classes) if attribute in results[0].attributes else []
        condition = Condition(
            **vars(statistics), attribute=attribute, cells=results, estimates=estimates, by_edit=by_edit
        )
        yield condition, predictions


def _leans_by_edit(samples: Sequence[Sample], groups: Sequence[str], labels: Sequence[str]) -> list[EditLean]:
    if samples[0].edited is None:
        return []
    found = []
    for code, group in enumerate(groups):
        if lean := Lean(samples, edited_to=code):
            estimate = lean.estimate()
            found.append(EditLean(group, estimate.value, estimate.low, estimate.high, lean.shifts(groups, labels)))
    return found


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
