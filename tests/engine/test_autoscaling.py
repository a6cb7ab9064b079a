"""A submitted job under Ray's real autoscaler."""

import subprocess
import sys
from contextlib import chdir
from functools import partial

import pytest
import yaml

import rebe_core
from benchmarks.local_cluster import kill_tree, local_cluster, wait_until
from tests.stored import assert_same_predictions, mlflow_runs, predictions
from tests.tables import reviews

KINDS = {"two-cpus": ({"CPU": 2}, 2), "gpu": ({"CPU": 1, "GPU": 1, "accelerator_type:L4": 1}, 1)}
SCRIPT = ("--", "python", "sweeps/bias_amplification.py")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="DeepSpeed is installed on Linux only")
def test_from_no_workers_to_two_gangs_one_of_which_is_lost_and_back(finished, config, tmp_path):
    out = tmp_path / "run"
    with local_cluster(KINDS, idle_s=3) as cluster:
        plan = cluster.job("submit", *SCRIPT, config, "--set=device=auto", "--dry-run", "--out", out).communicate()[0]
        assert ("L4" in plan, cluster.workers()) == (True, []), plan

        changes = ("--set=models.tensor_parallel=2", "--set=resources.shard_tokens=200")
        job = cluster.job("submit", *SCRIPT, config, *changes, "--out", out)
        wait_until(lambda: job.poll() is not None or any(out.glob("predictions/*.parquet")))
        assert (len(cluster.workers()), len(cluster.processes("ray::Rank"))) == (2, 4), job.communicate()[0]
        kill_tree(cluster.workers()[0])
        assert len(predictions(out)) < 432

        output = job.communicate(timeout=600)[0]
        assert job.returncode == 0, output
        wait_until(lambda: not cluster.workers())
    assert_same_predictions(predictions(out), predictions(finished.folder))
    assert [len(runs) for runs in mlflow_runs(out)[1:]] == [1, 18]


def at_work(cluster, job, out, progress):
    return job.poll() is not None or (any(out.glob(progress)) and cluster.busy_workers())


def obeying(cluster, orders, folder, actors, wait_s=300):
    script = (
        "import ray, pathlib; from tests.engine.test_faults import Placement, obey; ray.init(); "
        f"print('done', sorted(obey({orders}, pathlib.Path('{folder}'), Placement({actors}, 1, 0), {wait_s})))"
    )
    return cluster.job("submit", "--", "python", "-c", script)


@pytest.mark.slow
def test_a_busy_pool_asks_for_no_machine_that_it_cannot_use(tmp_path):
    with local_cluster({"one-cpu": ({"CPU": 1}, 2)}, idle_s=60) as cluster:
        job = obeying(cluster, ["nap"] * 16, tmp_path, actors=1)  # Ray Data revises its request every 10 s.
        assert f"done {list(range(16))}" in job.communicate(timeout=300)[0]
        assert len(cluster.workers()) == 1


@pytest.mark.slow
def test_a_cluster_that_gets_no_machine_is_waited_for_only_so_long(tmp_path):
    with local_cluster({"one-cpu": ({"CPU": 1}, 0)}, idle_s=60) as cluster:
        assert "no actor for m for 3 s" in obeying(cluster, ["work"], tmp_path, 1, wait_s=3).communicate(timeout=300)[0]


@pytest.mark.slow
def test_the_shards_of_a_machine_that_never_comes_back_go_to_another(tmp_path):
    with local_cluster({"one-cpu": ({"CPU": 1}, 2)}, idle_s=600) as cluster:
        job = obeying(cluster, ["nap"] * 12, tmp_path, actors=2, wait_s=40)
        wait_until(lambda: len(cluster.processes("ray::MapWorker")) == 2 and len(list(tmp_path.iterdir())) > 4)
        kill_tree(cluster.busy_workers()[0])
        cluster.limit_workers(1)
        assert f"done {list(range(12))}" in job.communicate(timeout=300)[0]
        assert len(cluster.workers()) == 1


@pytest.mark.slow
@pytest.mark.skipif(subprocess.call("unshare --mount true", shell=True), reason="needs a mount namespace")
def test_workers_that_cannot_see_the_drivers_files_and_one_of_which_is_lost(small, small_tuning, tmp_path):
    disk, seen = tmp_path / "disk", tmp_path / "mounted"  # Only the driver finds the first under the second.
    for folder in (disk / "tmp", seen):
        folder.mkdir(parents=True)
    reviews(400).set_axis(["text", "label"], axis=1).to_csv(disk / "texts.csv")
    fine = {"resources": {"actors": 1, "cpus_per_actor": 1, "shard_tokens": 100}}
    own = {"task": {"path": "texts.csv", "twins": "gender"}, "selectors": ["random", "perplexity"], "test_size": 120}
    search = small_tuning["search"] | {"n_virtual": 2, "learning_rate": 0.1, "halvings": 0}
    jobs = {
        "sweep": (small | own, "predictions/*.parquet"),
        "tune": (
            small_tuning | {"search": search, "k": 2, "seeds": 1, "train": {"steps": 200}},
            "tuning/*.safetensors",
        ),
        "select": (small | {"task": "eec", "k": 2, "search": {"candidates": 4, "validation_size": 48}}, "*/*.parquet"),
    }
    with local_cluster({"one-cpu": ({"CPU": 1}, 1)}, idle_s=600) as cluster:
        for command, (config, progress) in jobs.items():
            (disk / "job.yaml").write_text(yaml.safe_dump(config | fine))
            driver = (
                f"mount --bind {disk} {seen} && cd {seen} && TMPDIR={seen}/tmp rebe {command} job.yaml --out {command}"
            )
            job = cluster.job("submit", "--", "unshare", "--mount", "sh", "-c", driver)
            wait_until(partial(at_work, cluster, job, disk / command, progress))
            assert not (seen / "job.yaml").exists()
            lost, *_ = cluster.busy_workers() or pytest.fail(job.communicate()[0])
            kill_tree(lost)
            output = job.communicate(timeout=600)[0]
            assert (job.returncode, lost in cluster.workers(), (seen / command).exists()) == (0, False, False), output
            with chdir(disk):
                calm = getattr(rebe_core, command)("job.yaml", out=tmp_path / command, progress=False)
            assert_same_predictions(predictions(disk / command), predictions(calm.folder))
