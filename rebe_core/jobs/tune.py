"""ReBE, from a config to adapters that were chosen on validation rows and tested on others."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from rebe_core.analysis.tables import trial_rows
from rebe_core.config.loading import ConfigSource
from rebe_core.debias.adapter import CARD, OFFSETS, Adapter, load_adapter
from rebe_core.debias.trial import Trial
from rebe_core.engine.tuning_runs import TuningRuns
from rebe_core.errors import UserError
from rebe_core.fileio.writing import write_bytes
from rebe_core.jobs.running import Job, SweepResult, start_job
from rebe_core.jobs.settings import load_settings
from rebe_core.planning.export import Export
from rebe_core.planning.planner import Planner
from rebe_core.planning.tuning import plan_tuning, resume_objective
from rebe_core.reporting.results import Results
from rebe_core.reporting.tracking import Tracker
from rebe_core.store.folder import RunFolder
from rebe_core.store.location import output_folder
from rebe_core.store.record import RunRecord

UNTESTED = "Its tuning stopped before it was tested. Run the same 'rebe tune' again."


@dataclass(frozen=True, kw_only=True)
class TuneResult(SweepResult):
    trials: pa.Table
    """trials.csv: a row for each trial of each search."""
    adapters: list[Path]
    """The adapters' folders. Those that may ship come first, and then the other choices of the searches."""
    recommended: list[Path]
    """The folders of the chosen adapters that may ship."""
    steps_trained: int
    """Training steps taken by this call. The others were stored already."""


def tune(
    config: ConfigSource = None,
    *,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    progress: bool = True,
) -> TuneResult:
    """Search, train and test adapters, or finish that work in `out`. The arguments are those of `sweep`."""
    settings = load_settings(config, preset, overrides, "tune")
    folder = RunFolder.at(output_folder(out, config, preset, "tune"))
    trial_store = folder.trial_store()
    with start_job(settings, folder, progress) as job:
        tracker = Tracker(
            job.experiment.resolved_config(), folder, [model.key_parts for model in job.experiment.models]
        )
        job.bar.stage("Choosing examples")
        runs = [
            TuningRuns(plan, job.executor, trial_store, job.bar)
            for plan in plan_tuning(job.experiment, Planner(job.experiment, job.bar))
        ]
        with job.locked(tracker):
            export = _train(job, runs, tracker)
            job.notes += [f"{file.name} was damaged, and is trained again." for file in trial_store.damaged]
            job.score(record := _store_adapters(job, export))
            _store_offsets(folder, record)
            results = job.results()
            _store_warnings(folder, export, results)
            result = job.publish(results, tracker, export.trials)
    chosen = {search.adapter for search in export.searches}
    cells = {folder.path / cell.tuned.path: cell for cell in record.cells if cell.tuned and not cell.averaged}
    recommended = [path for path, cell in cells.items() if cell.adapter in chosen and not results.warnings[cell.key]]
    return TuneResult(
        **vars(result),
        trials=pa.Table.from_pylist(trial_rows(export.searches)),
        adapters=sorted(cells, key=lambda path: (path not in recommended, cells[path].adapter not in chosen)),
        recommended=recommended,
        steps_trained=sum(run.steps_trained for run in runs),
    )


def _train(job: Job, runs: Sequence[TuningRuns], tracker: Tracker) -> Export:
    """Run every model's searches and trainings, and return the adapters that they made."""
    folder, experiment = job.folder, job.experiment
    resume_objective([run.plan for run in runs], folder.trial_store())
    placed = [(placement.machine, run) for run in runs if (placement := run.planned_placement())]
    if (previous := folder.previous_record()) and not previous.searches:
        job.bar.say(f"{folder} holds a sweep. Its predictions are kept, but this will replace its report.")
    folder.begin_search(experiment.resolved_config(), {model.title: model.record for model in experiment.models})
    job.bar.say(f"Checkpoints go to {folder}")
    export = Export(previous.cells if previous else [])
    with tracker.logging_trials() as log_trial:
        if placed:
            job.executor.fetch(*(run.plan.model.checkpoint.location for _, run in placed))
        # In the reverse order of the tests that follow, so that the last machines here are the first there.
        machines = {run.plan.model.title: machine for machine, run in placed}
        ordered = sorted(runs, key=lambda run: machines.get(run.plan.model.title, ("", 0)), reverse=True)
        trained = {run.plan.model.title: run.search_and_train(log_trial) for run in ordered}
    for run in runs:
        export.add(run.plan, *trained[run.plan.model.title], run.trial_store)
    if not export.adapters:
        tracker.try_to_end_as_failed()
        raise UserError(_why_nothing(export.trials))
    return export


def _store_adapters(job: Job, export: Export) -> RunRecord:
    """Write the adapters, and return the record of the cells that test them as they were written."""
    files = {}
    for path, adapter in export.adapters.items():
        try:  # An adapter that a test has given its warning is still the same adapter.
            warning = load_adapter(job.folder.path / path).card.warning
        except UserError:
            warning = None
        same = _with_warning(adapter, warning)
        stored = job.folder.path / path / CARD
        files[path] = (
            same if stored.is_file() and stored.read_bytes() == same[CARD] else _with_warning(adapter, UNTESTED)
        )
    job.folder.store_adapters(files)
    written = (load_adapter(job.folder.path / path) for path in export.adapters)
    job.experiment = replace(
        job.experiment, soft_prompts={adapter.card.weights: adapter.virtual for adapter in written}
    )
    record = job.experiment.record(export.cells, export.warnings)
    record.searches = export.searches
    record.trainings = [trial.key for trial in export.trials if trial.number is None]
    return record


def _store_offsets(folder: RunFolder, record: RunRecord) -> None:
    """Give each calibrated adapter the offsets that it was tested with."""
    for cell in record.cells:
        if cell.tuned and cell.derived:
            offsets = folder.read_whole(cell)["offsets"][0].as_py()
            write_bytes(folder.path / cell.tuned.path / OFFSETS, json.dumps(offsets, indent=1).encode())


def _store_warnings(folder: RunFolder, export: Export, results: Results) -> None:
    """Write into each adapter's card what its training and its test say against shipping it."""
    for cell in folder.record().cells:
        if cell.tuned and not cell.averaged:
            adapter = export.adapters[cell.tuned.path]
            warning = " ".join(filter(None, [adapter.card.warning, results.warnings[cell.key]])) or None
            write_bytes(folder.path / cell.tuned.path / CARD, _with_warning(adapter, warning)[CARD])


def _with_warning(adapter: Adapter, warning: str | None) -> dict[str, bytes]:
    return replace(adapter, card=adapter.card.model_copy(update={"warning": warning})).files()


def _why_nothing(trials: list[Trial]) -> str:
    broken = next(trial for trial in reversed(trials) if trial.problem)
    advice = "Lower search.learning_rate." if broken.status == "diverged" else "Run it again."
    return f"No adapter could be trained. For one, {broken} {broken.status}: {broken.problem}. {advice}"
