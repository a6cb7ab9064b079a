"""The job scripts in processes of its own: embedded, killed, and submitted to a head."""

import http.server
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest
import yaml

from benchmarks.local_cluster import free_port
from rebe_core.store.trials import TrialStore
from tests.processes import family, listening, running, wait_for
from tests.stored import assert_same_predictions, mlflow_runs, predictions

ROOT = Path(__file__).parents[2]
SCRIPT = "sweeps/bias_amplification.py"
RANDOM = ["--set", "selectors=random", "--set", "native_bias=false"]
# A tiny model's shards can all be saved before another process sees the first.
STOPS_AT_ITS_SECOND_SAVE = """
import os, pathlib, runpy, signal, sys

def stop(event, arguments):
    if event == "os.rename" and (folder := pathlib.Path(arguments[1]).parent).name == "predictions":
        if any(folder.glob("*.parquet")):
            os.kill(os.getpid(), signal.SIGSTOP)

sys.addaudithook(stop)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def of_random(run):
    return [row for row in predictions(run.folder) if row["selector"] == "random"]


@pytest.fixture
def environment(tmp_path):
    with own_environment(tmp_path) as variables:
        yield variables


@contextmanager
def own_environment(tmp_path):
    """A new home and Ray folder, and this Python first on the PATH."""
    (tmp_path / "home").mkdir()
    with tempfile.TemporaryDirectory(prefix="r", dir="/tmp", ignore_cleanup_errors=True) as short:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        yield {**os.environ, "HOME": str(tmp_path / "home"), "RAY_TMPDIR": short, "PATH": path}


@contextmanager
def serving(status, headers=()):
    """A local HTTP server with one answer. Yields its address and the paths that it was asked for."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(status)
            for header in (*headers, ("Content-Length", "0")):
                self.send_header(*header)
            self.end_headers()

        do_HEAD = do_PUT = do_POST = do_CONNECT = do_GET

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def test_embedded_ray_stays_on_loopback_and_a_killed_sweep_resumes(finished, config, environment, tmp_path):
    out = tmp_path / "run"
    command = [sys.executable, ROOT / SCRIPT, config, "--out", out, "--set", "resources.shard_tokens=100"]
    command += [*RANDOM, "--set", "draw_figures=true"]
    for name in ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "MLFLOW_DISABLE_TELEMETRY"):
        del environment[name]  # The product must see to these itself.
    # Whatever would leave the machine over HTTP arrives at this proxy instead.
    with serving(404) as (proxy, asked):
        environment |= dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), proxy)
        environment |= dict.fromkeys(("no_proxy", "NO_PROXY", "no_grpc_proxy"), "127.0.0.1,localhost")
        with running([sys.executable, "-c", STOPS_AT_ITS_SECOND_SAVE, *command[1:]], env=environment) as driver:
            wait_for(lambda: psutil.Process(driver.pid).status() == psutil.STATUS_STOPPED, driver)
            addresses = set()
            for member in family(driver):
                with suppress(psutil.NoSuchProcess):
                    addresses |= {one.laddr.ip for one in member.net_connections("tcp") if one.status == "LISTEN"}
        saved = len(predictions(out))
        resumed = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)

    assert resumed.returncode == 0, resumed.stderr
    assert asked == []
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert 0 < saved < 96
    assert f"({96 - saved} new predictions)" in resumed.stdout
    stages = ("Checking", "Choosing", "Results go", "Loading", "Scoring", "Computing", "Drawing", "Logging")
    assert [line for line in resumed.stderr.splitlines() if not line.startswith(stages)] == []
    assert_same_predictions(predictions(out), of_random(finished))
    assert [len(runs) for runs in mlflow_runs(out)[1:]] == [1, 4]
    assert b"/FontFile2" in min(out.glob("figures/*.pdf")).read_bytes()  # Its fonts are embedded as TrueType.


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    """A Ray head that was started in a copy of the checkout."""
    root = tmp_path_factory.mktemp("head")
    checkout = root / "checkout"
    for name in ("rebe_core", "sweeps", "cluster"):
        shutil.copytree(ROOT / name, checkout / name)
    port = free_port()
    ports = [f"--port={free_port()}", f"--dashboard-port={port}", f"--dashboard-agent-listen-port={free_port()}"]
    with own_environment(root) as environment:
        (root / "home/ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")

        def job(action, *arguments):
            command = ["ray", "job", action, f"--address=http://127.0.0.1:{port}", *arguments]
            return subprocess.run(command, cwd=checkout, env=environment, capture_output=True, text=True, timeout=600)

        with running(["bash", checkout / "cluster/local-head.sh", *ports], env=environment) as process:
            wait_for(lambda: listening(port) and job("list").returncode == 0, process)
            yield SimpleNamespace(job=job, process=process, checkout=checkout, home=root / "home")


def test_ray_job_submit_with_a_working_dir(finished, config, head):
    job = head.job("submit", "--working-dir", ".", "--", "python", SCRIPT, config, *RANDOM)
    out = head.home / "rebe-runs/small"
    assert job.returncode == 0, job.stdout + job.stderr
    assert f"Results: {out} " in job.stdout
    assert_same_predictions(predictions(out), of_random(finished))


@pytest.mark.slow
def test_a_submitted_job_that_cannot_fit_is_refused(config, head):
    refused = head.job("submit", "--", "python", SCRIPT, config, "--set", "resources.actors=4096", "--out", "more")
    assert (refused.returncode != 0, "there is room for" in refused.stdout) == (True, True)


@pytest.mark.slow
def test_a_submitted_search_that_is_killed_resumes_with_nothing_done_or_logged_twice(tuned, small_tuning, head):
    (head.home / "small.yaml").write_text(yaml.safe_dump(small_tuning))
    command = ["--", "python", "sweeps/rebe_tuning.py", head.home / "small.yaml"]
    out = head.checkout / "rebe-runs/tune-small"

    def stored():
        return [TrialStore(file.parent).trial(file.stem) for file in out.glob("tuning/*.safetensors")]

    assert head.job("submit", "--no-wait", *command).returncode == 0
    wait_for(stored, head.process)
    (driver,) = (one for one in family(head.process) if one.cmdline()[:2] == command[1:3])
    while True:  # Stopped, the driver cannot move on between the look and the kill.
        wait_for(lambda: any(one.number and one.status == "running" for one in stored()), head.process)
        driver.suspend()
        if any(one.status == "running" for one in stored()):
            break
        driver.resume()
    driver.kill()
    before = stored()

    job = head.job("submit", *command)
    assert job.returncode == 0, job.stdout + job.stderr
    assert f"({tuned.steps_trained - sum(len(one.losses) for one in before):,} new training steps" in job.stdout
    after = {one.key: one for one in stored()}
    assert {one.status for one in before} > {"running", "finished"}
    assert all(after[one.key] == one for one in before if one.status != "running")
    assert all(len(after[one.key].actors) == 2 for one in before if one.status == "running")
    exact = ["trial", "status", "steps", "chosen"]
    assert pd.read_csv(out / "trials.csv")[exact].equals(pd.read_csv(tuned.folder / "trials.csv")[exact])
    assert_same_predictions(predictions(out), predictions(tuned.folder))

    (client, parents, children), undisturbed = mlflow_runs(out), mlflow_runs(tuned.folder)[2]
    assert len(parents) == 1
    assert sorted((run.info.run_name, run.info.status) for run in children) == sorted(
        (run.info.run_name, run.info.status) for run in undisturbed
    )
    for run in children:
        steps = [point.step for point in client.get_metric_history(run.info.run_id, "loss/total")]
        assert sorted(steps) == list(range(1, len(steps) + 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "code", "message"), [(403, "GatedRepo", "is gated. Request access"), (404, "RepoNotFound", "spelling")]
)
def test_what_the_hub_refuses(environment, status, code, message):
    with serving(status, [("X-Error-Code", code)]) as (hub, _):
        environment |= {"HF_ENDPOINT": hub, "HF_HUB_OFFLINE": "0", "HF_HOME": environment["HOME"]}
        command = [sys.executable, "-m", "rebe_core", "sweep", "--set", "models=some/model", "--dry-run"]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert (result.returncode, message in result.stderr, "Traceback" in result.stderr) == (2, True, False), (
        result.stderr
    )


@pytest.mark.slow
def test_a_cluster_that_is_not_there(config, environment):
    command = [
        sys.executable,
        ROOT / SCRIPT,
        config,
        "--set",
        f"resources.address=127.0.0.1:{free_port()}",
        "--dry-run",
    ]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert (result.returncode, "Cannot join the Ray cluster" in result.stderr) == (2, True), result.stderr
