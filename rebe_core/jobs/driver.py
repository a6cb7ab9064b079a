"""The one driver of sweeps, repairs, selections and tunings: split, search, test, decide, save and log."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from rebe_core.analysis.run import Analysis
from rebe_core.analysis.stopping import is_settled
from rebe_core.config.loading import ConfigSource
from rebe_core.config.schema import Config
from rebe_core.data.catalog import load_task
from rebe_core.data.texts import as_written, tidy_lines
from rebe_core.engine.executor import open_executor
from rebe_core.engine.job import Job
from rebe_core.engine.planning.experiment import make_experiment
from rebe_core.engine.planning.resolved_model import check_same_setup
from rebe_core.engine.planning.resources import before_ampere, choose_device, planning_nodes
from rebe_core.engine.twins import JobTwins
from rebe_core.jobs import earlier_twins
from rebe_core.jobs.export import tested_classifier
from rebe_core.jobs.report import stored_config, stored_tracker, write_tables
from rebe_core.jobs.results import SweepResult, run_result
from rebe_core.jobs.settings import load_settings
from rebe_core.models.model import backend_of
from rebe_core.progress import Progress
from rebe_core.repairs.mask import maskable
from rebe_core.repairs.method import REPAIRS, NothingToTestError, Repair
from rebe_core.reporting.drawing import DrawAll, drawing_processes
from rebe_core.reporting.mlflow_store import UnreachableError
from rebe_core.reporting.page import write_report
from rebe_core.reporting.results import Results
from rebe_core.reporting.tracking import Tracker
from rebe_core.store.classifiers import LORA, save_classifier
from rebe_core.store.folder import RunFolder
from rebe_core.store.location import output_folder
from rebe_core.store.record import RunRecord
from rebe_core.store.searches import Trial
from rebe_core.store.twins import has_earlier_twins


class Request(NamedTuple):
    """The arguments that `sweep`, `repair`, `select`, `tune` and `dry_run` share."""

    config: ConfigSource
    preset: str | None
    overrides: Mapping[str, Any] | None
    out: str | Path | None
    progress: bool


def run(method: str, request: Request) -> Any:
    """Run one of `REPAIRS` to its end, or finish its work in the folder that the request names. Return its result."""
    kind, config, folder = _open(method, request, dry=False)
    with drawing_processes() if config.draw_figures else nullcontext() as draw_all:
        if has_earlier_twins(folder):
            return _stored_result(folder, config, request.progress, draw_all)
        return _new_result(kind, config, folder, request.progress, draw_all)


def _new_result(
    kind: type[Repair], config: Config, folder: RunFolder, progress: bool, draw_all: DrawAll | None
) -> SweepResult:
    with _planned(kind, config, folder, progress, dry=False) as (job, repair):
        models = {model.title: model for model in job.experiment.models}
        identity = [model.key_parts for model in models.values()] if repair.command == "tune" else None
        tracker = Tracker(job.experiment.resolved_config(), folder, identity)
        with folder.locked():
            folder.check_job(job.experiment.config)
            check_same_setup(job.experiment.config, job.experiment.models, folder.stored_models())
            if warning := tracker.check():
                job.bar.say(warning)
            record = _search(repair, tracker)
            record.maskable = bool(maskable(job.experiment.task))
            job.score(record, partial(is_settled, say=job.bar.say))
            analysis, results = write_tables(folder, job.bar)
            for cell, path, fields in repair.to_save(record):
                if results.outcome and results.outcome.shipped.cell.key != cell.key:
                    continue
                if record.repair and not cell.has_lora:
                    folder.set_aside(LORA)
                model = models[cell.model].source
                save_classifier(tested_classifier(folder, cell, model, job.experiment.config, results, fields), path)
            unsent = _report_and_log(analysis, results, draw_all, tracker, repair.trials, job.bar)
            work = {"rows_scored": job.rows_scored, "steps_trained": job.steps_trained}
            return run_result(folder, results, tracker, notes=job.notes, unsent=unsent, **work)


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
    # Looking for a GPU imports torch, which a server or a function does without.
    wanted = config.device if any(backend_of(model).has_weights for model in config.models) else "cpu"
    with open_executor(config.resources, wanted) as executor, Progress(progress) as bar:
        bar.stage("Checking the models")
        nodes = planning_nodes(executor.nodes, config.resources.gpu) if dry else executor.nodes
        device = choose_device(wanted, nodes, config.resources.gpu)
        twins = JobTwins(folder=folder, executor=executor, resources=config.resources, bar=bar, dry=dry)
        tidied = as_written if any(model.function for model in config.models) else tidy_lines
        task = load_task(config.task, twins, tidied)
        experiment = make_experiment(config, device, task, old_gpu=before_ampere(nodes, config.resources.gpu))
        experiment.notes.extend(twins.notes)
        job = Job(experiment=experiment, folder=folder, executor=executor, bar=bar, dry=dry)
        yield job, kind(job)


def _stored_result(folder: RunFolder, config: Config, progress: bool, draw_all: DrawAll | None) -> SweepResult:
    """Report and log a finished folder again. Its run.json, predictions and classifiers stay as they are."""
    with folder.locked(), Progress(progress) as bar:
        earlier_twins.check_same_job(folder, config)
        analysis, results = write_tables(folder, bar)
        tracker, trials = stored_tracker(folder, stored_config(folder).model_copy(update={"mlflow": config.mlflow}))
        unsent = _report_and_log(analysis, results, draw_all, tracker, trials, bar)
        return run_result(folder, results, tracker, notes=[earlier_twins.NOTE], unsent=unsent)


def _search(repair: Repair, tracker: Tracker) -> RunRecord:
    try:
        with tracker.logging_trials() if repair.command == "tune" else nullcontext(lambda _: None) as log_trial:
            return repair.search(log_trial)
    except NothingToTestError:
        tracker.try_to_end_as_failed()
        raise


def _report_and_log(
    analysis: Analysis,
    results: Results,
    draw_all: DrawAll | None,
    tracker: Tracker,
    trials: Sequence[Trial],
    bar: Progress,
) -> str | None:
    """Write the report while the cells are logged to MLflow. Return why that could not be reached, if so."""
    bar.stage("Drawing the report, and logging to MLflow")
    unsent = None
    with ThreadPoolExecutor(1, "rebe-report") as thread:
        report = thread.submit(write_report, analysis, results, draw_all)
        try:
            tracker.log(results, trials, lambda share: bar.status(f"Logging to MLflow: {share:.0%}"), report.result)
        except UnreachableError as error:
            unsent = str(error)
    report.result()
    analysis.folder.push_all()
    return unsent
