"""The search for in-context examples, from a config to a prompt.json that was tested on untouched rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from rebe_core.analysis.tables import candidate_rows
from rebe_core.config.loading import ConfigSource
from rebe_core.errors import UserError
from rebe_core.fileio.writing import write_bytes
from rebe_core.jobs.export import prompt_of
from rebe_core.jobs.running import Job, SweepResult, start_job
from rebe_core.jobs.settings import load_settings
from rebe_core.planning.candidates import plan_selection
from rebe_core.reporting.results import Results
from rebe_core.reporting.tracking import Tracker
from rebe_core.store.folder import PROMPT, RunFolder
from rebe_core.store.location import output_folder
from rebe_core.store.record import RunRecord


@dataclass(frozen=True, kw_only=True)
class SelectResult(SweepResult):
    trials: pa.Table
    """trials.csv: a row for each candidate."""
    improved: bool
    """Whether the test shows that the winner is better than the user's examples, or else than random ones."""
    prompt: Path
    """prompt.json. It has the winner's examples, or the user's own if those were not beaten."""
    prompt_uri: str | None
    """Its address in MLflow's prompt registry."""
    model_uri: str | None
    """The address of its MLflow model."""


def select(
    config: ConfigSource = None,
    *,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    progress: bool = True,
) -> SelectResult:
    """Search for the examples to ship and test them, or finish that work in `out`. The arguments are `sweep`'s."""
    settings = load_settings(config, preset, overrides, "select")
    folder = RunFolder.at(output_folder(out, config, preset, "select"))
    with start_job(settings, folder, progress) as job:
        plan = plan_selection(job.experiment)
        job.experiment = plan.experiment
        tracker = Tracker(job.experiment.resolved_config(), folder)
        with job.locked(tracker):
            _begin(job)
            search = plan.search(job.score_candidates)
            job.experiment, record = plan.test(search)
            job.score(record)
            _write_prompt(job, record, results := job.results())
            result = job.publish(results, tracker)
    return SelectResult(
        **vars(result),
        trials=pa.Table.from_pylist(candidate_rows(search)),
        improved=results.improved,
        prompt=folder.path / PROMPT,
        prompt_uri=tracker.prompt_uri,
        model_uri=tracker.model_uri,
    )


def _begin(job: Job) -> None:
    folder, previous = job.folder, job.folder.previous_record()
    if (folder.path / PROMPT).exists() and not (previous and previous.selection):
        raise UserError(f"{folder} has a {PROMPT} that this would overwrite. Move it, or choose another --out.")
    (model,) = job.experiment.models
    folder.begin_search(job.experiment.resolved_config(), {model.title: model.record})


def _write_prompt(job: Job, record: RunRecord, results: Results) -> None:
    cell = next(cell for cell in record.cells if cell.selector == results.shipped)
    prompt = prompt_of(job.folder, cell, job.experiment.models[0].source, job.experiment.config, results)
    write_bytes(job.folder.path / PROMPT, prompt.to_bytes())
