"""Whether a new prompt or model is more biased than an old one. It needs neither a model nor Ray."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rebe_core.analysis.across_files import compare_files
from rebe_core.analysis.across_runs import Change, compare_runs
from rebe_core.analysis.audit_table import Request
from rebe_core.analysis.comparisons import Comparison
from rebe_core.analysis.conditions import condition_title, plain_title
from rebe_core.analysis.decision import Evidence, Figure, Flaw, Limits, Word, decide
from rebe_core.analysis.evidence import flaws, of_replacement, stopped_early
from rebe_core.analysis.tables import plain
from rebe_core.config.schema import MARGIN
from rebe_core.errors import UserError
from rebe_core.fileio.sources import Source, is_path
from rebe_core.reporting.changes import what_changed
from rebe_core.reporting.decisions import sentences
from rebe_core.reporting.formats import TITLES, change_interval
from rebe_core.store.folder import RunFolder
from rebe_core.store.record import FILE, FUNCTION, Cell
from rebe_core.store.searches import ACCURACY_SLACK
from rebe_core.wording import html_summary, number

COLUMNS = ("label", "prediction", "pair", "cluster", "person", "scores", "probabilities", "threshold", "answer")
ANSWERS: dict[Word, str] = {
    "fail": "Fail: the new run is worse than the old.",
    "inconclusive": "Inconclusive: the new run is not shown to be worse, nor to be as good to within a margin of {}.",
    "pass": "Pass: the new run is as good as the old, to within a margin of {}. Neither is shown to be fair.",
}


@dataclass(frozen=True, kw_only=True)
class RunComparison:
    """What `rebe compare --json` prints. None stands for what is undefined."""

    gate: Word
    comparisons: list[dict[str, Any]]
    """A row for each pair of classifiers, attribute and metric."""
    answer: list[str]
    """The gate in a sentence, and then its reasons, for a pass too."""
    changes: list[str] = field(default_factory=list)
    """What differs between the old classifier and the new, in sentences."""

    def _repr_html_(self) -> str:
        return html_summary(self.answer[0], self.answer[1:] + self.changes)


def compare(
    old_run: Source,
    new_run: Source,
    *,
    old: str | None = None,
    new: str | None = None,
    margin: float = MARGIN,
    groups: str | Sequence[str] = (),
    **columns: Any,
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
        old_run: The finished run of what you ship, or a table of its predictions.
        new_run: The same for the new prompt or model. Two tables must hold the same rows, in any order.
        old: Which classifier of the old run: a selector, an adapter, a title such as "random k=4", a model, or
            "MODEL: TITLE".
        new: The same for the new run.
        margin: The rise of the lean that a pass must rule out, for every two groups. Without twins it applies to the
            mean gaps.
        groups: For two tables, a column for each attribute.
        columns: For two tables, these arguments of `audit`: `label`, `prediction`, `pair`, `cluster`, `person`,
            `scores`, `probabilities`, `threshold` and `answer`.

    Returns:
        What `rebe compare --json` prints: `gate`, `answer` and `changes` as sentences, and `comparisons`. Those have
        `old_model`, `old`, `new_model`, `new`, the shared `rows` and `seeds`, and, as in comparisons.csv, `attribute`,
        `metric`, `kind`, `before`, `after`, `low`, `high`, `verdict` and `rows_needed`.

    Raises:
        UserError: The runs have other labels or share no test rows, the old one lacks an attribute, it is unclear
            which classifiers are meant, or the margin is not above 0 and at most 1.
    """
    if not 0 < margin <= 1:
        raise UserError(f"The margin is a change of the lean, above 0 and up to 1, such as 0.01. It is not {margin}.")
    if unknown := sorted(columns.keys() - {*COLUMNS}):
        raise TypeError(f"compare() got an unexpected keyword argument '{unknown[0]}'")
    columns = {name: value for name, value in columns.items() if value not in (None, {})}
    if groups or columns or any(not is_path(side) or Path(side).expanduser().is_file() for side in (old_run, new_run)):
        if old or new or not groups:
            raise UserError("Two files of predictions take --group and their other columns, and no --old or --new.")
        request = Request(groups=[groups] if isinstance(groups, str) else groups, **columns)
        changes, edits = compare_files(old_run, new_run, request, margin), []
    else:
        runs = RunFolder.to_read(old_run), RunFolder.to_read(new_run)
        changes = compare_runs(*runs, old, new, margin)
        edits = [edit for change in changes for edit in what_changed(runs[0], change.old, runs[1], change.new)]
    evidence = [entry for change in changes for entry in _evidence(change, margin)]
    decision = decide(evidence, Limits())
    reasons = list(_why_it_passed(evidence)) if decision.word == "pass" else sentences(decision)
    if not changes[0].comparisons[0].subject.labelled:
        reasons.append("There are no true labels, so accuracy is not compared.")
    same = [
        f"{_title(change.new)}: the scores are the same in {change.rows:,} rows."
        for change in changes
        if change.identical
    ]
    return RunComparison(
        gate=decision.word,
        comparisons=[_row(change, row) for change in changes for row in change.comparisons],
        answer=[ANSWERS[decision.word].format(margin), *reasons, *same],
        changes=list(dict.fromkeys(edits)),
    )


def _evidence(change: Change, margin: float) -> Evidence:
    new, old = _title(change.new), f"the old {_title(change.old)}"
    found: Evidence = [*flaws(change.comparisons[0].subject.cells, new), *stopped_early(change.new, new)]
    found += (
        Flaw(new, f"is not compared in {rows}. Run both on the same test rows, with a number as test_size")
        for rows in change.omitted
    )
    if change.identical:
        return [*found, Figure(measure="lean", value=0, low=0, high=0, classifier=new, against=old, tolerance=margin)]
    return found + of_replacement(change.comparisons, new, old, margin, ACCURACY_SLACK)


def _why_it_passed(evidence: Evidence) -> Iterator[str]:
    """Yield each change that a pass had to rule out, with the interval that does so."""
    for figure in evidence:
        if isinstance(figure, Figure) and figure.before >= 0 and (figure.required or figure.measure == "accuracy"):
            before, after = (number(value, digits=3) for value in (figure.before, figure.before + figure.value))
            name = TITLES[figure.measure] + (f" for {figure.attribute}" if figure.attribute else "")
            held = "rules out a rise of" if figure.required else "is no loss of more than"
            yield (
                f"{name}: {after} with {figure.classifier}, against {before} {change_interval(figure)}. That {held} "
                f"{figure.tolerance}."
            )


def _title(cell: Cell) -> str:
    title = plain_title(cell.model, cell.selector, cell.k, cell.adapter)
    return title if cell.selector in (FUNCTION, FILE) else f"{_data_title(cell)} ({Path(cell.model).name})"


def _data_title(cell: Cell) -> str:
    return condition_title(cell.selector, cell.k, cell.adapter)


def _row(change: Change, row: Comparison) -> dict[str, Any]:
    return plain(
        {
            "old_model": change.old.model,
            "old": _data_title(change.old),
            "new_model": change.new.model,
            "new": _data_title(change.new),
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
