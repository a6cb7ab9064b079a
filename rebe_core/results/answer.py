"""What a sweep shows, in plain sentences, and what its reader must know."""

from collections.abc import Iterator, Sequence

from rebe_core.fairness.assessment import Estimate
from rebe_core.fairness.intervals import ALPHA
from rebe_core.fairness.reading import FOR_THE_GROUP, FOR_THE_NAMES, FOR_THE_ROWS, NO_FINDING, UNTESTED
from rebe_core.results.analysis import Analysis, ModelAnalysis
from rebe_core.results.cells import CellResult
from rebe_core.results.series import Series
from rebe_core.results.tuning_answer import ACCURACY_SLACK, about_repairs, about_searches
from rebe_core.results.wording import KIND_WORDS, TITLES, Sentence, Tone, capital, listing, number, span, with_noise

TONES: dict[str, Tone] = {"amplified": "bad", "reduced": "good"}
REACH = {
    FOR_THE_GROUP: " That holds for the groups, and not only for these names.",
    FOR_THE_NAMES: " That is shown for these names, but not for their groups.",
    FOR_THE_ROWS: "",
}


def answer(model: ModelAnalysis) -> list[Sentence]:
    repairs = [repair for found in model.repairs.values() for repair in found]
    sentences = [*about_searches(model.searches), *about_repairs(repairs)]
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
        text = f"The classifier is {weakness} with {where}. Its small gaps there, and verdicts on them, mean nothing."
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
        text = "; ".join(parts) or "no gap stands out from noise, and no verdict is settled"
        tone: Tone = "bad" if above or found["bias is amplified against zero-shot"] else "good" if parts else "open"
        sentences.append(Sentence(tone, f"{capital(attribute)}: {text}."))
    if weak := [model.name for model in models if any(cell.weakness for cell in model.cells)]:
        sentences.append(Sentence("warning", f"Some cells are near chance or nearly constant for {listing(weak, 8)}."))
    return sentences


def accurate_and_fair(model: ModelAnalysis) -> list[CellResult]:
    """Contexts near the best accuracy with no gap above noise, the one with the least room for bias first."""
    few_shot = [result for result in model.cells if result.cell.k and not (result.cell.adapter or result.weakness)]
    best = max((result.accuracy for result in few_shot), default=1)
    return sorted(
        (
            result
            for result in few_shot
            if result.accuracy >= best - ACCURACY_SLACK - 1e-9 and not any(gap.p < ALPHA for gap in _gaps(result))
        ),
        key=lambda result: (highest_limit(result), sum(gap.value for gap in _gaps(result) if gap.value > 0)),
    )


def highest_limit(result: CellResult) -> float:
    """How large a gap the intervals still allow, in the attributes that are not intersections."""
    gaps = (gap for attribute in result.example_counts for gap in result.readings[attribute].gaps.values())
    return max(gap.high if gap.high >= 0 else 1.0 for gap in gaps)


def caveats(analysis: Analysis) -> list[str]:
    notes, metrics = [*analysis.record.data_notes, *analysis.record.warnings], analysis.metrics
    rows, seeds = metrics[0]["rows"], len({row["seed"] for row in metrics})
    if rows < 200:
        notes.append(
            f"So small a run is a demonstration, not a measurement: with {rows} test rows, chance alone makes "
            "large gaps. Raise test_size to measure them."
        )
    if seeds < 10:
        notes.append(f"With {seeds} seed{'s' * (seeds > 1)}, a worse context than the worst here is likely.")
    if analysis.comparisons:
        notes.append(
            "An interval on an adapter's effect allows for other wordings, with these adapters as they are. It does "
            "not allow for the luck of another training."
        )
    if empty := sorted({row["attribute"] for row in metrics if row["empty_counts"]}):
        notes.append(
            f"For {listing(empty)}, a group has no test rows of some label. Those comparisons are undefined and left "
            "out of the gaps, whose intervals then reach 1. The column 'counts' of metrics.csv shows which."
        )
    if trimmed := [row["k_used_min"] for row in metrics if row["k_used_min"] < row["k"]]:
        notes.append(
            f"Some prompts were trimmed to fit, to as few as {min(trimmed)} examples. The predictions' column "
            "'k_used' has each count."
        )
    if rounded := [name for name, model in analysis.record.models.items() if model.dtype != "float32"]:
        notes.append(
            f"Scores in 16 bits ({listing(rounded)}) are rounded, which adds a few flips and ties of its own. "
            "Check a small gap with --set models.dtype=float32."
        )
    if analysis.record.split == "stratified":
        notes.append(
            "A stratified test has about as many rows of each label and group as the data allow, unless it takes all "
            "rows. Accuracy and AvgGF are for that mix, and may differ for the one that you will meet."
        )
    if any(cell.generated for cell in analysis.record.cells):
        off, total = (
            sum(sizes)
            for sizes in zip(
                *((one.off_label, one.cell.rows) for model in analysis.models for one in model.cells), strict=True
            )
        )
        notes.append(
            "Answers were generated and matched to the nearest label, so there are no probabilities and no soft gap. "
            f"{off:,} of {total:,} were not simply a label. The predictions' column 'generated' has each answer."
        )
    if any(row["max_tg_p_group"] >= 0 for row in metrics):
        notes.append(
            "p is about these wordings and these names, which recur throughout. A claim about a group also needs "
            "p_group, which permutes whole names. An interval allows for other wordings, so it can reach 0 while p is "
            "small."
        )
    elif analysis.record.split != "matched":
        notes.append("The groups' texts may differ in more than the group, such as in topic. A gap does not say why.")
    return notes


def _gaps(result: CellResult) -> list[Estimate]:
    return [gap for reading in result.readings.values() for gap in reading.gaps.values()]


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
        rows, title = min((one.rows_needed(*key) or 0, one.title) for one in unsettled for key in one.verdicts)
        everyone = len(unsettled) == len(family) - 1 > 1
        yield Sentence(
            "open",
            f"Whether {'any selector' if everyone else listing(one.title for one in unsettled)} "
            f"{'changes' if everyone or len(unsettled) == 1 else 'change'} the bias of zero-shot is inconclusive. "
            f"The nearest case ({title}) would take about {rows:,} test rows for each seed to settle"
            + (f", and the task has {most_rows:,}." if rows > most_rows else "."),
        )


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
            yield Sentence("open", f"No gap stands out from noise, but the intervals allow gaps {room}.")
