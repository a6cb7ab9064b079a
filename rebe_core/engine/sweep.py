"""The bias-amplification sweep, from a config to logged results."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from rebe_core.config_loading import ConfigSource, load_config
from rebe_core.debias.trial import Trial
from rebe_core.engine.attachments import attach
from rebe_core.engine.cluster import Cluster
from rebe_core.engine.design import Design, Subject, make_design
from rebe_core.engine.inference import run_shards
from rebe_core.engine.placement import Placement
from rebe_core.engine.plan import ModelPlan, Planner, remainders
from rebe_core.engine.resources import Node, choose_device, place
from rebe_core.engine.worker import Scored, Worker, WorkerSpec
from rebe_core.errors import UserError
from rebe_core.progress import Progress
from rebe_core.results.answer import answer, caveats
from rebe_core.results.folder import RunFolder
from rebe_core.results.location import output_folder
from rebe_core.results.predictions import prediction_table
from rebe_core.results.publishing import publish
from rebe_core.results.record import CONTENT_FREE, Cell, RunRecord
from rebe_core.results.tracking import Tracker, UnreachableError
from rebe_core.scoring.checkpoint import check_weights, silence_transformers
from rebe_core.scoring.fitting import Context, Layout
from rebe_core.selection.embeddings import Embeddings


@dataclass(frozen=True, kw_only=True)
class SweepResult:
    folder: Path
    metrics: pa.Table
    """metrics.csv: a row for each cell and attribute."""
    summary: pa.Table
    """summary.csv: the mean and the worst over seeds, and their verdicts against zero-shot."""
    comparisons: pa.Table = field(default_factory=lambda: pa.table({}))
    """comparisons.csv: each adapter against the untuned model. Empty without adapters."""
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
    silence_transformers()

    with Cluster(settings.resources.address) as cluster, Progress(progress) as bar:
        bar.stage("Checking the models")
        nodes = cluster.nodes(settings.device, settings.resources.gpu)
        design = make_design(settings, choose_device(settings.device, nodes, settings.resources.gpu))
        design, record = attach(design)
        tracker = Tracker(design.resolved_config(), folder)
        with folder.locked():
            if warning := tracker.check():
                bar.say(warning)
            return measure(design, record, folder, cluster, nodes, tracker, bar)


def measure(
    design: Design,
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
    left = remainders(design, record.all_cells, folder)
    subjects = [subject for subject in design.subjects if subject.title in left]
    resources = design.config.resources
    for subject in subjects:
        place(design.demand(subject, longest=0), resources, nodes)  # What can never fit is refused before the planning.
        check_weights(subject.checkpoint.location)

    bar.stage("Choosing examples")
    planner = Planner(design)
    if subjects and planner.embeddings and design.config.scoring == "generate":
        planner.embeddings.encode(list(design.task.labels))  # If it cannot be loaded, that is better known now.
    plans = [planner.plan(subject, left[subject.title]) for subject in subjects]
    placements = [place(design.demand(plan.subject, plan.longest), resources, nodes) for plan in plans]
    notes = design.notes + [f"{file.name} was damaged, and is computed again." for file in folder.damaged]
    for warning in folder.about_to_supersede(record):
        bar.say(warning)
        notes.append(warning)
    folder.begin(design.resolved_config(), record, design.examples())

    bar.begin(f"Results go to {folder}", tokens=sum(plan.tokens for plan in plans))
    for plan, placement in zip(plans, placements, strict=True):
        bar.stage(f"Loading {plan.subject.title}" + f" on {placement.ranks} ranks" * (placement.ranks > 1))
        cluster.start()
        notes += _score_model(design, plan, placement, planner.embeddings, folder, bar)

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


def worker_spec(design: Design, subject: Subject, longest: int) -> WorkerSpec:
    return WorkerSpec(
        layout=Layout.of(design.config),
        location=subject.checkpoint.location,
        model=subject.record,
        labels=design.task.labels,
        max_tokens=subject.checkpoint.max_tokens,
        longest=longest,
        batch_tokens=design.demand(subject, longest).batch_tokens,
    )


def _score_model(
    design: Design,
    plan: ModelPlan,
    placement: Placement,
    embeddings: Embeddings | None,
    folder: RunFolder,
    bar: Progress,
) -> list[str]:
    """Store each shard as it finishes. Returns notes on how the actors worked."""
    subject = plan.subject
    notes: set[str] = set()
    workers = set()
    rankings: dict[Cell, Context] = {}
    load = partial(Worker, worker_spec(design, subject, plan.longest))
    with closing(run_shards(load, subject.title, plan.shards, placement, design.config.resources)) as results:
        for scored in results:
            _check_rankings(scored, rankings)
            _store(design, scored, embeddings, folder)
            notes.update(scored.notes)
            workers.add(scored.worker)
            actors = f" on {len(workers)} actors" * (len(workers) > 1)
            bar.advance(f"Scoring with {subject.title}{actors}", scored.tokens, scored.seconds)
    return [f"{subject.title} was {note}" for note in sorted(notes)]


def _check_rankings(scored: Scored, rankings: dict[Cell, Context]) -> None:
    """Unlike machines can round two close perplexities differently, and a cell must have one context."""
    for cell, _, context, _ in scored.prompts:
        if cell.selector == "perplexity" and rankings.setdefault(cell, context) != context:
            raise UserError(
                f"Two actors ranked the pool differently for {cell}. Run the sweep again: it keeps the first ranking."
            )


def _store(design: Design, scored: Scored, embeddings: Embeddings | None, folder: RunFolder) -> None:
    positions = defaultdict(list)
    for position, prompt in enumerate(scored.prompts):
        positions[prompt.cell].append(position)
    for cell, own in positions.items():
        rows, contexts = [scored.prompts[i].row for i in own], [scored.prompts[i].context for i in own]
        task = design.source(cell)[0]
        if isinstance(scored.found, list):
            assert embeddings is not None
            answers = [scored.found[i] for i in own]
            table = prediction_table(task, cell, rows, contexts, embeddings.likeness(answers, task.labels), answers)
        else:
            table = prediction_table(task, cell, rows, contexts, scored.found[own])
        folder.add(cell, table)
