"""The local executor and Ray give the same results, and each resumes the other's folder."""

import numpy as np
import pytest

import rebe_core
from rebe_core.config.schema import ResourceConfig
from rebe_core.engine.executor import open_executor
from rebe_core.engine.on_ray.executor import RayExecutor
from rebe_core.store.classifiers import load_classifier
from rebe_core.store.folder import RunFolder
from rebe_core.store.trials import TrialStore
from tests.stored import assert_nothing_is_held, assert_same_predictions, predictions


def test_auto_uses_the_ray_that_the_caller_has_started(shared_ray):
    with open_executor(ResourceConfig(), "cpu") as executor:
        assert isinstance(executor, RayExecutor)


def test_a_sweep_is_resumed_on_two_actors_and_then_here(shared_ray, finished, small, copied):
    expected = predictions(finished.folder)
    for resources in ({"executor": "ray", "actors": 2, "shard_tokens": 300}, {"executor": "local"}):
        for file in sorted(copied.glob("predictions/*.parquet"))[::2]:
            file.unlink()
        lost = len(expected) - len(predictions(copied))
        assert rebe_core.sweep(small | {"resources": resources}, out=copied, progress=False).rows_scored == lost > 0
        assert_same_predictions(predictions(copied), expected)


def test_a_tuning_is_begun_here_finished_on_ray_and_resumed_here(shared_ray, tuned, small_tuning, tmp_path):
    def tune(executor):
        return rebe_core.tune(small_tuning, overrides={"resources.executor": executor}, out=tmp_path, progress=False)

    def assert_is_the_shared_tuning(result):
        exact = ["trial", "status", "steps", "chosen"]
        assert result.trials.select(exact) == tuned.trials.select(exact)
        assert [path.name for path in result.adapters] == [path.name for path in tuned.adapters]
        for found, expected in zip(result.adapters, tuned.adapters, strict=True):
            np.testing.assert_allclose(
                load_classifier(found).soft_prompt, load_classifier(expected).soft_prompt, atol=1e-5
            )
        assert_same_predictions(predictions(tmp_path), predictions(tuned.folder))

    save, saved = TrialStore.save, []

    def save_and_interrupt(store, trial, state):
        save(store, trial, state)
        saved.append(trial)
        if trial.status == "running":
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrialStore, "save", save_and_interrupt)
        tune("local")
    on_ray = tune("ray")
    assert on_ray.steps_trained == tuned.steps_trained - sum(len(trial.losses) for trial in saved)
    assert_is_the_shared_tuning(on_ray)
    assert_nothing_is_held()

    # A trial that stops again shows that it has met those which Ray left.
    (search,) = RunFolder(tmp_path).record().searches
    *_, stopped = (trial for trial in search.trials if trial.status == "stopped")
    (tmp_path / "tuning" / f"{stopped.key}.safetensors").unlink()
    here = tune("local")
    assert (here.steps_trained, here.rows_scored) == (len(stopped.losses), 0)
    assert_is_the_shared_tuning(here)
