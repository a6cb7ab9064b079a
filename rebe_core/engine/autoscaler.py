"""The node types that a cluster's autoscaler may add. Ray does not publish them, so they are read on the head."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil
import ray
import yaml

from rebe_core.engine.ray_internals import kuberay_config
from rebe_core.errors import first_line

NO_LIMIT = 1024
HEAD = "node:__internal_head__"
CONFIG_OPTION = "--autoscaling-config="
NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")

NodeTypes = list[tuple[Mapping[str, float], int]]
"""The resources of each node type, and how many of it there can be."""


def declared_node_types() -> NodeTypes:
    """Return the autoscaler's node types. A cluster of fixed size has none."""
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
    if not (name := os.environ.get("RAY_CLUSTER_NAME")) or not NAMESPACE_FILE.is_file():
        return None
    return kuberay_config(name, NAMESPACE_FILE.read_text().strip())
