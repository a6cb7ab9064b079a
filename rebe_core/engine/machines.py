"""What machines there are, or can be."""

from collections.abc import Mapping

import ray
import torch

from rebe_core.config.gpus import GIB, GPUS
from rebe_core.engine.autoscaler import declared_node_types
from rebe_core.engine.ray_internals import cpus_and_memory
from rebe_core.errors import UserError, first_line
from rebe_core.planning.resources import Node

ACCELERATOR = "accelerator_type:"


def this_machine(device: str) -> Node:
    try:
        gpus = [] if device == "cpu" else list(map(torch.cuda.get_device_properties, range(torch.cuda.device_count())))
    except (RuntimeError, AssertionError) as error:  # A GPU is counted even if its driver is too old for torch.
        raise UserError(f"torch cannot use this machine's GPU: {first_line(error)} Or set device to cpu.") from error
    words = gpus[0].name.replace("-", " ").split() if gpus else []
    cpus, memory = cpus_and_memory()
    return Node(
        cpus=cpus,
        gpus=len(gpus),
        memory=memory,
        gpu_memory=min((gpu.total_memory for gpu in gpus), default=None),
        accelerator=next((word for word in words if word in GPUS), None),
    )


def cluster_nodes() -> list[Node]:
    alive = [node_of(node["Resources"], 1) for node in ray.nodes() if node["Alive"]]
    declared = [node_of(resources, count) for resources, count in declared_node_types() if count]
    # A cluster's file may leave its machines to find their own CPUs or GPUs.
    says_enough = any(node.cpus for node in declared) and (
        any(node.gpus for node in declared) or not any(node.gpus for node in alive)
    )
    return declared if says_enough else alive


def node_of(resources: Mapping[str, float], count: int) -> Node:
    """Return the node that has these Ray resources. A GPU's memory follows from its type."""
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
