"""Preparing, on the driver, all that a training actor needs of the task."""

import math
from functools import cached_property

import numpy as np

from rebe_core.config.tuning import TuneConfig
from rebe_core.data.samples import codes, rows_sample
from rebe_core.debias.training_set import TrainingSet
from rebe_core.debias.validation import Validation
from rebe_core.errors import UserError
from rebe_core.fairness.attributes import Attribute, sample_of
from rebe_core.hashing import digest, permutation
from rebe_core.planning.experiment import Experiment
from rebe_core.planning.resolved_model import ResolvedModel
from rebe_core.prompts.budget import Layout, TokenBudget
from rebe_core.prompts.encoding import Encoder
from rebe_core.prompts.template import Example
from rebe_core.selection.by_group import twins
from rebe_core.selection.embeddings import Embeddings
from rebe_core.selection.selectors import PER_QUERY


class TrainingSets:
    """Searches run on the first seed. Without `embeddings`, random examples stand in for the nearest."""

    def __init__(self, experiment: Experiment, config: TuneConfig, embeddings: Embeddings | None) -> None:
        self._experiment, self._config, self._embeddings = experiment, config, embeddings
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
        if math.isnan(validation.grade(np.zeros((len(rows), len(task.labels)))).bias):
            raise UserError(
                f"The {len(rows)} validation rows hold no two groups of {experiment.attribute} to compare. "
                "Raise search.validation_size."
            )
        return validation

    def training_set(self, subject: ResolvedModel, selector: str, k: int, seed: int) -> TrainingSet:
        experiment, config, task = self._experiment, self._config, self._task
        pool = experiment.splits[seed].pool.tolist()
        graded = self.validation.rows if seed == self.search_seed else []
        partners = self._twins(seed, graded) if "pairs" in config.train.loss else {}
        shared = None if selector in (*PER_QUERY, "perplexity") else experiment.shared_examples(selector, k, seed)
        trained = [*pool, *partners.values()]
        group = self._groups[experiment.attribute]
        strata = {row: (int(self._label[row]), int(group[row])) for row in trained if group[row] >= 0}
        form = subject.record.prompt.with_reminder(experiment.reminder(selector))
        layout = Layout.of(config)
        causes = [
            experiment.causes(subject),
            selector,
            k,
            seed,
            experiment.attribute,
            config.split,
            form.instruction,
            layout,
        ]
        if selector in PER_QUERY and experiment.embedding:
            causes.append(experiment.embedding.revision)
        return TrainingSet(
            key=digest(causes, task.take([*pool, *(shared or ())]).to_pydict()),
            seed=seed,
            k=k,
            form=form,
            layout=layout,
            rows={row: Example(task.texts[row], task.row_labels[row]) for row in (*trained, *graded, *(shared or ()))},
            pool=pool,
            strata=strata,
            twins=partners,
            shared=shared,
            per_query=self._per_query(selector, k, seed, [*strata, *graded]) if selector in PER_QUERY else None,
        )

    def lengths(self, subject: ResolvedModel, training_set: TrainingSet, n_virtual: int) -> tuple[int, float]:
        """The tokens of the longest prompt and of the mean query. Raises if a prompt does not fit."""
        encoder = Encoder(subject.checkpoint.tokenizer, training_set.form, self._task.labels, n_virtual)
        budget = TokenBudget(encoder, subject.checkpoint.max_tokens, training_set.rows)
        queries = list(training_set.per_query or training_set.rows)
        try:
            longest = max(map(budget.length, training_set.contexts(budget, queries), queries))
        except UserError as error:
            raise UserError(f"{subject.title} with {n_virtual} virtual tokens: {error}") from error
        return longest, float(np.mean([budget.as_query[row] for row in queries]))

    def _twins(self, seed: int, graded: list[int]) -> dict[int, int]:
        split = self._experiment.splits[seed]
        barred = {*split.test.tolist(), *graded}
        found = {
            row: next((twin for twin in twins(self._task, row, self._experiment.attribute) if twin not in barred), -1)
            for row in split.pool.tolist()
        }
        return {row: twin for row, twin in found.items() if twin >= 0}

    def _per_query(self, selector: str, k: int, seed: int, queries: list[int]) -> dict[int, list[int]]:
        pool = self._experiment.splits[seed].pool
        # A query's examples are as foreign to it as a test row's are. Else training would teach copying a label.
        kin = self._task.column("row_id" if self._config.split == "paper" else "combination")
        embeddings = self._embeddings
        vectors = (embeddings.of(pool), embeddings.of(np.array(queries))) if embeddings else None
        chosen = {}
        for i, row in enumerate(queries):
            if len(others := np.flatnonzero(kin[pool] != kin[row])) < k:
                raise UserError(
                    f"{selector} has only {len(others)} examples for row {row} of seed {seed}'s pool, since none may "
                    f"be a form of the same sentence. Raise pool_size, or lower k from {k}."
                )
            if vectors:
                picks = PER_QUERY[selector](vectors[1][i], vectors[0][others], k)
            else:
                picks = permutation(len(others), "stand-in", row)[:k]
            chosen[row] = pool[others[picks]].tolist()
        return chosen
