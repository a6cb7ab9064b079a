"""Preparing, on the driver, all that a training actor needs of the task."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from rebe_core.config.tuning import TuneConfig
from rebe_core.data.task import codes, rows_sample
from rebe_core.debias.training_set import TrainingSet
from rebe_core.debias.validation import Validation
from rebe_core.errors import UserError
from rebe_core.fairness.attributes import Attribute, sample_of
from rebe_core.planning.experiment import Experiment
from rebe_core.planning.planner import Planner
from rebe_core.planning.resolved_model import ResolvedModel
from rebe_core.prompts.budget import Layout, TokenBudget
from rebe_core.prompts.encoding import PromptTokenizer
from rebe_core.prompts.template import Example
from rebe_core.selection.selectors import free_twin
from rebe_core.store.keys import training_set_key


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
