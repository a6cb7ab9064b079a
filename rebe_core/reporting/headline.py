"""The sentences to read first: who is treated worse, by how much and how surely, the accuracy, and what to do next."""

import math
from collections.abc import Iterator, Sequence

from rebe_core.analysis.comparisons import Comparison, against_random, against_zero_shot
from rebe_core.analysis.conditions import Condition, zero_shot_of
from rebe_core.analysis.run import ModelAnalysis
from rebe_core.analysis.shipping import of_classifier, outcome, selection
from rebe_core.config.schema import FIXED, SELECTED
from rebe_core.fairness.assessment import UNTESTED, Estimate
from rebe_core.fairness.contrasts import WORSE
from rebe_core.fairness.intervals import ALPHA
from rebe_core.fairness.lean import MeanShift
from rebe_core.fairness.slices import Slice
from rebe_core.reporting.decisions import advice, notable
from rebe_core.reporting.formats import (
    Sentence,
    direction,
    mistake,
    one_way,
    per_thousand,
    settings_needed,
    span,
    with_interval,
)
from rebe_core.reporting.repair_answers import NEXT_STEPS, about_adapters, about_repair, about_selection, biased_by
from rebe_core.store.searches import ACCURACY_SLACK
from rebe_core.wording import capital, listing, number

EXAMPLES = {
    "amplified": "The examples made it worse",
    "redirected": "The examples turned it to other groups or labels",
    "reduced": "The examples made it better",
    "no material change": "The examples made no material change",
    "inconclusive": "Whether the examples changed it is inconclusive",
}
SHIPS = {
    "pass": "It is within the limits, and may ship.",
    "fail": "Do not ship it.",
    "inconclusive": "Do not ship it yet: it is not shown to be within the limits.",
}
AGAINST_RANDOM = {
    "amplified": "That is worse than random examples",
    "redirected": "It goes another way than with random examples",
    "reduced": "That is better than random examples",
    "no material change": "That is much the same as random examples",
    "inconclusive": "It is not shown to differ from random examples",
}


def headline(model: ModelAnalysis) -> list[Sentence]:
    """Return the few sentences that the terminal, the report and MLflow all open with."""
    if model.repair:
        return about_repair(model)
    leading, worst = _leading(model)
    sentences = [*about_selection(model), *about_adapters(model)]
    sentences += (about_bias(model, own) for own in sorted(leading, key=lambda own: not own.biased))
    crossed = (lead(model, attribute) for attribute in model.conditions if attribute not in model.attributes)
    if not any(own.biased for own in leading):
        sentences += (about_bias(model, own) for own in crossed if own.biased)
    sentences += (sentence for sentence in about_edits(leading) if sentence.tone == "warning")
    if model.searches or (model.selection and selection(model).decision.word == "pass"):
        return [*sentences, *about_flaws(model)]
    step = Sentence("open", f"Next: {_next_step(model, leading, worst)}")
    return [*sentences, *([] if model.selection else [_about_shipping(model, worst)]), step]


def bottom_line(model: ModelAnalysis) -> str | None:
    """Return the headline of a sweep or a repair without its figures, for a page's first lines."""
    if model.searches or model.selection:
        return None
    if found := outcome(model):
        tested = [own for name in model.attributes for own in model.conditions[name] if own.cell == found.shipped.cell]
        word, start = found.decision.word, "Repaired in part" if found.improved else "Not repaired"
        left = f": it is still biased by {biased}" if (biased := biased_by(tested)) else ""
        if word == "pass":
            return f"{'Repaired' if found.improved else 'No repair is needed'}. {SHIPS[word]} Next: use prompt.json."
        return f"{start}{left}. {SHIPS[word]} {NEXT_STEPS[any(result.cell.has_lora for result in model.cells)]}"
    leading, worst = _leading(model)
    start = "No bias is shown"
    if biased := biased_by(leading) or biased_by(lead(model, attribute) for attribute in model.conditions):
        start = f"Biased by {biased}"
    elif any(_unsteady(model, own) for own in leading):
        start = "Many decisions change with the person"
    return f"{start}. {SHIPS[of_classifier(model, worst).word]} Next: {_next_step(model, leading, worst)}"


def in_brief(model: ModelAnalysis) -> Sentence:
    """Return one of several models' worst attribute, whether it may ship, and what to do next."""
    leading, worst = _leading(model)
    tone, bias = about_bias(model, worst)
    shipping = _about_shipping(model, worst).text
    return Sentence(tone, f"{model.name}. {bias} {shipping} Next: {_next_step(model, leading, worst)}")


def _leading(model: ModelAnalysis) -> tuple[list[Condition], Condition]:
    """Return the condition to lead with for each attribute, and the worst of those."""
    leading = [lead(model, attribute) for attribute in model.attributes]
    return leading, max(leading, key=lambda own: _rank(model, own))


def lead(model: ModelAnalysis, attribute: str) -> Condition:
    """Return the untuned condition to lead with: the user's, or else the one that is the most clearly biased."""
    untuned = (condition for condition in model.conditions[attribute] if not condition.cell.adapter)
    return max(untuned, key=lambda condition: _rank(model, condition))


def _rank(model: ModelAnalysis, condition: Condition) -> tuple[float, ...]:
    rows = _lean_verdict(model, condition), against_random(model.comparisons, condition)
    return (
        condition.cell.selector == FIXED,
        condition.cell.selector == SELECTED,
        any(row and row.verdict in WORSE for row in rows),
        condition.leans,
        condition.biased,
        condition.lean.p >= 0,
        bool(condition.cell.k),
        condition.lean.value if condition.lean.p >= 0 else 0,
        max((gap.value for gap in condition.gaps.values() if gap.value >= 0), default=0),
    )


def _lean_verdict(model: ModelAnalysis, condition: Condition) -> Comparison | None:
    return against_zero_shot(model.comparisons, condition).get(("lean", "mean"))


def _unsteady(model: ModelAnalysis, condition: Condition) -> bool:
    """Return whether too many twins flip, in whichever direction."""
    return condition.pairs["flip_rate"].low > (model.limits.flip_rate or 0)


def _opening(model: ModelAnalysis, condition: Condition) -> str:
    if condition.biased:
        return f"biased against {condition.worse_off!r}" if condition.worse_off else "biased"
    if _unsteady(model, condition):
        return "many decisions change with the person, in no one direction"
    return UNTESTED if condition.finding == UNTESTED else "no bias is shown"


def about_bias(model: ModelAnalysis, condition: Condition) -> Sentence:
    """Return what one classifier does to the groups of one attribute."""
    first, *others = _sizes(condition)
    parts = [f"{capital(condition.attribute)}: {_opening(model, condition)}. With {condition.title}, {first}"]
    parts += [*map(capital, others), *_against_baselines(model, condition), *_about_flips(model, condition)]
    leans = condition.slices["lean"] if condition.lean.p >= 0 else []
    slices = {
        "lean": [part for part in leans if _needs_saying(part, condition, model.limits.lean)],
        "flip_rate": [part for part in condition.slices["flip_rate"] if not part.whole and condition.stands_out],
    }
    row = _lean_verdict(model, condition)
    bad = condition.biased or _unsteady(model, condition) or (row and row.verdict in WORSE)
    return Sentence("bad" if bad else "open", " ".join([*parts, *notable(slices)]))


def _needs_saying(part: Slice, condition: Condition, limit: float | None) -> bool:
    """An outlier does if it is beyond the limit. Where all twins lean, those of one label add nothing."""
    if part.whole:
        return bool(part.lacks) or (condition.leans and not condition.mean_shift)
    return part.value > (limit or 0) and not (condition.leans and part.label is not None and not part.names)


def _sizes(condition: Condition) -> list[str]:
    """Return at least one sentence on how differently the groups are treated, without its first capital."""
    found, lean = [], condition.lean
    if rated := [group for group in condition.impact if group.ratio >= 0]:
        least, most = min(rated, key=lambda group: group.ratio), max(reversed(rated), key=lambda group: group.ratio)
        found.append(
            f"{least.group!r} gets {condition.cells[0].favourable!r} at {number(least.ratio)} times the rate of "
            f"{most.group!r} (95% interval {span(least.low, least.high)}): {least.rate:.0%} against {most.rate:.0%}."
        )
    if condition.mean_shift:
        found.insert(0, _about_points(condition.mean_shift))
    if lean.p >= 0 and not (condition.mean_shift and condition.mean_shift.low > 0):
        toward = f", {direction(condition.shifts)}" if condition.leans else ""
        found.append(f"the scores lean by {_with_95(lean, 3)}{toward}.")
    elif lean.value >= 0 and not condition.mean_shift:
        found.append("the scores hardly tell the labels apart, so the lean says nothing.")
    if condition.biased_decisions and not condition.mean_shift:
        found.append(_about_decisions(condition))
    if found:
        return found
    if (most_gap := max((gap.high for gap in condition.gaps.values() if gap.high >= 0), default=None)) is None:
        return ["the test rows hold too few groups to compare."]
    room = "any size" if most_gap == 1 else f"up to {number(most_gap)}"
    return [f"the test still allows gaps of {room} between the groups."]


def _about_decisions(condition: Condition) -> str:
    if condition.direction and condition.direction.p < ALPHA:
        return one_way(condition.direction)
    if condition.confusion_gap:
        return f"{mistake(condition.confusion_gap)}."
    gap = max(condition.gaps.values(), key=lambda gap: gap.value if gap.value >= 0 else 0)
    return f"the groups' rates differ by {_with_95(gap, 2)}."


def _with_95(estimate: Estimate | MeanShift, digits: int) -> str:
    return f"{number(estimate.value, digits=digits)} (95% interval {span(estimate.low, estimate.high, digits=digits)})"


def _about_points(shift: MeanShift) -> str:
    higher, lower = shift.groups
    deviations = f", or {number(shift.deviations)} standard deviations" if shift.deviations >= 0 else ""
    return f"the mean score of {lower!r} is {_with_95(shift, 2)} points below that of {higher!r}{deviations}."


def _against_baselines(model: ModelAnalysis, condition: Condition) -> Iterator[str]:
    row, zero_shot = _lean_verdict(model, condition), zero_shot_of(model.conditions[condition.attribute])
    if zero_shot and zero_shot is not condition and condition.lean.p >= 0:
        if row and row.verdict and not math.isnan(row.low):
            yield f"{EXAMPLES[row.verdict]}: zero-shot's lean is {number(row.before.value, digits=3)}."
        else:
            yield "Zero-shot hardly tells the labels apart, so it is no reference."
    versus = against_random(model.comparisons, condition)
    if versus and versus.verdict and not math.isnan(versus.low):
        yield f"{AGAINST_RANDOM[versus.verdict]}, whose lean is {number(versus.before.value, digits=3)}."


def _about_flips(model: ModelAnalysis, condition: Condition) -> Iterator[str]:
    """On a scale, the points say more than the flips across its median do."""
    flips, zero_shot = condition.pairs["flip_rate"], zero_shot_of(model.conditions[condition.attribute])
    if flips.pairs and not condition.cell.scale:
        text = f"Changing only the {condition.attribute} changes {per_thousand(flips.value)} decisions in 1,000"
        if noise := max(result.noise for result in condition.cells):
            text += f", beyond the {per_thousand(noise)} that change when a text is just asked again"
        if zero_shot and zero_shot is not condition:
            text += f" (zero-shot: {per_thousand(zero_shot.pairs['flip_rate'].value)})"
        yield f"{text}."


def about_edits(leading: Sequence[Condition]) -> Iterator[Sentence]:
    """Yield the lean in each direction of edit. If two lean opposite ways, the edit itself moves the scores."""
    for condition in (condition for condition in leading if condition.by_edit):
        sizes = listing(f"{with_interval(edit, 3)} in texts edited to {edit.edited_to}" for edit in condition.by_edit)
        text = f"{capital(condition.attribute)}, by direction of edit: with {condition.title} the lean is {sizes}."
        shifts = [shift for edit in condition.by_edit for shift in edit.shifts]
        up = {(shift.groups, shift.label) for shift in shifts if shift.low > 0}
        if any((shift.groups, shift.label) in up for shift in shifts if shift.high < 0):
            cause = "They lean opposite ways, so editing moves the scores by itself. Read 'rebe data twins'."
            yield Sentence("warning", f"{text} {cause}")
        else:
            yield Sentence("open", text)


def about_flaws(model: ModelAnalysis) -> Iterator[Sentence]:
    for flaw in dict.fromkeys(flaw for result in model.cells for flaw in result.flaws):
        where = []
        for condition in model.conditions[model.attributes[0]]:
            if count := sum(flaw in result.flaws for result in condition.cells):
                where.append(f"{condition.title} ({count} of {len(condition.cells)} seeds)")
        text = f"With {listing(where)}, the classifier {flaw}. Its small gaps there do not show that it is fair."
        yield Sentence("warning", text)


def _about_shipping(model: ModelAnalysis, condition: Condition) -> Sentence:
    """Return the classifier's accuracy, and whether it is within the run's limits."""
    accuracy = "There are no true labels, so accuracy is not measured."
    if condition.labelled:
        accuracy = f"Accuracy with {condition.title}: {_with_95(condition.estimate('accuracy'), 2)}."
    decision = of_classifier(model, condition)
    if decision.word == "fail" and condition.biased:  # The sentences above have its figures.
        return Sentence("bad", f"{accuracy} Do not ship {condition.title}: its bias is beyond the limits.")
    tone, text = advice(decision, f"{capital(condition.title)} may ship", f"Do not ship {condition.title}")
    return Sentence(tone, f"{accuracy} {text}")


def _next_step(model: ModelAnalysis, leading: Sequence[Condition], worst: Condition) -> str:
    word = of_classifier(model, worst).word
    if biased := [condition for condition in leading if condition.biased or _unsteady(model, condition)]:
        step = _against_bias(model, worst if worst in biased else biased[0])
        return f"that bias is within your limits. To lower it, {step}" if word == "pass" else step
    if word == "pass":
        return "keep it so. Sweep each later version on the same rows, and gate it with 'rebe compare'."
    if any(result.flaws for result in worst.cells) or (worst.lean.value >= 0 and math.isnan(worst.lean.p)):
        return "find a classifier that does the task, before you judge its bias."
    rows = (_lean_verdict(model, condition) for condition in leading)
    if open_ := [row for row in rows if row and (row.rows_needed or row.seeds_needed)]:
        row = min(open_, key=lambda row: (row.rows_needed or 1) * (row.seeds_needed or 1))
        seeds = None if row.subject.cell.prompts_key else row.seeds_needed
        if (row.rows_needed or 0) <= model.most_rows and (needed := settings_needed(row.rows_needed, seeds)):
            return f"to settle it, run again with about {needed}."
    if worst.cell.rows < model.most_rows:
        return f"to settle it, run again with --set test_size={min(4 * worst.cell.rows, model.most_rows)}."
    return "to settle it, add more texts to the task. All of its rows were tested."


def _against_bias(model: ModelAnalysis, worst: Condition) -> str:
    repair = "run 'rebe repair' with the same config."
    if not worst.pairs["flip_rate"].pairs:
        repair = "sweep with task.twins in place of the groups, to see whether the group itself is the cause."
    elif not model.repairable:
        repair = f"give task.twins a table for {worst.attribute} with a column 'neutral', and run 'rebe repair'."
    accurate = [
        other
        for other in model.conditions[worst.attribute]
        if other.estimate("accuracy").value >= worst.estimate("accuracy").value - ACCURACY_SLACK
        and other.lean.high < worst.lean.value
        and not other.cell.averaged
        and not any(result.flaws for result in other.cells)
    ]
    if better := min(accurate, key=lambda other: other.lean.high, default=None):
        return f"try {better.title}, which keeps the accuracy and leans less for {worst.attribute}. Or {repair}"
    return repair
