"""A dry run: what a job would compute, found without loading weights or writing anything."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from rebe_core.config.loading import ConfigSource
from rebe_core.config.schema import ResourceConfig
from rebe_core.engine.auto import open_executor
from rebe_core.errors import UserError
from rebe_core.jobs.settings import load_settings
from rebe_core.planning.adapters import attach_adapters
from rebe_core.planning.candidates import plan_selection
from rebe_core.planning.experiment import Experiment, make_experiment
from rebe_core.planning.forecast import TUNING_ASSUMPTIONS, forecast, tuning_work
from rebe_core.planning.planner import ModelPlan, Planner, unfinished_cells
from rebe_core.planning.rates import Rate, scoring_rate
from rebe_core.planning.resolved_model import check_same_setup
from rebe_core.planning.resources import Node, choose_device, planning_nodes
from rebe_core.planning.sizing import Requirements
from rebe_core.planning.tuning import plan_tuning
from rebe_core.progress import Progress
from rebe_core.scoring.routes import expected_route
from rebe_core.selection.selectors import SELECTORS
from rebe_core.store.folder import RunFolder
from rebe_core.store.location import output_folder
from rebe_core.store.mirror import cache_path
from rebe_core.store.record import CONTENT_FREE, Cell, RunRecord
from rebe_core.wording import counted, listing

if TYPE_CHECKING:
    from rebe_core.servers.server import Server

Preview = tuple[list[dict[str, Any]], list[tuple[Requirements, int]], list[str]]
"""The rows of the work, each job's requirements with its tokens, and notes."""


@dataclass(frozen=True, kw_only=True)
class DryRun:
    folder: Path
    work: pa.Table
    """A row for each model and selector.

    Of a sweep or a selection: `cells`, `cells_stored`, and for what is left `rows`, `tokens` to compute, the
    `route`, and for a served model `requests` and `tokens_sent`.
    Of a tuning: `trials`, `trials_stored`, and at most `trainings`, `cells`, `train_tokens` and `tokens`.
    Of all: `hours`, where a rate is known.
    """
    notes: list[str]
    sizing: pa.Table = field(default_factory=lambda: pa.table({}))
    """On GPUs, a row for each model's scoring and training: `gpu`, `gpus` for one copy, `gib_per_gpu`, `gpu_hours`."""
    uri: str | None = None


def dry_run(
    config: ConfigSource = None,
    *,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    tuning: bool = False,
    selecting: bool = False,
    progress: bool = False,
) -> DryRun:
    """Validate the arguments of `sweep`, or with `tuning` or `selecting` of those jobs, and estimate the work."""
    command = "tune" if tuning else "select" if selecting else "sweep"
    settings = load_settings(config, preset, overrides, command)
    folder = RunFolder.to_read(output_folder(out, config, preset, command))
    folder.check_job(settings)
    stored = folder.stored_models()
    with Progress(progress) as bar:
        bar.status(f"Checking the models, and drawing the rows of {counted(len(settings.seeds), 'seed')}")
        with open_executor(settings.resources, settings.device) as executor:
            nodes = planning_nodes(executor.nodes, settings.resources.gpu)
        experiment = make_experiment(settings, choose_device(settings.device, nodes, settings.resources.gpu))
        work, jobs, notes = PREVIEWS[command](experiment, folder, bar)
    sizing, assumptions = forecast(jobs, settings.resources, nodes)
    notes = ["\n".join(experiment.read), *experiment.data_notes, *experiment.notes, *notes, *assumptions]
    notes += _add_hours(work, [needs for needs, _ in jobs], settings.resources, nodes)
    try:
        check_same_setup(settings, experiment.models, stored)
    except UserError as error:  # The plan may be meant for another machine.
        notes.append(f"This cannot run here. {error}")
    if per_query := [name for name in settings.selectors if SELECTORS[name].needs == "query"]:
        notes.append(f"For {listing(per_query)}, random examples stand in for the real ones, which cost a little less.")
    return DryRun(
        folder=cache_path(folder.uri) if folder.uri else folder.path,
        work=pa.Table.from_pylist(work),
        notes=notes,
        sizing=pa.Table.from_pylist(sizing),
        uri=folder.uri,
    )


def _add_hours(
    work: list[dict[str, Any]], jobs: Sequence[Requirements], asked: ResourceConfig, nodes: Sequence[Node]
) -> list[str]:
    """Give each row of the work its hours, and return notes on the rates behind them."""
    stated = Rate(asked.tokens_per_s, "as resources.tokens_per_s states") if asked.tokens_per_s else None
    rates = {row["model"]: stated for row in work if stated}
    for needs in (needs for needs in jobs if needs.title not in rates):
        with suppress(UserError):  # The forecast says why it cannot run here.
            rates[needs.title] = scoring_rate(needs, asked, nodes)
    passes = {needs.title: needs.training_passes for needs in jobs if needs.train_tokens}
    for row in work:
        tokens, rate = row["tokens"] + passes.get(row["model"], 0) * row.get("train_tokens", 0), rates.get(row["model"])
        row["hours"] = tokens / rate.tokens_per_s / 3600 if rate else None if tokens else 0.0
    notes = [f"{title}: hours are for {rate:,.0f} tokens a second, {basis}." for title, (rate, basis) in rates.items()]
    if any(row["requests"] and row["hours"] is None for row in work if "requests" in row):
        notes.append("For a server's hours, set resources.tokens_per_s to the prompt tokens that it computes a second.")
    return notes


def _cost(experiment: Experiment, plan: ModelPlan, selectors: Iterable[str]) -> dict[str, Any]:
    """Return the route, tokens and requests of these selectors' part of a plan."""
    model, names = plan.model, list(selectors)
    shared, whole, passes = (
        sum(counts[name] for name in names)
        for counts in (plan.tokens_by_selector, plan.whole_tokens_by_selector, plan.passes_by_selector)
    )
    if model.server:
        return {"route": model.record.backend, "tokens": shared, "requests": passes, "tokens_sent": whole}
    needs = experiment.requirements(model, plan.longest)
    route = expected_route(needs.shape, needs.longest, needs.batch_tokens)
    return {"route": route, "tokens": whole if route == "plain" else shared, "requests": 0, "tokens_sent": 0}


def _tuning_work(experiment: Experiment, folder: RunFolder, bar: Progress) -> Preview:
    work, jobs = [], []
    plans = plan_tuning(experiment, Planner(experiment, bar, estimate=True))
    for plan in plans:
        work += (own := [tuning_work(plan, name, folder.trial_store()) for name in experiment.config.selectors])
        training = plan.requirements(plan.training_sets)
        jobs.append((training, sum(row["train_tokens"] for row in own) * training.training_passes))
        jobs.append((experiment.requirements(plan.model, training.longest), sum(row["tokens"] for row in own)))
    return work, jobs, [TUNING_ASSUMPTIONS]


def _sweep_work(experiment: Experiment, folder: RunFolder, bar: Progress) -> Preview:
    return _scoring_work(*attach_adapters(experiment), folder, bar)


def _selection_work(experiment: Experiment, folder: RunFolder, bar: Progress) -> Preview:
    """Replay the search on what is stored. Past that, the first candidates stand in for those that will survive."""
    plan = plan_selection(experiment)
    experiment, (model,) = plan.experiment, experiment.models
    planner, lacking = Planner(experiment, bar, estimate=True), set[str]()
    row: dict[str, Any] = {"model": model.title, "selector": "candidates", "rows": 0}
    totals, rounds_needs = Counter[str](), []

    def count(cells: list[Cell]) -> list[pa.Table | None]:
        earlier = experiment.validation[: max((size for size in plan.sizes if size < cells[0].rows), default=0)]
        left = unfinished_cells(experiment, cells, folder).get(model.title, [])
        work = planner.plan(model, [replace(entry, rows=np.setdiff1d(entry.rows, earlier)) for entry in left])
        lacking.update(entry.cell.key for entry in left)
        cost = _cost(experiment, work, work.tokens_by_selector)
        row["route"] = cost.pop("route")
        totals.update(cost, rows=work.rows_by_selector.total())
        if work.longest and not model.server:
            rounds_needs.append(work.requirements(experiment))
        return [None if cell.key in lacking else folder.read(cell) for cell in cells]

    experiment, record = plan.test(search := plan.search(count))
    record.source_cells = [cell for cell in record.source_cells if not cell.validates]
    work, tests, notes = _scoring_work(experiment, record, folder, bar)
    row |= {**totals, "cells": len(plan.candidates), "cells_stored": len(plan.candidates) - len(lacking)}
    if stages := rounds_needs + [needs for needs, _ in tests]:
        largest = replace(max(stages, key=lambda needs: needs.tokens), longest=max(needs.longest for needs in stages))
        tests = [(largest, row["tokens"] + sum(tokens for _, tokens in tests))]
    rounds = listing(f"{size:,}" for size in plan.sizes)
    share = f"about {search.tokens / search.exhaustive_tokens:.0%} of the tokens of scoring every candidate on all"
    return [row, *work], tests, [f"The rounds have {rounds} validation rows, which takes {share}.", *notes]


def _scoring_work(experiment: Experiment, record: RunRecord, folder: RunFolder, bar: Progress) -> Preview:
    left = unfinished_cells(experiment, record.scored_cells, folder)
    planner = Planner(experiment, bar, estimate=True)

    work, jobs, notes = [], [], record.warnings + folder.about_to_supersede(record)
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
                    **_cost(experiment, plan, [selector]),
                }
            )
        if native := _cost(experiment, plan, [CONTENT_FREE])["tokens"]:
            notes.append(f"{model.title}: the content-free prompts for its native bias add about {native:,} tokens.")
        if plan.longest:
            notes.append(f"{model.title}: the longest prompt has about {plan.longest:,} tokens.")
        if model.server:
            notes.append(_server_note(model.title, model.server))
        elif plan.longest:
            tokens = _cost(experiment, plan, plan.tokens_by_selector)["tokens"]
            jobs.append((plan.requirements(experiment), tokens))
    return work, jobs, notes


def _server_note(title: str, server: "Server") -> str:
    start = f"{title}: route '{server.record.api}', {counted(server.client.concurrency, 'request')} at a time."
    if not server.exact:
        return f"{start} Its tokenizer is not known, so tokens are estimates. You may be billed for all that are sent."
    more = (
        " A request is repeated if a label is not among its likeliest tokens."
        if server.record.api == "llama.cpp"
        else ""
    )
    return (
        f"{start} Each row also takes a request to tokenise it.{more} Tokens left assume that its prefix cache is on."
    )


PREVIEWS = {"sweep": _sweep_work, "tune": _tuning_work, "select": _selection_work}
