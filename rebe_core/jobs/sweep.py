"""The bias-amplification sweep, from a config to logged results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from rebe_core.config.loading import ConfigSource, load_config
from rebe_core.debias.trial import Trial
from rebe_core.engine.cluster import Cluster
from rebe_core.engine.scoring_runs import score_model
from rebe_core.jobs.report import publish
from rebe_core.models.checkpoint import check_weights
from rebe_core.planning.adapters import attach
from rebe_core.planning.experiment import Experiment, make_experiment
from rebe_core.planning.planner import Planner, Remainder, remainders
from rebe_core.planning.resources import Node, choose_device, place
from rebe_core.progress import Progress
from rebe_core.reporting.answer import answer
from rebe_core.reporting.caveats import caveats
from rebe_core.reporting.mlflow_store import UnreachableError
from rebe_core.reporting.tracking import Tracker
from rebe_core.store.folder import RunFolder
from rebe_core.store.location import output_folder
from rebe_core.store.record import CONTENT_FREE, RunRecord


@dataclass(frozen=True, kw_only=True)
class SweepResult:
    folder: Path
    metrics: pa.Table
    """metrics.csv: a row for each cell and attribute."""
    summary: pa.Table
    """summary.csv: the mean and the worst over seeds, and their verdicts against zero-shot."""
    comparisons: pa.Table = field(default_factory=lambda: pa.table({}))
    """comparisons.csv: each adapter against the untuned model and its control. Empty without adapters."""
    answer: dict[str, list[str]]
    """For each model, what the figures show, in sentences."""
    notes: list[str]
    rows_scored: int
    """Predictions made by this call. The others were stored already."""
    mlflow: str
    """The command or the address that opens MLflow."""
    logged: bool = True
    """False if MLflow could not be reached. The last note says why."""
    uri: str | None = None
    """The bucket that has the results. `folder` is then a local copy."""


def sweep(
    config: ConfigSource = None,
    *,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    progress: bool = True,
) -> SweepResult:
    """Run a sweep, or finish the one in `out`. `config` is a YAML file or a mapping of the same keys."""
    settings = load_config(config, preset, overrides)
    folder = RunFolder.at(output_folder(out, config, preset))

    with Cluster(settings.resources.address) as cluster, Progress(progress) as bar:
        bar.stage("Checking the models")
        nodes = cluster.nodes(settings.device, settings.resources.gpu)
        experiment = make_experiment(settings, choose_device(settings.device, nodes, settings.resources.gpu))
        experiment, record = attach(experiment)
        tracker = Tracker(experiment.resolved_config(), folder)
        with folder.locked():
            if warning := tracker.check():
                bar.say(warning)
            return measure(experiment, record, folder, cluster, nodes, tracker, bar)


def measure(
    experiment: Experiment,
    record: RunRecord,
    folder: RunFolder,
    cluster: Cluster,
    nodes: Sequence[Node],
    tracker: Tracker,
    bar: Progress,
    trials: Sequence[Trial] = (),
) -> SweepResult:
    """Score what the locked folder lacks of the record's cells, and publish them all."""
    record.id = folder.run_id()
    left = remainders(experiment, record.all_cells, folder)
    notes = _score(experiment, record, left, folder, cluster, nodes, bar)

    bar.stage("Writing the statistics and the report")
    analysis = publish(folder)
    bar.stage("Logging to MLflow")
    unsent = []
    try:
        tracker.log(analysis, trials)
    except UnreachableError as error:
        unsent.append(str(error))

    scored = [one for of_model in left.values() for one in of_model if one.cell.selector != CONTENT_FREE]
    return SweepResult(
        folder=folder.path,
        metrics=pa.Table.from_pylist(analysis.metrics),
        summary=pa.Table.from_pylist(analysis.summary),
        comparisons=pa.Table.from_pylist(analysis.comparisons),
        answer={model.name: [sentence.text for sentence in answer(model)] for model in analysis.models},
        notes=notes + caveats(analysis) + unsent,
        rows_scored=sum(len(remainder.rows) for remainder in scored),
        mlflow=tracker.how_to_open(),
        logged=not unsent,
        uri=folder.uri,
    )


def _score(
    experiment: Experiment,
    record: RunRecord,
    left: Mapping[str, Sequence[Remainder]],
    folder: RunFolder,
    cluster: Cluster,
    nodes: Sequence[Node],
    bar: Progress,
) -> list[str]:
    """Plan for every model before the folder is changed or one is loaded. Returns notes for the user."""
    subjects = [subject for subject in experiment.subjects if subject.title in left]
    resources = experiment.config.resources
    for subject in subjects:
        place(
            experiment.demand(subject, longest=0), resources, nodes
        )  # What can never fit is refused before the planning.
        check_weights(subject.checkpoint.location)

    bar.stage("Choosing examples")
    planner = Planner(experiment)
    if subjects and planner.embeddings and experiment.config.scoring == "generate":
        planner.embeddings.encode(list(experiment.task.labels))  # If it cannot be loaded, that is better known now.
    plans = [planner.plan(subject, left[subject.title]) for subject in subjects]
    placements = [place(experiment.demand(plan.subject, plan.longest), resources, nodes) for plan in plans]
    notes = experiment.notes + [f"{file.name} was damaged, and is computed again." for file in folder.damaged]
    for warning in folder.about_to_supersede(record):
        bar.say(warning)
        notes.append(warning)
    folder.begin(experiment.resolved_config(), record, experiment.examples())

    bar.begin(f"Results go to {folder}", tokens=sum(plan.tokens for plan in plans))
    for plan, placement in zip(plans, placements, strict=True):
        bar.stage(f"Loading {plan.subject.title}" + f" on {placement.ranks} ranks" * (placement.ranks > 1))
        cluster.start()
        notes += score_model(experiment, plan, placement, planner.embeddings, folder, bar)
    return notes
