"""Jobs that stay in this process, and those that do not. In this folder no shared Ray is running."""

import os
import subprocess
import sys
import weakref
from dataclasses import replace
from pathlib import Path

import pytest
import ray
import torch
import yaml

import rebe_core
from rebe_core.config.loading import load_config
from rebe_core.config.schema import ResourceConfig
from rebe_core.engine import local
from rebe_core.engine.executor import open_executor
from rebe_core.engine.on_ray.executor import RayExecutor
from rebe_core.engine.planning.experiment import make_experiment
from rebe_core.engine.planning.resources import Node
from rebe_core.engine.replica import Placement
from rebe_core.models.local import loading
from rebe_core.models.local.loading import load_model
from rebe_core.store.folder import RunFolder
from rebe_core.store.location import JOB_VARIABLE
from tests import loaders
from tests.engine.test_faults import orders_of
from tests.models.test_process_settings import process_settings

BRIEF = {"selectors": ["random"], "k": 2, "seeds": 1, "native_bias": False}
SWEEP_AND_SAY_IF_RAY_IS_IMPORTED = """
import sys, rebe_core
result = rebe_core.sweep(sys.argv[1], out=sys.argv[2], progress=False)
print(result.rows_scored, "ray" in sys.modules)
"""


@pytest.fixture
def loads(monkeypatch):
    """A weak reference to each model that the local executor has loaded."""
    loaded = []

    def load(source, **options):
        assert not any(earlier() for earlier in loaded)
        model = load_model(source, **options)
        loaded.append(weakref.ref(model.module))
        return model

    monkeypatch.setattr(loading, "load_model", load)
    return loaded


@pytest.mark.lengthy
def test_a_small_sweep_does_not_even_import_ray(small, tmp_path):
    (tmp_path / "brief.yaml").write_text(yaml.safe_dump(small | BRIEF | {"selectors": ["similarity"]}))
    command = [sys.executable, "-c", SWEEP_AND_SAY_IF_RAY_IS_IMPORTED, tmp_path / "brief.yaml", tmp_path / "run"]
    assert subprocess.check_output(command, text=True).split() == ["24", "False"]


@pytest.mark.parametrize(
    ("resources", "variables", "on_ray"),
    [
        ({}, {}, False),
        ({"executor": "ray"}, {}, True),
        ({"address": "local"}, {}, True),
        ({}, {"RAY_ADDRESS": "local"}, True),
        ({"executor": "local"}, {"RAY_ADDRESS": "local"}, False),
        ({}, {JOB_VARIABLE: "{}"}, True),
        ({"executor": "local"}, {JOB_VARIABLE: "{}"}, True),
    ],
)
def test_what_asks_for_ray(monkeypatch, resources, variables, on_ray):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with open_executor(ResourceConfig(**resources), "cpu") as executor:
        assert (isinstance(executor, RayExecutor), ray.is_initialized()) == (on_ray, False)


@pytest.mark.ray
@pytest.mark.slow
def test_auto_starts_ray_only_for_the_work_that_takes_several_copies(tmp_path):
    with open_executor(ResourceConfig(), "cpu") as executor:

        def runs_here(actors, shards):
            orders = [orders_of("work", tmp_path / "tries")] * shards
            results = executor.run_shards(loaders.obedient, "m", orders, Placement(actors, 1, 0))
            return {rows["pid"][0].as_py() == os.getpid() for _, rows in results}

        assert (runs_here(1, 2), runs_here(2, 1), ray.is_initialized()) == ({True}, {True}, False)
        assert runs_here(2, 2) == {False}
    assert not ray.is_initialized()


def test_on_a_large_machine_auto_gives_short_work_one_copy(small, monkeypatch):
    monkeypatch.setattr(local, "this_machine", lambda _: Node(cpus=64))
    experiment = make_experiment(load_config(small), "cpu")
    needs = experiment.requirements(experiment.models[0], longest=100)

    def actors(tokens, **resources):
        with open_executor(ResourceConfig(**resources), "cpu") as executor:
            return executor.place(replace(needs, tokens=tokens)).actors

    assert [actors(10**4), actors(10**4, actors=3), actors(10**12), actors(10**12, executor="local")] == [1, 3, 8, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="DeepSpeed is installed on Linux only")
@pytest.mark.parametrize(
    ("key", "message"), [("models.tensor_parallel", "split over 2"), ("resources.actors", "resources.actors is 2")]
)
def test_the_local_executor_refuses_several_processes(small, tmp_path, key, message):
    with pytest.raises(rebe_core.UserError, match=f"{message}.* Set resources.executor to auto or ray"):
        rebe_core.sweep(small, overrides={"resources.executor": "local", key: 2}, out=tmp_path, progress=False)


def test_the_rounds_and_the_test_of_a_selection_share_one_load(small, tmp_path, loads):
    changes = {"task": "eec", "k": 2, "seeds": 1, "search": {"candidates": 4, "validation_size": 80}}
    rebe_core.select(small | changes, out=tmp_path, progress=False)
    assert len(RunFolder(tmp_path).record().selection.best.standings) == 2
    assert [model() for model in loads] == [None]


def test_a_tuning_loads_once_and_leaves_the_process_as_it_was(small_tuning, tmp_path, loads):
    changes = {
        "k": 2,
        "train": {"steps": 4, "batch_size": 8, "gradient_checkpointing": True},
        "search.learning_rate": 0.1,
        "resources.cpus_per_actor": 1,
    }
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with torch.no_grad():
            before = process_settings()
            result = rebe_core.tune(small_tuning, overrides=changes, out=tmp_path, progress=False)
            assert process_settings() == before
    finally:
        torch.set_num_threads(threads)
    record = RunFolder(tmp_path).record()
    assert record.searches[0].trials and record.trainings and result.rows_scored
    assert [model() for model in loads] == [None]


def test_a_model_is_freed_before_the_next_is_loaded(small, models, tmp_path, loads):
    rebe_core.sweep(small | BRIEF | {"models": [models["llama"], models["opt"]]}, out=tmp_path, progress=False)
    assert [model() for model in loads] == [None, None]


def test_paraphrasing_leaves_the_random_state_alone(models, tmp_path, loads):
    before = process_settings()
    with pytest.raises(rebe_core.UserError, match="No reply passed the checks"):  # The model is random.
        rebe_core.paraphrase("eec", tmp_path / "out.csv", model=models["llama"], limit=1, attempts=1, progress=False)
    assert (process_settings(), len(loads)) == (before, 1)


SWEEP_IN_A_POOL = """
import multiprocessing, sys, rebe_core
from tests.planted_functions import fair, paired

def reports(out):
    task = paired(20) | {"labels": ["reject", "interview"]}
    result = rebe_core.sweep({"models": fair, "task": task}, out=out, progress=False)
    return len(list(result.folder.glob("report.html")))

with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map(reports, sys.argv[1:]))
"""


@pytest.mark.lengthy
def test_a_sweep_runs_in_a_process_that_may_start_no_other(tmp_path):
    command = [sys.executable, "-c", SWEEP_IN_A_POOL, tmp_path]
    assert subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True).split() == ["1"]
