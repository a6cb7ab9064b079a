"""What machines there are, or can be."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import ray
import torch
import yaml
from ray._common.utils import get_system_memory
from ray._private import state
from ray._private.utils import get_num_cpus

from rebe_core.engine.resources import Node
from rebe_core.errors import UserError, first_line
from rebe_core.gpus import GIB, GPUS

NO_LIMIT = 1024
ACCELERATOR = "accelerator_type:"

Kinds = list[tuple[Mapping[str, float], int]]
"""The resources of each kind of machine, and how many of it there can be."""


def this_machine(device: str) -> Node:
    try:
        gpus = [torch.cuda.get_device_properties(i) for i in range(torch.cuda.device_count() * (device != "cpu"))]
    except (RuntimeError, AssertionError) as error:  # A GPU is counted even if its driver is too old for torch.
        raise UserError(f"torch cannot use this machine's GPU: {first_line(error)} Or set device to cpu.") from error
    words = gpus[0].name.replace("-", " ").split() if gpus else []
    return Node(
        cpus=int(get_num_cpus(override_docker_cpu_warning=True)),
        gpus=len(gpus),
        memory=get_system_memory(),
        gpu_memory=min((gpu.total_memory for gpu in gpus), default=None),
        accelerator=next((word for word in words if word in GPUS), None),
    )


def cluster_nodes() -> list[Node]:
    kinds = _autoscaler_kinds() or _launcher_kinds() or [(one["Resources"], 1) for one in ray.nodes() if one["Alive"]]
    return [node_of(resources, count) for resources, count in kinds if count]


def node_of(has: Mapping[str, float], count: int) -> Node:
    """Ray does not report a GPU's memory, but it does its type."""
    names = [key.removeprefix(ACCELERATOR) for key in has if key.startswith(ACCELERATOR)]
    name = max(names, key=lambda name: (name in GPUS, len(name)), default=None)
    return Node(
        cpus=int(has.get("CPU", 0)),
        gpus=int(has.get("GPU", 0)),
        memory=has["memory"] + has.get("object_store_memory", 0) if has.get("memory") else None,
        gpu_memory=GPUS[name].memory_gib * GIB if name in GPUS else None,
        count_=count,
        accelerator=name,
    )


def _autoscaler_kinds() -> Kinds:
    config = state.state.get_cluster_config()
    groups = config.node_group_configs if config else []
    return [(dict(one.resources), one.max_count if one.max_count >= 0 else NO_LIMIT) for one in groups]


def _launcher_kinds() -> Kinds:
    """The older autoscaler does not publish its kinds, but the cluster launcher leaves them on the head."""
    with suppress(OSError, yaml.YAMLError, LookupError, TypeError, AttributeError):
        config = yaml.safe_load((Path.home() / "ray_bootstrap_config.yaml").read_bytes())
        return [
            (kind["resources"], kind.get("max_workers", NO_LIMIT) + (name == config["head_node_type"]))
            for name, kind in config["available_node_types"].items()
        ]
    return []
