"""Actors that die, memory and disks that run out, and secrets."""

import errno
import resource
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pytest

import rebe_core
from rebe_core import UserError
from rebe_core.config.loading import load_config
from rebe_core.engine.executor import TrialQueue
from rebe_core.engine.on_ray.shards import run_shards
from rebe_core.engine.on_ray.trials import run_trials
from rebe_core.engine.planning.experiment import make_experiment
from rebe_core.engine.planning.planner import Planner, UnfinishedCell
from rebe_core.engine.replica import LocalReplica, OomRetry, OutOfMemoryError, Placement
from rebe_core.engine.scoring import PromptRows, ScoredShard, worker_spec
from rebe_core.engine.worker import ScoringWorker, tokenise
from rebe_core.models.local.loading import load_model
from rebe_core.repairs.prompt_tuning.worker import TrainingWorker
from rebe_core.store.folder import RunFolder
from rebe_core.store.trials import TrialStore
from tests import loaders
from tests.stored import assert_nothing_is_held

ONE_CPU = Placement(1, 1, 0)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs DeepSpeed and Linux's limits")


def orders_of(order, file, rows=1):
    return pa.table({"order": [order] * rows, "file": [str(file)] * rows})


def obey(orders, folder, placement, wait_s=300):
    shards = [orders_of(order, folder / str(i)) for i, order in enumerate(orders)]
    return (index for index, _ in run_shards(loaders.obedient, "m", shards, placement, wait_s))


def train(make_worker, trials, store, on_update, placement=ONE_CPU):
    left = iter(trials)
    queue = TrialQueue(store=store, next_trial=lambda: next(left, None), on_update=on_update)
    run_trials(make_worker, "m", queue, placement, 300)


def test_shards_of_any_size_reach_the_worker_whole_and_once(shared_ray, tmp_path, monkeypatch):
    monkeypatch.setattr("rebe_core.engine.on_ray.shards.BYTES_AT_ONCE", 3000)  # They reach Ray in several parts.
    sizes = [1, 700, 3, 64, 65, 2, 1000, 15]
    shards = [orders_of("work", tmp_path / str(i), size) for i, size in enumerate(sizes)]
    results = run_shards(loaders.obedient, "m", shards, ONE_CPU, 300, prepare=pa.Table.combine_chunks)
    assert sorted((index, *rows["rows"].to_pylist()) for index, rows in results) == list(enumerate(sizes))
    assert {file.read_text() for file in tmp_path.iterdir()} == {"0\n"}


@pytest.mark.slow
def test_a_shard_that_kills_its_actor_is_given_up_and_costs_the_others_nothing(shared_ray, tmp_path, monkeypatch):
    monkeypatch.setattr("rebe_core.engine.on_ray.shards.RETRIES", 0)
    done = []
    with pytest.raises(UserError, match="keep dying"):
        done += obey(["work", "die", "work"], tmp_path, ONE_CPU)
    assert sorted(done) == [0, 2]
    assert [len((tmp_path / name).read_text().split()) for name in "02"] == [1, 1]
    assert_nothing_is_held()


@pytest.mark.filterwarnings("error:The actors of")
@pytest.mark.slow
def test_the_cpu_stage_and_the_worker_share_the_tokenising_in_one_pass(shared_ray, small):
    changes = {"selectors": ["random", "perplexity", "zero-shot"], "resources.shard_tokens": 300}
    experiment = make_experiment(load_config(small, None, changes), "cpu")
    left = [UnfinishedCell(cell, experiment.splits[cell.seed].test, None) for cell in experiment.cells()]
    plan = Planner(experiment).plan(experiment.models[0], left)
    spec, placement, shards = worker_spec(experiment, plan.model, plan.longest), ONE_CPU, PromptRows(plan)
    make_worker = partial(ScoringWorker, spec, {}, plan.rankings)
    assert {tokenise(spec, rows)["tokens"].null_count > 0 for rows in shards} == {False, True}
    found = dict(run_shards(make_worker, "m", shards, placement, 300, partial(tokenise, spec)))
    for index, expected in enumerate(map(make_worker(placement), shards)):
        np.testing.assert_allclose(found[index]["scores"].to_pylist(), expected["scores"].to_pylist(), atol=1e-5)


@pytest.mark.slow
def test_an_actor_that_cannot_start_is_given_up(shared_ray, tmp_path, monkeypatch):
    class Unloadable:
        def __reduce__(self):
            return __import__, ("a_package_that_the_workers_lack",)

    monkeypatch.setattr("rebe_core.engine.on_ray.shards.RETRIES", 0)
    with pytest.raises(RuntimeError, match="a_package_that_the_workers_lack"):
        list(run_shards(Unloadable(), "m", [orders_of("work", tmp_path)], ONE_CPU, 300))


@pytest.mark.slow
def test_a_fault_in_an_actor_comes_with_its_traceback(shared_ray, tmp_path, monkeypatch):
    monkeypatch.setattr("rebe_core.engine.on_ray.shards.RETRIES", 0)
    with pytest.raises(RuntimeError, match=r"(?s)loaders\.py.*a fault"):
        list(obey(["raise"], tmp_path, ONE_CPU))


@linux_only
@pytest.mark.slow
@pytest.mark.parametrize(("stall", "ranks"), [(loaders.stalling, 1), (loaders.stalling_in_its_load, 2)])
def test_an_actor_that_stalls_is_replaced(stall, ranks, shared_ray, small, tmp_path):
    experiment = make_experiment(load_config(small, None, {"selectors": "random", "resources.stall_s": 4}), "cpu")
    (resolved,), cell = experiment.models, next(experiment.cells())
    plan = Planner(experiment).plan(resolved, [UnfinishedCell(cell, experiment.splits[0].test, None)])
    make_worker = partial(ScoringWorker, worker_spec(experiment, resolved, plan.longest), {}, {})
    stalling = partial(stall, make_worker, tmp_path / "stalled")
    ((_, rows),) = run_shards(stalling, "m", PromptRows(plan), ONE_CPU._replace(ranks=ranks), 300)
    scored = ScoredShard.of(plan.shards[0], rows)
    assert ((tmp_path / "stalled").exists(), scored.scores.shape) == (True, (24, 4))


@pytest.mark.slow
def test_a_bug_in_a_training_is_raised_and_not_blamed_on_the_trial_or_the_memory(shared_ray, plan_of, tmp_path):
    plan = plan_of()
    spec, updates = replace(plan.spec(plan.searched_sets("random"), validated=False), training_sets={}), []
    trial = plan.new_trial(plan.searches[0], 0, [])
    with pytest.raises(RuntimeError, match=r"(?s)worker\.py.*KeyError"):
        train(partial(TrainingWorker, spec), [trial], TrialStore(tmp_path), updates.append)
    assert updates == []


@linux_only
@pytest.mark.slow
def test_out_of_memory_halves_the_batch_and_goes_on(shared_ray, small, models):
    changes = {"models": models["gpt2"], "selectors": "random", "resources.batch_tokens": 16_384}
    experiment = make_experiment(load_config(small, None, changes), "cpu")
    (resolved,), cell = experiment.models, next(experiment.cells())
    plan = Planner(experiment).plan(resolved, [UnfinishedCell(cell, experiment.splits[0].test, None)])
    spec, placement = worker_spec(experiment, resolved, plan.longest), ONE_CPU
    load = partial(loaders.cramped, partial(ScoringWorker, spec, {}, {}), 2**29)
    ((_, rows),) = run_shards(load, "m", PromptRows(plan), placement, 300)
    scored = ScoredShard.of(plan.shards[0], rows)
    assert scored.notes in ([f"short of memory, so its batch was cut to {n:,} tokens."] for n in (8192, 4096, 2048))
    np.testing.assert_allclose(
        scored.scores,
        ScoringWorker(spec, {}, {}, placement._replace(halvings=6))(tokenise(spec, PromptRows(plan)[0]))[
            "scores"
        ].to_pylist(),
        atol=1e-4,
    )


@linux_only
def test_a_file_that_cannot_grow_is_named_and_no_half_of_it_is_left(small, copied):
    before = (copied / "run.json").read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(UserError, match=r"Cannot write .*run\.json"):
            rebe_core.sweep(small, out=copied, progress=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert ((copied / "run.json").read_bytes(), list(copied.glob(".*.partial"))) == (before, [])


@linux_only
def test_a_full_disk_anywhere_in_a_run_is_explained(tmp_path):
    with pytest.raises(UserError, match="is full") as found, RunFolder(tmp_path).locked():
        Path("/dev/full").write_bytes(b"x")
    assert found.value.__cause__.errno == errno.ENOSPC


def test_a_request_that_never_fits_costs_the_next_one_nothing(tmp_path):
    host = OomRetry(partial(LocalReplica, loaders.obedient, load_model), "m", ONE_CPU)
    with pytest.raises(OutOfMemoryError):
        host(orders_of("allocate", tmp_path / "large"))
    assert host(orders_of("work", tmp_path / "small"))["file"].to_pylist() == [str(tmp_path / "small")]
    halvings = [[line.split()[0] for line in (tmp_path / name).read_text().splitlines()] for name in ("large", "small")]
    assert halvings == [list("0123456"), ["0"]]


@pytest.mark.slow
def test_the_pool_grows_when_no_count_of_actors_is_set(shared_ray, small):
    experiment = make_experiment(load_config(small, None, {"selectors": "random", "seeds": 1, "k": 3}), "cpu")
    (resolved,), (cell,) = experiment.models, experiment.cells()
    plan = Planner(experiment).plan(resolved, [UnfinishedCell(cell, experiment.splits[0].test, None)])
    workers = set()
    make_worker = partial(ScoringWorker, worker_spec(experiment, resolved, plan.longest), {}, {})
    with closing(run_shards(make_worker, "tiny", list(PromptRows(plan)) * 1500, Placement(2, 1, 0), 300)) as results:
        for _, rows in results:
            workers.add(rows["worker"][0].as_py())
            if len(workers) == 2:
                break
    assert len(workers) == 2


@pytest.mark.slow
def test_a_killed_actor_and_a_failing_trial_cost_the_others_nothing(shared_ray, tuned, plan_of, tmp_path):
    plan = plan_of()
    sound = plan.new_trial(plan.searches[0], 0, [])
    too_long = sound.model_copy(
        update={"key": "long", "settings": sound.settings.model_copy(update={"n_virtual": 1024})}
    )
    updates, trial_store = [], TrialStore(tmp_path)

    def kill_once(trial):
        updates.append(trial)
        if len(updates) == 2:
            (actor,) = (one for one in psutil.Process().children(True) if "TrainingActor" in "".join(one.cmdline()))
            actor.kill()

    spec = plan.spec(plan.searched_sets("random"), validated=False)
    train(partial(TrainingWorker, spec), [too_long, sound], trial_store, kill_once, Placement(1, 2, 0))
    failed, *progress = updates
    assert (failed.status, "does not fit" in failed.problem) == ("failed", True)
    assert all(len(a.losses) < len(b.losses) for a, b in pairwise(progress))
    assert (len(progress[0].actors), len(progress[-1].actors)) == (1, 2)  # It went on from its checkpoint.
    expected = TrialStore(tuned.folder / "tuning").state(sound.key)["virtual"]
    np.testing.assert_allclose(trial_store.state(sound.key)["virtual"], expected, atol=1e-4)
