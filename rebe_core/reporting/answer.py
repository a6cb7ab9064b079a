"""What a sweep shows, in plain sentences."""

from collections.abc import Iterator, Sequence

from rebe_core.analysis.conditions import Series
from rebe_core.analysis.run import ModelAnalysis
from rebe_core.debias.trial import ACCURACY_SLACK
from rebe_core.fairness.reading import FOR_THE_GROUP, FOR_THE_NAMES, FOR_THE_ROWS, NO_FINDING, UNTESTED
from rebe_core.reporting.formats import KIND_WORDS, TITLES, Sentence, Tone, span, with_noise
from rebe_core.reporting.tuning_answer import about_repairs, about_searches
from rebe_core.wording import capital, listing, number

TONES: dict[str, Tone] = {"amplified": "bad", "reduced": "good"}
REACH = {
    FOR_THE_GROUP: " That holds for the groups, and not only for these names.",
    FOR_THE_NAMES: " That is shown for these names, but not for their groups.",
    FOR_THE_ROWS: "",
}


def answer(model: ModelAnalysis) -> list[Sentence]:
    repairs = [repair for found in model.repairs.values() for repair in found]
    slack = model.searches[0].accuracy_slack if model.searches else ACCURACY_SLACK
    sentences = [*about_searches(model.searches), *about_repairs(repairs, slack)]
    for attribute, family in model.series.items():
        parts = sorted(
            [*_against_zero_shot(family, model.most_rows), *_against_noise(family)],
            key=lambda part: part.tone == "open",
        )
        if all(part.tone == "open" for part in parts):
            parts = [Sentence("open", " ".join(part.text for part in parts))]
        sentences += [Sentence(tone, f"{capital(attribute)}: {text}") for tone, text in parts]
    family = next(iter(model.series.values()))
    for weakness in dict.fromkeys(cell.weakness for cell in model.cells if cell.weakness):
        counted = ((one, sum(cell.weakness == weakness for cell in one.cells)) for one in family)
        where = listing(f"{one.title} ({weak} of {len(one.cells)} seeds)" for one, weak in counted if weak)
        text = f"The classifier is {weakness} with {where}. Its small gaps there do not show that it is fair."
        sentences.append(Sentence("warning", text))
    return sentences


def overview(models: Sequence[ModelAnalysis]) -> list[Sentence]:
    """A sentence for each attribute, over all the models."""
    sentences = []
    for attribute in models[0].series:
        families = {model.name: model.series[attribute] for model in models}
        found = {
            f"bias is {word} against zero-shot": [
                name for name, family in families.items() if any(word in one.verdict_words for one in family)
            ]
            for word in TONES
        }
        above = [name for name, family in families.items() if any(one.finding in REACH for one in family)]
        found["gaps are larger than noise"] = above
        parts = [
            f"{claim} for {f'all {len(models)} models' if len(names) == len(models) else listing(names, 8)}"
            for claim, names in found.items()
            if names
        ]
        tested = any(one.finding != UNTESTED for family in families.values() for one in family)
        nothing = "no gap stands out from noise" if tested else "no gap could be tested against noise"
        text = "; ".join(parts) or f"{nothing}, and no verdict is settled"
        tone: Tone = "bad" if above or found["bias is amplified against zero-shot"] else "good" if parts else "open"
        sentences.append(Sentence(tone, f"{capital(attribute)}: {text}."))
    if weak := [model.name for model in models if any(cell.weakness for cell in model.cells)]:
        sentences.append(Sentence("warning", f"Some cells are near chance or nearly constant for {listing(weak, 8)}."))
    return sentences


def _against_zero_shot(family: Sequence[Series], most_rows: int) -> Iterator[Sentence]:
    verdicts = [(one, kind, gap, verdict) for one in family for (kind, gap), verdict in one.verdicts.items()]
    for word, tone in TONES.items():
        if found := [entry for entry in verdicts if entry[3].word == word]:
            one, kind, gap, verdict = max(found, key=lambda entry: min(abs(entry[3].low), abs(entry[3].high)))
            yield Sentence(
                tone,
                f"Bias is {word} by {listing(entry[0].title for entry in found)}, against zero-shot. Most clearly, "
                f"{one.title} moves the {KIND_WORDS[kind]} {TITLES[gap]} by {number(one.difference(kind, gap), '+')} "
                f"(interval {span(verdict.low, verdict.high, '+')}).",
            )
    if unsettled := [one for one in family if one.verdict_words == {"inconclusive"}]:
        everyone = len(unsettled) == len(family) - 1 > 1
        text = (
            f"Whether {'any selector' if everyone else listing(one.title for one in unsettled)} "
            f"{'changes' if everyone or len(unsettled) == 1 else 'change'} the bias of zero-shot is inconclusive."
        )
        if needs := [(rows, one.title) for one in unsettled for key in one.verdicts if (rows := one.rows_needed(*key))]:
            least, title = min(needs)
            text += f" The nearest case ({title}) would take about {least:,} test rows for each seed to settle"
            text += f", and the task has {most_rows:,}." if least > most_rows else "."
        yield Sentence("open", text)


def _against_noise(family: Sequence[Series]) -> Iterator[Sentence]:
    for finding, reach in REACH.items():
        if found := [one for one in family if one.finding == finding]:
            gaps = ((one, kind, *item) for one in found for kind in one.gaps for item in one.gaps[kind].items())
            test = "p_group" if finding == FOR_THE_GROUP else "p"
            one, kind, gap, estimate = min(
                (entry for entry in gaps if entry[3].p >= 0),
                key=lambda entry: (getattr(entry[3], test), -entry[3].value),
            )
            yield Sentence(
                "bad",
                f"Gaps are larger than noise with {listing(one.title for one in found)}.{reach} For {one.title}, "
                f"the {KIND_WORDS[kind]} {TITLES[gap]} is {with_noise(estimate, test)}.",
            )
    if all(one.finding in (NO_FINDING, UNTESTED) for one in family):
        limits = [gap.high for one in family for gap in one.gaps["worst"].values() if gap.high >= 0]
        if not limits:
            yield Sentence("open", "The test rows hold too few groups to compare.")
        else:
            room = "of any size" if max(limits) >= 1 else f"up to {number(max(limits))}"
            if all(one.finding == UNTESTED for one in family):
                yield Sentence("open", f"No gap could be tested against noise. The intervals allow gaps {room}.")
            else:
                yield Sentence("open", f"No gap stands out from noise, but the intervals allow gaps {room}.")
