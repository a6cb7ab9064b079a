"""The job script in processes of its own: embedded, killed, submitted to a head, and beside real servers."""

import http.server
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

import rebe_core
from tests.stored import assert_same_predictions, mlflow_runs, predictions

ROOT = Path(__file__).parents[1]
SCRIPT = "sweeps/bias_amplification.py"


@pytest.fixture
def environment(tmp_path):
    """A new home and Ray folder, and this Python first on the PATH."""
    (tmp_path / "home").mkdir()
    with tempfile.TemporaryDirectory(prefix="r", dir="/tmp", ignore_cleanup_errors=True) as short:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        yield {**os.environ, "HOME": str(tmp_path / "home"), "RAY_TMPDIR": short, "PATH": path}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, "the process ended early"
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def family(process):
    with suppress(psutil.NoSuchProcess):
        return [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    return []


@contextmanager
def running(command, **options):
    """Ends the process and its descendants, each by its id."""
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            for member in family(process):
                with suppress(psutil.NoSuchProcess):
                    member.kill()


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
    for name in ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "MLFLOW_DISABLE_TELEMETRY"):
        del environment[name]  # The product must see to these itself.
    # Whatever would leave the machine over HTTP arrives at this proxy instead.
    with serving(404) as (proxy, asked):
        environment |= dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), proxy)
        environment |= dict.fromkeys(("no_proxy", "NO_PROXY", "no_grpc_proxy"), "127.0.0.1,localhost")
        with running(command, env=environment) as driver:
            wait_for(lambda: any(out.glob("predictions/*.parquet")), driver)
            driver.send_signal(signal.SIGSTOP)
            addresses = set()
            for member in family(driver):
                with suppress(psutil.NoSuchProcess):
                    addresses |= {one.laddr.ip for one in member.net_connections("tcp") if one.status == "LISTEN"}
        saved = len(predictions(out))
        resumed = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)

    assert resumed.returncode == 0, resumed.stderr
    assert asked == []
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert 0 < saved < 432
    assert f"({432 - saved} new predictions)" in resumed.stdout
    stages = ("Checking", "Choosing", "Results go", "Loading", "Scoring", "Writing", "Logging")
    assert [line for line in resumed.stderr.splitlines() if not line.startswith(stages)] == []
    assert_same_predictions(predictions(out), predictions(finished.folder))
    assert [len(runs) for runs in mlflow_runs(out)[1:]] == [1, 18]


def test_ray_job_submit(finished, config, environment, tmp_path):
    checkout = tmp_path / "checkout"
    for name in ("rebe_core", "sweeps", "cluster"):
        shutil.copytree(ROOT / name, checkout / name)
    home = Path(environment["HOME"])
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    port = free_port()
    ports = [f"--port={free_port()}", f"--dashboard-port={port}", f"--dashboard-agent-listen-port={free_port()}"]
    address = f"--address=http://127.0.0.1:{port}"

    def ray_job(*arguments):
        command = ["ray", "job", arguments[0], address, *arguments[1:]]
        return subprocess.run(command, cwd=checkout, env=environment, capture_output=True, text=True, timeout=600)

    with running(["bash", checkout / "cluster/local-head.sh", *ports], env=environment) as head:
        wait_for(lambda: listening(port) and ray_job("list").returncode == 0, head)
        for options, out in [([], checkout / "rebe-runs/small"), (["--working-dir", "."], home / "rebe-runs/small")]:
            job = ray_job("submit", *options, "--", "python", SCRIPT, config)
            assert job.returncode == 0, job.stdout + job.stderr
            assert f"Results: {out} " in job.stdout
            assert_same_predictions(predictions(out), predictions(finished.folder))
        refused = ray_job("submit", "--", "python", SCRIPT, config, "--set", "resources.actors=4096", "--out", "more")
        assert (refused.returncode != 0, "there is room for" in refused.stdout) == (True, True)


def test_the_users_mlflow_server(small, copied, environment, tmp_path):
    port = free_port()
    uri = f"http://127.0.0.1:{port}"
    store = [f"--backend-store-uri=sqlite:///{tmp_path}/server.db", f"--artifacts-destination={tmp_path}/artifacts"]
    changes = {"mlflow.tracking_uri": f"http://me:hunter2@127.0.0.1:{port}"}
    environment["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    with pytest.raises(rebe_core.UserError, match="Cannot log to MLflow"):
        rebe_core.sweep(small, overrides=changes, out=copied, progress=False)
    with running(
        ["mlflow", "server", f"--port={port}", "--workers=1", *store], env=environment, cwd=tmp_path
    ) as server:
        wait_for(lambda: listening(port), server)
        for _ in range(2):
            assert rebe_core.sweep(small, overrides=changes, out=copied, progress=False).mlflow == uri
        assert [len(runs) for runs in mlflow_runs(uri)[1:]] == [1, 18]
    assert len(list(tmp_path.glob("artifacts/**/predictions.parquet"))) == 18
    assert "hunter2" not in (copied / "config.yaml").read_text()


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
