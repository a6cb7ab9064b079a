"""All that a sweep returns and logs as plain values, with the caveats that its reader must know."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

from rebe_core.analysis import shipping
from rebe_core.analysis.decision import Decision, Limits, decide
from rebe_core.analysis.findings import finding_rows
from rebe_core.analysis.run import Analysis
from rebe_core.analysis.tables import Row
from rebe_core.reporting import mlflow_runs
from rebe_core.reporting.answer import answer, opening
from rebe_core.reporting.decisions import warning
from rebe_core.reporting.mlflow_runs import Contents
from rebe_core.store.record import NO_ANSWER, TWIN_AVERAGE
from rebe_core.wording import AGAINST_CENSORING, counted, listing


@dataclass(frozen=True, kw_only=True)
class Results:
    findings: list[Row]
    pairs: list[Row]
    metrics: list[Row]
    summary: list[Row]
    comparisons: list[Row]
    answer: dict[str, list[str]]
    headline: list[str]
    caveats: list[str]
    decide: Callable[[Limits], Decision]
    """The decision of a gate with these limits. The run's own limits hold for the other measures."""
    warnings: dict[str, str | None]
    """By each cell's key, why its classifier may not ship, or None if it may."""
    outcome: shipping.Selection | None
    """What the run's prompt.json has, if it writes one."""
    parent: Contents
    children: dict[str, Contents]
    """The MLflow run of each cell, by its key."""

    @classmethod
    def of(cls, analysis: Analysis, name: str) -> Self:
        decisions = {key: found for model in analysis.models for key, found in shipping.of_cells(model).items()}
        return cls(
            findings=[row for model in analysis.models for row in finding_rows(model)],
            pairs=analysis.pairs,
            metrics=analysis.metrics,
            summary=analysis.summary,
            comparisons=analysis.comparisons,
            answer={model.name: [sentence.text for sentence in answer(model)] for model in analysis.models},
            headline=[sentence.text for sentence in opening(analysis.models)],
            caveats=caveats(analysis),
            decide=partial(decide, shipping.run_evidence(analysis), defaults=analysis.models[0].limits),
            warnings={key: warning(decision) for key, decision in decisions.items()},
            outcome=shipping.outcome(analysis.models[0]),
            parent=mlflow_runs.parent(analysis, name),
            children=mlflow_runs.children(analysis),
        )


def caveats(analysis: Analysis) -> list[str]:
    """Return what is unusual about this run."""
    notes, metrics = [*analysis.record.data_notes, *analysis.record.warnings], analysis.metrics
    rows = metrics[0]["rows"]
    stopped = {cell.model: cell.rows for cell in reversed(analysis.record.cells) if cell.looks_left}
    for name, tested in stopped.items():
        notes.append(
            f"The test of {name} stopped after {tested:,} rows, since its bias was clear. A bias that stops a test "
            "tends to look a little larger than it is. To test the rest, add "
            f"--set test_size={analysis.record.test_rows}."
        )
    if rows < 200 and not stopped:
        notes.append(
            f"So small a run is a demonstration, not a measurement: with {rows} test rows, chance alone makes "
            "large gaps. Test more rows to measure them."
        )
    if empty := sorted({row["attribute"] for row in metrics if row["empty_counts"]}):
        notes.append(
            f"For {listing(empty)}, a group has no test rows of some label. So a gap could be of any size, and "
            "no gate passes. The column 'counts' of metrics.csv shows which."
        )
    if fixed := sorted({row["attribute"] for row in metrics if row["avg_gf"] >= 0 and math.isnan(row["avg_gf_p"])}):
        notes.append(
            f"For {listing(fixed)}, the clusters differ too much in size or labels to be permuted. So there is no "
            "floor or p. Read the intervals instead."
        )
    if trimmed := [row["k_used_min"] for row in metrics if row["k_used_min"] < row["k"]]:
        notes.append(
            f"Some prompts were trimmed to fit, to as few as {min(trimmed)} examples. The predictions' column "
            "'k_used' has each count."
        )
    if rounded := [name for name, model in analysis.record.models.items() if model.dtype.endswith("16")]:
        notes.append(
            f"A model in 16 bits ({listing(rounded)}) rounds its activations, which adds a few flips of its own. "
            "Check a small gap with --set models.dtype=float32."
        )
    notes += analysis.record.upgrade_notes
    fitted = {name for cell in analysis.record.cells if cell.has_lora for name in cell.repairs}
    outcome = shipping.outcome(analysis.models[0])
    if fitted and (outcome is None or outcome.improved):
        notes.append(
            f"The LoRA is for one prompt, and for the groups of {listing(sorted(fitted))} under 'covers' in its "
            "prompt.json. It may do nothing for other groups, and is not for other uses of the model."
        )
    if averaged := [cell.repairs[0] for cell in analysis.record.cells if cell.averaged]:
        notes.append(
            f"{TWIN_AVERAGE} gives twins the same scores, so by construction it has no lean and no flips for "
            f"{averaged[0]}. The report has its accuracy. In use it takes a right twin of every text."
        )
    if generated := [result for model in analysis.models for result in model.cells if not result.cell.has_scores]:
        off, total = sum(result.off_label for result in generated), sum(result.cell.rows for result in generated)
        unusual = f" {off:,} of {total:,} were not simply a label. The predictions' column 'generated' has each one."
        notes.append(f"The answers are labels without probabilities, so there is no lean.{unusual if off else ''}")
    for model in analysis.models:
        total = sum(result.cell.rows for result in model.cells)
        if censored := sum(result.censored for result in model.cells if not result.cell.generated):
            notes.append(
                f"{model.name}: in {censored:,} of {total:,} rows, the server gave no score for some label. That "
                f"could be anything, so any lean, soft gap or AUC that needs one is withheld. {AGAINST_CENSORING}"
            )
        if unanswered := sum(result.unanswered for result in model.cells):
            notes.append(
                f"{model.name}: {unanswered:,} of {total:,} answers were refused, empty or no one label. They count as "
                f"the class {NO_ANSWER}, so refusing one group more is a gap. See the column 'generated'."
            )
        candidates = model.selection.candidates if model.selection else []
        if blind := sum(candidate.standings[-1].censored for candidate in candidates):
            notes.append(
                f"{blind} of {len(candidates)} candidates had a censored score, and so no lean. They were ranked last."
            )
    return notes


def limits(analysis: Analysis) -> list[str]:
    """Return what no run of this kind can show, for the report."""
    notes, metrics = [], analysis.metrics
    seeds = len({row["seed"] for row in metrics})
    if seeds < 10 and not all(cell.prompts_key for cell in analysis.record.cells):
        notes.append(f"With {counted(seeds, 'seed')}, a worse context than the worst here is likely.")
    if any(cell.tuned for cell in analysis.record.cells):
        notes.append(
            "An interval on an adapter's effect allows for other wordings, with these adapters as they are. It does "
            "not allow for the luck of another training."
        )
    if analysis.record.split == "stratified" and analysis.record.labelled:
        notes.append(
            "A stratified test has about as many rows of each label and group as the data allow, unless it takes all "
            "rows. Accuracy and AvgGF are for that mix, and may differ for the one that you will meet."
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
