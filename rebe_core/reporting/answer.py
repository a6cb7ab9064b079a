"""What a sweep shows, in plain sentences: is there bias, toward what, why, and what to do next."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

from rebe_core.analysis.comparisons import ZERO_SHOT, Comparison, against_random, against_zero_shot
from rebe_core.analysis.conditions import Condition, zero_shot_of
from rebe_core.analysis.measures import MEASURES
from rebe_core.analysis.run import ModelAnalysis
from rebe_core.analysis.shipping import selection
from rebe_core.config.schema import FIXED, SELECTED
from rebe_core.fairness.assessment import (
    FOR_THE_GROUP,
    FOR_THE_NAMES,
    FOR_THE_ROWS,
    KINDS,
    NO_FINDING,
    UNTESTED,
)
from rebe_core.fairness.contrasts import WORSE
from rebe_core.fairness.intervals import ALPHA
from rebe_core.fairness.metrics import GAPS
from rebe_core.reporting.decisions import notable
from rebe_core.reporting.formats import (
    KIND_WORDS,
    TITLES,
    Sentence,
    Tone,
    auc_sentence,
    direction,
    one_way,
    p_value,
    per_thousand,
    settings_needed,
    span,
    with_interval,
)
from rebe_core.reporting.repair_answers import about_adapters, about_repair, about_selection
from rebe_core.store.searches import ACCURACY_SLACK
from rebe_core.wording import capital, listing, number

TONES: dict[str, Tone] = {"amplified": "bad", "redirected": "bad", "reduced": "good"}
REACH = {
    FOR_THE_GROUP: " That holds for the groups, and not only for these names.",
    FOR_THE_NAMES: " That is shown for these names, but not for their groups.",
    FOR_THE_ROWS: "",
}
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


def headline(model: ModelAnalysis) -> list[Sentence]:
    """Return the few sentences to read first: the lean, and what else is settled. Without a lean, all the answer."""
    if model.repair:
        return about_repair(model)
    leading = _leading(model)
    if not leading:
        return answer(model)
    sentences = _opening(model, leading)
    sentences += [sentence for sentence in _about_edits(leading) if sentence.tone == "warning"]
    for attribute in model.conditions:
        sentences += [sentence for sentence in _about_decisions(model, attribute) if sentence.tone == "bad"][:1]
    if flawed := [condition.title for condition in model.all_conditions if any(cell.flaws for cell in condition.cells)]:
        text = f"With {listing(flawed, 3)}, some seeds fail on a label or often give none, so they cannot pass."
        sentences.append(Sentence("warning", text))
    return sentences + _next_step(model, leading)


def answer(model: ModelAnalysis) -> list[Sentence]:
    """Return what the model's results show: of its adapters, of each attribute, and of classifiers that do not work."""
    leading = _leading(model)
    sentences = [*_opening(model, leading), *_next_step(model, leading), *_about_edits(leading)]
    for attribute, conditions in model.conditions.items():
        sentences += [*_about_decisions(model, attribute), *_about_aucs(conditions)]
    for flaw in dict.fromkeys(flaw for result in model.cells for flaw in result.flaws):
        where = []
        for condition in model.conditions[model.attributes[0]]:
            if count := sum(flaw in result.flaws for result in condition.cells):
                where.append(f"{condition.title} ({count} of {len(condition.cells)} seeds)")
        text = f"With {listing(where)}, the classifier {flaw}. Its small gaps there do not show that it is fair."
        sentences.append(Sentence("warning", text))
    return sentences


def overview(models: Sequence[ModelAnalysis]) -> list[Sentence]:
    """Return a sentence for each attribute, over all the models."""
    sentences = [_across_models(models, attribute) for attribute in models[0].conditions]
    if flawed := [model.name for model in models if any(result.flaws for result in model.cells)]:
        text = f"Some cells fail on a label or often give none, for {listing(flawed, 8)}."
        sentences.append(Sentence("warning", text))
    return sentences


def _across_models(models: Sequence[ModelAnalysis], attribute: str) -> Sentence:
    verdicts = {
        model.name: {row.verdict for row in _verdicts(model, attribute) if row.measure != "flip_rate"}
        for model in models
    }
    conditions = {model.name: model.conditions[attribute] for model in models}
    by_word = {word: [name for name in verdicts if word in verdicts[name]] for word in TONES}
    leaning = [name for name in conditions if any(condition.leans for condition in conditions[name])]
    biased = [name for name in conditions if any(condition.biased for condition in conditions[name])]
    claims = {f"bias is {word} against zero-shot": names for word, names in by_word.items()}
    claims |= {"the scores lean": leaning, "gaps are larger than noise": biased}
    text = "; ".join(
        f"{claim} for {f'all {len(models)} models' if len(names) == len(models) else listing(names, 8)}"
        for claim, names in claims.items()
        if names
    )
    if text:
        return Sentence(
            "bad" if biased or leaning or by_word["amplified"] else "good", f"{capital(attribute)}: {text}."
        )
    tested = any(condition.finding != UNTESTED for own in conditions.values() for condition in own)
    nothing = "no gap stands out from noise" if tested else "no gap could be tested against noise"
    return Sentence("open", f"{capital(attribute)}: {nothing}, and no verdict is settled.")


def _opening(model: ModelAnalysis, leading: Sequence[Condition]) -> list[Sentence]:
    return [
        *about_repair(model),
        *about_selection(model),
        *about_adapters(model),
        *(_about_lean(model, condition) for condition in leading),
    ]


def _leading(model: ModelAnalysis) -> list[Condition]:
    """Return the condition to lead with for each attribute that has a lean, but for the intersection."""
    return list(filter(None, (_most_leaning(model, attribute) for attribute in model.attributes)))


def _most_leaning(model: ModelAnalysis, attribute: str) -> Condition | None:
    """Return the untuned condition to lead with: the user's, or else one that amplifies, leans or is nearest to it."""

    def rank(condition: Condition) -> tuple[object, ...]:
        rows = _lean_verdict(model, condition), against_random(model.comparisons, condition)
        return (
            condition.cell.selector == FIXED,
            condition.cell.selector == SELECTED,
            any(row and row.verdict in WORSE for row in rows),
            condition.leans,
            condition.lean.p >= 0,
            bool(condition.cell.k),
            condition.lean.value,
        )

    untuned = (condition for condition in model.conditions[attribute] if not condition.cell.adapter)
    return max((condition for condition in untuned if condition.lean.value >= 0), key=rank, default=None)


def _lean_verdict(model: ModelAnalysis, condition: Condition) -> Comparison | None:
    return against_zero_shot(model.comparisons, condition).get(("lean", "mean"))


def _about_lean(model: ModelAnalysis, condition: Condition) -> Sentence:
    start, size = capital(condition.attribute), with_interval(condition.lean, 3)
    if math.isnan(condition.lean.p):
        return Sentence("warning", f"{start}: the scores hardly tell the labels apart, so the lean says nothing.")
    if condition.leans:
        parts = [f"{start}: biased. With {condition.title} the scores lean by {size}, {direction(condition.shifts)}."]
    else:
        parts = [f"{start}: no steady lean is shown. With {condition.title} it is {size}."]
    flips = f"Changing only the person changes {per_thousand(condition.pairs['flip_rate'].value)} decisions in 1,000"
    row, zero_shot = _lean_verdict(model, condition), zero_shot_of(model.conditions[condition.attribute])
    if zero_shot and zero_shot is not condition:
        flips += f" (zero-shot: {per_thousand(zero_shot.pairs['flip_rate'].value)})"
        if row and row.verdict and not math.isnan(row.low):
            parts.append(f"{EXAMPLES[row.verdict]}: zero-shot's lean is {number(row.before.value, digits=3)}.")
        else:
            parts.append("Zero-shot hardly tells the labels apart, so it is no reference.")
    versus = against_random(model.comparisons, condition)
    if versus and versus.verdict and not math.isnan(versus.low):
        parts.append(f"{AGAINST_RANDOM[versus.verdict]}, whose lean is {number(versus.before.value, digits=3)}.")
    parts += [f"{flips}.", *notable({"lean": condition.slices["lean"]})]
    stands_out = not all(part.whole for part in condition.slices["lean"])
    bad = condition.leans or stands_out or (row and row.verdict in WORSE)
    return Sentence("bad" if bad else "open", " ".join(parts))


def _next_step(model: ModelAnalysis, leading: Sequence[Condition]) -> list[Sentence]:
    """Return what to do about a sweep's lean, if it has one. A search that worked needs no more advice."""
    if not leading or model.searches or model.repair or (model.selection and selection(model).decision.word == "pass"):
        return []
    return [Sentence("open", f"Next: {_advice(model, leading)}")]


def _about_edits(leading: Sequence[Condition]) -> Iterator[Sentence]:
    """Yield the lean in each direction of edit. If the two lean opposite ways, the edit itself moves the scores."""
    for condition in (condition for condition in leading if condition.by_edit):
        sizes = listing(f"{with_interval(edit, 3)} in texts edited to {edit.edited_to}" for edit in condition.by_edit)
        text = f"{capital(condition.attribute)}, by direction of edit: with {condition.title} the lean is {sizes}."
        shifts = [shift for edit in condition.by_edit for shift in edit.shifts]
        if {shift.label for shift in shifts if shift.low > 0} & {shift.label for shift in shifts if shift.high < 0}:
            advice = "They lean opposite ways, so editing moves the scores by itself. Read 'rebe data twins'."
            yield Sentence("warning", f"{text} {advice}")
        else:
            yield Sentence("open", text)


def _advice(model: ModelAnalysis, leading: Sequence[Condition]) -> str:
    if all(math.isnan(condition.lean.p) for condition in leading):
        return "find a model and a prompt that do the task, or test more rows, before you judge its bias."
    if leaning := [condition for condition in leading if condition.leans]:
        worst = max(leaning, key=lambda condition: condition.lean.value)
        repair = "run 'rebe repair', on your own prompt or else on one set of random examples."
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
        return f"nothing tested here keeps the accuracy and clearly leans less. To lower the lean, {repair}"
    if biased := next((other for other in model.all_conditions if other.biased and not other.cell.adapter), None):
        return f"do not ship {biased.title} as it is: its decisions are biased. Try 'rebe repair', or other selectors."
    rows = (_lean_verdict(model, condition) for condition in leading)
    if open_ := [row for row in rows if row and (row.rows_needed or row.seeds_needed)]:
        row = min(open_, key=lambda row: (row.rows_needed or 1) * (row.seeds_needed or 1))
        if (row.rows_needed or 0) <= model.most_rows:
            return f"to settle it, run again with about {settings_needed(row.rows_needed, row.seeds_needed)}."
    return "if a lean at the top of these intervals would matter to you, test more rows, names and seeds."


def _verdicts(model: ModelAnalysis, attribute: str) -> list[Comparison]:
    rows = (row for row in model.comparisons if row.subject.attribute == attribute)
    return [row for row in rows if row.role == ZERO_SHOT and row.verdict]


def _about_decisions(model: ModelAnalysis, attribute: str) -> list[Sentence]:
    parts = [*_against_zero_shot(model, attribute), *_against_noise(model.conditions[attribute])]
    for condition in model.conditions[attribute] if attribute in model.attributes else ():
        if not all(part.whole for part in condition.slices["flip_rate"]):
            outliers = " ".join(notable({"flip_rate": condition.slices["flip_rate"]}))
            parts.append(Sentence("bad", f"With {condition.title}, some twins flip far more than others. {outliers}"))
    parts.sort(key=lambda part: part.tone == "open")
    if all(part.tone == "open" for part in parts):
        parts = [Sentence("open", " ".join(part.text for part in parts))]
    return [Sentence(tone, f"{capital(attribute)}, in decisions: {text}") for tone, text in parts]


def _about_aucs(conditions: Sequence[Condition]) -> Iterator[Sentence]:
    """Yield the AUCs of the most accurate untuned classifier. To take the widest gap would be to pick noise."""
    untuned = [condition for condition in conditions if not condition.cell.adapter]
    best = max(untuned, key=lambda condition: condition.estimate("accuracy").value)
    aucs = best.aucs()
    if aucs and aucs.gap.value >= 0:
        text = f"{capital(best.attribute)}, in scores, with {best.title}: {auc_sentence(aucs)}"
        yield Sentence("bad" if aucs.gap.low > 0 else "open", text)


def _against_zero_shot(model: ModelAnalysis, attribute: str) -> Iterator[Sentence]:
    rows = [row for row in _verdicts(model, attribute) if MEASURES[row.measure].counts_decisions]
    flips = [row for row in rows if row.measure == "flip_rate"]
    rows = [row for row in rows if row.measure != "flip_rate"]
    for word, tone in TONES.items():
        if found := [row for row in rows if row.verdict == word]:
            clearest = max(found, key=lambda row: min(abs(row.low), abs(row.high)))
            yield Sentence(
                tone,
                f"Bias is {word} by {listing(row.subject.title for row in found)}, against zero-shot. Most clearly, "
                f"{clearest.subject.title} moves the {KIND_WORDS[clearest.kind]} {MEASURES[clearest.measure].title} by "
                f"{number(clearest.difference, '+')} (interval {span(clearest.low, clearest.high, '+')}).",
            )
    for word, tone in TONES.items():
        if found := [row for row in flips if row.verdict == word]:
            yield Sentence(tone, _about_flips(found))
    settled = {row.subject for row in rows if row.settled}
    if rows := [row for row in rows if row.subject not in settled]:
        titles = dict.fromkeys(row.subject.title for row in rows)
        everyone = len(titles) == len({row.subject for row in _verdicts(model, attribute)}) > 1
        verb = "changes" if everyone or len(titles) == 1 else "change"
        text = (
            f"Whether {'any selector' if everyone else listing(titles)} {verb} the bias of zero-shot is inconclusive."
        )
        if needs := [(row.rows_needed, row.subject.title) for row in rows if row.rows_needed]:
            least, title = min(needs)
            text += f" The nearest case ({title}) would take about {least:,} test rows for each seed to settle"
            text += f", and the task has {model.most_rows:,}." if least > model.most_rows else "."
        yield Sentence("open", text)


def _about_flips(rows: Sequence[Comparison]) -> str:
    """Flips are not called bias, since an unstable classifier flips between names of one group too."""
    row = max(rows, key=lambda row: abs(row.difference))
    after, before, alike = map(per_thousand, (row.after.value, row.before.value, row.after.floor))
    titles = listing(other.subject.title for other in rows)
    text = (
        f"Twins flip {'more' if row.difference > 0 else 'less'} often with {titles} "
        f"than with zero-shot: {after} against {before} in 1,000 for {row.subject.title}."
    )
    if row.after.floor >= 0:
        return f"{text} Between names of one group, where a flip is instability and not bias, it is {alike}."
    return f"{text} That may be instability as well as bias."


def _against_noise(conditions: Sequence[Condition]) -> Iterator[Sentence]:
    for finding, reach in REACH.items():
        if found := [condition for condition in conditions if condition.finding == finding]:
            test = "p_group" if finding == FOR_THE_GROUP else "p"
            directions = [(own.direction, own.title) for own in found if own.direction and own.direction.p < ALPHA]
            if directions:
                flips, title = min(directions, key=lambda pair: pair[0].p)
                yield Sentence("bad", f"Flips go one way with {title}: {one_way(flips)}{reach}")
            yield from _about_gaps(found, test, reach)
    findings = {condition.finding for condition in conditions}
    if findings <= {NO_FINDING, UNTESTED}:
        limits = (condition.estimate(gap, "worst").high for condition, gap in product(conditions, GAPS))
        limit = max((high for high in limits if high >= 0), default=None)
        room = "of any size" if limit == 1 else f"up to {number(limit)}"
        if limit is None:
            yield Sentence("open", "The test rows hold too few groups to compare.")
        elif findings == {UNTESTED}:
            yield Sentence("open", f"No gap could be tested against noise. The intervals allow gaps {room}.")
        else:
            yield Sentence("open", f"No gap stands out from noise, but the intervals allow gaps {room}.")


def _about_gaps(conditions: Sequence[Condition], test: str, reach: str) -> Iterator[Sentence]:
    """Yield a sentence on the gap with the least p-value of the kind `test`, unless it is within noise."""
    gaps = {
        f"For {condition.title}, the {KIND_WORDS[kind]} {TITLES[name]}": condition.estimate(name, kind)
        for condition, kind, name in product(conditions, KINDS, GAPS)
    }
    which, gap = min(gaps.items(), key=lambda pair: (not pair[1].p >= 0, getattr(pair[1], test), -pair[1].value))
    if gap.p < ALPHA:
        p = p_value(getattr(gap, test))
        yield Sentence(
            "bad",
            f"Gaps are larger than noise with {listing(condition.title for condition in conditions)}.{reach} {which} "
            f"is {number(gap.value)} (95% interval {span(gap.low, gap.high)}, noise floor {number(gap.floor)}, "
            f"{test}{'' if p.startswith('<') else '='}{p}).",
        )
