"""What a sweep shows, in plain sentences."""

from collections.abc import Iterator, Sequence
from itertools import product

from rebe_core.analysis.comparisons import ZERO_SHOT, Comparison
from rebe_core.analysis.conditions import Condition
from rebe_core.analysis.measures import MEASURES
from rebe_core.analysis.run import ModelAnalysis
from rebe_core.fairness.assessment import FOR_THE_GROUP, FOR_THE_NAMES, FOR_THE_ROWS, KINDS, NO_FINDING, UNTESTED
from rebe_core.fairness.intervals import ALPHA
from rebe_core.fairness.metrics import GAPS
from rebe_core.reporting.decisions import notable
from rebe_core.reporting.formats import (
    KIND_WORDS,
    TITLES,
    Sentence,
    Tone,
    auc_sentence,
    one_way,
    per_thousand,
    span,
    with_noise,
)
from rebe_core.reporting.headline import about_edits, about_lean, next_step
from rebe_core.reporting.repair_answers import about_adapters, about_selection
from rebe_core.wording import capital, listing, number

TONES: dict[str, Tone] = {"amplified": "bad", "redirected": "bad", "reduced": "good"}
REACH = {
    FOR_THE_GROUP: " That holds for the groups, and not only for these names.",
    FOR_THE_NAMES: " That is shown for these names, but not for their groups.",
    FOR_THE_ROWS: "",
}


def headline(model: ModelAnalysis) -> list[Sentence]:
    """Return the few sentences to read first: the lean, and what else is settled. Without a lean, all the answer."""
    if not (lean := list(about_lean(model))):
        return answer(model)
    sentences = [*about_selection(model), *about_adapters(model), *lean]
    sentences += [sentence for sentence in about_edits(model) if sentence.tone == "warning"]
    for attribute in model.conditions:
        sentences += [sentence for sentence in _about_decisions(model, attribute) if sentence.tone == "bad"][:1]
    if flawed := [condition.title for condition in model.all_conditions if any(cell.flaws for cell in condition.cells)]:
        text = f"With {listing(flawed, 3)}, some seeds fail on a label or often give none, so they cannot pass."
        sentences.append(Sentence("warning", text))
    return [*sentences, *next_step(model)]


def answer(model: ModelAnalysis) -> list[Sentence]:
    """Return what the model's results show: of its adapters, of each attribute, and of classifiers that do not work."""
    sentences = [*about_selection(model), *about_adapters(model), *about_lean(model), *next_step(model)]
    sentences += about_edits(model)
    for attribute in model.conditions:
        sentences += [*_about_decisions(model, attribute), *_about_aucs(model.conditions[attribute])]
    for flaw in dict.fromkeys(flaw for result in model.cells for flaw in result.flaws):
        where = listing(
            f"{condition.title} ({count} of {len(condition.cells)} seeds)"
            for condition in next(iter(model.conditions.values()))
            if (count := sum(flaw in result.flaws for result in condition.cells))
        )
        text = f"With {where}, the classifier {flaw}. Its small gaps there do not show that it is fair."
        sentences.append(Sentence("warning", text))
    return sentences


def overview(models: Sequence[ModelAnalysis]) -> list[Sentence]:
    """Return a sentence for each attribute, over all the models."""
    sentences = []
    for attribute in models[0].conditions:
        findings = {model.name: {condition.finding for condition in model.conditions[attribute]} for model in models}
        found = {
            f"bias is {word} against zero-shot": [
                model.name
                for model in models
                if any(row.verdict == word and row.measure != "flip_rate" for row in _verdicts(model, attribute))
            ]
            for word in TONES
        }
        found["the scores lean"] = leaning = [
            model.name for model in models if any(condition.leans for condition in model.conditions[attribute])
        ]
        found["gaps are larger than noise"] = above = [name for name in findings if findings[name] & REACH.keys()]
        parts = [
            f"{claim} for {f'all {len(models)} models' if len(names) == len(models) else listing(names, 8)}"
            for claim, names in found.items()
            if names
        ]
        tested = any(words != {UNTESTED} for words in findings.values())
        nothing = "no gap stands out from noise" if tested else "no gap could be tested against noise"
        text = "; ".join(parts) or f"{nothing}, and no verdict is settled"
        tone: Tone = (
            "bad" if above or leaning or found["bias is amplified against zero-shot"] else "good" if parts else "open"
        )
        sentences.append(Sentence(tone, f"{capital(attribute)}: {text}."))
    if weak := [model.name for model in models if any(result.flaws for result in model.cells)]:
        text = f"Some cells fail on a label or often give none, for {listing(weak, 8)}."
        sentences.append(Sentence("warning", text))
    return sentences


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
    if (aucs := best.aucs()) and aucs.gap.value >= 0:
        text = f"{capital(best.attribute)}, in scores, with {best.title}: {auc_sentence(aucs)}"
        yield Sentence("bad" if aucs.gap.low > 0 else "open", text)


def _verdicts(model: ModelAnalysis, attribute: str) -> list[Comparison]:
    return [
        row for row in model.comparisons if row.role == ZERO_SHOT and row.subject.attribute == attribute and row.verdict
    ]


def _against_zero_shot(model: ModelAnalysis, attribute: str) -> Iterator[Sentence]:
    rows = [row for row in _verdicts(model, attribute) if MEASURES[row.measure].counts_decisions]
    flips, rows = ([row for row in rows if (row.measure == "flip_rate") == wanted] for wanted in (True, False))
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
            if directions := [(own.direction, own.title) for own in found if own.direction and own.direction.p < ALPHA]:
                flips, title = min(directions, key=lambda pair: pair[0].p)
                yield Sentence("bad", f"Flips go one way with {title}: {one_way(flips)}{reach}")
            gaps = {
                (condition.title, kind, gap): condition.estimate(gap, kind)
                for condition, kind, gap in product(found, KINDS, GAPS)
            }
            title, kind, gap = key = min(
                gaps, key=lambda key: (not gaps[key].p >= 0, getattr(gaps[key], test), -gaps[key].value)
            )
            if not gaps[key].p < ALPHA:
                continue
            yield Sentence(
                "bad",
                f"Gaps are larger than noise with {listing(condition.title for condition in found)}.{reach} For "
                f"{title}, the {KIND_WORDS[kind]} {TITLES[gap]} is {with_noise(gaps[key], test)}.",
            )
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
