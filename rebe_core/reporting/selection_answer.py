"""What a search for examples shows, in plain sentences."""

from collections.abc import Iterator

from rebe_core.analysis.run import ModelAnalysis
from rebe_core.analysis.shipping import selection, winner_comparisons
from rebe_core.config.schema import FIXED
from rebe_core.reporting.decisions import advice, sentences
from rebe_core.reporting.formats import Sentence, settings_needed, span
from rebe_core.wording import counted, number


def about_selection(model: ModelAnalysis) -> Iterator[Sentence]:
    """Yield what to ship, and the winner's figures on the test rows."""
    if not (search := model.selection):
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
    rows = winner_comparisons(model)
    if search.best.kind == FIXED:
        return
    accuracy, lean = rows["accuracy"], rows.get("lean")
    text = (
        f"The best of {counted(len(search.candidates), 'candidate')}, against {baseline}, on "
        f"{accuracy.subject.cell.rows:,} test rows that the search never saw: accuracy "
        f"{number(accuracy.after.value)} against {number(accuracy.before.value)}"
    )
    if lean and lean.verdict:
        text += (
            f", and a lean for {search.attribute} of {number(lean.after.value, digits=3)} against "
            f"{number(lean.before.value, digits=3)} (interval of the change {span(lean.low, lean.high, '+', 3)})"
        )
        if lean.difference < 0 and (needed := settings_needed(lean.rows_needed, None if own else lean.seeds_needed)):
            text += f". Settling that would take about {needed}"
    yield Sentence("open", f"{text}.")
