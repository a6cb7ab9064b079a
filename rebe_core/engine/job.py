"""Computing the predictions that a run folder lacks: with a model, or from stored ones."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rebe_core.classifiers.contexts import Embeddings
from rebe_core.data.splits import sentence_ids
from rebe_core.data.task import Task, attributes_of, codes, label_scores
from rebe_core.engine.asking import score_from_driver
from rebe_core.engine.executor import Executor
from rebe_core.engine.planning.experiment import Experiment
from rebe_core.engine.planning.planner import ModelPlan, Planner, Unfinished, UnfinishedCell, unfinished_cells
from rebe_core.engine.planning.resolved_model import ResolvedModel
from rebe_core.engine.replica import machine_of
from rebe_core.engine.scoring import PromptRows, ScoredShard, ScoringWorker, tokenise, worker_spec
from rebe_core.errors import UserError
from rebe_core.fairness.metrics import Codes
from rebe_core.fairness.sample import joint
from rebe_core.models.local.checkpoint import check_weights
from rebe_core.models.scales import scores_of_answers
from rebe_core.models.scores import Scores, average_over_twins, batch_offsets, contextual_offsets
from rebe_core.progress import Progress
from rebe_core.prompts.budget import Context
from rebe_core.store.folder import RunFolder
from rebe_core.store.migrate import ROUNDED_LOGITS
from rebe_core.store.predictions import prediction_table, recast, second_answers
from rebe_core.store.record import CONTENT_FREE, Cell, RunRecord


def score_model(
    executor: Executor, experiment: Experiment, plan: ModelPlan, folder: RunFolder, bar: Progress
) -> list[str]:
    """Score a plan's shards, store each as it finishes, and return notes."""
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

    def score(self, record: RunRecord) -> None:
        """Compute and store the predictions that the locked folder lacks of the record's cells."""
        experiment, folder = self.experiment, self.folder
        record.id = folder.run_id()
        left = self._unfinished(record.scored_cells)
        for cell in (cell for cell in record.cells if cell.derived):
            folder.read(cell)  # A damaged file must be known before `begin`, which sets it aside.
        plans = self._plan(left)
        self.notes += experiment.notes + [f"{file.name} was damaged, and is computed again." for file in folder.damaged]
        for warning in folder.about_to_supersede(record):
            self.bar.say(warning)
            self.notes.append(warning)
        folder.begin(experiment.resolved_config(), record, experiment.task.take(experiment.example_rows))
        self._compute(left, plans, f"Results go to {folder}")
        store_borrowed_rows(experiment, record, chain(*left.values()), folder)
        store_derived_cells(experiment, record, folder)

    def score_cells(self, cells: Sequence[Cell], message: str) -> list[pa.Table]:
        """Compute what the locked folder lacks of a search's cells, and return each one's predictions."""
        left = self._unfinished(cells)
        if left:
            self._compute(left, self._plan(left), message)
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
            check_weights(model.checkpoint.location)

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

    def _compute(self, left: Unfinished, plans: Sequence[ModelPlan], message: str) -> None:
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
            self.notes += score_model(self.executor, self.experiment, plan, self.folder, bar)
        entries = (entry for entry in chain(*left.values()) if entry.cell.selector != CONTENT_FREE)
        self.rows_scored += sum(len(entry.rows) + entry.borrowed for entry in entries)


def store_borrowed_rows(
    experiment: Experiment, record: RunRecord, left: Iterable[UnfinishedCell], folder: RunFolder
) -> None:
    """Complete the cells whose prompts were scored for another seed."""
    borrowers = defaultdict(list)
    for unfinished in left:
        if unfinished.borrowed:
            borrowers[unfinished.cell.prompts_key].append(unfinished.cell)
    for key, cells in borrowers.items():
        known = None
        for table in filter(None, (folder.read(cell) for cell in record.scored_cells if cell.prompts_key == key)):
            known = table if known is None else pa.concat_tables([known, _without(table, known)])
        assert known is not None
        for cell in cells:
            wanted = pa.array(experiment.task_and_split(cell)[1].test)
            rows = _without(known.filter(pc.is_in(known["row_id"], wanted)), folder.read(cell))
            folder.add(cell, recast(rows, cell))


def store_derived_cells(experiment: Experiment, record: RunRecord, folder: RunFolder) -> None:
    """Store the derived cells that the folder lacks. The cells that they are made from must be whole."""
    by_key = {cell.key: cell for cell in record.scored_cells}
    for cell in record.cells:
        derived = cell.derived
        if not derived or folder.read(cell):
            continue
        table, offsets = folder.read_whole(by_key[derived.scores]), None
        scores = label_scores(table)
        if derived.averaged_over:
            scores = average_over_twins(scores, _twins(record, table, derived.averaged_over))
        if derived.calibration:
            queries = folder.read_whole(by_key[derived.calibration])
            if record.calibration == "contextual":
                offsets = contextual_offsets(label_scores(queries))
            else:
                queries = _without_leaked_labels(experiment, queries)
                offsets = batch_offsets(label_scores(queries), codes(queries["label"], record.labels))
            scores = scores - offsets
        if np.isnan(scores).any():
            raise UserError(f"The server withheld some scores of {cell}. Turn calibration and twin_averaging off.")
        folder.add(cell, recast(table, cell, scores, offsets))


def _without_leaked_labels(experiment: Experiment, queries: pa.Table) -> pa.Table:
    """Drop the queries whose label could be copied from their prompt, unless that leaves their label with none."""
    sentence, label = sentence_ids(experiment.task, experiment.config.split), queries["label"].to_numpy()
    rows = zip(queries["row_id"].to_pylist(), queries["example_ids"].to_pylist(), strict=True)
    unseen = np.array([sentence[row] not in set(sentence[examples]) for row, examples in rows])
    return queries.filter(unseen | ~np.isin(label, label[unseen]))


def _without(table: pa.Table, other: pa.Table | None) -> pa.Table:
    return table.filter(pc.invert(pc.is_in(table["row_id"], other["row_id"].combine_chunks()))) if other else table


def _twins(record: RunRecord, table: pa.Table, attribute: str) -> Codes:
    """Return a number that is equal for rows of a set that differ in `attribute` alone. Without it, a row is alone."""
    groups = {name: group for name, (_, group) in attributes_of(record.groups, table).items()}
    alone = np.where(groups.pop(attribute) < 0, np.arange(len(table)), -1)
    return joint(codes(table["set_id"], table["set_id"].unique().to_pylist()), alone, *groups.values())
