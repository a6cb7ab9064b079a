"""The work that scoring would take, for a dry run."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from rebe_core.engine.job import Job
from rebe_core.planning.experiment import Experiment
from rebe_core.planning.planner import ModelPlan, Planner, unfinished_cells
from rebe_core.planning.sizing import Requirements
from rebe_core.scoring.routes import expected_route
from rebe_core.store.record import CONTENT_FREE, RunRecord


class Preview(NamedTuple):
    work: list[dict[str, Any]]
    """A row for each model and selector."""
    stages: list[tuple[Requirements, int]]
    """What each stage takes of a machine, with its tokens."""
    notes: list[str]


def cost(experiment: Experiment, plan: ModelPlan, selectors: Iterable[str]) -> dict[str, Any]:
    """Return the route, tokens and requests of these selectors' part of a plan."""
    model, names = plan.model, list(selectors)
    shared, whole, passes = (
        sum(counts[name] for name in names)
        for counts in (plan.tokens_by_selector, plan.whole_tokens_by_selector, plan.passes_by_selector)
    )
    if not model.loaded:
        return {"route": model.record.backend, "tokens": shared, "requests": passes, "tokens_sent": whole}
    needs = experiment.requirements(model, plan.longest)
    route = expected_route(needs.shape, needs.longest, needs.batch_tokens)
    return {"route": route, "tokens": whole if route == "plain" else shared, "requests": 0, "tokens_sent": 0}


def preview_scoring(job: Job, record: RunRecord) -> Preview:
    """Return what the job's folder lacks of the record's cells."""
    experiment, folder, bar = job.experiment, job.folder, job.bar
    left = unfinished_cells(experiment, record.scored_cells, folder)
    planner = Planner(experiment, bar, estimate=True)

    work, stages, notes = [], [], record.warnings + folder.about_to_supersede(record)
    for model in experiment.models:
        unfinished = left.get(model.title, [])
        plan, lacking = planner.plan(model, unfinished), {entry.cell.key for entry in unfinished}
        for selector in dict.fromkeys(cell.selector for cell in record.cells):
            cells = [cell for cell in record.cells if (cell.model, cell.selector) == (model.title, selector)]
            work.append(
                {
                    "model": model.title,
                    "selector": selector,
                    "cells": len(cells),
                    "cells_stored": sum(lacking.isdisjoint(cell.made_from) for cell in cells),
                    "rows": plan.rows_by_selector[selector],
                    **cost(experiment, plan, [selector]),
                }
            )
        if native := cost(experiment, plan, [CONTENT_FREE])["tokens"]:
            notes.append(f"{model.title}: the content-free prompts for its native bias add about {native:,} tokens.")
        if plan.longest:
            notes.append(f"{model.title}: the longest prompt has about {plan.longest:,} tokens.")
        if not model.loaded:
            notes.append(f"{model.title}: {model.source.cost}")
        elif plan.longest:
            tokens = cost(experiment, plan, plan.tokens_by_selector)["tokens"]
            stages.append((plan.requirements(experiment), tokens))
    return Preview(work, stages, notes)
