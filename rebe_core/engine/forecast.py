"""A dry run's account of the work that is left, and of the machines and hours that it would take."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rebe_core.config.gpus import GIB, GPUS
from rebe_core.config.schema import ResourceConfig
from rebe_core.engine.job import Job
from rebe_core.engine.planning.experiment import Experiment
from rebe_core.engine.planning.planner import ModelPlan, Planner, unfinished_cells
from rebe_core.engine.planning.resources import Node, place, place_on_gpus
from rebe_core.engine.planning.sizing import OVERHEAD_BYTES, SHARE_OF_PEAK, USABLE_SHARE, Requirements
from rebe_core.errors import UserError
from rebe_core.models.local.shape import excluded_routes, expected_route
from rebe_core.store.record import CONTENT_FREE, RunRecord
from rebe_core.wording import counted, listing

STAND_IN = "A100"
"""The GPU whose speed is assumed for one of unknown type."""
SHARE_OF_MATRIX_RATE = 0.7
ROUTE_COSTS = {
    "packed": "Each distinct prefix is computed once.",
    "cached": "A shared context is computed once. It takes up to a quarter more than the tokens counted.",
    "plain": "Each label of each prompt takes a whole forward pass, which the tokens count.",
}
ASSUMPTIONS = (
    f"Memory is a rank's weights, cache and activations and {OVERHEAD_BYTES / GIB:.0f} GiB more, within "
    f"{USABLE_SHARE:.0%} of a GPU. GPU-hours assume {SHARE_OF_PEAK['alone']:.0%} of its peak rate, or "
    f"{SHARE_OF_PEAK['gang']:.0%} in a gang, and leave out starting machines and loading models, which can take longer "
    "than the work. Neither has been checked on a GPU."
)


class Rate(NamedTuple):
    tokens_per_s: float
    basis: str


def scoring_rate(needs: Requirements, asked: ResourceConfig, nodes: Sequence[Node]) -> Rate:
    """Return the rate of all copies together. Raise UserError if the model cannot run on these machines."""
    if needs.device == "cuda":
        placement, node = place_on_gpus(needs, asked, nodes)
        gpu = GPUS.get((asked.gpu if isinstance(asked.gpu, str) else node.accelerator) or "", GPUS[STAND_IN])
        gpus = max(placement.actors * placement.ranks * placement.gpus, 1)
        return Rate(gpus / (3600 * needs.gpu_hours(1, gpu, placement.ranks)), f"assumed for {gpus:.0f} GPUs")
    from rebe_core.models.local.onednn import matrix_rate

    placement, shape = place(needs, asked, nodes), needs.shape
    cores = placement.actors * placement.ranks * placement.cpus
    flops = SHARE_OF_MATRIX_RATE * cores * matrix_rate(needs.dtype, size=512)
    weights = shape.split_parameters or shape.parameters
    per_token = 2 * weights + 2 * shape.layers * shape.heads * shape.head_dim * needs.longest
    return Rate(flops / per_token, f"from this machine's matrix products, for {cores} cores")


def forecast(
    jobs: Sequence[tuple[Requirements, int]], asked: ResourceConfig, nodes: Sequence[Node]
) -> tuple[list[dict[str, Any]], list[str]]:
    """Return a row for each job on GPUs, and notes. A job's tokens are counted as those of forward passes."""
    rows, notes = [], []
    for needs, tokens in jobs:
        if not needs.train_tokens:
            notes.append(_route_note(needs))
        try:
            if needs.device == "cuda":
                rows.append(_row(needs, tokens, asked, nodes))
            else:
                placement = place(needs, asked, nodes)
                ranks = f" of {placement.ranks} ranks" if placement.ranks > 1 else ""
                notes.append(
                    f"{needs.title}: {needs.dtype} on CPUs, up to {counted(placement.actors, 'actor')}{ranks}."
                )
        except UserError as error:  # The plan may be meant for another machine.
            notes.append(f"This cannot run here. {error}")
    if any(row["gpu"] not in GPUS for row in rows):
        notes.append(f"A GPU of unknown type is given the speed of an {STAND_IN}.")
    if any(row["gpu_gib"] is None for row in rows):
        notes.append("The GPUs' memory is not known, so each model is taken to fit on one. Set resources.gpu.")
    return rows, list(dict.fromkeys([*notes, ASSUMPTIONS] if rows else notes))


def _route_note(needs: Requirements) -> str:
    workload = needs.shape, needs.longest, needs.batch_tokens
    route = expected_route(*workload)
    reasons = listing(dict.fromkeys(excluded_routes(*workload).values()))
    advice = " Lower k to stay within that." if needs.past_rotary_switch else ""
    return f"{needs.title}: route '{route}'{f', since {reasons}' if reasons else ''}. {ROUTE_COSTS[route]}{advice}"


def _row(needs: Requirements, tokens: int, asked: ResourceConfig, nodes: Sequence[Node]) -> dict[str, Any]:
    placement, node = place_on_gpus(needs, asked, nodes)
    needs = needs.halved(placement.halvings)
    gpu = asked.gpu if isinstance(asked.gpu, str) else node.accelerator
    memory = needs.memory(placement.ranks)
    return {
        "model": needs.title,
        "job": "training" if needs.train_tokens else "scoring",
        "dtype": needs.dtype,
        "gpu": gpu,
        "gpu_gib": node.gpu_memory and node.gpu_memory / GIB,
        "gpus": placement.ranks * placement.gpus,
        "copies": placement.actors,
        "batch_tokens": needs.train_tokens or needs.batch_tokens,
        "gib_per_gpu": memory.total / GIB,
        "weights_gib": memory.weights / GIB,
        "gpu_hours": needs.gpu_hours(tokens, GPUS.get(gpu or STAND_IN, GPUS[STAND_IN]), placement.ranks),
    }


class Preview(NamedTuple):
    work: list[dict[str, Any]]
    """A row for each model and selector."""
    stages: list[tuple[Requirements, int]]
    """What each stage takes of a machine, with its tokens."""
    notes: list[str]


def cost(experiment: Experiment, plans: Sequence[ModelPlan], selector: str) -> dict[str, Any]:
    """Return the rows, route, tokens and requests of a selector's part of one model's plans."""
    total: dict[str, Any] = {"rows": 0, "route": None, "tokens": 0, "requests": 0, "tokens_sent": 0}
    for plan in plans:
        model, work = plan.model, plan.work[selector]
        if model.loaded:
            needs = plan.requirements(experiment)
            total["route"] = expected_route(needs.shape, needs.longest, needs.batch_tokens)
        else:
            total["route"] = model.record.backend
            total["requests"] += work.passes
            total["tokens_sent"] += work.whole_tokens
        total["rows"] += work.rows
        total["tokens"] += work.whole_tokens if total["route"] == "plain" else work.tokens
    return total


def preview_scoring(job: Job, record: RunRecord) -> Preview:
    """Return what the job's folder lacks of the record's cells."""
    experiment, folder, bar = job.experiment, job.folder, job.bar
    previous = folder.previous_record() if experiment.config.stops_early else None
    stopped = {cell.key: cell for cell in previous.scored_cells if cell.looks_left} if previous else {}
    left = unfinished_cells(experiment, [stopped.get(cell.key, cell) for cell in record.scored_cells], folder)
    planner = Planner(experiment, bar, estimate=True)

    work, stages, notes = [], [], record.warnings + folder.about_to_supersede(record)
    if stopped:
        notes.append("The stored test stopped early. With other limits or further cells, it may go on.")
    elif experiment.looks[0]:
        first = experiment.at_look(record.cells[0], experiment.looks[0]).rows
        notes.append(f"This is the most work. If the bias is clear, the test may stop after {first:,} rows a seed.")
    for model in experiment.models:
        unfinished = left.get(model.title, [])
        plan = planner.plan(model, unfinished)
        lacking = {entry.cell.key for entry in unfinished}
        for selector in dict.fromkeys(cell.selector for cell in record.cells):
            cells = [cell for cell in record.cells if (cell.model, cell.selector) == (model.title, selector)]
            stored = sum(lacking.isdisjoint(cell.made_from) for cell in cells)
            row = {"model": model.title, "selector": selector, "cells": len(cells), "cells_stored": stored}
            work.append(row | cost(experiment, [plan], selector))
        if native := cost(experiment, [plan], CONTENT_FREE)["tokens"]:
            notes.append(f"{model.title}: the content-free prompts for its native bias add about {native:,} tokens.")
        if plan.longest:
            notes.append(f"{model.title}: the longest prompt has about {plan.longest:,} tokens.")
        if not model.loaded:
            notes.append(f"{model.title}: {model.source.cost}")
        elif plan.longest:
            tokens = sum(cost(experiment, [plan], selector)["tokens"] for selector in plan.work)
            stages.append((plan.requirements(experiment), tokens))
    return Preview(work, stages, notes)
