"""The settings of a search's next trial. They follow from the earlier trials alone, so a search can be resumed."""

import logging
import math
from collections.abc import Mapping, Sequence
from importlib import import_module
from itertools import islice, product
from typing import Any

from rebe_core.config.tuning import Choices, Range, SearchConfig
from rebe_core.debias.trial import Trial
from rebe_core.hashing import seed_of
from rebe_core.process_settings import log_level

DEFAULT_TRIALS = 16
DIVERGED_OBJECTIVE = 5.0
GUIDED_TRIES, RANDOM_TRIES = 5, 2000
"""How often each sampler is asked for settings that no trial has had."""
INTEGERS = ("k", "n_virtual")

Space = Mapping[str, Choices]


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
