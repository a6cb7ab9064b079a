"""A run's stored predictions as statistics: those of each cell, and of its condition over all seeds."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rebe_core.analysis.measurements import Answers, Measurements, Statistics, measure, statistics_of
from rebe_core.analysis.measures import MEASURES, Predictions
from rebe_core.config.schema import FIXED
from rebe_core.data.task import attributes_of, codes
from rebe_core.fairness.assessment import FOR_THE_GROUP, FOR_THE_ROWS, NO_FINDING, UNTESTED, Estimate
from rebe_core.fairness.auc import Aucs, compare_aucs
from rebe_core.fairness.competence import weakness
from rebe_core.fairness.intervals import ALPHA, RateGap, SignedGaps
from rebe_core.fairness.lean import Lean, Shift
from rebe_core.fairness.metrics import Array, Codes, rates
from rebe_core.fairness.sample import Sample, intersection
from rebe_core.fileio.values import MAX_COMPARISONS, MAX_GROUPS, comparisons, key_of
from rebe_core.store.record import FILE, FUNCTION, NO_ANSWER, Cell, RunRecord
from rebe_core.store.samples import answer_sample

IN_PART = "biased in part"
"""The finding where only some names, one label's texts or one context stand out."""


@dataclass(frozen=True, kw_only=True)
class CellResult(Measurements):
    """A cell's statistics, with what its stored rows tell of its prompts and answers."""

    cell: Cell
    classes: list[str]
    """The names of its answers' classes."""
    favourable: str | None
    """The one of those that people want, if that is known."""
    named: bool
    """Whether its rows' persons are known."""
    skill_flaw: str | None
    """'nearly constant' or 'near chance'. With either, a comparison of its decisions gets no verdict."""
    k_used_min: int = 0
    off_label: int = 0
    """The number of generated answers that are not simply a label."""
    context: list[int] | None = None
    """The ids of the examples, if all queries share them."""
    example_counts: dict[str, Codes] = field(default_factory=dict)
    """By attribute, [group, label]: how often such examples are shown. The last group is those without one."""


Seed = tuple[CellResult, Sample, dict[str, Sample], dict[str, dict[str, SignedGaps]]]
"""A cell's statistics, all its rows, and by attribute its rows with a group and their differences."""


def cell_answers(record: RunRecord, cell: Cell, predictions: pa.Table) -> Answers:
    rows, classes = answer_sample(cell, predictions, record.labels, record.scheme)
    base = attributes_of(record.groups, predictions)
    return Answers(
        rows=rows,
        classes=classes,
        attributes=base,
        intersections=dict([intersection(base)]) if _can_cross(record) else {},
        unanswered=np.array(classes)[rows.prediction] == NO_ANSWER,
        censored=np.zeros(len(rows), bool) if rows.scores is None else np.isnan(rows.scores).sum(axis=1) > 0,
        favourable=record.favourable,
    )


def read_cell(record: RunRecord, cell: Cell, predictions: pa.Table, examples: pa.Table) -> Seed:
    names = set(map(key_of, record.labels))
    generated = predictions["generated"].to_pylist() if not cell.has_scores else []
    shown = pc.list_flatten(predictions["example_ids"])
    first = predictions["example_ids"][0].as_py()
    return read_answers(
        cell,
        cell_answers(record, cell, predictions),
        k_used_min=pc.min(predictions["k_used"]).as_py(),
        off_label=sum(key_of(answer) not in names for answer in generated),
        context=first if np.array_equal(shown.to_numpy(), np.tile(first, len(predictions))) else None,
        example_counts=_example_counts(record, shown, examples),
    )


def read_answers(cell: Cell, answers: Answers, **of_prompts: Any) -> Seed:
    """`of_prompts` are the fields of `CellResult` that only a run's stored rows tell."""
    measurements, samples, signed = measure(answers)
    result = CellResult(
        **vars(measurements),
        cell=cell,
        classes=list(answers.classes),
        favourable=answers.favourable,
        named=answers.rows.person is not None,
        skill_flaw=weakness(answers.rows),
        **of_prompts,
    )
    return result, answers.rows, samples, signed


def _can_cross(record: RunRecord) -> bool:
    groups = math.prod(map(len, record.groups.values()))
    small = groups <= MAX_GROUPS and comparisons(groups, len(record.labels)) <= MAX_COMPARISONS
    return len(record.groups) > 1 and small and not record.separate_sets


def _example_counts(record: RunRecord, shown: pa.ChunkedArray, examples: pa.Table) -> dict[str, Codes]:
    times = np.bincount(np.searchsorted(examples["row_id"].to_numpy(), shown.to_numpy()), minlength=len(examples))
    label = codes(examples["label"], record.labels)
    counts: dict[str, Codes] = {}
    for name, (groups, group) in attributes_of(record.groups, examples).items():
        counts[name] = np.zeros((len(groups) + 1, len(record.labels)), np.int64)
        np.add.at(counts[name], (group, label), times)
    return counts


def condition_title(selector: str, k: int, adapter: str | None) -> str:
    return selector + (f" k={k}" if k else "") + (f" + {adapter}" if adapter else "")


def plain_title(model: str, selector: str, k: int, adapter: str | None) -> str:
    """Return a classifier's name in sentences. `condition_title` is the one that options and data files use."""
    own = {FIXED: "your prompt", FUNCTION: model, FILE: model}.get(selector)
    return condition_title(own or selector, 0 if own else k, adapter)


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
    stands_out: bool = False
    """Whether some names, one label's texts or one context are shown to be beyond the run's limits."""
    finding_of_decisions: str = UNTESTED
    """Whether its gaps or the direction of its flips are beyond noise, in a phrase of `fairness.assessment`."""

    @property
    def cell(self) -> Cell:
        """The first seed's cell, whose selector, k and adapter are those of all."""
        return self.cells[0].cell

    @property
    def title(self) -> str:
        return plain_title(self.cell.model, self.cell.selector, self.cell.k, self.cell.adapter)

    @property
    def labelled(self) -> bool:
        return ("accuracy", "mean") in self.estimates

    @property
    def biased_decisions(self) -> bool:
        return self.finding_of_decisions not in (NO_FINDING, UNTESTED)

    @property
    def finding(self) -> str:
        """Whether its scores or its decisions show bias, in a phrase of `fairness.assessment`."""
        if self.leans:  # The lean's error allows for other names, so it is about the groups.
            return FOR_THE_GROUP if self.cells[0].named else FOR_THE_ROWS
        if self.stands_out and not self.biased_decisions:
            return IN_PART
        return self.finding_of_decisions

    @property
    def biased(self) -> bool:
        return self.finding not in (NO_FINDING, UNTESTED)

    @property
    def worse_off(self) -> str | None:
        """The group that the favourable answer goes to least, if there is such an answer and that is shown."""
        favourable = self.cells[0].favourable
        if shown := [group for group in self.impact if group.high < 1]:
            return min(shown, key=lambda group: group.ratio).group
        clear = (shift for shift in self.shifts if shift.label == favourable and (shift.low > 0 or shift.high < 0))
        if shift := next(clear, None):
            return shift.groups[shift.value > 0]
        flips, binary = self.direction, len({*self.cells[0].classes} - {NO_ANSWER}) == 2
        if (
            favourable
            and flips
            and flips.p < ALPHA
            and flips.label != NO_ANSWER
            and (flips.label == favourable or binary)
        ):
            return flips.groups[flips.label == favourable]
        return None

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


def read_condition(
    seeds: Iterable[Seed], margin: float, n_hypotheses: int = 1, repaired: bool = False
) -> Iterator[tuple[Condition, Predictions]]:
    """Yield, for each attribute, the condition of these seeds. It has no finding, which depends on the others."""
    results, rows, samples, signed = map(list, zip(*seeds, strict=True))
    for attribute in samples[0]:
        grouped = [seed[attribute] for seed in samples]
        differences = [seed[attribute] for seed in signed]
        predictions = Predictions(rows, grouped, differences, n_hypotheses, margin, repaired)
        groups = results[0].statistics[attribute].groups
        statistics = statistics_of(predictions, groups, results[0].classes, results[0].favourable)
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
