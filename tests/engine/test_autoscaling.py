"""A submitted job under Ray's real autoscaler."""

import sys

import pytest

from benchmarks.local_cluster import kill_tree, local_cluster, wait_until
from tests.stored import assert_same_predictions, mlflow_runs, predictions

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
