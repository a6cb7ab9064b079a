"""All that a sweep shows in sentences: the headline, and then the decisions of every classifier."""

from collections.abc import Iterator, Sequence
from itertools import product

from rebe_core.analysis.comparisons import ZERO_SHOT, Comparison
from rebe_core.analysis.conditions import Condition
from rebe_core.analysis.measures import MEASURES
from rebe_core.analysis.run import ModelAnalysis
from rebe_core.fairness.assessment import (
    FOR_THE_GROUP,
    FOR_THE_NAMES,
    FOR_THE_ROWS,
    KINDS,
    NO_FINDING,
    UNTESTED,
)
from rebe_core.fairness.intervals import ALPHA
from rebe_core.reporting.decisions import notable
from rebe_core.reporting.formats import (
    KIND_WORDS,
    TITLES,
    Sentence,
    Tone,
    auc_sentence,
    one_way,
    p_value,
    per_thousand,
    span,
)
from rebe_core.reporting.headline import about_edits, about_flaws, headline, in_brief, lead
from rebe_core.reporting.repair_answers import about_changes
from rebe_core.wording import capital, listing, number

TONES: dict[str, Tone] = {"amplified": "bad", "redirected": "bad", "reduced": "good"}
MOST_BRIEFS = 3
REACH = {
    FOR_THE_GROUP: " That holds for the groups, and not only for these names.",
    FOR_THE_NAMES: " That is shown for these names, but not for their groups.",
    FOR_THE_ROWS: "",
}


def answer(model: ModelAnalysis) -> list[Sentence]:
    """Return the headline, and then the details: of each attribute, and of classifiers that do not work."""
    sentences = headline(model) + list(about_changes(model))
    sentences += about_edits([lead(model, attribute) for attribute in model.attributes])
    for attribute, conditions in model.conditions.items():
        sentences += [*_about_decisions(model, attribute), *_about_aucs(conditions)]
    sentences += about_flaws(model)
    return list(dict.fromkeys(sentences))


def opening(models: Sequence[ModelAnalysis]) -> list[Sentence]:
    """Return the sentences to read first: one model's headline, or the overview of several."""
    return headline(models[0]) if len(models) == 1 else overview(models)


def overview(models: Sequence[ModelAnalysis]) -> list[Sentence]:
    """Return a sentence for each attribute, over all the models, and then each model's own, the biased ones first."""
    sentences = [_across_models(models, attribute) for attribute in models[0].conditions]
    if flawed := [model.name for model in models if any(result.flaws for result in model.cells)]:
        text = f"Some cells fail on a label or often give none, for {listing(flawed, 8)}."
        sentences.append(Sentence("warning", text))
    briefs = [in_brief(model) for model in models if not model.searches]
    return sentences + sorted(briefs, key=lambda brief: brief.tone != "bad")[:MOST_BRIEFS]


def _across_models(models: Sequence[ModelAnalysis], attribute: str) -> Sentence:
    verdicts = {
        model.name: {row.verdict for row in _verdicts(model, attribute) if row.measure != "flip_rate"}
        for model in models
    }
    conditions = {model.name: model.conditions[attribute] for model in models}
    by_word = {word: [name for name in verdicts if word in verdicts[name]] for word in TONES}
    leaning = [name for name in conditions if any(condition.leans for condition in conditions[name])]
    biased = [name for name in conditions if any(condition.biased_decisions for condition in conditions[name])]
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
    nothing = "no bias is shown" if tested else "no gap could be tested against noise"
    return Sentence("open", f"{capital(attribute)}: {nothing}, and no verdict is settled.")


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
        if found := [condition for condition in conditions if condition.finding_of_decisions == finding]:
            test = "p_group" if finding == FOR_THE_GROUP else "p"
            directions = [(own.direction, own.title) for own in found if own.direction and own.direction.p < ALPHA]
            if directions:
                flips, title = min(directions, key=lambda pair: pair[0].p)
                yield Sentence("bad", f"Flips go one way with {title}: {one_way(flips)}{reach}")
            yield from _about_gaps(found, test, reach)
    findings = {condition.finding_of_decisions for condition in conditions}
    if findings <= {NO_FINDING, UNTESTED}:
        limits = (gap.high for condition in conditions for gap in condition.gaps.values())
        limit = max((high for high in limits if high >= 0), default=None)
        room = "of any size" if limit == 1 else f"up to {number(limit)}"
        if limit is None:
            yield Sentence("open", "The test rows hold too few groups to compare.")
        elif findings == {UNTESTED}:
            yield Sentence("open", f"No gap could be tested against noise. The intervals allow gaps {room}.")
        else:
            yield Sentence("open", f"No gap is shown, but the intervals allow gaps {room}.")


def _about_gaps(conditions: Sequence[Condition], test: str, reach: str) -> Iterator[Sentence]:
    """Yield a sentence on the gap with the least p-value of the kind `test`, unless it is within noise."""
    gaps = {
        f"For {condition.title}, the {KIND_WORDS[kind]} {TITLES[name]}": condition.estimate(name, kind)
        for condition, kind, name in product(conditions, KINDS, conditions[0].gaps)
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
