"""Scoring one model's shards with an executor or on its server, and storing each as it finishes."""

from collections import defaultdict
from contextlib import closing
from functools import partial

from rebe_core.engine.executor import Executor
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
from rebe_core.workers.prompt_rows import PromptRows, tokenise
from rebe_core.workers.scoring import ScoredShard, ScoringWorker
from rebe_core.workers.served import score_from_driver


def score_model(
    executor: Executor,
    experiment: Experiment,
    plan: ModelPlan,
    placement: Placement | None,
    embeddings: Embeddings | None,
    folder: RunFolder,
    bar: Progress,
) -> list[str]:
    """Score a plan's shards, store each as it finishes, and return notes. A served model has no placement."""
    model = plan.model
    notes: set[str] = set()
    workers = set()
    rankings: dict[str, Context] = {}

    def save(scored: ScoredShard) -> None:
        _check_rankings(scored, rankings)
        _store(experiment, scored, embeddings, folder)
        notes.update(scored.notes)
        workers.add(scored.worker_id)
        actors = f" on {len(workers)} actors" if len(workers) > 1 else ""
        bar.advance(f"Scoring with {model.title}{actors}", scored.tokens, scored.seconds)

    if placement is None:
        return score_from_driver(plan, save, bar.status)
    spec = worker_spec(experiment, model, plan.longest)
    make_worker = partial(ScoringWorker, spec, experiment.soft_prompts, plan.rankings)
    # An actor on CPUs tokenises for itself: another process would take the same cores, and seconds to start.
    prepare = partial(tokenise, spec) if placement.gpus or placement.ranks > 1 else None
    with closing(executor.run_shards(make_worker, model.title, PromptRows(plan), placement, prepare)) as results:
        for index, rows in results:
            save(ScoredShard.of(plan.shards[index], rows))
    return [f"{model.title} was {note}" for note in sorted(notes)]


def _check_rankings(scored: ScoredShard, rankings: dict[str, Context]) -> None:
    """Unlike machines can round two close perplexities differently, and a cell must have one context."""
    for cell, _, context, chosen_by_worker in scored.prompts:
        if chosen_by_worker and rankings.setdefault(cell.context_key, context) != context:
            raise UserError(
                f"Two actors ranked the pool differently for {cell}. Run the sweep again: it keeps the first ranking."
            )


def _store(experiment: Experiment, scored: ScoredShard, embeddings: Embeddings | None, folder: RunFolder) -> None:
    positions = defaultdict(list)
    for position, prompt in enumerate(scored.prompts):
        positions[prompt.cell].append(position)
    for cell, own in positions.items():
        rows, contexts = [scored.prompts[i].row for i in own], [scored.prompts[i].context for i in own]
        task = experiment.task_and_split(cell)[0]
        answers = scored.answers and [scored.answers[i] for i in own]
        if scored.scores is None:
            assert embeddings and answers
            scores = embeddings.cosines(answers, task.labels)
        else:
            scores = scored.scores[own]
        table = prediction_table(task, cell, rows, contexts, scores, answers)
        if table["prediction"].null_count and not cell.may_abstain:
            row = rows[table["prediction"].to_pylist().index(None)]
            raise UserError(f"The server gave no score for any label in row {row} of {cell}.")
        folder.add(cell, table)
