"""Computing the predictions that a run folder lacks: with a model, or from stored ones."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from rebe_core.classifiers.contexts import Embeddings
from rebe_core.data.task import Task
from rebe_core.engine.asking import score_from_driver
from rebe_core.engine.derived import complete
from rebe_core.engine.executor import Executor
from rebe_core.engine.looks import IsSettled, Looks
from rebe_core.engine.planning.experiment import Experiment
from rebe_core.engine.planning.planner import ModelPlan, Planner, Unfinished, UnfinishedCell, unfinished_cells
from rebe_core.engine.planning.resolved_model import ResolvedModel
from rebe_core.engine.replica import machine_of
from rebe_core.engine.scoring import PromptRows, ScoredShard, worker_spec
from rebe_core.errors import UserError
from rebe_core.models.scales import scores_of_answers
from rebe_core.models.scores import Scores
from rebe_core.progress import Progress
from rebe_core.prompts.budget import Context
from rebe_core.store.folder import RunFolder
from rebe_core.store.migrate import ROUNDED_LOGITS
from rebe_core.store.predictions import prediction_table, second_answers
from rebe_core.store.record import CONTENT_FREE, Cell, RunRecord


def score_model(
    executor: Executor,
    experiment: Experiment,
    plan: ModelPlan,
    batches: Iterable[Sequence[int]],
    folder: RunFolder,
    bar: Progress,
) -> list[str]:
    """Score the plan's shards at the positions in `batches`, store each as it finishes, and return notes.

    A batch is asked for once those before it are stored, so it may depend on them.
    """
    model, placement = plan.model, plan.placement
    notes: set[str] = set()
    workers = set()
    rankings: dict[str, Context] = {}

    def save(scored: ScoredShard) -> None:
        _check_rankings(scored, rankings)
        _store(experiment, scored, plan.embeddings, folder)
        notes.update(scored.notes)
        workers.add(scored.worker_id)
        actors = f" on {len(workers)} actors" if len(workers) > 1 else ""
        bar.advance(f"Scoring with {model.title}{actors}", scored.tokens, scored.seconds)

    if placement is None:
        return score_from_driver(plan, batches, save, bar.status)
    from rebe_core.engine.worker import ScoringWorker, tokenise

    spec = worker_spec(experiment, model, plan.longest)
    make_worker = partial(ScoringWorker, spec, experiment.soft_prompts, plan.rankings)
    # An actor on CPUs tokenises for itself: another process would take the same cores, and seconds to start.
    prepare = partial(tokenise, spec) if placement.gpus or placement.ranks > 1 else None
    with closing(executor.run_shards(make_worker, model.title, PromptRows(plan), placement, prepare)) as results:
        for done, (index, rows) in enumerate(_batch_by_batch(results, batches), 1):
            save(ScoredShard.of(plan.shards[index], rows))
            if done == len(plan.shards):  # Work that ends by itself also withdraws its request for machines.
                next(results, None)
    return [f"{model.title} was {note}" for note in sorted(notes)]


def _batch_by_batch(
    results: Iterator[tuple[int, pa.Table]], batches: Iterable[Sequence[int]]
) -> Iterator[tuple[int, pa.Table]]:
    """Yield the results of each batch in turn. Actors work ahead, and what they finish early waits for its batch."""
    early: dict[int, pa.Table] = {}
    for batch in batches:
        waiting = {index for index in batch if index not in early}
        yield from [(index, early.pop(index)) for index in batch if index in early]
        while waiting:
            index, rows = next(results)
            if index in waiting:
                waiting.remove(index)
                yield index, rows
            else:
                early[index] = rows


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
        table = prediction_table(task, cell, rows, contexts, *_answers(scored, own, task, embeddings))
        if scored.second:
            repeats = second_answers(cell, *_answers(scored.second, own, task, embeddings), task.labels)
            asked = [repeat if scored.asked_twice[i] else None for i, repeat in zip(own, repeats, strict=True)]
            table = table.append_column("repeat", pa.array(asked, pa.string()))
        for name in scored.gathered.column_names if scored.gathered else ():
            table = table.append_column(name, scored.gathered[name].take(own))  # type: ignore[index]
        if table["prediction"].null_count and not cell.may_abstain:
            row = rows[table["prediction"].to_pylist().index(None)]
            raise UserError(f"The server gave no score for any label in row {row} of {cell}.")
        folder.add(cell, table)


def _answers(
    scored: ScoredShard, positions: Sequence[int], task: Task, embeddings: Embeddings | None
) -> tuple[Scores, list[str] | None]:
    """Return the scores and any written answers of some of a shard's prompts."""
    answers = scored.answers and [scored.answers[i] for i in positions]
    if scored.scores is not None:
        return scored.scores[list(positions)], answers
    assert answers
    if task.scale:
        return scores_of_answers(answers, task.labels), answers
    if embeddings:
        return embeddings.cosines(answers, task.labels), answers
    return np.full((len(answers), len(task.labels)), np.nan), answers


@dataclass(kw_only=True)
class Job:
    """An experiment in progress: its folder, and the executor that scores what the folder lacks."""

    experiment: Experiment
    folder: RunFolder
    executor: Executor
    bar: Progress
    dry: bool = False
    """Whether it is a dry run, which loads no weights and no sentence encoder, and writes nothing."""
    notes: list[str] = field(default_factory=list)
    rows_scored: int = 0
    steps_trained: int = 0

    def begin_search(self) -> None:
        """Mark the locked folder as holding a search, which stores work before it knows its cells."""
        models = {model.title: model.record for model in self.experiment.models}
        self.folder.begin_search(self.experiment.resolved_config(), models)

    def score(self, record: RunRecord, is_settled: IsSettled) -> None:
        """Compute and store the predictions that the locked folder lacks of the record's cells.

        If the config stops early, each model's test ends at the first look that `is_settled`.
        """
        experiment, folder = self.experiment, self.folder
        record.id = folder.run_id()
        left = self._unfinished(record.scored_cells)
        for cell in (cell for cell in record.cells if cell.derived):
            folder.read(cell)  # A damaged file must be known before `begin`, which sets it aside.
        looks = Looks(experiment, record, folder, is_settled)
        left = looks.unless_settled(left)
        plans = self._plan(left)
        self.notes += experiment.notes + [f"{file.name} was damaged, and is computed again." for file in folder.damaged]
        for warning in folder.about_to_supersede(record):
            self.bar.say(warning)
            self.notes.append(warning)
        store_record = partial(folder.begin, experiment.resolved_config(), examples=experiment.examples)
        begun = looks.record()
        store_record(begun)
        self._compute(plans, f"Results go to {folder}", looks.batches)
        self._count(entry for entry in chain(*left.values()) if entry.looks_left >= looks.last[entry.cell.model])
        ended = looks.record()
        complete(experiment, ended, folder)
        if ended != begun:
            store_record(ended)

    def score_cells(self, cells: Sequence[Cell], message: str) -> list[pa.Table]:
        """Compute what the locked folder lacks of a search's cells, and return each one's predictions."""
        left = self._unfinished(cells)
        if left:
            self._compute(self._plan(left), message, lambda plan: plan.batches.values())
            self._count(chain(*left.values()))
        return [table for table in map(self.folder.read, cells) if table]

    def _unfinished(self, cells: Sequence[Cell]) -> Unfinished:
        """Return what the folder lacks of these cells, with the rows on which a server failed."""
        served = {model.title for model in self.experiment.models if not model.loaded}
        for cell in cells:
            if cell.model in served:
                self.folder.drop_failed_rows(cell)
        return unfinished_cells(self.experiment, cells, self.folder)

    def _plan(self, left: Unfinished) -> list[ModelPlan]:
        """Return the plan of each model that has rows to score. Raise UserError if they cannot be scored here."""
        experiment, bar, executor = self.experiment, self.bar, self.executor
        models = [model for model in experiment.models if any(len(entry.rows) for entry in left.get(model.title, ()))]
        self._refuse_to_mix_roundings(models)
        for model in (model for model in models if model.loaded):  # Before the slow planning.
            executor.place(experiment.requirements(model, longest=0))
            model.checkpoint.check_weights()

        bar.stage("Choosing examples")
        planner = Planner(experiment, bar)
        if planner.embeddings and any(model.embeds(experiment.config) for model in models):
            planner.embeddings.encode(list(experiment.task.labels))  # If it cannot be loaded, that is better known now.
        plans = [planner.plan(model, left[model.title]) for model in models]
        for plan in plans:
            if plan.model.loaded:
                plan.placement = executor.place(plan.requirements(experiment))
        return plans

    def _refuse_to_mix_roundings(self, models: Sequence[ResolvedModel]) -> None:
        """Twins whose logits were rounded differently would differ for that reason alone."""
        previous = self.folder.previous_record()
        rounded = self.folder.stored_models() if previous and ROUNDED_LOGITS in previous.upgrade_notes else {}
        for model in models:
            if model.title in rounded and rounded[model.title].dtype == model.record.dtype in ("float16", "bfloat16"):
                raise UserError(
                    f"An earlier release rounded the logits of {model.title} in this folder, and this one does not, so "
                    "new scores cannot join those. Use another --out. 'rebe report' still reads a finished run."
                )

    def _compute(
        self, plans: Sequence[ModelPlan], message: str, batches: Callable[[ModelPlan], Iterable[Sequence[int]]]
    ) -> None:
        bar = self.bar
        bar.begin(message, tokens=sum(plan.tokens for plan in plans))
        if loaded := [plan.model.checkpoint.location for plan in plans if plan.model.loaded]:
            bar.status("Fetching weights")
            self.executor.fetch(*loaded)
        for plan in sorted(plans, key=lambda plan: machine_of(plan.placement)):
            if plan.placement:
                ranks = f" on {plan.placement.ranks} ranks" if plan.placement.ranks > 1 else ""
                bar.stage(f"Loading {plan.model.title}{ranks}")
            else:
                bar.stage(f"Scoring with {plan.model.title}")
            self.notes += score_model(self.executor, self.experiment, plan, batches(plan), self.folder, bar)

    def _count(self, done: Iterable[UnfinishedCell]) -> None:
        self.rows_scored += sum(
            len(entry.rows) + entry.borrowed for entry in done if entry.cell.selector != CONTENT_FREE
        )
