"""The table of comparisons, from which every verdict is read."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

from rebe_core.analysis.conditions import Condition, zero_shot_of
from rebe_core.analysis.measures import MEASURES, SKILLS, Predictions, zero_shot_measures
from rebe_core.config.schema import FIXED, SELECTED
from rebe_core.fairness.assessment import Estimate
from rebe_core.fairness.contrasts import WORSE, Contrast, Verdict, verdicts_of
from rebe_core.fairness.intervals import ALPHA
from rebe_core.store.record import AdapterRef
from rebe_core.store.searches import UNTUNED

ZERO_SHOT, RANDOM, CONTROL, OLD = "zero-shot", "random", "control", "old"


@dataclass(kw_only=True, eq=False)
class Comparison:
    """One measure of `subject` against that of `baseline`, on the same test rows."""

    measure: str
    kind: str
    """How the seeds are summarised: 'mean' or 'worst'."""
    subject: Condition
    baseline: Condition
    role: str
    """What the baseline is to the subject: ZERO_SHOT, RANDOM, FIXED or OLD or, for a repair, UNTUNED or CONTROL."""
    low: float = math.nan
    high: float = math.nan
    """The interval for the true difference. With a verdict, it is at the corrected level that gave the verdict."""
    change: float = math.nan
    """The difference, for a measure that is relative to the baseline."""
    verdict: str | None = None
    rows_needed: int | None = None
    """The test rows for each seed that would settle an inconclusive verdict, if it takes more than it has."""
    seeds_needed: int | None = None
    """The seeds that it would take, if it takes more and the interval allows for other contexts."""

    @property
    def before(self) -> Estimate:
        return self.baseline.estimate(self.measure, self.kind)

    @property
    def after(self) -> Estimate:
        if MEASURES[self.measure].relative:
            return Estimate(min(self.before.value + self.change, 1))
        return self.subject.estimate(self.measure, self.kind)

    @property
    def difference(self) -> float:
        return self.after.value - self.before.value

    @property
    def settled(self) -> bool:
        return self.verdict in (*WORSE, "reduced")

    @property
    def of_repair(self) -> bool:
        return self.role in (UNTUNED, CONTROL)

    @property
    def of_given_examples(self) -> bool:
        """Whether the subject is the user's examples or the selected ones, and the baseline has other examples."""
        return self.role in (RANDOM, FIXED) and self.subject.cell.examples is not None

    @property
    def against(self) -> str:
        return self.baseline.cell.adapter or self.role

    @property
    def tuned_for(self) -> bool:
        """Whether the subject is a repair for the attribute that is compared."""
        return self.subject.attribute in self.subject.cell.repairs


def compare(conditions: Sequence[Condition], predictions: Sequence[Predictions]) -> list[Comparison]:
    """Return the comparisons among the conditions of one model and attribute. `predictions` is in their order."""
    load = lru_cache(3)(lambda condition: predictions[conditions.index(condition)])  # They may be on disk.
    return compare_pairs(
        [(subject, role, baseline) for subject in conditions for role, baseline in _baselines(subject, conditions)],
        load,
    )


def compare_pairs(
    pairs: Iterable[tuple[Condition, str, Condition]], load: Callable[[Condition], Predictions]
) -> list[Comparison]:
    """Return the comparisons of each (subject, role, baseline), with verdicts that are corrected over them all."""
    table = [
        Comparison(measure=name, kind=kind, subject=subject, baseline=baseline, role=role)
        for subject, role, baseline in pairs
        for name in _measures(subject, role)
        for kind in MEASURES[name].kinds
        if (name, kind) in subject.estimates
    ]
    families: dict[object, dict[tuple[Comparison, ...], Contrast]] = defaultdict(dict)
    for tested in (tuple(rows) for _, rows in groupby(table, _test)):
        row, measure = tested[0], MEASURES[tested[0].measure]
        if contrast := measure.contrast(load(row.subject), load(row.baseline), row.kind):
            if family := measure.adapter_family if row.of_repair else measure.zero_shot_family:
                families[row.of_repair or row.role, row.subject.cell.averaged, family][tested] = contrast
            else:
                for row in tested:
                    row.change, (row.low, row.high) = contrast.difference, contrast.interval(ALPHA)
    for contrasts in families.values():
        for tested, verdict in verdicts_of(contrasts).items():
            for row in tested:
                _record(row, verdict, contrasts[tested].difference)
    return table


def against_zero_shot(table: Iterable[Comparison], subject: Condition) -> dict[tuple[str, str], Comparison]:
    """Return the subject's comparisons with zero-shot that have a verdict, by measure and kind."""
    return {
        (row.measure, row.kind): row
        for row in table
        if row.subject is subject and row.role == ZERO_SHOT and row.verdict
    }


def against_random(table: Iterable[Comparison], subject: Condition) -> Comparison | None:
    """Return the subject's lean against that of random examples, if its own are given or zero-shot is no reference."""
    rows = (row for row in table if row.subject is subject and (row.role, row.measure) == (RANDOM, "lean"))
    return next((row for row in rows if row.verdict), None)


def of_adapters(table: Iterable[Comparison]) -> list[list[Comparison]]:
    """Return the comparisons of each adapter with each of its own baselines. In each list, one of `SKILLS` is first."""
    groups = defaultdict(list)
    for row in table:
        if row.of_repair:
            groups[row.subject, row.baseline].append(row)
    return list(groups.values())


def _measures(subject: Condition, role: str) -> Iterable[str]:
    if role in (UNTUNED, CONTROL):
        return MEASURES
    if role == ZERO_SHOT:
        return zero_shot_measures()
    return ["lean"] if role == RANDOM and not subject.cell.examples else [*SKILLS, *zero_shot_measures()]


def _baselines(subject: Condition, conditions: Sequence[Condition]) -> Iterator[tuple[str, Condition]]:
    """Yield each condition that `subject` is compared with, after its role."""
    if subject.cell.withheld:  # It has rows of its own.
        return
    zero_shot = zero_shot_of(conditions)
    if zero_shot and zero_shot is not subject and not subject.cell.averaged:
        yield ZERO_SHOT, zero_shot
    if not subject.cell.adapter:
        others = [other for other in conditions if other is not subject and not other.cell.adapter]
        random = [other for other in others if other.cell.selector == RANDOM]
        if subject.cell.examples and random:
            yield RANDOM, min(random, key=lambda other: abs(other.cell.k - subject.cell.k))
        elif not zero_shot or math.isnan(zero_shot.lean.p):
            yield from ((RANDOM, other) for other in random if other.cell.k == subject.cell.k)
        if subject.cell.selector == SELECTED:
            yield from ((FIXED, other) for other in others if other.cell.selector == FIXED)
        return
    examples = subject.cell.selector, subject.cell.k
    alike = [other for other in conditions if (other.cell.selector, other.cell.k) == examples]
    yield from ((UNTUNED, other) for other in alike if not other.cell.adapter)
    ours = subject.cell.tuned
    if not ours or ours.control:
        return
    for other in alike:
        theirs = other.cell.tuned
        if theirs and theirs.control and _setup(theirs) == _setup(ours):
            yield CONTROL, other


def _setup(tuned: AdapterRef) -> tuple[object, ...]:
    """Return what an adapter and its control must share, so as to differ in the weight of the bias loss alone."""
    return tuned.loss, tuned.n_virtual, tuned.order_seed, tuned.training


def _test(row: Comparison) -> tuple[object, ...]:
    """Return a key that the rows of one test share. A single seed is its own mean and worst, and is tested once."""
    return row.subject, row.baseline, row.role, row.measure, row.kind if len(row.subject.cells) > 1 else None


def _record(row: Comparison, verdict: Verdict, difference: float) -> None:
    """Write the verdict into `row`, unless it rests on a classifier with a flaw, whose gaps are small, fair or not."""
    if not MEASURES[row.measure].counts_decisions:
        flawed = 0
    elif row.role == ZERO_SHOT:
        flawed = (row.subject if difference < 0 else row.baseline).weak_seeds  # That of the fairer side.
    else:
        flawed = row.subject.weak_seeds + row.baseline.weak_seeds
    row.low, row.high = verdict.low, verdict.high
    row.verdict = "inconclusive" if flawed else verdict.word
    if not flawed and verdict.growth > 1:
        rows = verdict.growth * row.subject.cell.rows
        step = 10 ** max(int(math.log10(rows)) - 1, 0)
        row.rows_needed = math.ceil(rows / step) * step
    if verdict.seed_growth > 1:
        row.seeds_needed = math.ceil(verdict.seed_growth * len(row.subject.cells))
