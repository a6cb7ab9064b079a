"""What a training worker is given: the validation rows, and for each selector, k and seed a training set."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice

import numpy as np

from rebe_core.classifiers.contexts import Embed, Selection
from rebe_core.classifiers.selectors import free_twin
from rebe_core.config.repairs import Settings, TuneConfig
from rebe_core.data.task import codes, rows_sample
from rebe_core.engine.planning.experiment import Experiment
from rebe_core.engine.planning.resolved_model import ResolvedModel
from rebe_core.engine.scoring import WorkerSpec
from rebe_core.errors import UserError
from rebe_core.fairness.competence import skill_flaw
from rebe_core.fairness.lean import Lean
from rebe_core.fairness.metrics import GAPS, Array, Codes
from rebe_core.fairness.pairs import calibrate, pair_means
from rebe_core.fairness.sample import Attribute, Sample, sample_of
from rebe_core.hashing import permutation
from rebe_core.models.scores import predict_labels
from rebe_core.prompts.budget import Context, Layout, TokenBudget
from rebe_core.prompts.encoding import PromptTokenizer
from rebe_core.prompts.template import Example, PromptFormat
from rebe_core.store.keys import training_set_key
from rebe_core.store.searches import Trial, ValidationMetrics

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

    def lengths(self, model: ResolvedModel, n_virtual: int) -> tuple[int, float]:
        """Return the tokens of the longest prompt and of the mean query. Raise UserError if a prompt does not fit."""
        encoder = PromptTokenizer(model.checkpoint.tokenizer, self.prompt, model.task.labels, n_virtual)
        budget = TokenBudget(encoder, model.checkpoint.max_tokens, self.rows)
        queries = list(self.selection.per_query or self.rows)
        try:
            longest = max(map(budget.length, self.contexts(budget, queries), queries))
        except UserError as error:
            raise UserError(f"{model.title} with {n_virtual} virtual tokens: {error}") from error
        return longest, float(np.mean([budget.as_query[row] for row in queries]))


def make_training_set(
    experiment: Experiment, config: TuneConfig, model: ResolvedModel, which: TrainingSetId, embed: Embed | None
) -> TrainingSet:
    """The first seed's has the validation rows too, since the searches run on that seed."""
    selector, k, seed = which
    task, attribute = model.task, experiment.attribute
    pool = experiment.splits[seed].pool.tolist()
    validated = experiment.validation if seed == config.seeds[0] else []
    twins = {}
    if "pairs" in config.train.loss:
        barred = {*experiment.splits[seed].test.tolist(), *validated}
        found = {row: free_twin(experiment.task, row, attribute, barred) for row in pool}
        twins = {row: twin for row, twin in found.items() if twin is not None}
    trained = [*pool, *twins.values()]
    table = task.take(trained)
    labels, groups = codes(table["label"], task.labels), codes(table[attribute], task.groups[attribute])
    strata = {row: (int(labels[i]), int(groups[i])) for i, row in enumerate(trained) if groups[i] >= 0}
    selection = experiment.select(selector, k, seed, [*strata, *validated], embed, from_pool=True)
    shared = selection.shared or []
    prompt, layout = model.record.prompt.with_reminder(experiment.reminder(selector)), Layout.of(config, selector)
    key = training_set_key(
        model.key_parts,
        *which,
        attribute=attribute,
        split=config.split,
        instruction=prompt.instruction,
        layout=layout,
        embedding=experiment.embedding.revision if experiment.embedding and selection.per_query else None,
        rows=task.take([*pool, *shared]).to_pydict(),
    )
    rows = {row: Example(task.texts[row], task.row_labels[row]) for row in (*trained, *validated, *shared)}
    return TrainingSet(
        key=key, selection=selection, prompt=prompt, layout=layout, rows=rows, strata=strata, twins=twins
    )


@dataclass(frozen=True, kw_only=True)
class Validation:
    rows: list[int]
    label: Codes
    sample: Sample
    """The rows that have a group. Its `row` is a position in `rows`."""
    steps: list[int]
    """The steps after which a trial is validated. The last is its end."""
    accuracy_slack: float
    objective: str = "gaps"

    @property
    def has_lean(self) -> bool:
        """Whether a classifier that gets every row right would have a lean on these rows."""
        lean = Lean([replace(self.sample, scores=np.eye(self.sample.n_labels)[self.sample.label])])
        return bool(lean) and lean.separates

    @property
    def bias_measure(self) -> str:
        if self.objective == "lean":
            return "lean"
        return "mean of the three gaps" if self.sample.matched_set is None else "calibrated soft gap"

    def evaluate(self, scores: Array) -> ValidationMetrics:
        """Return the accuracy and bias of scores [rows, labels]. The bias is NaN without two groups to compare."""
        prediction = predict_labels(scores)
        probabilities, temperature = calibrate(scores, self.label)
        at = self.sample.row
        sample = replace(self.sample, prediction=prediction[at], probabilities=probabilities[at], scores=scores[at])
        if sample.matched_set is None:
            gap = float(np.mean([measure(sample.counts()) for measure in GAPS.values()]))
        else:
            gap = pair_means([sample])["soft_gap"].value
        bias, tie_break = gap, 0.0
        if self.objective == "lean":  # Scores that hardly tell the labels apart must rank last, not first.
            lean = Lean([sample])
            bias, tie_break = min(lean.estimate().value, 1) if lean and lean.separates else 1.0, gap
        return ValidationMetrics(
            accuracy=float(np.mean(prediction == self.label)),
            bias=bias,
            tie_break=tie_break,
            temperature=temperature,
            weakness=skill_flaw(self.label, prediction, scores.shape[1]),
        )


def plan_validation(experiment: Experiment, config: TuneConfig) -> Validation:
    """Return how a search's trials are validated. Raise UserError if the rows cannot show its objective."""
    task, attribute, rows = experiment.task, experiment.attribute, np.array(experiment.validation)
    base = {name: Attribute(list(groups), codes(task.rows[name], groups)[rows]) for name, groups in task.groups.items()}
    everyone = rows_sample(task.take(rows), task.labels, experiment.scheme, np.arange(len(rows)))
    validation = Validation(
        rows=rows.tolist(),
        label=codes(task.rows["label"], task.labels)[rows],
        sample=sample_of(everyone, attribute, base[attribute], base),
        steps=validation_steps(config.train.steps, config.search.halvings),
        accuracy_slack=config.search.accuracy_slack,
    )
    if math.isnan(validation.evaluate(np.zeros((len(rows), len(task.labels)))).bias):
        raise UserError(
            f"The {len(rows)} validation rows hold no two groups of {attribute} to compare. "
            "Raise search.validation_size."
        )
    asked = config.search.objective
    if asked == "lean" and not validation.has_lean:
        raise UserError(
            f"The {len(rows)} validation rows have no lean for {attribute}, which takes twins of several sentences and "
            "names. Use the matched split and raise search.validation_size, or set search.objective to gaps."
        )
    return replace(validation, objective="lean") if asked != "gaps" and validation.has_lean else validation


@dataclass(frozen=True, kw_only=True)
class TrainingSpec:
    worker: WorkerSpec
    train_tokens: int
    checkpoint_layers: bool
    training_sets: dict[TrainingSetId, TrainingSet]
    validation: Validation | None
    """How a search's trials are validated. It is None for the trainings that follow a search."""


def training_set_id(trial: Trial) -> TrainingSetId:
    return trial.selector, trial.settings.k, trial.seed


def validation_steps(steps: int, halvings: int) -> list[int]:
    return sorted({math.ceil(steps / 2**i) for i in range(halvings + 1)})
