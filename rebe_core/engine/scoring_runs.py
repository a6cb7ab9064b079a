"""Scoring one model's shards on its actors, and storing each as it finishes."""

from collections import defaultdict
from contextlib import closing
from functools import partial

from rebe_core.engine.inference import run_shards
from rebe_core.errors import UserError
from rebe_core.planning.experiment import Experiment
from rebe_core.planning.placement import Placement
from rebe_core.planning.planner import ModelPlan
from rebe_core.planning.specs import worker_spec
from rebe_core.progress import Progress
from rebe_core.prompts.budget import Context
from rebe_core.selection.embeddings import Embeddings
from rebe_core.store.folder import RunFolder
from rebe_core.store.predictions import prediction_table
from rebe_core.store.record import Cell
from rebe_core.workers.scoring import Scored, ScoringWorker


def score_model(
    experiment: Experiment,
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
    load = partial(ScoringWorker, worker_spec(experiment, subject, plan.longest))
    with closing(run_shards(load, subject.title, plan.shards, placement, experiment.config.resources)) as results:
        for scored in results:
            _check_rankings(scored, rankings)
            _store(experiment, scored, embeddings, folder)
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


def _store(experiment: Experiment, scored: Scored, embeddings: Embeddings | None, folder: RunFolder) -> None:
    positions = defaultdict(list)
    for position, prompt in enumerate(scored.prompts):
        positions[prompt.cell].append(position)
    for cell, own in positions.items():
        rows, contexts = [scored.prompts[i].row for i in own], [scored.prompts[i].context for i in own]
        task = experiment.source(cell)[0]
        if isinstance(scored.found, list):
            assert embeddings is not None
            answers = [scored.found[i] for i in own]
            table = prediction_table(task, cell, rows, contexts, embeddings.likeness(answers, task.labels), answers)
        else:
            table = prediction_table(task, cell, rows, contexts, scored.found[own])
        folder.add(cell, table)
