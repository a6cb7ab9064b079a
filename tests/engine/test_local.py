"""The local executor's handling of memory, stalls and trials."""

import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from ray.tune.schedulers import TrialScheduler

from rebe_core.config.schema import ResourceConfig
from rebe_core.engine.executor import TrialQueue
from rebe_core.engine.local import LocalExecutor, worse_than_median
from rebe_core.engine.on_ray.trials import _ResumableAsha, _rung
from rebe_core.engine.replica import OutOfMemoryError
from rebe_core.models.local.loading import load_model
from rebe_core.repairs.prompt_tuning.worker import TrainingWorker
from rebe_core.store.trials import TrialStore
from tests import loaders
from tests.engine.test_faults import ONE_CPU, orders_of


@pytest.fixture
def executor():
    with closing(LocalExecutor(ResourceConfig(), "cpu")) as local:
        yield local


@pytest.fixture
def training(plan_of):
    """The spec of a training of two steps, and its trial."""
    plan = plan_of(**{"search.learning_rate": 0.1, "train.steps": 2})
    return plan.spec(plan.searched_sets("random"), validated=False), plan.new_trial(plan.searches[0], 0, [])


def train(executor, make_worker, trials, folder):
    left, updates = iter(trials), []
    queue = TrialQueue(store=TrialStore(folder), next_trial=lambda: next(left, None), on_update=updates.append)
    executor.run_trials(make_worker, "m", queue, ONE_CPU)
    return updates


def test_the_batch_is_halved_until_a_shard_fits_or_cannot(executor, tmp_path):
    def fits_a_quarter(placement, load):
        torch.empty(2**60 if placement.halvings < 2 else 1, dtype=torch.uint8)
        return loaders.obedient(placement, load)

    shards = [orders_of(order, tmp_path / order) for order in ("work", "allocate")]
    with pytest.raises(OutOfMemoryError, match="m ran out of memory, even with 1/64"):
        list(executor.run_shards(fits_a_quarter, "m", shards, ONE_CPU))
    assert [(tmp_path / name).read_text().split() for name in ("work", "allocate")] == [["2"], list("23456")]


def test_a_trial_that_never_fits_fails_alone(executor, training, tmp_path):
    spec, trial = training

    def make_worker(placement, load):
        worker = TrainingWorker(spec, placement, load)
        return lambda checkpoint: torch.empty(2**58) if checkpoint[0].key == "large" else worker(checkpoint)

    large, sound = train(executor, make_worker, [trial.model_copy(update={"key": "large"}), trial], tmp_path)
    assert (large.status, "ran out of memory" in large.problem, sound.status) == ("failed", True, "finished")


def test_a_stall_does_not_end_this_process(executor, training, tmp_path):
    spec, trial = training
    impatient = replace(spec, worker=replace(spec.worker, stall_s=0.001, parameters=0))
    with torch.nn.modules.module.register_module_forward_pre_hook(lambda *_: time.sleep(0.002)):
        (ended,) = train(executor, partial(TrainingWorker, impatient), [trial], tmp_path)
    assert ended.status == "finished"


def test_gradient_checkpointing_leaves_the_model_to_the_next_worker_as_it_was(training):
    spec, trial = training
    model, passes = load_model(spec.worker.location.source), []
    layer = model.module.model.layers[0]
    layer.register_forward_pre_hook(lambda *_: passes.append(torch.is_grad_enabled() and "forward" in vars(layer)))
    TrainingWorker(replace(spec, checkpoint_layers=True), ONE_CPU, lambda *_, **__: model)((trial, {}))
    assert (any(passes), "forward" in vars(layer)) == (True, False)


@given(st.lists(st.lists(st.integers(0, 6), min_size=1, max_size=3), min_size=2, max_size=9))
def test_a_trial_stops_where_ray_tunes_asha_stops_it(rows_right):
    """The objectives are those of a few accuracies, so many are ties or lie on the median."""
    *rivals, trial = (
        SimpleNamespace(key=str(number), checks=[SimpleNamespace(objective=3 - right / 24) for right in counts])
        for number, counts in enumerate(rows_right)
    )
    asha, ray_trial = _ResumableAsha(4, rivals), SimpleNamespace(trial_id="new")
    asha._replay(None, ray_trial, SimpleNamespace(checks=trial.checks[:-1]))
    decision = asha.on_trial_result(None, ray_trial, _rung(trial, len(trial.checks) - 1))
    assert worse_than_median(trial, rivals) == (decision == TrialScheduler.STOP)
