"""What machines there are, or can be."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rebe_core.config.gpus import GIB, GPUS
from rebe_core.engine.autoscaler import declared_node_types
from rebe_core.engine.ray_internals import cpus_and_memory
from rebe_core.planning.gpu_probe import GpuProbe, probe_gpus
from rebe_core.planning.resources import Node, possible_nodes

ACCELERATOR = "accelerator_type:"
PROBE_S = 60


def this_machine(device: str) -> Node:
    cpus, memory = cpus_and_memory()
    if device == "cpu" or not (probe := probe_gpus()):
        return Node(cpus, memory=memory)
    return Node(cpus, probe.count_, memory, accelerator=probe.accelerator).probed(probe)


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
