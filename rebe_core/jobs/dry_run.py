"""A dry run: what a sweep or a tuning would compute, found without loading weights or writing anything."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from rebe_core.config.loading import ConfigSource, load_config, load_tune_config
from rebe_core.config.tuning import TuneConfig
from rebe_core.engine.cluster import Cluster
from rebe_core.planning.adapters import attach
from rebe_core.planning.experiment import Experiment, make_experiment
from rebe_core.planning.forecast import NOTE, forecast
from rebe_core.planning.forecast import work as tuning_work
from rebe_core.planning.planner import Planner, remainders
from rebe_core.planning.resources import choose_device, planning_nodes
from rebe_core.planning.sizing import Demand
from rebe_core.planning.tuning import plan_tuning
from rebe_core.selection.selectors import PER_QUERY
from rebe_core.store.folder import RunFolder
from rebe_core.store.location import output_folder
from rebe_core.store.mirror import copy_place
from rebe_core.store.record import CONTENT_FREE

Preview = tuple[list[dict[str, Any]], list[tuple[Demand, int]], list[str]]
"""The rows of the work, each demand with its tokens, and notes."""


@dataclass(frozen=True, kw_only=True)
class DryRun:
    folder: Path
    work: pa.Table
    """A row for each model and selector.

    Of a sweep: `cells`, `cells_stored`, and for what is left `rows` and `tokens`.
    Of a tuning: `trials`, `trials_stored`, and at most `trainings`, `cells`, `train_tokens` and `tokens`.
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
) -> DryRun:
    """Validate a sweep, or with `tuning` a tuning, and estimate its work. The other arguments are those of `sweep`."""
    settings = (load_tune_config if tuning else load_config)(config, preset, overrides)
    folder = RunFolder.to_read(output_folder(out, config, preset, tuning=tuning))
    folder.previous_record()
    with Cluster(settings.resources.address) as cluster:
        nodes = planning_nodes(cluster.nodes(settings.device, settings.resources.gpu), settings.resources.gpu)
    experiment = make_experiment(settings, choose_device(settings.device, nodes, settings.resources.gpu))
    work, jobs, notes = (_tuning_work if isinstance(settings, TuneConfig) else _sweep_work)(experiment, folder)
    sizing, assumptions = forecast(jobs, settings.resources, nodes)
    notes = [*experiment.task.notes, *experiment.notes, *notes, *assumptions]
    if PER_QUERY.keys() & settings.selectors:
        notes.append("For similarity and dpp, random examples stand in for the real ones, which cost a little less.")
    return DryRun(
        folder=copy_place(folder.uri) if folder.uri else folder.path,
        work=pa.Table.from_pylist(work),
        notes=notes,
        sizing=pa.Table.from_pylist(sizing),
        uri=folder.uri,
    )


def _tuning_work(experiment: Experiment, folder: RunFolder) -> Preview:
    work, jobs = [], []
    for plan in plan_tuning(experiment, Planner(experiment, estimate=True)):
        work += (own := [tuning_work(plan, one, folder.trial_store()) for one in experiment.config.selectors])
        training = plan.demand(plan.training_sets)
        jobs.append((training, sum(row["train_tokens"] for row in own) * (2 + training.checkpoint_layers)))
        jobs.append((experiment.demand(plan.subject, training.longest), sum(row["tokens"] for row in own)))
    return work, jobs, [NOTE]


def _sweep_work(experiment: Experiment, folder: RunFolder) -> Preview:
    experiment, record = attach(experiment)
    left = remainders(experiment, record.all_cells, folder)
    planner = Planner(experiment, estimate=True)

    work, jobs, notes = [], [], record.warnings + folder.about_to_supersede(record)
    for subject in experiment.subjects:
        unfinished = left.get(subject.title, [])
        plan = planner.plan(subject, unfinished)
        for selector in experiment.config.selectors:
            count = sum((cell.model, cell.selector) == (subject.title, selector) for cell in record.cells)
            work.append(
                {
                    "model": subject.title,
                    "selector": selector,
                    "cells": count,
                    "cells_stored": count - sum(one.cell.selector == selector for one in unfinished),
                    "rows": plan.rows_of[selector],
                    "tokens": plan.tokens_of[selector],
                }
            )
        if native := plan.tokens_of[CONTENT_FREE]:
            notes.append(f"{subject.title}: the content-free prompts for its native bias add about {native:,} tokens.")
        if unfinished:
            notes.append(f"{subject.title}: the longest prompt has about {plan.longest:,} tokens.")
            jobs.append((experiment.demand(subject, plan.longest), plan.tokens))
    return work, jobs, notes
