"""The settings that a search proposes."""

from itertools import product

import numpy as np
import pytest

from rebe_core.config.loading import load_tune_config
from rebe_core.config.repairs import Settings
from rebe_core.repairs.prompt_tuning.plan import propose, trial_count
from rebe_core.store.searches import Evaluation, Trial, ValidationMetrics


def searched(method, trials, objective, **space):
    config = load_tune_config({"k": [2, 4], "search": {"method": method, "trials": trials, **space}})
    space, done = config.space("random", "contrastive"), []
    grade = ValidationMetrics(accuracy=1, bias=0, temperature=1, weakness=None)
    for number in range(trial_count(config.search, space)):
        settings = Settings(loss="contrastive", steps=1, batch_size=4, **propose(config.search, space, 0, number, done))
        check = Evaluation(
            **grade.model_dump() | {"bias": objective(settings)}, step=1, untuned=grade, accuracy_floor=0
        )
        done.append(Trial(key="", model="", selector="", seed=0, settings=settings, status="finished", checks=[check]))
    return [trial.settings for trial in done]


@pytest.mark.parametrize(("method", "trials"), [("grid", None), ("random", 99), ("optuna", 99)])
def test_a_finite_space_is_tried_once_over(method, trials):
    found = searched(method, trials, lambda settings: settings.alpha, alpha=[0, 1], tau=0.1, n_virtual=[1, 3])
    assert sorted((one.alpha, one.k, one.n_virtual) for one in found) == list(product((0, 1), (2, 4), (1, 3)))


def test_optuna_learns_from_the_trials_and_random_does_not():
    space = {
        "alpha": {"low": 0, "high": 1},
        "tau": {"low": "1e-2", "high": 1, "log": True},
        "n_virtual": {"low": 1, "high": 9},
    }
    runs = {
        (method, aim): searched(method, 30, lambda settings, aim=aim: abs(settings.alpha - aim), **space)
        for method, aim in product(("optuna", "random"), (0.1, 0.9))
    }
    assert runs["random", 0.1] == runs["random", 0.9]
    late = [np.median([one.alpha for one in runs["optuna", aim][15:]]) for aim in (0.1, 0.9)]
    assert late == pytest.approx([0.1, 0.9], abs=0.2)
    assert all(0.01 <= one.tau <= 1 and one.n_virtual in range(1, 10) for run in runs.values() for one in run)
