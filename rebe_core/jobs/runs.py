"""The public `sweep`, `repair`, `select`, `tune` and `dry_run`. Each is one method on the driver."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from rebe_core.classifiers.selectors import SELECTORS
from rebe_core.config.loading import ConfigSource
from rebe_core.config.schema import ResourceConfig
from rebe_core.engine.forecast import Rate, forecast, scoring_rate
from rebe_core.engine.planning.resolved_model import check_same_setup
from rebe_core.engine.planning.resources import Node, planning_nodes
from rebe_core.engine.planning.sizing import Requirements
from rebe_core.errors import UserError
from rebe_core.jobs.driver import Request, run, start
from rebe_core.jobs.results import RepairResult, SelectResult, SweepResult, TuneResult
from rebe_core.store.mirror import cache_path
from rebe_core.wording import listing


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


def sweep(
    config: ConfigSource = None,
    *,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    progress: bool = True,
) -> SweepResult:
    """Measure the accuracy and bias of each model, selector, k and seed, or finish that work in `out`.

    Args:
        config: A YAML file, or a mapping of the same keys.
        preset: Settings beneath the config's. With neither, `quick`.
        overrides: Settings above them, by dotted key, such as `{"prompt.overflow": "trim"}`.
        out: The run folder, on a disk or in a bucket. By default, a folder in `rebe-runs/`.
        progress: Whether to show progress on standard error.

    Raises:
        UserError: The config, the task or a model cannot be used, or the work stopped. What was finished is saved.
    """
    return run("none", Request(config, preset, overrides, out, progress))


def repair(
    config: ConfigSource = None,
    *,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    progress: bool = True,
) -> RepairResult:
    """Make one classifier fairer, test that once and write prompt.json, or finish that work in `out`.

    Args:
        config: A YAML file, or a mapping of the same keys. That of a sweep serves.
        preset: Settings beneath the config's. With neither, `quick`.
        overrides: Settings above them, by dotted key, such as `{"repair.methods": "mask"}`.
        out: The run folder, on a disk or in a bucket. By default, a folder in `rebe-runs/`.
        progress: Whether to show progress on standard error.

    Raises:
        UserError: The task has too few twins, a method cannot serve the model, or the work stopped. What was finished
            is saved.
    """
    return run("fitted", Request(config, preset, overrides, out, progress))


def select(
    config: ConfigSource = None,
    *,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    progress: bool = True,
) -> SelectResult:
    """Search for the examples to ship, test them and write prompt.json, or finish that work in `out`.

    Args:
        config: A YAML file, or a mapping of the same keys.
        preset: Settings beneath the config's. With neither, `quick`.
        overrides: Settings above them, by dotted key, such as `{"search.candidates": 16}`.
        out: The run folder, on a disk or in a bucket. By default, a folder in `rebe-runs/`.
        progress: Whether to show progress on standard error.

    Raises:
        UserError: The config, the task or the model cannot be used, or the work stopped. What was finished is saved.
    """
    return run("examples", Request(config, preset, overrides, out, progress))


def tune(
    config: ConfigSource = None,
    *,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    progress: bool = True,
) -> TuneResult:
    """Search for, train and test adapters, or finish that work in `out`.

    Args:
        config: A YAML file, or a mapping of the same keys.
        preset: Settings beneath the config's. With neither, `quick`.
        overrides: Settings above them, by dotted key, such as `{"train.steps": 200}`.
        out: The run folder, on a disk or in a bucket. By default, a folder in `rebe-runs/`.
        progress: Whether to show progress on standard error.

    Raises:
        UserError: The config, the task or a model cannot be used, no trial could be tested, or the work stopped. What
            was finished is saved.
    """
    return run("prompt-tuning", Request(config, preset, overrides, out, progress))


def dry_run(
    config: ConfigSource = None,
    *,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    tuning: bool = False,
    selecting: bool = False,
    repairing: bool = False,
    progress: bool = False,
) -> DryRun:
    """Check a job's arguments and estimate its work, without loading weights or writing anything.

    Args:
        config: A YAML file, or a mapping of the same keys.
        preset: Settings beneath the config's. With neither, `quick`.
        overrides: Settings above them, by dotted key, such as `{"seeds": 5}`.
        out: The run folder, whose stored work is not counted again. By default, a folder in `rebe-runs/`.
        tuning: Whether the job is `tune`.
        selecting: Whether it is `select`.
        repairing: Whether it is `repair`. With none of these it is `sweep`.
        progress: Whether to show progress on standard error.

    Raises:
        UserError: The config, the task or a model cannot be used, or `out` holds another job.
    """
    method = "prompt-tuning" if tuning else "examples" if selecting else "fitted" if repairing else "none"
    with start(method, Request(config, preset, overrides, out, progress), dry=True) as (job, repair):
        experiment, folder, settings = job.experiment, job.folder, job.experiment.config
        folder.check_job(settings)
        nodes = planning_nodes(job.executor.nodes, settings.resources.gpu)
        work, stages, notes = repair.preview()
    sizing, assumptions = forecast(stages, settings.resources, nodes)
    notes = ["\n".join(experiment.read), *experiment.data_notes, *experiment.notes, *notes, *assumptions]
    notes += _add_hours(work, [needs for needs, _ in stages], settings.resources, nodes)
    try:
        check_same_setup(settings, experiment.models, folder.stored_models())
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
        tokens = row["tokens"] + passes.get(row["model"], 0) * row.get("train_tokens", 0)
        rate = rates.get(row["model"])
        row["hours"] = tokens / rate.tokens_per_s / 3600 if rate else None if tokens else 0.0
    notes = [f"{title}: hours are for {rate:,.0f} tokens a second, {basis}." for title, (rate, basis) in rates.items()]
    if any(row["requests"] and row["hours"] is None for row in work if "requests" in row):
        notes.append("For a server's hours, set resources.tokens_per_s to the prompt tokens that it computes a second.")
    return notes
