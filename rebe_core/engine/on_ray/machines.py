"""The machines of a cluster, and those that its autoscaler may add."""

import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import ray
import yaml
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rebe_core.config.gpus import GIB, GPUS
from rebe_core.engine.on_ray.internals import kuberay_config
from rebe_core.engine.planning.resources import GpuProbe, Node, possible_nodes, probe_gpus
from rebe_core.errors import first_line

ACCELERATOR = "accelerator_type:"
PROBE_S = 60
NO_LIMIT = 1024
HEAD = "node:__internal_head__"
CONFIG_OPTION = "--autoscaling-config="
NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")

NodeTypes = list[tuple[Mapping[str, float], int]]
"""The resources of each node type, and how many of it there can be."""


def cluster_nodes(device: str = "auto") -> list[Node]:
    alive = {node["NodeID"]: node_of(node["Resources"], 1) for node in ray.nodes() if node["Alive"]}
    probes = _probe([node_id for node_id, node in alive.items() if node.gpus and device != "cpu"])
    declared = [node_of(resources, count) for resources, count in declared_node_types() if count]
    return possible_nodes([node.probed(probes.get(node_id)) for node_id, node in alive.items()], declared)


def _probe(node_ids: Sequence[str]) -> dict[str, GpuProbe | None]:
    """Return the GPUs of those nodes that answer. The tasks ask for no resource, so no autoscaler adds a machine."""
    task, probes = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(probe_gpus), {}
    asked = {
        key: task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(key, False)).remote() for key in node_ids
    }
    ray.wait(list(asked.values()), num_returns=len(asked), timeout=PROBE_S)
    for node_id, answer in asked.items():
        with suppress(RayError):
            probes[node_id] = ray.get(answer, timeout=0)
    return probes


def node_of(resources: Mapping[str, float], count: int) -> Node:
    """Return the node that has these Ray resources. Until it is probed, a GPU's memory follows from its type."""
    names = [key.removeprefix(ACCELERATOR) for key in resources if key.startswith(ACCELERATOR)]
    name = max(names, key=lambda name: (name in GPUS, len(name)), default=None)
    return Node(
        cpus=int(resources.get("CPU", 0)),
        gpus=int(resources.get("GPU", 0)),
        memory=resources["memory"] + resources.get("object_store_memory", 0) if resources.get("memory") else None,
        gpu_memory=GPUS[name].memory_gib * GIB if name in GPUS else None,
        count_=count,
        accelerator=name,
    )


def declared_node_types() -> NodeTypes:
    """Return the autoscaler's node types, if it has one. Ray does not publish them, so they are read on the head."""
    context = ray.get_runtime_context()
    heads = [node["NodeID"] for node in ray.nodes() if node["Alive"] and HEAD in node["Resources"]]
    if not heads or context.get_node_id() in heads:
        found = _read(context.gcs_address)
    else:
        found = ray.get(ray.remote(_read).options(num_cpus=0, resources={HEAD: 0.001}).remote(context.gcs_address))
    if isinstance(found, str):
        warnings.warn(
            f"Cannot read what the autoscaler may add, so only the present machines count: {found}", stacklevel=1
        )
        return []
    return found


def node_types_of(config: Mapping[str, Any]) -> NodeTypes:
    most = config.get("max_workers", NO_LIMIT)
    return [
        (
            kind.get("resources") or {},
            1 if name == config["head_node_type"] else min(kind.get("max_workers", most), most),
        )
        for name, kind in config["available_node_types"].items()
    ]


def _read(gcs_address: str) -> NodeTypes | str:
    """Return the node types, or the error that kept them from being read."""
    try:
        config = _launcher_config(gcs_address) or _kuberay_cluster()
        return node_types_of(config) if config else []
    except (OSError, yaml.YAMLError, LookupError, TypeError, ValueError, psutil.Error) as error:
        return first_line(error)


def _launcher_config(gcs_address: str) -> Any:
    """Return the file that this cluster's `ray start --autoscaling-config` was given by the cluster launcher."""
    port = gcs_address.rpartition(":")[2]
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        files = [word.removeprefix(CONFIG_OPTION) for word in words if word.startswith(CONFIG_OPTION)]
        if files and any(word.startswith("--gcs-address=") and word.endswith(f":{port}") for word in words):
            return yaml.safe_load((Path(process.cwd()) / Path(files[0]).expanduser()).read_bytes())
    return None


def _kuberay_cluster() -> Any:
    """Return the RayCluster, which the head's service account may read wherever KubeRay's autoscaler runs beside it."""
    name = os.environ.get("RAY_CLUSTER_NAME")
    if not name or not NAMESPACE_FILE.is_file():
        return None
    return kuberay_config(name, NAMESPACE_FILE.read_text().strip())
