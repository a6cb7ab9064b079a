"""What a tuning trains for one model: its searches, and then a soft prompt for each arm and seed."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any, NamedTuple

from rebe_core.config.repairs import Choices, Range, SearchConfig, Settings, TuneConfig
from rebe_core.config.schema import FIXED
from rebe_core.engine.planning.experiment import Experiment
from rebe_core.engine.planning.planner import Planner, UnfinishedCell
from rebe_core.engine.planning.resolved_model import ResolvedModel
from rebe_core.engine.planning.sizing import Requirements
from rebe_core.engine.scoring import worker_spec
from rebe_core.errors import UserError
from rebe_core.hashing import seed_of
from rebe_core.models.local.devices import TRAIN_TOKENS
from rebe_core.process_settings import log_level
from rebe_core.repairs.prompt_tuning.training_sets import (
    TrainingSet,
    TrainingSetId,
    TrainingSpec,
    make_training_set,
    plan_validation,
)
from rebe_core.store import keys
from rebe_core.store.record import AdapterRef
from rebe_core.store.searches import CONTROLS, Search, Trial
from rebe_core.store.trials import TrialStore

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

    import optuna  # Its first import sets the level of its logger.

    with log_level(logging.ERROR, "optuna"):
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

    def stored(self, store: TrialStore) -> dict[int, Trial]:
        found = {number: store.trial(keys.trial_key(self.key, number)) for number in range(self.trials)}
        return {number: trial for number, trial in found.items() if trial}


class TuningPlan:
    """One model's searches and trainings. The constructor checks that every training can run, before any does."""

    def __init__(self, experiment: Experiment, model: ResolvedModel, planner: Planner) -> None:
        config, task = experiment.config, experiment.task
        assert isinstance(config, TuneConfig)
        if "pairs" in config.train.loss and not task.has_sets:
            raise UserError(f"The loss 'pairs' needs matched sets, and {task.name} has none. Use 'contrastive'.")
        self.experiment, self.config, self.model = experiment, config, model
        self.seed = config.seeds[0]
        self.validation = plan_validation(experiment, config)
        choices = config.search.n_virtual
        searched = [choices.high] if isinstance(choices, Range) else choices
        most_virtual = int(max(*searched, *(config.vary.n_virtual or [0])))
        self.training_sets: dict[TrainingSetId, TrainingSet] = {}
        self.lengths: dict[TrainingSetId, tuple[int, float]] = {}
        for selector, seed in product(config.tuned_selectors, config.seeds):
            for k in config.ks(selector, config.every_k):
                which = selector, k, seed
                training_set = make_training_set(experiment, config, model, which, planner.embed(model.task))
                self.training_sets[which] = training_set
                self.lengths[which] = training_set.lengths(model, most_virtual)
                for loss in config.train.loss:
                    training_set.queries(loss)
        self.searches = self._searches()
        self.tests = planner.plan(model, list(self._widest_tests(most_virtual))).work
        """By selector: about what it takes to test one classifier at every k and seed."""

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
            validation=self.validation if validated else None,
        )

    def searched_sets(self, selector: str) -> list[TrainingSetId]:
        return [(selector, k, self.seed) for k in self.config.ks(selector, self.config.k)]

    def new_trial(self, search: SearchPlan, number: int, others: Sequence[Trial]) -> Trial | None:
        values = propose(self.config.search, search.space, self.seed, number, others)
        if values is None:
            return None
        train = self.config.train
        return Trial(
            key=keys.trial_key(search.key, number),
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
            chosen = [(search.adapter, search.best.settings) for search in own if search.best]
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
        objective = self.validation.objective
        validation = self.model.task.take(self.validation.rows).to_pydict()
        for selector, loss in product(config.tuned_selectors, config.train.loss):
            data = [self._data_key(which, loss) for which in self.searched_sets(selector)]
            key, space = keys.search_key(data, validation, config, loss, objective), config.space(selector, loss)
            trials = trial_count(config.search, space)
            searches.append(SearchPlan(key=key, selector=selector, loss=loss, space=space, trials=trials))
        return searches

    def _widest_tests(self, n_virtual: int) -> Iterator[UnfinishedCell]:
        """Yield the tests with the longest soft prompt. Planning them shows that they fit, before any training."""
        experiment, config = self.experiment, self.config
        widest = AdapterRef(path="", weights="", n_virtual=n_virtual, attribute=experiment.attribute)
        for selector, seed in product(config.selectors, config.seeds):
            tuned = selector in config.tuned_selectors
            for k in config.ks(selector, config.every_k if tuned else config.k):
                cell = experiment.cell(self.model, selector, k, seed)
                cell = cell.with_adapter(f"of {n_virtual} tokens", widest) if tuned else cell
                yield UnfinishedCell(cell, experiment.splits[seed].test, None)


def plan_tuning(experiment: Experiment, planner: Planner) -> list[TuningPlan]:
    return [TuningPlan(experiment, model, planner) for model in experiment.models]
