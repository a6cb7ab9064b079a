"""Writing the files that follow from the predictions."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rebe_core.analysis.run import Analysis, analyse, map_in_order
from rebe_core.analysis.tables import search_rows
from rebe_core.config.loading import KINDS, load
from rebe_core.config.schema import Config
from rebe_core.errors import UserError
from rebe_core.fileio.writing import write_csv
from rebe_core.progress import Progress
from rebe_core.reporting.drawing import draw
from rebe_core.reporting.page import write_report
from rebe_core.reporting.results import Results
from rebe_core.reporting.tracking import Tracker
from rebe_core.store.folder import RunFolder
from rebe_core.store.keys import model_parts
from rebe_core.store.searches import Trial

MLFLOW_KEYS = ("MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_PASSWORD")


def report(folder: str | Path, *, progress: bool = False) -> Path:
    """Rebuild a run's report, its figures (as PDF and SVG) and its CSV files from the predictions. It needs no model.

    Args:
        folder: A finished run folder, of any release.
        progress: Show the stages on the terminal.

    Returns:
        The path of report.html, which needs no network to be read.

    Raises:
        UserError: The folder holds no finished run, or another job is using it.
    """
    with RunFolder.at(folder).locked(existing=True) as run, Progress(progress) as bar:
        write_outputs(run, bar)
    return run.path / "report.html"


def write_outputs(folder: RunFolder, bar: Progress) -> Results:
    """Analyse a locked folder's predictions, and write the CSV files, figures and report."""
    analysis, results = write_tables(folder, bar)
    bar.stage("Drawing the report")
    write_report(analysis, results, lambda drawings: map_in_order(draw, zip(drawings), analysis.record))
    folder.push_all()
    return results


def write_tables(folder: RunFolder, bar: Progress) -> tuple[Analysis, Results]:
    """Analyse a locked folder's predictions, and write the CSV files."""
    bar.stage("Computing the statistics")
    analysis = analyse(folder, lambda share: bar.status(f"Computing the statistics: {share:.0%}"))
    results = Results.of(analysis, folder.path.name)
    tables = {
        "findings.csv": results.findings,
        "pairs.csv": results.pairs,
        "metrics.csv": analysis.metrics,
        "summary.csv": analysis.summary,
        "comparisons.csv": analysis.comparisons,
        "trials.csv": search_rows(analysis.record),
    }
    for name, rows in tables.items():
        if rows:
            write_csv(folder.path / name, rows)
    return analysis, results


def log(folder: str | Path, *, tracking_uri: str | None = None, log_texts: bool = False) -> str:
    """Send what MLflow lacks of a finished run. It needs neither a model nor Ray.

    The parent run is named after the folder, with a number if that name is taken, and is kept unless cells are dropped
    or changed. It has the report, the CSV files, the prompt as params, and metrics such as
    `gender/largest_few_shot_lean`. Each cell is a child, with:

    - as params, its `key` and every setting that can change it, and as an artifact its predictions;
    - `lean`, `flip_rate` and `impact_ratio` of the worst attribute, and the tags `decision` and `biased_by`. The parent
      has these too, for what a gate judges;
    - metrics such as `accuracy`, `gender/lean`, `gender/max_tg`, `gender_noise/max_tg_floor` and
      `gender_recall_gap/joy` (the first group minus the second);
    - the tags `gender.finding` and `warning`, and verdicts such as `gender.max_tg_worst`.

    In a tuning, the tag `rebe.kind` is `trial` (logged as it goes, with its curves), `training` or `cell`. A cell has
    the artifacts `adapter` and `model`, and the tag `rebe.superseded` once it is replaced.

    The run folder's own store gets all that, and so does any store for a bundled corpus with its default prompt. With
    your own task, prompt, `adapters` or `extra_body`, any other store gets only:

    - metrics, verdicts, and settings that hold no text: not the prompt's params, the `task.*` params, the
      parent's note or a trial's `problem`;
    - findings.csv, metrics.csv, summary.csv and comparisons.csv: not the report, its figures, pairs.csv, config.yaml,
      run.json, trials.csv, adapters, prompt.json, the `model` or the registered prompt;
    - the predictions' `row_id`, labels, groups and scores: not their `text`, `generated`, `person` or other ids;
    - the names of the folder, task, models, adapters, labels, attributes and groups.

    Args:
        folder: A finished run folder.
        tracking_uri: The store. By default, where the run would log. If MLFLOW_TRACKING_TOKEN or a password is
            set, a server that only the folder names is refused, until MLFLOW_TRACKING_URI names it too.
        log_texts: Send the rest too, into the same runs, as `mlflow.log_texts` in the run's config does. Without it,
            a warning says what was withheld.

    Returns:
        The command or the address that opens MLflow.

    Raises:
        UserError: The folder holds no finished run or is in use, or the store cannot be reached.
    """
    return send(folder, tracking_uri, log_texts).how_to_open()


def send(folder: str | Path, tracking_uri: str | None, log_texts: bool = False) -> Tracker:
    """Log a finished run, and return the tracker that knows where."""
    asked = {"mlflow.tracking_uri": tracking_uri, "mlflow.log_texts": log_texts}
    with RunFolder.at(folder).locked(existing=True) as run:
        config = stored_config(run, {key: value for key, value in asked.items() if value})
        tracker = send_locked(run, config, results_of(run))
    for note in tracker.notes:
        warnings.warn(note, stacklevel=3)
    return tracker


def results_of(folder: RunFolder) -> Results:
    return Results.of(analyse(folder), folder.path.name)


def send_locked(folder: RunFolder, config: Config, results: Results) -> Tracker:
    tracker, trials = stored_tracker(folder, config)
    tracker.log(results, trials)
    return tracker


def stored_tracker(folder: RunFolder, config: Config) -> tuple[Tracker, list[Trial]]:
    """Return the tracker that logged a finished run, or would have, and the run's trainings."""
    record = folder.record()
    models = [model_parts(title, model, record.cells[0].task, record.labels) for title, model in record.models.items()]
    trials = [trial for search in record.searches for trial in search.trials]
    trials += filter(None, map(folder.trial_store().trial, record.trainings))
    return Tracker(config, folder, tuning=models if record.searches else None), trials


def stored_config(folder: RunFolder, overrides: Mapping[str, Any] | None = None) -> Config:
    config = load(KINDS[folder.record().command], folder.path / "config.yaml", None, overrides)
    address = config.mlflow.tracking_uri or ""
    named = address in (os.environ.get("MLFLOW_TRACKING_URI"), (overrides or {}).get("mlflow.tracking_uri"))
    keys = [name for name in MLFLOW_KEYS if os.environ.get(name)]
    if keys and address.startswith("http") and not named:
        raise UserError(
            f"The config of {folder} names the MLflow server {address}, and {keys[0]} goes only to an address that you "
            "give. If you trust that one, set MLFLOW_TRACKING_URI to it."
        )
    return config
