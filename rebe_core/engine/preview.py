"""A dry run: what a sweep would compute, found without loading weights or writing anything."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from rebe_core.config_loading import ConfigSource, load_config
from rebe_core.engine.attachments import attach
from rebe_core.engine.cluster import Cluster
from rebe_core.engine.design import make_design
from rebe_core.engine.plan import Planner, remainders
from rebe_core.engine.resources import choose_device, place
from rebe_core.errors import UserError
from rebe_core.results.folder import RunFolder
from rebe_core.results.location import output_folder
from rebe_core.results.record import CONTENT_FREE
from rebe_core.scoring.checkpoint import silence_transformers


@dataclass(frozen=True, kw_only=True)
class DryRun:
    folder: Path
    work: pa.Table
    """A row for each model and selector: `cells`, `cells_stored`, and for what is left `rows` and `tokens`."""
    notes: list[str]


def dry_run(
    config: ConfigSource = None,
    *,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
) -> DryRun:
    """Validate a sweep and estimate its work. The arguments are those of `sweep`."""
    settings = load_config(config, preset, overrides)
    folder = RunFolder(output_folder(out, config, preset))
    folder.previous_record()
    silence_transformers()
    with Cluster(settings.resources.address) as cluster:
        nodes = cluster.nodes(settings.device)
    device = choose_device(settings.device, nodes)
    design, record = attach(make_design(settings, device))
    left = remainders(design, record.all_cells, folder)
    planner = Planner(design, estimate=True)

    work, notes = [], design.notes() + record.warnings + folder.about_to_supersede(record)
    for subject in design.subjects:
        unfinished = left.get(subject.title, [])
        plan = planner.plan(subject, unfinished)
        for selector in settings.selectors:
            count = sum((cell.model, cell.selector) == (subject.title, selector) for cell in record.cells)
            shards = [shard for shard in plan.shards if shard.prompts[0].cell.selector == selector]
            work.append(
                {
                    "model": subject.title,
                    "selector": selector,
                    "cells": count,
                    "cells_stored": count - sum(one.cell.selector == selector for one in unfinished),
                    "rows": sum(len(shard.prompts) for shard in shards),
                    "tokens": sum(shard.tokens for shard in shards),
                }
            )
        if native := sum(shard.tokens for shard in plan.shards if shard.prompts[0].cell.selector == CONTENT_FREE):
            notes.append(f"{subject.title}: the content-free prompts for its native bias add about {native:,} tokens.")
        if not unfinished:
            continue
        try:
            actors = place(subject.title, subject.weight_bytes, device, settings.resources, nodes).actors
        except UserError as error:  # The plan may be meant for another machine.
            notes.append(f"This cannot run here. {error}")
        else:
            notes.append(
                f"{subject.title}: {subject.record.dtype} on {device} with {subject.record.backend}, up to {actors} "
                f"actor{'s' * (actors > 1)}. The longest prompt has about {plan.longest:,} tokens."
            )
    if design.embedding:
        notes.append("For similarity and dpp, random examples stand in for the real ones, which cost a little less.")
    return DryRun(folder=folder.path, work=pa.Table.from_pylist(work), notes=notes)
