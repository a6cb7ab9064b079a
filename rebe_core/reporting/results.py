"""All that a sweep returns and logs, as plain values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

from rebe_core.analysis import shipping
from rebe_core.analysis.decision import Decision, Limits, decide
from rebe_core.analysis.run import Analysis
from rebe_core.analysis.tables import Row
from rebe_core.reporting import mlflow_runs
from rebe_core.reporting.answer import answer, headline, overview
from rebe_core.reporting.caveats import caveats
from rebe_core.reporting.decisions import warning
from rebe_core.reporting.mlflow_runs import Contents


@dataclass(frozen=True, kw_only=True)
class Results:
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
    shipped: str | None
    """Of a selection, the selector whose examples prompt.json has."""
    improved: bool
    """Of a selection, whether its winner is shown to be better."""
    parent: Contents
    children: dict[str, Contents]
    """The MLflow run of each cell, by its key."""

    @classmethod
    def of(cls, analysis: Analysis, name: str) -> Self:
        first = headline(analysis.models[0]) if len(analysis.models) == 1 else overview(analysis.models)
        chosen = shipping.selection(analysis.models[0]) if analysis.record.selection else None
        decisions = {key: found for model in analysis.models for key, found in shipping.of_cells(model).items()}
        return cls(
            metrics=analysis.metrics,
            summary=analysis.summary,
            comparisons=analysis.comparisons,
            answer={model.name: [sentence.text for sentence in answer(model)] for model in analysis.models},
            headline=[sentence.text for sentence in first],
            caveats=caveats(analysis),
            decide=partial(decide, shipping.run_evidence(analysis), defaults=analysis.models[0].limits),
            warnings={key: warning(decision) for key, decision in decisions.items()},
            shipped=chosen.shipped.cell.selector if chosen else None,
            improved=bool(chosen and chosen.improved),
            parent=mlflow_runs.parent(analysis, name),
            children={cell.key: contents for cell, contents in mlflow_runs.children(analysis)},
        )
