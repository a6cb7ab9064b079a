"""What machines there are, or can be."""

from collections.abc import Mapping

import ray
import torch
from ray._common.utils import get_system_memory
from ray._private.utils import get_num_cpus

from rebe_core.config.gpus import GIB, GPUS
from rebe_core.engine.autoscaler import declared_kinds
from rebe_core.errors import UserError, first_line
from rebe_core.planning.resources import Node

ACCELERATOR = "accelerator_type:"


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
    alive = [node_of(one["Resources"], 1) for one in ray.nodes() if one["Alive"]]
    declared = [node_of(resources, count) for resources, count in declared_kinds() if count]
    # A cluster's file may leave its machines to find their own CPUs or GPUs.
    says_enough = any(node.cpus for node in declared) and (
        any(node.gpus for node in declared) or not any(node.gpus for node in alive)
    )
    return declared if says_enough else alive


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
