"""A CUDA error under Ray Tune. No GPU raises it: a CPU worker does, and goes on doing so as a real one would."""

from functools import partial

import numpy as np
import pytest

from rebe_core.engine.replica import Placement
from rebe_core.repairs.prompt_tuning.worker import TrainingWorker
from rebe_core.store.trials import TrialStore
from tests.engine import poisoned
from tests.engine.test_faults import train
from tests.stored import assert_nothing_is_held


@pytest.mark.slow
def test_the_actor_is_replaced_and_its_trial_and_the_queue_go_on(shared_ray, plan_of, tmp_path):
    plan = plan_of(**{"search.learning_rate": 0.1})
    first = plan.new_trial(plan.searches[0], 0, [])
    trials, store = [first, first.model_copy(update={"key": "second"})], TrialStore(tmp_path)
    spec, placement = plan.spec(plan.searched_sets("random"), validated=False), Placement(1, 1, 0)
    updates = []
    train(partial(poisoned.worker, tmp_path / "poisoned", spec), trials, store, updates.append)
    assert [len(trial.losses) for trial in updates] == [10, 20, 24] * 2
    resumed, second = store.trial(first.key), store.trial("second")
    assert (resumed.status, second.status, len(resumed.actors)) == ("finished", "finished", 2)
    assert second.actors == resumed.actors[1:]

    undisturbed, checkpoint = TrainingWorker(spec, placement), (first, {})
    while checkpoint[0].status == "running":
        checkpoint = undisturbed(checkpoint)
    np.testing.assert_allclose(store.state(first.key)["virtual"], checkpoint[1]["virtual"], atol=1e-4)
    assert_nothing_is_held()
