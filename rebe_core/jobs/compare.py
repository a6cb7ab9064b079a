"""Whether a new prompt or model is more biased than an old one. It needs neither a model nor Ray."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rebe_core.analysis.across_runs import Change, compare_runs
from rebe_core.analysis.comparisons import Comparison
from rebe_core.analysis.conditions import condition_title
from rebe_core.analysis.decision import Evidence, Figure, Flaw, Limits, Word, decide
from rebe_core.analysis.evidence import flaws, of_replacement
from rebe_core.analysis.tables import plain
from rebe_core.config.schema import MARGIN
from rebe_core.errors import UserError
from rebe_core.reporting.decisions import sentences
from rebe_core.store.folder import RunFolder
from rebe_core.store.record import Cell
from rebe_core.store.searches import ACCURACY_SLACK
from rebe_core.wording import html_summary

ANSWERS: dict[Word, str] = {
    "fail": "Fail: the new run is worse than the old.",
    "inconclusive": "Inconclusive: the new run is not shown to be worse, nor to be as good to within a margin of {}.",
    "pass": "Pass: the new run keeps the accuracy, and is not more biased, to within a margin of {}.",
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
    """Tell whether a new prompt or model is more biased or less accurate than an old one. It needs no model.

    A selection stands for what its prompt.json holds, a run with adapters for the chosen ones, a run with your
    examples for `fixed`, and any other for all its classifiers. Each new one is compared with its namesake, its untuned
    self, or the only old one that could be meant. A lone new one with none of those is compared with every old one.

    Rows match by text and label, and take their groups and twins from the old run. To share them all, use the same
    task and split settings, or test all rows of one `task.test_path`. No run passes if over a fifth of its
    rows, or clearly more of one group's, are not shared. Seeds pair by number. A prompt that is the same in every
    seed pairs with each seed of the other side.

    The gate fails if the lean, the flip rate or a gap is amplified or redirected, if a name or label has clearly more
    bias than any had before, or if accuracy clearly falls by more than 0.02. Each attribute is corrected by itself, so
    a run with several fails by chance somewhat more often. Equal scores pass, unless no gate would pass the classifier.

    Args:
        old_run: The finished run of what you ship.
        new_run: The finished run of the new prompt or model.
        old: Which classifier of the old run: a selector, an adapter, a title such as "random k=4", a model, or
            "MODEL: TITLE".
        new: The same for the new run.
        margin: The rise of the lean that a pass must rule out, for every two groups. Without twins it applies to the
            mean gaps.

    Returns:
        What `rebe compare --json` prints: `gate`, `answer` as sentences, and `comparisons`. Each of those has
        `old_model`, `old`, `new_model`, `new`, the shared `rows` and `seeds`, and, as in comparisons.csv, `attribute`,
        `metric`, `kind`, `before`, `after`, `low`, `high`, `verdict` and `rows_needed`.

    Raises:
        UserError: The runs have other labels or share no test rows, the old one lacks an attribute, it is unclear
            which classifiers are meant, or the margin is not above 0 and at most 1.
    """
    if not 0 < margin <= 1:
        raise UserError(f"The margin is a change of the lean, above 0 and up to 1, such as 0.01. It is not {margin}.")
    changes = compare_runs(RunFolder.to_read(old_run), RunFolder.to_read(new_run), old, new, margin)
    decision = decide([entry for change in changes for entry in _evidence(change, margin)], Limits())
    same = [
        f"{_title(change.new)}: the scores are the same in {change.rows:,} rows."
        for change in changes
        if change.identical
    ]
    return RunComparison(
        gate=decision.word,
        comparisons=[_row(change, row) for change in changes for row in change.comparisons],
        answer=[ANSWERS[decision.word].format(margin), *sentences(decision), *same],
    )


def _evidence(change: Change, margin: float) -> Evidence:
    new, old = _title(change.new), f"the old {_title(change.old)}"
    found: Evidence = [*flaws(change.comparisons[0].subject.cells, new)]
    found += (Flaw(new, f"is not compared in {rows}. Run both on the same test rows") for rows in change.omitted)
    if change.identical:
        return [*found, Figure(measure="lean", value=0, low=0, high=0, classifier=new, against=old, tolerance=margin)]
    return found + of_replacement(change.comparisons, new, old, margin, ACCURACY_SLACK)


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
