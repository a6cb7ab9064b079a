"""A dry run: what a sweep or a tuning would compute, found without loading weights or writing anything."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from rebe_core.config_loading import ConfigSource, load_config, load_tune_config
from rebe_core.engine import tuning_preview
from rebe_core.engine.attachments import attach
from rebe_core.engine.cluster import Cluster
from rebe_core.engine.design import Design, Subject, make_design
from rebe_core.engine.plan import Planner, remainders
from rebe_core.engine.resources import Node, choose_device, place
from rebe_core.errors import UserError
from rebe_core.results.folder import TUNING, RunFolder
from rebe_core.results.ledger import Ledger
from rebe_core.results.location import output_folder
from rebe_core.results.record import CONTENT_FREE
from rebe_core.scoring.checkpoint import silence_transformers
from rebe_core.selection.selectors import PER_QUERY
from rebe_core.tune_config import TuneConfig


@dataclass(frozen=True, kw_only=True)
class DryRun:
    folder: Path
    work: pa.Table
    """A row for each model and selector.

    Of a sweep: `cells`, `cells_stored`, and for what is left `rows` and `tokens`.
    Of a tuning: `trials`, `trials_stored`, and at most `trainings`, `cells`, `train_tokens` and `tokens`.
    """
    notes: list[str]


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
    folder = RunFolder(output_folder(out, config, preset, tuning=tuning))
    folder.previous_record()
    silence_transformers()
    with Cluster(settings.resources.address) as cluster:
        nodes = cluster.nodes(settings.device)
    design = make_design(settings, choose_device(settings.device, nodes))
    if isinstance(settings, TuneConfig):
        work = tuning_preview.tuning_work(design, Ledger(folder.path / TUNING))
        notes = [
            *design.task.notes,
            *design.notes,
            *(_placement(design, one, nodes) for one in design.subjects),
            tuning_preview.NOTE,
        ]
    else:
        work, notes = _sweep_work(design, folder, nodes)
    if PER_QUERY.keys() & settings.selectors:
        notes.append("For similarity and dpp, random examples stand in for the real ones, which cost a little less.")
    return DryRun(folder=folder.path, work=pa.Table.from_pylist(work), notes=notes)


def _sweep_work(design: Design, folder: RunFolder, nodes: Sequence[Node]) -> tuple[list[dict[str, Any]], list[str]]:
    design, record = attach(design)
    left = remainders(design, record.all_cells, folder)
    planner = Planner(design, estimate=True)

    work, notes = [], design.task.notes + design.notes + record.warnings + folder.about_to_supersede(record)
    for subject in design.subjects:
        unfinished = left.get(subject.title, [])
        plan = planner.plan(subject, unfinished)
        for selector in design.config.selectors:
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
            notes.append(f"{_placement(design, subject, nodes)} The longest prompt has about {plan.longest:,} tokens.")
    return work, notes


def _placement(design: Design, subject: Subject, nodes: Sequence[Node]) -> str:
    setup = subject.record
    try:
        actors = place(subject.title, subject.weight_bytes, setup.device, design.config.resources, nodes).actors
    except UserError as error:  # The plan may be meant for another machine.
        return f"This cannot run here. {error}"
    count = f"{actors} actor{'s' * (actors > 1)}"
    return f"{subject.title}: {setup.dtype} on {setup.device} with {setup.backend}, up to {count}."
