"""Computing the predictions that a run folder lacks."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import pyarrow as pa

from rebe_core.classifiers.contexts import Embeddings
from rebe_core.engine.executor import Executor
from rebe_core.engine.planning.derivation import store_borrowed_rows, store_derived_cells
from rebe_core.engine.planning.experiment import Experiment
from rebe_core.engine.planning.planner import ModelPlan, Planner, UnfinishedCell, unfinished_cells
from rebe_core.engine.replica import Placement
from rebe_core.engine.scoring import PromptRows, ScoredShard, ScoringWorker, score_from_driver, tokenise, worker_spec
from rebe_core.errors import UserError
from rebe_core.models.local.checkpoint import check_weights
from rebe_core.progress import Progress
from rebe_core.prompts.budget import Context
from rebe_core.store.folder import RunFolder
from rebe_core.store.predictions import prediction_table
from rebe_core.store.record import CONTENT_FREE, Cell, RunRecord
from rebe_core.wording import counted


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

    def score(self, record: RunRecord) -> None:
        """Compute and store the predictions that the locked folder lacks of the record's cells."""
        experiment, folder = self.experiment, self.folder
        record.id = folder.run_id()
        left = self._unfinished(record.scored_cells)
        for cell in (cell for cell in record.cells if cell.derived):
            folder.read(cell)  # A damaged file must be known before `begin`, which sets it aside.
        compute = self._plan(left)
        self.notes += experiment.notes + [f"{file.name} was damaged, and is computed again." for file in folder.damaged]
        for warning in folder.about_to_supersede(record):
            self.bar.say(warning)
            self.notes.append(warning)
        folder.begin(experiment.resolved_config(), record, experiment.task.take(experiment.example_rows))
        compute(f"Results go to {folder}")
        store_borrowed_rows(experiment, record, chain(*left.values()), folder)
        store_derived_cells(experiment, record, folder)

    def score_candidates(self, cells: Sequence[Cell]) -> list[pa.Table | None]:
        """Compute what the locked folder lacks of one round of `rebe select`, and return each cell's predictions."""
        compute = self._plan(self._unfinished(cells))
        compute(f"Ranking {counted(len(cells), 'candidate')} on {cells[0].rows:,} validation rows")
        return [self.folder.read(cell) for cell in cells]

    def _unfinished(self, cells: Sequence[Cell]) -> dict[str, list[UnfinishedCell]]:
        """Return what the folder lacks of these cells, with the rows on which a server failed."""
        served = {model.title for model in self.experiment.models if not model.loaded}
        for cell in cells:
            if cell.model in served:
                self.folder.drop_failed_rows(cell)
        return unfinished_cells(self.experiment, cells, self.folder)

    def _plan(self, left: Mapping[str, Sequence[UnfinishedCell]]) -> Callable[[str], None]:
        """Check that these cells can be scored here. Return the call that scores them, given a line to print first."""
        experiment, bar, executor = self.experiment, self.bar, self.executor
        models = [model for model in experiment.models if any(len(entry.rows) for entry in left.get(model.title, ()))]
        for model in (model for model in models if model.loaded):  # Before the slow planning.
            executor.place(experiment.requirements(model, longest=0))
            check_weights(model.checkpoint.location)

        bar.stage("Choosing examples")
        planner = Planner(experiment, bar)
        if planner.embeddings and any(model.generates(experiment.config) for model in models):
            planner.embeddings.encode(list(experiment.task.labels))  # If it cannot be loaded, that is better known now.
        plans = [planner.plan(model, left[model.title]) for model in models]
        placements = [executor.place(plan.requirements(experiment)) if plan.model.loaded else None for plan in plans]

        def compute(message: str) -> None:
            bar.begin(message, tokens=sum(plan.tokens for plan in plans))
            if loaded := [plan.model.checkpoint.location for plan in plans if plan.model.loaded]:
                bar.status("Fetching weights")
                executor.fetch(*loaded)
            # An autoscaler gives up a machine that stands idle, so the models that need one kind run in a row.
            for plan, placement in sorted(
                zip(plans, placements, strict=True), key=lambda pair: pair[1].machine if pair[1] else ("", 0)
            ):
                if placement:
                    ranks = f" on {placement.ranks} ranks" if placement.ranks > 1 else ""
                    bar.stage(f"Loading {plan.model.title}{ranks}")
                else:
                    bar.stage(f"Scoring with {plan.model.title}")
                self.notes += score_model(executor, experiment, plan, placement, planner.embeddings, self.folder, bar)
            entries = (entry for entry in chain(*left.values()) if entry.cell.selector != CONTENT_FREE)
            self.rows_scored += sum(len(entry.rows) + entry.borrowed for entry in entries)

        return compute
