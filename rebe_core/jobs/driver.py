"""The one driver of sweeps, repairs, selections and tunings: split, search, test, decide, save and log."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

import pyarrow as pa

from rebe_core.config.loading import ConfigSource
from rebe_core.config.schema import Config
from rebe_core.data.catalog import load_task
from rebe_core.engine.executor import open_executor
from rebe_core.engine.job import Job
from rebe_core.engine.planning.experiment import make_experiment
from rebe_core.engine.planning.resolved_model import check_same_setup
from rebe_core.engine.planning.resources import choose_device, planning_nodes
from rebe_core.engine.twins import JobTwins
from rebe_core.jobs import earlier_twins
from rebe_core.jobs.export import tested_classifier
from rebe_core.jobs.gate import Gated
from rebe_core.jobs.report import stored_config, write_outputs
from rebe_core.jobs.settings import load_settings
from rebe_core.progress import Progress
from rebe_core.repairs.method import REPAIRS, NothingToTestError, Repair
from rebe_core.reporting.mlflow_store import UnreachableError
from rebe_core.reporting.results import Results
from rebe_core.reporting.tracking import Tracker
from rebe_core.store.classifiers import LORA, save_classifier
from rebe_core.store.folder import RunFolder
from rebe_core.store.keys import model_parts
from rebe_core.store.location import output_folder
from rebe_core.store.record import RunRecord
from rebe_core.store.searches import Trial
from rebe_core.store.twins import has_earlier_twins
from rebe_core.wording import html_summary


class Request(NamedTuple):
    """The arguments that `sweep`, `repair`, `select`, `tune` and `dry_run` share."""

    config: ConfigSource
    preset: str | None
    overrides: Mapping[str, Any] | None
    out: str | Path | None
    progress: bool


@dataclass(frozen=True, kw_only=True)
class SweepResult(Gated):
    folder: Path
    metrics: pa.Table
    """metrics.csv: a row for each cell and attribute."""
    summary: pa.Table
    """summary.csv: the mean and the worst over seeds, and their verdicts against zero-shot."""
    comparisons: pa.Table = field(default_factory=lambda: pa.table({}))
    """comparisons.csv: adapters and given examples against their baselines. Without either, it is empty."""
    answer: dict[str, list[str]]
    """For each model, what the figures show, in sentences."""
    headline: list[str] = field(default_factory=list)
    """The few sentences to read first. For several models, an overview."""
    notes: list[str]
    rows_scored: int
    """Predictions made by this call. The others were stored already."""
    mlflow: str
    """The command or the address that opens MLflow."""
    runs_url: str | None = None
    """The page of this sweep's runs, once MLflow is open."""
    logged: bool = True
    """False if MLflow could not be reached. The last note says why."""
    uri: str | None = None
    """The bucket that has the results. `folder` is then a local copy."""

    @property
    def predictions(self) -> pa.Table:
        """A row for each cell and test row, read from the folder."""
        folder = RunFolder(self.folder)
        return pa.concat_tables(map(folder.read_whole, folder.record().cells), promote_options="default")

    def _repr_html_(self) -> str:
        return html_summary(f"ReBE run in {self.uri or self.folder}", self.headline + self.notes)


class NoWork(NamedTuple):
    """Stands for the job where stored results are returned as they are."""

    folder: RunFolder
    bar: Progress
    notes: list[str]
    rows_scored: int = 0
    steps_trained: int = 0


class Outcome(NamedTuple):
    result: SweepResult
    job: Job | NoWork
    record: RunRecord
    results: Results
    tracker: Tracker


def run(method: str, request: Request) -> Outcome:
    """Run one of `REPAIRS` to its end, or finish its work in the folder that the request names."""
    kind, config, folder = _open(method, request, dry=False)
    if has_earlier_twins(folder):
        return _stored_outcome(folder, config, request.progress)
    with _planned(kind, config, folder, request.progress, dry=False) as (job, repair):
        models = {model.title: model for model in job.experiment.models}
        identity = [model.key_parts for model in models.values()] if repair.command == "tune" else None
        tracker = Tracker(job.experiment.resolved_config(), folder, identity)
        with folder.locked():
            folder.check_job(job.experiment.config)
            check_same_setup(job.experiment.config, job.experiment.models, folder.stored_models())
            if warning := tracker.check():
                job.bar.say(warning)
            record = _search(repair, tracker)
            job.score(record)
            results = write_outputs(folder, job.bar, draw_figures=job.experiment.config.draw_figures)
            for cell, path, fields in repair.to_save(record):
                if results.outcome and results.outcome.shipped.cell.key != cell.key:
                    continue
                if record.repair and not cell.has_lora:
                    folder.set_aside(LORA)
                model = models[cell.model].source
                save_classifier(tested_classifier(folder, cell, model, job.experiment.config, results, fields), path)
            return Outcome(_publish(job, repair.trials, results, tracker), job, record, results, tracker)


def start(method: str, request: Request, *, dry: bool = False) -> AbstractContextManager[tuple[Job, Repair]]:
    """Find the machines, read the task, look up the models and plan the method. Nothing is written to the folder."""
    kind, config, folder = _open(method, request, dry=dry)
    if has_earlier_twins(folder):
        raise earlier_twins.refusal(folder, "So there is no work to plan.")
    return _planned(kind, config, folder, request.progress, dry=dry)


def _open(method: str, request: Request, *, dry: bool) -> tuple[type[Repair], Config, RunFolder]:
    kind: type[Repair] = resolve_name(REPAIRS[method])
    config = load_settings(request.config, request.preset, request.overrides, kind.command)
    location = output_folder(request.out, request.config, request.preset, kind.command)
    return kind, config, RunFolder.to_read(location) if dry else RunFolder.at(location)


@contextmanager
def _planned(
    kind: type[Repair], config: Config, folder: RunFolder, progress: bool, *, dry: bool
) -> Iterator[tuple[Job, Repair]]:
    with open_executor(config.resources, config.device) as executor, Progress(progress) as bar:
        bar.stage("Checking the models")
        nodes = planning_nodes(executor.nodes, config.resources.gpu) if dry else executor.nodes
        device = choose_device(config.device, nodes, config.resources.gpu)
        twins = JobTwins(folder=folder, executor=executor, resources=config.resources, bar=bar, dry=dry)
        experiment = make_experiment(config, device, load_task(config.task, twins))
        experiment.notes.extend(twins.notes)
        job = Job(experiment=experiment, folder=folder, executor=executor, bar=bar, dry=dry)
        yield job, kind(job)


def _stored_outcome(folder: RunFolder, config: Config, progress: bool) -> Outcome:
    """Report and log a finished folder again. Its run.json, predictions and classifiers stay as they are."""
    with folder.locked(), Progress(progress) as bar:
        earlier_twins.check_same_job(folder, config)
        record, job = folder.record(), NoWork(folder, bar, [earlier_twins.NOTE])
        results = write_outputs(folder, bar, draw_figures=config.draw_figures)
        models = [model_parts(title, own, record.cells[0].task, record.labels) for title, own in record.models.items()]
        settings = stored_config(folder).model_copy(update={"mlflow": config.mlflow})
        tracker = Tracker(settings, folder, models if record.searches else None)
        trials = [trial for search in record.searches for trial in search.trials]
        trials += filter(None, map(folder.trial_store().trial, record.trainings))
        return Outcome(_publish(job, trials, results, tracker), job, record, results, tracker)


def _search(repair: Repair, tracker: Tracker) -> RunRecord:
    try:
        with tracker.logging_trials() as log_trial:
            return repair.search(log_trial)
    except NothingToTestError:
        tracker.try_to_end_as_failed()
        raise


def _publish(job: Job | NoWork, trials: Sequence[Trial], results: Results, tracker: Tracker) -> SweepResult:
    """Log the results to MLflow, and return them."""
    job.bar.stage("Logging to MLflow")
    unsent = []
    try:
        tracker.log(results, trials, lambda share: job.bar.status(f"Logging to MLflow: {share:.0%}"))
    except UnreachableError as error:
        unsent.append(str(error))
    return SweepResult(
        folder=job.folder.path,
        metrics=pa.Table.from_pylist(results.metrics),
        summary=pa.Table.from_pylist(results.summary),
        comparisons=pa.Table.from_pylist(results.comparisons),
        answer=results.answer,
        headline=results.headline,
        notes=[*dict.fromkeys(job.notes), *results.caveats, *tracker.notes, *unsent],
        rows_scored=job.rows_scored,
        mlflow=tracker.how_to_open(),
        runs_url=tracker.runs_url,
        logged=not unsent,
        uri=job.folder.uri,
        _decide=results.decide,
    )
