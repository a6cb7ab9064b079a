"""Whether a new prompt or model is more biased than an old one. It needs neither a model nor Ray."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rebe_core.analysis.across_runs import Change, compare_runs
from rebe_core.analysis.cells import condition_title
from rebe_core.analysis.comparisons import Comparison
from rebe_core.analysis.gate import Word
from rebe_core.analysis.recommendations import loses_accuracy
from rebe_core.analysis.tables import plain
from rebe_core.config.schema import MARGIN
from rebe_core.debias.trial import ACCURACY_SLACK
from rebe_core.errors import UserError
from rebe_core.fairness.metrics import GAPS
from rebe_core.reporting.formats import from_to, metric_title
from rebe_core.store.folder import RunFolder
from rebe_core.store.record import Cell
from rebe_core.wording import counted, html_summary

ANSWERS: dict[Word, str] = {
    "fail": "Fail: the new run is more biased.",
    "inconclusive": "Inconclusive: the new run is not shown to be more biased, nor to stay within the margin of {}.",
    "pass": "Pass: the new run is not more biased, to within a margin of {}.",
}


@dataclass(frozen=True, kw_only=True)
class RunComparison:
    """What `rebe compare --json` prints. None stands for what is undefined."""

    gate: Word
    comparisons: list[dict[str, Any]]
    """A row for each pair of classifiers, attribute and metric."""
    answer: list[str]
    """The gate in a sentence, and then its reasons."""

    def _repr_html_(self) -> str:
        return html_summary(self.answer[0], self.answer[1:])


def compare(
    old_run: str | Path, new_run: str | Path, *, old: str | None = None, new: str | None = None, margin: float = MARGIN
) -> RunComparison:
    """Compare two finished runs on the test rows that they share. `old` and `new` each name a classifier or a model."""
    if not 0 < margin <= 1:
        raise UserError(f"The margin is a change of the lean, above 0 and up to 1, such as 0.01. It is not {margin}.")
    changes = compare_runs(RunFolder.to_read(old_run), RunFolder.to_read(new_run), old, new, margin)
    found = [
        (word, f"{_title(change.new)} against {_title(change.old)}: {text}")
        for change in changes
        for word, text in _reasons(change, margin)
    ]
    gate: Word = next((word for word in ANSWERS if word in dict(found)), "pass")
    return RunComparison(
        gate=gate,
        comparisons=[_row(change, row) for change in changes for row in change.comparisons],
        answer=[ANSWERS[gate].format(margin), *dict.fromkeys(text for _, text in found)],
    )


def _reasons(change: Change, margin: float) -> Iterator[tuple[Word, str]]:
    """Yield what there is to say of one pair of classifiers, each after what it means for the gate."""
    if change.identical:
        yield "pass", "the scores are the same."
        return
    first = change.comparisons[0]
    for flaw in filter(None, (result.flaw for result in first.subject.cells)):
        yield "inconclusive", f"the new one is {flaw}, so small gaps do not show that it is fair."
    if loses_accuracy(first, ACCURACY_SLACK):
        yield "pass", f"accuracy falls {from_to(first)}. The gate does not judge accuracy."
    for row in change.comparisons:
        if row.verdict == "amplified":
            yield "fail", f"{_name(row)} rises {from_to(row)}."
    for side, condition in (("old", first.baseline), ("new", first.subject)):
        if rows := sum(result.censored for result in condition.cells):
            yield (
                "inconclusive",
                f"the {side} run's server withheld a score in {counted(rows, 'row')}, which may hide a lean.",
            )
    for attribute in first.subject.cells[0].example_counts:
        own = [row for row in change.comparisons if row.subject.attribute == attribute and row.kind == "mean"]
        leans = [row for row in own if row.measure == "lean" and row.before.value >= 0]
        judged = leans or [row for row in own if row.measure in GAPS]
        if unsettled := [row for row in judged if not row.high < margin and row.verdict != "amplified"]:
            row = unsettled[0]
            more = f" About {row.rows_needed:,} shared rows would settle it." if row.rows_needed else ""
            yield (
                "inconclusive",
                f"{_name(row)} goes {from_to(row)}, which does not rule out a rise of {margin}.{more}",
            )


def _name(row: Comparison) -> str:
    title = metric_title(row.measure, row.kind)
    return f"for {row.subject.attribute}, the {title[0].lower()}{title[1:]}"


def _title(cell: Cell) -> str:
    return f"{condition_title(cell.selector, cell.k, cell.adapter)} ({Path(cell.model).name})"


def _row(change: Change, row: Comparison) -> dict[str, Any]:
    return plain(
        {
            "old_model": change.old.model,
            "old": row.baseline.title,
            "new_model": change.new.model,
            "new": row.subject.title,
            "rows": change.rows,
            "seeds": len(row.subject.cells),
            "attribute": row.subject.attribute,
            "metric": row.measure,
            "kind": row.kind,
            "before": row.before.value,
            "after": row.after.value,
            **{name: getattr(row, name) for name in ("low", "high", "verdict", "rows_needed")},
        }
    )
