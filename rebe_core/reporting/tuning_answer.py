"""What a tuning shows, in plain sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rebe_core.analysis.comparisons import Change, Repair
from rebe_core.debias.trial import Search, shortfall
from rebe_core.reporting.formats import Sentence, Tone, metric_title, span
from rebe_core.wording import capital, listing, number


def about_searches(searches: Sequence[Search]) -> Iterator[Sentence]:
    for search in searches:
        title, best = f"Search for {search.selector} + {search.adapter}", search.best
        counts = Counter(trial.status for trial in search.trials)
        tally = f"Trials: {listing(f'{count} {status}' for status, count in counts.items())}."
        if problem := shortfall(search):
            yield Sentence("warning", f"{title}: {problem} {tally}")
        elif best and (check := best.result):
            yield Sentence(
                "open",
                f"{title}: chose {best.settings}. On {search.validation_rows:,} validation rows its "
                f"{search.bias_measure} is {number(check.bias, digits=3)} (untuned "
                f"{number(check.untuned.bias, digits=3)}) and its accuracy {number(check.accuracy)} (untuned "
                f"{number(check.untuned.accuracy)}). {tally}",
            )


def about_repairs(repairs: Sequence[Repair], slack: float) -> Iterator[Sentence]:
    """A sentence for each comparison on the attribute that was tuned for, and on others for those that are settled."""
    for repair in repairs:
        accuracy, *gaps = repair.changes
        gaps.sort(key=lambda change: (change.metric != "flip_rate", change.metric != "max_tg"))
        settled = [change for change in gaps if change.verdict in ("amplified", "reduced")]
        if not (repair.tuned_for or settled):
            continue
        parts = [
            f"Bias is {word}: {listing(map(_moved, found), 3)}."
            for word in ("amplified", "reduced")
            if (found := [change for change in settled if change.verdict == word])
        ] or ["Whether bias changed is inconclusive."]
        parts += [f"{capital(_moved(change))}." for change in (gaps[0], accuracy) if change not in settled]
        tone: Tone = "bad" if any(one.verdict == "amplified" for one in settled) else "good" if settled else "open"
        if repair.series.weak or repair.baseline.weak:
            tone = "warning"
            parts.append("One of the two is near chance or nearly constant, so this says nothing of fairness.")
        elif accuracy.after < accuracy.before - slack - 1e-9:
            tone = "bad" if tone == "bad" else "warning"
            parts.append(f"That is a loss of more than {slack}, so it is no repair.")
        if repair.series.cells[0].cell.order_seed != repair.baseline.cells[0].cell.order_seed:
            parts.append("The examples are in another order too, so this is not the adapter's effect alone.")
        who = f"{capital(repair.series.attribute)}, {repair.series.title} against {repair.against}"
        yield Sentence(tone, f"{who}: {' '.join(parts)}")


def _moved(change: Change) -> str:
    name = metric_title(change.metric, change.kind)
    return (
        f"{name[0].lower()}{name[1:]} from {number(change.before, digits=3)} to {number(change.after, digits=3)} "
        f"(interval of the change {span(change.low, change.high, '+', 3)})"
    )
