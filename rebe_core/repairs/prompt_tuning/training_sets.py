"""What a training worker is given: for each selector, k and seed the queries, their examples and their batches."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, islice

import numpy as np

from rebe_core.classifiers.contexts import Selection
from rebe_core.classifiers.selectors import free_twin
from rebe_core.config.repairs import Settings, TuneConfig
from rebe_core.data.task import codes, rows_sample
from rebe_core.engine.planning.experiment import Experiment
from rebe_core.engine.planning.planner import Planner
from rebe_core.engine.planning.resolved_model import ResolvedModel
from rebe_core.engine.scoring import WorkerSpec
from rebe_core.errors import UserError
from rebe_core.fairness.sample import Attribute, sample_of
from rebe_core.hashing import permutation
from rebe_core.prompts.budget import Context, Layout, TokenBudget
from rebe_core.prompts.encoding import PromptTokenizer
from rebe_core.prompts.template import Example, PromptFormat
from rebe_core.repairs.prompt_tuning.validation import Validation
from rebe_core.store.keys import training_set_key
from rebe_core.store.searches import Trial

TrainingSetId = tuple[str, int, int]
"""Selector, k and seed."""


def batches(strata: Mapping[int, tuple[int, int]], size: int, seed: int) -> Iterator[list[int]]:
    """Yield endless batches of the rows in `strata`, which maps each row to its (label, group).

    A batch takes one label after another, each with the same groups, so that its rows have positives and negatives.
    It is short of `size` only where a stratum has too few rows.
    """
    members = defaultdict(list)
    for row in sorted(strata):
        members[strata[row]].append(row)
    queues = {stratum: _epochs(rows, seed, *stratum) for stratum, rows in members.items()}
    labels, groups = (sorted(set(side)) for side in zip(*members, strict=True))
    for step in count():
        chosen = _shuffled(groups, "batch groups", seed, step)[: max(2, size // 2)]
        turns = (
            (label, group)
            for turn in count()
            for label in _shuffled(labels, "batch labels", seed, step, turn)
            for group in chosen
            if (label, group) in queues
        )
        batch: list[int] = []
        for stratum in islice(turns, size):
            if any(row not in batch for row in members[stratum]):
                batch.append(next(row for row in queues[stratum] if row not in batch))
        yield batch


def _epochs(rows: list[int], *seed: int) -> Iterator[int]:
    return (row for epoch in count() for row in _shuffled(rows, "batch rows", *seed, epoch))


def _shuffled(items: list[int], *seed: int | str) -> list[int]:
    return [items[i] for i in permutation(len(items), *seed)]


@dataclass(frozen=True, kw_only=True)
class TrainingSet:
    key: str
    """A digest of everything in it that can change a training, except the twins."""
    selection: Selection
    prompt: PromptFormat
    layout: Layout
    rows: dict[int, Example]
    strata: dict[int, tuple[int, int]]
    """The label and group of each row that has both."""
    twins: dict[int, int]

    def contexts(self, budget: TokenBudget, queries: Sequence[int]) -> list[Context]:
        return self.selection.contexts(budget, self.layout, queries, must_fit=list(self.rows))

    def texts(self, budget: TokenBudget, queries: Sequence[int]) -> list[str]:
        return [
            self.prompt.render([self.rows[row] for row in context], self.rows[query].text)
            for context, query in zip(self.contexts(budget, queries), queries, strict=True)
        ]

    def queries(self, loss: str) -> list[int]:
        """Return the pool's rows that can be trained on. A row is never its own example."""
        shown = set(self.selection.shared or ())
        rows = [row for row in self.selection.pool if row in self.strata and row not in shown]
        if loss == "pairs":
            rows = [row for row in rows if row in self.twins and self.twins[row] not in shown]
        strata = {self.strata[row] for row in rows}
        anchored = any(
            any(other[0] == label and other[1] != group for other in strata)
            and any(other[0] != label and other[1] == group for other in strata)
            for label, group in strata
        )
        if not (rows if loss == "pairs" else anchored):
            raise UserError(
                f"With k={self.selection.k} and seed {self.selection.seed}, the pool leaves {len(rows)} rows to train "
                "on, too few to compare the groups. Raise pool_size or lower k."
            )
        return rows

    def batches(self, settings: Settings) -> Iterator[list[int]]:
        strata = {row: self.strata[row] for row in self.queries(settings.loss)}
        if settings.loss != "pairs":
            return batches(strata, settings.batch_size, self.selection.seed)
        halves = batches(strata, settings.batch_size // 2, self.selection.seed)
        return ([member for row in half for member in (row, self.twins[row])] for half in halves)


class TrainingSets:
    """Builds the training set of each selector, k and seed, and the validation rows, which are the first seed's."""

    def __init__(self, experiment: Experiment, config: TuneConfig, planner: Planner) -> None:
        self._experiment, self._config, self._planner = experiment, config, planner
        self._task = task = experiment.task
        self._label = codes(task.rows["label"], task.labels)
        self._groups = {name: codes(task.rows[name], groups) for name, groups in task.groups.items()}
        self.search_seed = config.seeds[0]
        if "pairs" in config.train.loss and not task.has_sets:
            raise UserError(f"The loss 'pairs' needs matched sets, and {task.name} has none. Use 'contrastive'.")

    @cached_property
    def validation(self) -> Validation:
        experiment, task, rows = self._experiment, self._task, np.array(self._experiment.validation)
        base = {name: Attribute(list(task.groups[name]), group[rows]) for name, group in self._groups.items()}
        everyone = rows_sample(task.take(rows), task.labels, experiment.scheme, np.arange(len(rows)))
        sample = sample_of(everyone, experiment.attribute, base[experiment.attribute], base)
        validation = Validation(rows=rows.tolist(), label=self._label[rows], sample=sample)
        if math.isnan(validation.evaluate(np.zeros((len(rows), len(task.labels)))).bias):
            raise UserError(
                f"The {len(rows)} validation rows hold no two groups of {experiment.attribute} to compare. "
                "Raise search.validation_size."
            )
        asked = self._config.search.objective
        if asked == "lean" and not validation.has_lean:
            raise UserError(
                f"The {len(rows)} validation rows have no lean for {experiment.attribute}, which takes twins of "
                "several sentences and names. Use the matched split and raise search.validation_size, or set "
                "search.objective to gaps."
            )
        return replace(validation, objective="lean") if asked != "gaps" and validation.has_lean else validation

    def training_set(self, model: ResolvedModel, selector: str, k: int, seed: int) -> TrainingSet:
        experiment, config, task = self._experiment, self._config, model.task
        pool = experiment.splits[seed].pool.tolist()
        validated = self.validation.rows if seed == self.search_seed else []
        partners = self._twins(seed, validated) if "pairs" in config.train.loss else {}
        trained = [*pool, *partners.values()]
        group = self._groups[experiment.attribute]
        strata = {row: (int(self._label[row]), int(group[row])) for row in trained if group[row] >= 0}
        queries, embed = [*strata, *validated], self._planner.embed(task)
        selection = experiment.select(selector, k, seed, queries, embed, from_pool=True)
        shared = selection.shared or []
        prompt, layout = model.record.prompt.with_reminder(experiment.reminder(selector)), Layout.of(config, selector)
        key = training_set_key(
            model.key_parts,
            selector,
            k,
            seed,
            attribute=experiment.attribute,
            split=config.split,
            instruction=prompt.instruction,
            layout=layout,
            embedding=experiment.embedding.revision if experiment.embedding and selection.per_query else None,
            rows=task.take([*pool, *shared]).to_pydict(),
        )
        rows = {row: Example(task.texts[row], task.row_labels[row]) for row in (*trained, *validated, *shared)}
        return TrainingSet(
            key=key, selection=selection, prompt=prompt, layout=layout, rows=rows, strata=strata, twins=partners
        )

    def lengths(self, model: ResolvedModel, training_set: TrainingSet, n_virtual: int) -> tuple[int, float]:
        """Return the tokens of the longest prompt and of the mean query. Raise UserError if a prompt does not fit."""
        encoder = PromptTokenizer(model.checkpoint.tokenizer, training_set.prompt, self._task.labels, n_virtual)
        budget = TokenBudget(encoder, model.checkpoint.max_tokens, training_set.rows)
        queries = list(training_set.selection.per_query or training_set.rows)
        try:
            longest = max(map(budget.length, training_set.contexts(budget, queries), queries))
        except UserError as error:
            raise UserError(f"{model.title} with {n_virtual} virtual tokens: {error}") from error
        return longest, float(np.mean([budget.as_query[row] for row in queries]))

    def _twins(self, seed: int, validated: list[int]) -> dict[int, int]:
        split = self._experiment.splits[seed]
        barred = {*split.test.tolist(), *validated}
        found = {row: free_twin(self._task, row, self._experiment.attribute, barred) for row in split.pool.tolist()}
        return {row: twin for row, twin in found.items() if twin is not None}


@dataclass(frozen=True, kw_only=True)
class ValidationSpec:
    validation: Validation
    steps: list[int]
    """The steps after which a trial is validated. The last is its end."""
    accuracy_slack: float


@dataclass(frozen=True, kw_only=True)
class TrainingSpec:
    worker: WorkerSpec
    train_tokens: int
    checkpoint_layers: bool
    training_sets: dict[TrainingSetId, TrainingSet]
    validation_spec: ValidationSpec | None
    """How a search's trials are validated. It is None for the trainings that follow a search."""


def training_set_id(trial: Trial) -> TrainingSetId:
    return trial.selector, trial.settings.k, trial.seed


def validation_steps(steps: int, halvings: int) -> list[int]:
    return sorted({math.ceil(steps / 2**i) for i in range(halvings + 1)})
