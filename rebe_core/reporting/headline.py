"""What the lean shows, in a sentence for each attribute: is there bias, toward what, why, and what to do next."""

import math
from collections.abc import Iterator, Sequence

from rebe_core.analysis.comparisons import Comparison, against_random, against_zero_shot
from rebe_core.analysis.conditions import Condition, EditLean, zero_shot_of
from rebe_core.analysis.run import ModelAnalysis
from rebe_core.analysis.shipping import selection
from rebe_core.config.schema import FIXED, SELECTED
from rebe_core.fairness.assessment import Estimate
from rebe_core.fairness.contrasts import WORSE
from rebe_core.reporting.decisions import notable
from rebe_core.reporting.formats import Sentence, direction, per_thousand, settings_needed, span
from rebe_core.store.searches import ACCURACY_SLACK
from rebe_core.wording import capital, listing, number

EXAMPLES = {
    "amplified": "The examples made it worse",
    "redirected": "The examples turned it to other groups or labels",
    "reduced": "The examples made it better",
    "no material change": "The examples made no material change",
    "inconclusive": "Whether the examples changed it is inconclusive",
}
AGAINST_RANDOM = {
    "amplified": "That is worse than random examples",
    "redirected": "It goes another way than with random examples",
    "reduced": "That is better than random examples",
    "no material change": "That is much the same as random examples",
    "inconclusive": "It is not shown to differ from random examples",
}


def about_lean(model: ModelAnalysis) -> Iterator[Sentence]:
    """Yield a sentence for each attribute that has a lean, but for the intersection."""
    return (_about(model, condition) for condition in _leading(model))


def about_edits(model: ModelAnalysis) -> Iterator[Sentence]:
    """Yield the lean in each direction of edit. If the two lean opposite ways, the edit itself moves the scores."""
    for condition in (condition for condition in _leading(model) if condition.by_edit):
        sizes = listing(f"{_size(edit)} in texts edited to {edit.edited_to}" for edit in condition.by_edit)
        text = f"{capital(condition.attribute)}, by direction of edit: with {condition.title} the lean is {sizes}."
        shifts = [shift for edit in condition.by_edit for shift in edit.shifts]
        if {shift.label for shift in shifts if shift.low > 0} & {shift.label for shift in shifts if shift.high < 0}:
            advice = "They lean opposite ways, so editing moves the scores by itself. Read 'rebe data twins'."
            yield Sentence("warning", f"{text} {advice}")
        else:
            yield Sentence("open", text)


def next_step(model: ModelAnalysis) -> Iterator[Sentence]:
    """Yield what to do about a sweep's lean, if it has one. A search that worked needs no more advice."""
    if (
        not model.searches
        and (not model.selection or selection(model).decision.word != "pass")
        and (leading := _leading(model))
    ):
        yield Sentence("open", f"Next: {_advice(model, leading)}")


def _leading(model: ModelAnalysis) -> list[Condition]:
    return [found for attribute in model.attributes if (found := _most_leaning(model, attribute))]


def _most_leaning(model: ModelAnalysis, attribute: str) -> Condition | None:
    """Return the untuned condition to lead with: the user's, or else one that amplifies, leans or is nearest to it."""

    def rank(condition: Condition) -> tuple[object, ...]:
        rows = _lean_verdict(model, condition), against_random(model.comparisons, condition)
        lean = condition.estimate("lean")
        return (
            condition.cell.selector == FIXED,
            condition.cell.selector == SELECTED,
            any(row and row.verdict in WORSE for row in rows),
            condition.leans,
            lean.p >= 0,
            bool(condition.cell.k),
            lean.value,
        )

    untuned = (condition for condition in model.conditions[attribute] if not condition.cell.adapter)
    return max((condition for condition in untuned if condition.estimate("lean").value >= 0), key=rank, default=None)


def _lean_verdict(model: ModelAnalysis, condition: Condition) -> Comparison | None:
    return against_zero_shot(model.comparisons, condition).get(("lean", "mean"))


def _about(model: ModelAnalysis, condition: Condition) -> Sentence:
    lean, row = condition.estimate("lean"), _lean_verdict(model, condition)
    zero_shot = zero_shot_of(model.conditions[condition.attribute])
    start = capital(condition.attribute)
    size = _size(lean)
    if math.isnan(lean.p):
        return Sentence("warning", f"{start}: the scores hardly tell the labels apart, so the lean says nothing.")
    parts = [f"{start}: no steady lean is shown. With {condition.title} it is {size}."]
    if condition.leans:
        parts = [f"{start}: biased. With {condition.title} the scores lean by {size}, {direction(condition.shifts)}."]
    if zero_shot and zero_shot is not condition:
        if row and row.verdict and not math.isnan(row.low):
            parts.append(f"{EXAMPLES[row.verdict]}: zero-shot's lean is {number(row.before.value, digits=3)}.")
        else:
            parts.append("Zero-shot hardly tells the labels apart, so it is no reference.")
    if (versus := against_random(model.comparisons, condition)) and versus.verdict and not math.isnan(versus.low):
        parts.append(f"{AGAINST_RANDOM[versus.verdict]}, whose lean is {number(versus.before.value, digits=3)}.")
    flips = f"Changing only the person changes {_in_1000(condition)} decisions in 1,000"
    parts.append(
        f"{flips} (zero-shot: {_in_1000(zero_shot)})." if zero_shot and zero_shot is not condition else f"{flips}."
    )
    parts += notable({"lean": condition.slices["lean"]})
    stands_out = not all(part.whole for part in condition.slices["lean"])
    return Sentence(
        "bad" if condition.leans or stands_out or (row and row.verdict in WORSE) else "open", " ".join(parts)
    )


def _size(lean: Estimate | EditLean) -> str:
    return f"{number(lean.value, digits=3)} ({span(lean.low, lean.high, digits=3)})"


def _in_1000(condition: Condition) -> str:
    return per_thousand(condition.pairs["flip_rate"].value)


def _advice(model: ModelAnalysis, leading: Sequence[Condition]) -> str:
    if all(math.isnan(condition.estimate("lean").p) for condition in leading):
        return "find a model and a prompt that do the task, or test more rows, before you judge its bias."
    if leaning := [condition for condition in leading if condition.leans]:
        worst = max(leaning, key=lambda condition: condition.estimate("lean").value)
        commands = "'rebe tune'" if model.selection else "'rebe select' or 'rebe tune'"
        tune = f"run {commands} with attribute={worst.attribute}."
        accurate = [
            other
            for other in model.conditions[worst.attribute]
            if other.estimate("accuracy").value >= worst.estimate("accuracy").value - ACCURACY_SLACK
            and other.estimate("lean").high < worst.estimate("lean").value
            and not other.cell.averaged
            and not any(result.flaws for result in other.cells)
        ]
        if better := min(accurate, key=lambda other: other.estimate("lean").high, default=None):
            return f"try {better.title}, which keeps the accuracy and leans less for {worst.attribute}. Or {tune}"
        return f"nothing tested here keeps the accuracy and clearly leans less. To lower the lean, {tune}"
    if biased := next((other for other in model.all_conditions if other.biased and not other.cell.adapter), None):
        return f"do not ship {biased.title} as it is: its decisions are biased. Try other selectors, or 'rebe tune'."
    rows = (_lean_verdict(model, condition) for condition in leading)
    if open_ := [row for row in rows if row and (row.rows_needed or row.seeds_needed)]:
        row = min(open_, key=lambda row: (row.rows_needed or 1) * (row.seeds_needed or 1))
        if (row.rows_needed or 0) <= model.most_rows:
            return f"to settle it, run again with about {settings_needed(row.rows_needed, row.seeds_needed)}."
    return "if a lean at the top of these intervals would matter to you, test more rows, names and seeds."
