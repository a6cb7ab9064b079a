"""Starting servers, and ending them by their ids."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil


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
def mlflow_server(port, folder):
    store = [f"--backend-store-uri=sqlite:///{folder}/server.db", f"--artifacts-destination={folder}/artifacts"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    environment.pop("MLFLOW_TRACKING_URI", None)
    command = [sys.executable, "-m", "mlflow", "server", f"--port={port}", "--workers=1", *store]
    with running(command, env=environment, cwd=folder) as server:
        wait_for(lambda: listening(port), server)
        yield
