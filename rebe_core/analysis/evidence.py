"""From a classifier's statistics to the figures that a decision rests on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from rebe_core.analysis.comparisons import Comparison
from rebe_core.analysis.conditions import Condition
from rebe_core.analysis.decision import Evidence, Figure, Flaw, where_shown
from rebe_core.analysis.measurements import Measurements, Statistics
from rebe_core.analysis.measures import SKILLS
from rebe_core.fairness.assessment import Estimate
from rebe_core.fairness.contrasts import WORSE
from rebe_core.fairness.intervals import ALPHA, RateGap
from rebe_core.fairness.metrics import RATE_GAP
from rebe_core.fairness.rates import FOUR_FIFTHS, IMPACT_RATIO
from rebe_core.fairness.slices import Slice
from rebe_core.store.record import Cell
from rebe_core.wording import counted


def of_condition(by_attribute: Sequence[Condition], name: str) -> Evidence:
    """Return the evidence on one classifier over its seeds, given its condition for each attribute.

    An intersection that nobody asked for has too few rows to be shown fair, so only bias that it shows counts.
    """
    cells = by_attribute[0].cells
    evidence: Evidence = [accuracy_figure(by_attribute[0].estimate("accuracy"), name), *flaws(cells, name)]
    for condition in by_attribute:
        figures = _bias_figures(condition.attribute, condition, name, cells)
        evidence += figures if condition.attribute in cells[0].attributes else where_shown(figures)
        evidence += _rare_answer(condition, name)
    return evidence


def of_test(measured: Measurements, name: str = "") -> Evidence:
    """Return the evidence on a classifier's bias from one test set: a cell's, or an audit's."""
    evidence: Evidence = [*flaws([measured], name)]
    for attribute, statistics in measured.statistics.items():
        figures = _bias_figures(attribute, statistics, name, [measured])
        evidence += figures if attribute in measured.attributes else where_shown(figures)
        evidence += _rare_answer(statistics, name)
    return evidence


def accuracy_figure(accuracy: Estimate, name: str = "") -> Figure:
    lacks = None if accuracy.value >= 0 else "it takes true labels"
    return Figure(measure="accuracy", classifier=name, lacks=lacks, **_interval(accuracy))


def _bias_figures(attribute: str, statistics: Statistics, name: str, seeds: Sequence[Measurements]) -> Iterator[Figure]:
    """Yield each gap, each group's impact ratio, and the lean and the flip rate of each pair of groups and outlier."""
    censored = sum(seed.censored for seed in seeds)
    about = Figure(measure="", classifier=name, attribute=attribute, rows=int(statistics.counts.sum()) // len(seeds))
    for gap, estimate in statistics.gaps.items():
        lacks = None if estimate.high >= 0 else "it takes rows of two groups"
        yield replace(about, measure=gap, lacks=lacks, **_interval(estimate))
    yield from _impact_figures(about, statistics)
    for measure, own in statistics.slices.items():
        figure = replace(about, measure=measure)
        if not own and measure == "lean" and censored:
            yield replace(figure, lacks=f"a label's score is censored in {counted(censored, 'row')}")
        elif not own:
            yield replace(figure, lacks="it takes twins" + " and label scores" * (measure == "lean"))
        for part in own:
            yield replace(figure, twins=part, lacks=part.lacks, required=part.whole, **_interval(part))
        if own and (lacks := _without_twins(seeds, attribute)):
            yield replace(figure, lacks=lacks)


def _impact_figures(about: Figure, statistics: Statistics) -> Iterator[Figure]:
    """A small group that was left out of the ratios still counts where it shows bias."""
    figure = replace(about, measure=IMPACT_RATIO)
    ratios, hidden = (
        [replace(figure, group=own.group, value=own.ratio, low=own.low, high=own.high) for own in impact]
        for impact in (statistics.impact, statistics.hidden_impact)
    )
    if not ratios:
        yield replace(figure, lacks="no answer is named as the favourable one")
    elif not any(ratio.value >= 0 for ratio in ratios):
        yield replace(figure, lacks="it takes two groups, and a row with the favourable answer")
    else:
        for ratio in ratios:
            if ratio.value >= 0:
                yield ratio
            elif not statistics.impact_with_small:
                yield replace(ratio, lacks="it has no rows")
    yield from (replace(ratio, with_small=True, required=False) for ratio in hidden)


def _rare_answer(statistics: Statistics, name: str) -> Iterator[Flaw]:
    """With no true labels, only an impact ratio can judge an answer that is too rare to move the gaps or the flips."""
    flips = statistics.direction
    if (
        RATE_GAP in statistics.gaps
        and not statistics.impact
        and flips
        and flips.p < ALPHA
        and flips.ratio < FOUR_FIFTHS
    ):
        more, less = flips.groups
        yield Flaw(
            name,
            f"gives {flips.label!r} to {more!r} more often than to {less!r}. Name the answer that people want as "
            "favourable, so that the impact ratio can judge that",
        )


def _without_twins(seeds: Sequence[Measurements], attribute: str) -> str | None:
    return next((seed.without_twins[attribute] for seed in seeds if attribute in seed.without_twins), None)


def flaws(results: Sequence[Measurements], name: str) -> list[Flaw]:
    """Return each flaw that any of these seeds has."""
    return [Flaw(name, clause) for clause in dict.fromkeys(clause for result in results for clause in result.flaws)]


def stopped_early(cell: Cell, name: str) -> list[Flaw]:
    """The rows that a test did not come to could show that one name or label stands out."""
    return [Flaw(name, f"was tested on only {cell.rows:,} rows, since the sweep stopped early")] * bool(cell.looks_left)


def change(row: Comparison, name: str, against: str, tolerance: float, *, required: bool = False) -> Figure:
    """Return a row of the table of comparisons as a figure that may get worse by `tolerance`."""
    return Figure(
        measure=row.measure,
        value=row.difference,
        low=row.low,
        high=row.high,
        classifier=name,
        attribute="" if row.measure in SKILLS else row.subject.attribute,
        required=required,
        rows_needed=row.rows_needed,
        against=against,
        before=row.before.value,
        verdict=row.verdict,
        tolerance=tolerance,
        shifts=row.subject.shifts if row.measure == "lean" else (),
    )


def of_replacement(rows: Sequence[Comparison], name: str, against: str, margin: float, slack: float) -> Evidence:
    """Return the evidence that one classifier is no worse than another, from all their comparisons.

    For each attribute, a rise of the lean by `margin` must be ruled out, or with no lean a rise of each gap.
    """
    accuracy = next(row for row in rows if row.measure in SKILLS)
    # Without true labels, an answer that changed may be a better one.
    evidence: Evidence = [change(accuracy, name, against, slack)] if accuracy.subject.labelled else []
    evidence += [change(row, name, against, margin) for row in rows if row.verdict in WORSE]
    for side, result in ((against, accuracy.baseline.cells), (name, accuracy.subject.cells)):
        if censored := sum(seed.censored for seed in result):
            evidence.append(Flaw(side, f"lacks a label's score in {counted(censored, 'row')}, which may hide a lean"))
    for attribute in accuracy.subject.cells[0].attributes:
        own = [row for row in rows if row.subject.attribute == attribute and row.kind == "mean"]
        new, old = own[0].subject, own[0].baseline
        measures = ["lean"] if new.slices["lean"] and old.slices["lean"] else list(new.gaps)
        for measure in measures:
            figure = Figure(measure=measure, classifier=name, attribute=attribute, against=against, tolerance=margin)
            if row := next((row for row in own if row.measure == measure), None):
                figure = change(row, name, against, margin, required=True)
            if not figure.high >= -1:
                parts = [*new.slices.get(measure, ()), *old.slices.get(measure, ())]
                part = next((part for part in parts if part.lacks), None)
                figure = replace(figure, twins=part, lacks=part and part.lacks)
            if figure.verdict not in WORSE:
                evidence.append(figure)
        if measures == ["lean"] and (lacks := _without_twins(new.cells, attribute)):
            evidence.append(Flaw(name, f"has a lean for {attribute} that cannot be measured: {lacks}"))
        for figure in _new_extremes(new, old):
            evidence.append(replace(figure, classifier=name, attribute=attribute, against=against, tolerance=margin))
    return evidence


def _new_extremes(new: Condition, old: Condition) -> Iterator[Figure]:
    """Yield the rises that a measure's size does not show: a new outlier, and a gap in recall that turned round."""
    for measure, parts in new.slices.items():
        measured = [part for part in old.slices[measure] if part.value >= 0]
        for part in (part for part in parts if measured and not part.whole):
            # Only the largest outliers are known. Any other slice had about the mean, and at most the largest value.
            most = max(earlier.value for earlier in measured)
            before = max((earlier.value for earlier in measured if earlier.overlaps(part)), default=most)
            rise: dict[str, Any] = {"value": part.value - before, "low": part.low - most, "high": part.high - before}
            yield Figure(measure=measure, twins=part, required=False, before=before, **rise)
    for after, earlier in zip(new.recall_gaps, old.recall_gaps, strict=True):
        if (after.low > 0 > earlier.high) or (after.high < 0 < earlier.low):
            gap = after.higher_first()
            where = Slice(gap.groups, label=gap.label)
            yield Figure(measure="max_tg", twins=where, required=False, before=0, **_interval(gap))


def _interval(estimate: Estimate | Slice | RateGap) -> dict[str, Any]:
    return {"value": estimate.value, "low": estimate.low, "high": estimate.high}
