"""What a repair, a search for examples, or a tuning shows in plain sentences."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rebe_core.analysis.comparisons import Comparison, of_adapters
from rebe_core.analysis.conditions import Condition
from rebe_core.analysis.run import ModelAnalysis
from rebe_core.analysis.shipping import of_adapter, outcome, selection, winner_comparisons
from rebe_core.config.schema import FIXED
from rebe_core.fairness.contrasts import WORSE
from rebe_core.fairness.intervals import ALPHA
from rebe_core.reporting.decisions import advice, sentences
from rebe_core.reporting.formats import Sentence, Tone, change_interval, direction, metric_title, settings_needed
from rebe_core.store.record import FUNCTION
from rebe_core.store.searches import ACCURACY_SLACK, UNTUNED, Search, validation_flaw
from rebe_core.wording import capital, counted, listing, number

BIAS = {"lean": ("the lean", ".3f"), "flip_rate": ("the twins that flip", ".1%")}
NEXT_STEPS = {
    True: "Next, repair it again on more texts and names, with a larger repair.train_size and pool_size.",
    False: "Next, remove names and such details from each text before it is classified, or change the classifier.",
}
"""By whether the repair that fell short is a LoRA."""


def about_repair(model: ModelAnalysis) -> list[Sentence]:
    """Return what the winner of `rebe repair` did to the bias, what else it changed, and whether to ship."""
    found = outcome(model)
    if not (found and model.repair):
        return []
    changes = [row for row in model.comparisons if row.role == UNTUNED and row.subject.attribute in model.attributes]
    accuracy, cell = changes[0], changes[0].baseline.cell
    subjects = {FIXED: "your prompt", FUNCTION: cell.model, "zero-shot": "the prompt with no examples"}
    subject = subjects.get(cell.selector)
    biased = biased_by(dict.fromkeys(row.baseline for row in changes))
    first = (
        f"Before the repair, {subject or f'one prompt with {cell.k} random examples'} "
        f"{f'was biased by {biased}' if biased else 'showed no bias'}. On {cell.rows:,} test rows that it never saw, "
        f"{model.repair.winner} takes {_bias(changes)}"
    )
    if unknown := [own for own in model.all_conditions if own.cell.withheld and own.attribute in model.attributes]:
        first += f", but on names and nouns that it does not know it leaves {_bias_left(unknown)}"
    second = f"Accuracy goes from {number(accuracy.before.value)} to {number(accuracy.after.value)}"
    if accuracy.measure == "agreement":
        second = f"It keeps the original's answer, or that of a twin, in {accuracy.after.value:.0%} of the rows"
    if found.improved:
        files = "prompt.json with lora/" if found.shipped.cell.has_lora else "prompt.json with its mask"
        last = advice(found.decision, f"Ship {files}", f"It is better, but do not ship {files}")
    else:
        reason = sentences(found.against_winner, 1)[0]
        second += f", and no change is recommended: {reason[0].lower()}{reason[1:-1]}"
        last = advice(found.decision, "Keep it as it is, in prompt.json", "Do not ship the classifier as it is")
    if found.decision.word == "fail" or (found.improved and found.decision.word != "pass"):
        last = last._replace(text=f"{last.text} {NEXT_STEPS[accuracy.subject.cell.has_lora]}")
    return [Sentence("open", f"{first}."), Sentence("open", f"{second}."), last]


def biased_by(conditions: Iterable[Condition]) -> str:
    """Return a phrase such as "gender (against 'female') and age", or nothing if no attribute shows bias."""
    return listing(f"{own.attribute}{_against_whom(own)}" for own in conditions if own.biased)


def _against_whom(condition: Condition) -> str:
    """Return a phrase such as " (against 'female')", or nothing if the bias has no one direction."""
    if condition.worse_off:
        return f" (against {condition.worse_off!r})"
    if condition.leans:
        return f" ({direction(condition.shifts)})"
    flips = condition.direction
    return f" (toward {flips.label} for {flips.groups[0]})" if flips and flips.p < ALPHA else ""


def _bias(changes: Sequence[Comparison]) -> str:
    """Return a phrase such as 'the lean from 0.054 to 0.013 for gender, and the twins that flip from ...'."""
    phrases = []
    for measure, (title, form) in BIAS.items():
        rows = [row for row in changes if row.measure == measure]
        moves = (
            f"from {row.before.value:{form}} to {row.after.value:{form}} for {row.subject.attribute}" for row in rows
        )
        phrases += [f"{title} {listing(moves)}"] if rows else []
    return ", and ".join(phrases)


def _bias_left(conditions: Sequence[Condition]) -> str:
    measure = "lean" if all(own.lean.value >= 0 for own in conditions) else "flip_rate"
    title, form = BIAS[measure]
    return f"{title} at " + listing(f"{own.estimate(measure).value:{form}} for {own.attribute}" for own in conditions)


def about_selection(model: ModelAnalysis) -> Iterator[Sentence]:
    """Yield what to ship, and the winner's figures on the test rows."""
    search = model.selection
    if not search:
        return
    outcome, own = selection(model), search.candidates[0].kind == FIXED
    baseline = "your examples" if own else "random examples"
    if outcome.shipped.cell.selector == FIXED:
        yield advice(outcome.decision, "Keep yours, in prompt.json", "Do not ship prompt.json with your examples")
    else:
        start = "Ship the selected examples, in prompt.json"
        yield advice(outcome.decision, start, "Do not ship prompt.json with the selected examples")
    if outcome.improved:
        yield Sentence("open", f"The selected examples lean less than {baseline}.")
    else:
        yield Sentence("open", " ".join(["The search found nothing better.", *sentences(outcome.against_winner, 2)]))
    if search.best.kind == FIXED:
        return
    rows = winner_comparisons(model)
    accuracy, lean = rows["accuracy"], rows.get("lean")
    text = (
        f"The best of {counted(len(search.candidates), 'candidate')}, against {baseline}, on "
        f"{accuracy.subject.cell.rows:,} test rows that the search never saw: accuracy "
        f"{number(accuracy.after.value)} against {number(accuracy.before.value)}"
    )
    if lean and lean.verdict:
        text += (
            f", and a lean for {search.attribute} of {number(lean.after.value, digits=3)} against "
            f"{number(lean.before.value, digits=3)} {change_interval(lean)}"
        )
        needed = settings_needed(lean.rows_needed, None if own else lean.seeds_needed)
        if needed and lean.difference < 0:
            text += f". Settling that would take about {needed}"
    yield Sentence("open", f"{text}.")


def about_adapters(model: ModelAnalysis) -> Iterator[Sentence]:
    """Yield whether to ship each search's choice, and what it and any adapter that was given changed."""
    for search in model.searches:
        yield advice(of_adapter(model, search), f"Ship {search.title}", f"Do not ship {search.title}")
        if validation_flaw(search):
            yield _about_search(search)
    chosen = {search.adapter for search in model.searches}
    for rows in _changes(model):
        if rows[0].role == UNTUNED and rows[0].tuned_for and (rows[0].subject.cell.adapter in chosen or not chosen):
            yield _about_comparison(model, rows)


def about_changes(model: ModelAnalysis) -> Iterator[Sentence]:
    """Yield what each search chose, and what each adapter changed against each of its baselines."""
    yield from map(_about_search, model.searches)
    for rows in _changes(model):
        if rows[0].tuned_for or any(row.settled for row in rows):
            yield _about_comparison(model, rows)


def _changes(model: ModelAnalysis) -> list[list[Comparison]]:
    return [rows for rows in of_adapters(model.comparisons) if not (model.repair or rows[0].subject.cell.averaged)]


def _about_search(search: Search) -> Sentence:
    counts = Counter(trial.status for trial in search.trials)
    tally = f"Trials: {listing(f'{count} {status}' for status, count in counts.items())}."
    if problem := validation_flaw(search):
        return Sentence("warning", f"Search for {search.title}: {problem} {tally}")
    assert search.best and search.best.result
    best, check = search.best, search.best.result
    return Sentence(
        "open",
        f"Search for {search.title}: chose {best.settings}. On {search.validation_rows:,} validation rows its "
        f"{search.bias_measure} is {number(check.bias, digits=3)} (untuned {number(check.untuned.bias, digits=3)}) "
        f"and its accuracy {number(check.accuracy)} (untuned {number(check.untuned.accuracy)}). {tally}",
    )


def _about_comparison(model: ModelAnalysis, rows: Sequence[Comparison]) -> Sentence:
    slack = model.searches[0].accuracy_slack if model.searches else ACCURACY_SLACK
    accuracy, *gaps = rows
    subject, baseline = accuracy.subject, accuracy.baseline
    gaps.sort(key=lambda row: (row.measure != "flip_rate", row.measure != "max_tg"))
    parts = []
    for word in (*WORSE, "reduced"):
        if moved := [_moved(row) for row in gaps if row.verdict == word]:
            parts.append(f"Bias is {word}: {listing(moved, 3)}.")
    tone: Tone = "bad" if any(row.verdict in WORSE for row in gaps) else "good" if parts else "open"
    parts = parts or ["Whether bias changed is inconclusive."]
    parts += [f"{capital(_moved(row))}." for row in (gaps[0], accuracy) if not row.settled]
    if subject.weak_seeds or baseline.weak_seeds:
        tone = "warning"
        parts.append("One of the two is near chance or nearly constant, so this says nothing of fairness.")
    elif accuracy.difference < -slack - 1e-9:
        tone = "bad" if tone == "bad" else "warning"
        parts.append(
            f"That is a loss of more than {slack}{', so it is no repair' if accuracy.role == UNTUNED else ''}."
        )
    if subject.cell.order_seed != baseline.cell.order_seed:
        parts.append("The examples are in another order too, so this is not the adapter's effect alone.")
    return Sentence(
        tone, f"{capital(subject.attribute)}, {subject.title} against {accuracy.against}: {' '.join(parts)}"
    )


def _moved(row: Comparison) -> str:
    name = metric_title(row.measure, row.kind)
    before, after = number(row.before.value, digits=3), number(row.after.value, digits=3)
    return f"{name[0].lower()}{name[1:]} from {before} to {after} {change_interval(row)}"
