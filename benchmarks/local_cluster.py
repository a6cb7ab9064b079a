"""Ray's real autoscaler on one machine: a head that runs nothing, and workers that it starts as processes."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import yaml
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

from rebe_core.fileio.writing import write_bytes

ROOT = Path(__file__).parents[1]
STORE_BYTES = 2**28
COMMAND_KEYS = [
    f"{name}_commands"
    for name in ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
]


@dataclass
class LocalCluster:
    head: psutil.Process
    dashboard: str
    environment: dict[str, str]

    def job(self, action: str, *arguments: object) -> "subprocess.Popen[str]":
        command = ["ray", "job", action, f"--address={self.dashboard}", *map(str, arguments)]
        return subprocess.Popen(
            command, cwd=ROOT, env=self.environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    def processes(self, title: str) -> list[psutil.Process]:
        """The cluster's own, whose command holds `title`."""
        found = []
        for process in self.head.children(recursive=True):
            with suppress(psutil.Error):
                found += [process] * (title in " ".join(process.cmdline()))
        return found

    def workers(self) -> list[psutil.Process]:
        """The raylet of each."""
        head = {process.pid for process in self.head.children()}
        return [one for one in self.processes("raylet/raylet --") if one.pid not in head]

    def limit_workers(self, most: int) -> None:
        """Lower the most workers that the autoscaler may have, which it reads again at each step."""
        file = Path(self.environment["HOME"], "scaling.yaml")
        scaling = yaml.safe_load(file.read_text()) | {"max_workers": most}
        for kind in scaling["available_node_types"].values():
            kind["max_workers"] = min(kind["max_workers"], most)
        write_bytes(file, yaml.safe_dump(scaling).encode())

    def actors(self) -> list[psutil.Process]:
        """Those that tokenise, score or train. While one trains, its title is that of Tune's wrapper."""
        titles = ("MapWorker", "TrainingActor", "ResourceTrainable")
        return [process for title in titles for process in self.processes(f"ray::{title}")]

    def busy_workers(self) -> list[psutil.Process]:
        """The raylets of those that have an actor."""
        actors = self.actors()
        return [worker for worker in self.workers() if any(actor in worker.children() for actor in actors)]


def kill_tree(process: psutil.Process) -> None:
    with suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.Error):
                member.kill()


def wait_until(condition: Callable[[], object], seconds: float = 300) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"nothing happened for {seconds} s")
        time.sleep(0.2)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def local_cluster(kinds: Mapping[str, tuple[Mapping[str, float], int]], idle_s: float) -> Iterator[LocalCluster]:
    """`kinds` has the resources of each kind of worker, and how many of it there may be."""
    with tempfile.TemporaryDirectory(prefix="r", dir="/tmp", ignore_cleanup_errors=True) as home:
        port, dashboard = free_port(), free_port()
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")  # Or Ray asks the clouds.
        Path(home, "scaling.yaml").write_text(yaml.safe_dump(_scaling(kinds, idle_s, port)))
        environment = os.environ | {
            "HOME": home,
            "RAY_TMPDIR": home,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        faking = {
            "RAY_FAKE_CLUSTER": "1",
            "RAY_enable_autoscaler_v2": "1",
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
            "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID,
        }
        options = [
            "--num-cpus=0",
            f"--object-store-memory={STORE_BYTES}",
            f"--port={port}",
            f"--dashboard-port={dashboard}",
            f"--dashboard-agent-listen-port={free_port()}",
            f"--autoscaling-config={home}/scaling.yaml",
        ]
        head = psutil.Popen(
            ["bash", ROOT / "cluster/local-head.sh", *options], env=environment | faking, stdout=subprocess.DEVNULL
        )
        try:
            cluster = LocalCluster(head, f"http://127.0.0.1:{dashboard}", environment)
            wait_until(lambda: any(one.laddr.port == dashboard for one in psutil.net_connections() if one.laddr))
            wait_until(lambda: cluster.job("list").wait() == 0)
            yield cluster
        finally:
            kill_tree(head)


def _scaling(kinds: Mapping[str, tuple[Mapping[str, float], int]], idle_s: float, port: int) -> dict[str, Any]:
    types = {
        name: {"resources": {**has, "object_store_memory": STORE_BYTES}, "node_config": {}, "max_workers": most}
        for name, (has, most) in {"ray.head.default": ({"CPU": 0}, 0), **kinds}.items()
    }
    switches = ("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check", "launch_multiple")
    return {
        "cluster_name": "local",
        "max_workers": sum(most for _, most in kinds.values()),
        "idle_timeout_minutes": idle_s / 60,
        "provider": {
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "head_node_id": FAKE_HEAD_NODE_ID,
            "gcs_address": f"127.0.0.1:{port}",
            **dict.fromkeys(switches, True),
        },
        "available_node_types": types,
        "head_node_type": "ray.head.default",
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{key: [] for key in COMMAND_KEYS},
    }
