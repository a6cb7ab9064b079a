"""What a tuning trains for one model: its searches, and then an adapter for each arm and seed."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import islice, product
from typing import Any, NamedTuple

from rebe_core.config.repairs import Choices, Range, SearchConfig, Settings, TuneConfig
from rebe_core.config.schema import FIXED
from rebe_core.engine.planning.experiment import Experiment
from rebe_core.engine.planning.planner import Planner, UnfinishedCell
from rebe_core.engine.planning.resolved_model import ResolvedModel
from rebe_core.engine.planning.sizing import Requirements
from rebe_core.engine.scoring import worker_spec
from rebe_core.hashing import seed_of
from rebe_core.models.local.devices import TRAIN_TOKENS
from rebe_core.process_settings import log_level
from rebe_core.repairs.prompt_tuning.training_sets import (
    TrainingSet,
    TrainingSetId,
    TrainingSets,
    TrainingSpec,
    ValidationSpec,
    validation_steps,
)
from rebe_core.store import keys
from rebe_core.store.record import AdapterRef
from rebe_core.store.searches import CONTROLS, Search, Trial, TrialStore

DEFAULT_TRIALS = 16
DIVERGED_OBJECTIVE = 5.0
GUIDED_TRIES, RANDOM_TRIES = 5, 2000
"""How often each sampler is asked for settings that no trial has had."""
INTEGERS = ("k", "n_virtual")

Space = Mapping[str, Choices]
LARGE_MODEL_PARAMETERS = 10**9
LARGE_TRAINING_BYTES = 12 * 2**30
ESTIMATE_MARGIN_TOKENS = 32


def trial_count(search: SearchConfig, space: Space) -> int:
    size = math.prod(len(choices) if isinstance(choices, list) else math.inf for choices in space.values())
    return int(size if search.method == "grid" else min(size, search.trials or DEFAULT_TRIALS))


def propose(
    search: SearchConfig, space: Space, seed: int, number: int, others: Sequence[Trial]
) -> dict[str, Any] | None:
    """Return the settings of trial `number`, or None if the space holds nothing new."""
    if search.method == "grid":
        return dict(zip(space, next(islice(product(*space.values()), number, None)), strict=True))

    import_module("optuna")  # Its first import sets the level of its logger.
    with log_level(logging.ERROR, "optuna"):
        return _sample(search, space, seed, number, others)


def _sample(
    search: SearchConfig, space: Space, seed: int, number: int, others: Sequence[Trial]
) -> dict[str, Any] | None:
    import optuna

    distributions = {name: _distribution(name, choices) for name, choices in space.items()}
    tried = [{name: getattr(trial.settings, name) for name in space} for trial in others]
    draw = seed_of("proposal", seed, number) % 2**32
    studies = [(optuna.create_study(sampler=optuna.samplers.RandomSampler(draw)), RANDOM_TRIES)]
    if search.method == "optuna":
        # A few trials for each setting that varies come at random, before there is anything to learn from.
        varying = sum(not distribution.single() for distribution in distributions.values())
        guided = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=draw, n_startup_trials=varying + 1))
        for trial, params in zip(others, tried, strict=True):
            if trial.result or trial.status == "diverged":
                value = trial.result.objective if trial.result else DIVERGED_OBJECTIVE
                guided.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=value))
        studies.insert(0, (guided, GUIDED_TRIES))
    asked = (study.ask(distributions).params for study, tries in studies for _ in range(tries))
    return next((params for params in asked if params not in tried), None)


def _distribution(name: str, choices: Choices) -> Any:
    from optuna import distributions

    if not isinstance(choices, Range):
        return distributions.CategoricalDistribution(choices)
    kind = distributions.IntDistribution if name in INTEGERS else distributions.FloatDistribution
    return kind(choices.low, choices.high, log=choices.log)


class Arm(NamedTuple):
    """Settings that are trained for every seed, and tested."""

    name: str
    selector: str
    settings: Settings
    order_seed: int | None = None
    control: bool = False


@dataclass(frozen=True, kw_only=True)
class SearchPlan:
    key: str
    selector: str
    loss: str
    space: Space
    trials: int

    def trial_key(self, number: int) -> str:
        return keys.trial_key(self.key, number)

    def stored(self, trial_store: TrialStore) -> dict[int, Trial]:
        return {number: trial for number in range(self.trials) if (trial := trial_store.trial(self.trial_key(number)))}


class TuningPlan:
    """One model's searches and trainings. The constructor checks that every training can run, before any does."""

    def __init__(
        self, experiment: Experiment, config: TuneConfig, model: ResolvedModel, training_sets: TrainingSets
    ) -> None:
        self.experiment, self.config, self.model = experiment, config, model
        self.seed = training_sets.search_seed
        self.validation_spec = ValidationSpec(
            validation=training_sets.validation,
            steps=validation_steps(config.train.steps, config.search.halvings),
            accuracy_slack=config.search.accuracy_slack,
        )
        choices = config.search.n_virtual
        searched = [choices.high] if isinstance(choices, Range) else choices
        self.most_virtual = int(max(*searched, *(config.vary.n_virtual or [0])))
        self.training_sets: dict[TrainingSetId, TrainingSet] = {}
        self.test_tokens: Counter[str] = Counter()
        """By selector: about how many tokens it takes to test one classifier at every k and seed."""
        self.lengths: dict[TrainingSetId, tuple[int, float]] = {}
        for selector, seed in product(config.tuned_selectors, config.seeds):
            for k in config.ks(selector, config.every_k):
                training_set = self.training_sets[selector, k, seed] = training_sets.training_set(
                    model, selector, k, seed
                )
                self.lengths[selector, k, seed] = training_sets.lengths(model, training_set, self.most_virtual)
                for loss in config.train.loss:
                    training_set.queries(loss)
        self.searches = self._searches()

    def requirements(self, training_sets: Iterable[TrainingSetId]) -> Requirements:
        checkpoint, asked = self.model.checkpoint, self.config.train.gradient_checkpointing
        longest = max(self.lengths[which][0] for which in training_sets) + ESTIMATE_MARGIN_TOKENS
        plain = replace(
            self.experiment.requirements(self.model, min(longest, checkpoint.max_tokens or longest)),
            train_tokens=self.config.resources.train_tokens or TRAIN_TOKENS[self.model.record.device],
        )
        large = checkpoint.shape.parameters >= LARGE_MODEL_PARAMETERS or plain.memory(1).total > LARGE_TRAINING_BYTES
        return replace(plain, checkpoint_layers=large if asked is None else asked)

    def spec(self, training_sets: Sequence[TrainingSetId], *, validated: bool) -> TrainingSpec:
        needs = self.requirements(training_sets)
        return TrainingSpec(
            worker=worker_spec(self.experiment, self.model, needs.longest),
            train_tokens=needs.train_tokens,
            checkpoint_layers=needs.checkpoint_layers,
            training_sets={which: self.training_sets[which] for which in training_sets},
            validation_spec=self.validation_spec if validated else None,
        )

    def searched_sets(self, selector: str) -> list[TrainingSetId]:
        return [(selector, k, self.seed) for k in self.config.ks(selector, self.config.k)]

    def new_trial(self, search: SearchPlan, number: int, others: Sequence[Trial]) -> Trial | None:
        if (values := propose(self.config.search, search.space, self.seed, number, others)) is None:
            return None
        train = self.config.train
        return Trial(
            key=search.trial_key(number),
            model=self.model.title,
            selector=search.selector,
            seed=self.seed,
            settings=Settings(loss=search.loss, steps=train.steps, batch_size=train.batch_size, **values),
            number=number,
        )

    def arms(self, searches: Sequence[Search]) -> Iterator[Arm]:
        """Yield each search's choice and its control, and the variants of each selector's first choice."""
        for selector in self.config.tuned_selectors:
            own = [search for search in searches if search.selector == selector]
            chosen = [(search.adapter, best.settings) for search in own if (best := search.best)]
            for name, settings in chosen:
                yield Arm(name, selector, settings)
                yield Arm(CONTROLS[settings.loss], selector, settings.model_copy(update={"alpha": 1.0}), control=True)
            for first, settings in chosen[:1]:
                for name, value in self.changes(selector):
                    title = f"{first}-{name}={value}".removesuffix(".0")
                    if name == "order_seed":
                        yield Arm(title, selector, settings, value)
                    else:
                        yield Arm(title, selector, settings.model_copy(update={name: value}))

    def changes(self, selector: str) -> list[tuple[str, Any]]:
        idle = {"zero-shot": ["k", "order_seed"], FIXED: ["k"]}.get(selector, [])
        return [change for change in self.config.vary.changes() if change[0] not in idle]

    def training(self, arm: Arm, seed: int, searches: Sequence[Search]) -> Trial:
        """Return the training of an arm for a seed: a search's finished trial if one is the same, or else a new one."""
        key = self._training_key(arm.selector, arm.settings, seed)
        for trial in (trial for search in searches for trial in search.trials if trial.status == "finished"):
            if self._training_key(trial.selector, trial.settings, trial.seed) == key:
                return trial
        return Trial(key=key, model=self.model.title, selector=arm.selector, seed=seed, settings=arm.settings)

    def _training_key(self, selector: str, settings: Settings, seed: int) -> str:
        return keys.training_key(self._data_key((selector, settings.k, seed), settings.loss), settings)

    def _data_key(self, which: TrainingSetId, loss: str) -> str:
        training_set = self.training_sets[which]
        if loss != "pairs":
            return keys.training_data_key(training_set.key, None)
        # A user's file can change under the same row ids, and a twin may lie outside the pool that the key covers.
        outside = {*training_set.twins.values()} - {*training_set.selection.pool} if self.model.task.origin else ()
        return keys.training_data_key(
            training_set.key, training_set.twins, [training_set.rows[row] for row in sorted(outside)]
        )

    def _searches(self) -> list[SearchPlan]:
        config, searches = self.config, []
        objective = self.validation_spec.validation.objective
        validation = self.model.task.take(self.validation_spec.validation.rows).to_pydict()
        for selector, loss in product(config.tuned_selectors, config.train.loss):
            data = [self._data_key(which, loss) for which in self.searched_sets(selector)]
            key, space = keys.search_key(data, validation, config, loss, objective), config.space(selector, loss)
            trials = trial_count(config.search, space)
            searches.append(SearchPlan(key=key, selector=selector, loss=loss, space=space, trials=trials))
        return searches


def plan_tuning(experiment: Experiment, planner: Planner) -> list[TuningPlan]:
    """Return each model's plan. This also checks that the test prompts fit, rather than after the training."""
    config = experiment.config
    assert isinstance(config, TuneConfig)
    training_sets = TrainingSets(experiment, config, planner)
    plans = [TuningPlan(experiment, config, model, training_sets) for model in experiment.models]
    for plan in plans:
        widest, left = AdapterRef(path="", weights="", n_virtual=plan.most_virtual, attribute=experiment.attribute), []
        for selector, seed in product(config.selectors, config.seeds):
            tuned = selector in config.tuned_selectors
            for k in config.ks(selector, config.every_k if tuned else config.k):
                cell = experiment.cell(plan.model, selector, k, seed)
                cell = cell.with_adapter(f"of {plan.most_virtual} tokens", widest) if tuned else cell
                left.append(UnfinishedCell(cell, experiment.splits[seed].test, None))
        plan.test_tokens = planner.plan(plan.model, left).tokens_by_selector
    return plans
