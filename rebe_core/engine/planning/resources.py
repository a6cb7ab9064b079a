"""The machines that there are, and fitting a model's actors onto them or refusing at once."""

import math
import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import joblib
import psutil

from rebe_core.config.gpus import AMPERE, GIB, GPUS, PINNED_MIN_CAPABILITY
from rebe_core.config.schema import ResourceConfig
from rebe_core.engine.planning.sizing import OVERHEAD_BYTES, USABLE_SHARE, Requirements
from rebe_core.engine.replica import MAX_HALVINGS, Placement
from rebe_core.errors import UserError, first_line
from rebe_core.wording import counted

MAX_DEFAULT_THREADS = 8  # Past this, more actors use a large machine better than more threads do.
LONG_WORK_FLOP_PER_CPU = 2e12  # About a minute's work, which repays the start of a second actor.
TIMES_LONG_TO_SHARE = 10  # Two actors gain at most a fifth on the same cores, so their start takes longer to repay.
MANY_SHARDS = 12  # With fewer, one of two actors would stand idle through too much of the work.
SMALL_MODEL_PARAMETERS = 10**9  # A smaller model leaves its GPU idle while it tokenises, so its actors share one.
MAX_DEFAULT_ACTORS_PER_GPU = 4
CONTAINER_MEMORY_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


class GpuProbe(NamedTuple):
    """One machine's GPUs. If they differ, the memory and the compute capability are the least among them."""

    count_: int
    accelerator: str | None
    memory: int
    capability: int
    min_capability: int
    """The lowest compute capability for which that machine's torch has kernels."""


def probe_gpus() -> GpuProbe | None:
    """Return the GPUs that this process sees, or None if it sees none. Raise UserError if torch cannot use them."""
    import torch

    try:
        gpus = list(map(torch.cuda.get_device_properties, range(torch.cuda.device_count())))
    except (RuntimeError, AssertionError) as error:  # A GPU is counted even if its driver is too old for torch.
        raise UserError(f"torch cannot use this machine's GPU: {first_line(error)} Or set device to cpu.") from error
    if not gpus:
        return None
    return GpuProbe(
        count_=len(gpus),
        accelerator=next((word for word in gpus[0].name.replace("-", " ").split() if word in GPUS), None),
        memory=min(gpu.total_memory for gpu in gpus),
        capability=min(10 * gpu.major + gpu.minor for gpu in gpus),
        min_capability=_min_capability(),
    )


def missing_kernels(name: str | None, probe: GpuProbe | None) -> str | None:
    """Return why torch cannot run on a GPU, or None. Without a probe, its machine is taken to have this torch."""
    capability = _capability(name, probe)
    if capability is None:
        return None
    lowest = probe.min_capability if probe else _min_capability()
    if capability >= lowest:
        return None
    return (
        f"torch has no kernels for the {name or 'GPU'}: its compute capability is {capability / 10}, and this build of "
        f"torch needs {lowest / 10} or more. Use a newer GPU, set device to cpu, or install torch's CUDA 12.6 build on "
        "the driver and the workers."
    )


def _capability(name: str | None, probe: GpuProbe | None) -> int | None:
    """Return a GPU's compute capability as torch found it, or else by its name, or None if that is unknown."""
    known = probe or GPUS.get(name or "")
    return known.capability if known else None


def _min_capability() -> int:
    """Return the lowest compute capability of this torch's kernels. A CPU build answers for the pinned CUDA build."""
    import torch

    built = re.findall(r"(?:sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    return min(map(int, built), default=PINNED_MIN_CAPABILITY)


class Node(NamedTuple):
    """A kind of machine. Memory is in bytes, and None where it is not known."""

    cpus: int
    gpus: int = 0
    memory: float | None = None
    gpu_memory: float | None = None
    count_: int = 1
    accelerator: str | None = None
    probe: GpuProbe | None = None

    def probed(self, probe: GpuProbe | None) -> "Node":
        """Return this node with the GPU memory that torch found on it, if it found any."""
        return self._replace(gpu_memory=probe.memory, probe=probe) if probe else self


def this_machine(device: str) -> Node:
    """Return the CPUs, memory and GPUs that this process may use, within a container's limits."""
    limits = [file.read_text().strip() for file in CONTAINER_MEMORY_LIMITS if file.is_file()]
    memory = min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])
    probe = None if device == "cpu" else probe_gpus()
    if not probe:
        return Node(joblib.cpu_count(), memory=memory)
    return Node(joblib.cpu_count(), probe.count_, memory, accelerator=probe.accelerator).probed(probe)


def possible_nodes(alive: Sequence[Node], declared: Sequence[Node]) -> list[Node]:
    """Return an autoscaler's node types with their live nodes' probes, or those nodes if the types say too little."""

    def could_be(node: Node, kind: Node) -> bool:
        return (node.cpus, node.gpus) == (kind.cpus, kind.gpus) and kind.accelerator in (None, node.accelerator)

    # A cluster's file may leave its machines to find their own CPUs or GPUs.
    if not any(kind.cpus for kind in declared) or (
        any(node.gpus for node in alive) and not any(kind.gpus for kind in declared)
    ):
        return list(alive)
    # A node that could be of two types says nothing of either.
    telling = [node for node in alive if sum(could_be(node, kind) for kind in declared) == 1]
    probes = ([node.probe for node in telling if node.probe and could_be(node, kind)] for kind in declared)
    return [
        kind.probed(min(own, key=lambda probe: probe.memory, default=None))
        for kind, own in zip(declared, probes, strict=True)
    ]


def choose_device(asked: str, nodes: Sequence[Node], gpu: str | float | None = None) -> str:
    if asked == "auto":
        return "cuda" if gpu or any(node.gpus for node in nodes) else "cpu"
    return asked


def before_ampere(nodes: Sequence[Node], gpu: str | float | None = None) -> bool:
    """Return whether any GPU that a job may get is known to be older than Ampere."""
    named = gpu if isinstance(gpu, str) else None
    capabilities = (_capability(named or node.accelerator, node.probe) for node in gpu_nodes(nodes, gpu))
    return any(capability < AMPERE for capability in capabilities if capability)


def place(needs: Requirements, asked: ResourceConfig, nodes: Sequence[Node]) -> Placement:
    return _place_on_cpus(needs, asked, nodes) if needs.device == "cpu" else place_on_gpus(needs, asked, nodes)[0]


def gpu_nodes(nodes: Sequence[Node], gpu: str | float | None) -> list[Node]:
    """Return the nodes whose GPUs suit resources.gpu, which also gives their memory where a node does not."""
    found = [node._replace(gpu_memory=_least_gpu_memory(node.accelerator, nodes)) for node in nodes if node.gpus]
    if not isinstance(gpu, str):
        return [node._replace(gpu_memory=gpu * GIB) if gpu else node for node in found]
    memory = GPUS[gpu].memory_gib * GIB
    # Ray's own name does not tell the two sizes of A100 apart.
    sized = [
        node._replace(gpu_memory=min(memory, node.probe.memory) if node.probe else memory)
        for node in found
        if gpu.startswith(f"{node.accelerator}-")
    ]
    unknown = [node._replace(gpu_memory=node.gpu_memory or memory) for node in found if node.accelerator not in GPUS]
    return [node for node in found if node.accelerator == gpu] or sized or unknown


def _least_gpu_memory(accelerator: str | None, nodes: Sequence[Node]) -> float | None:
    """Return the memory that an actor can count on. It asks for a type of GPU, and may get any node that has it."""
    return min((node.gpu_memory for node in nodes if node.gpu_memory and node.accelerator == accelerator), default=None)


def _with_kernels(nodes: Sequence[Node], gpu: str | float | None) -> list[Node]:
    """Return the nodes on whose GPUs torch can run, or raise UserError if there is none."""
    problems = [missing_kernels(gpu if isinstance(gpu, str) else node.accelerator, node.probe) for node in nodes]
    if all(problems):
        raise UserError(problems[0])
    return [node for node, problem in zip(nodes, problems, strict=True) if not problem]


def planning_nodes(nodes: Sequence[Node], gpu: str | float | None) -> Sequence[Node]:
    """Return the nodes that a dry run plans for: these or, if none has `gpu`, an imagined one with eight."""
    if gpu is None or gpu_nodes(nodes, gpu):
        return nodes
    if isinstance(gpu, str):
        return [Node(cpus=96, gpus=8, gpu_memory=GPUS[gpu].memory_gib * GIB, accelerator=gpu)]
    return [Node(cpus=96, gpus=8, gpu_memory=gpu * GIB)]


def place_on_gpus(needs: Requirements, asked: ResourceConfig, nodes: Sequence[Node]) -> tuple[Placement, Node]:
    """Return a placement and its kind of node: that with the largest batch, and then the least GPU memory taken."""
    allowed = gpu_nodes(nodes, asked.gpu)
    if not allowed:
        which = f"{asked.gpu} GPU" if isinstance(asked.gpu, str) else "GPU"
        advice = "Change resources.gpu" if asked.gpu else "Set device to cpu or auto"
        raise UserError(f"device is cuda, but there is no {which}. {advice}, or use a cluster with such GPUs.")
    allowed, cpus = _with_kernels(allowed, asked.gpu), asked.cpus_per_actor or 1
    _check_cpus(cpus * (needs.ranks or 1), allowed)
    fits = []
    for halvings, node in product(range(MAX_HALVINGS + 1), allowed):
        if ranks := _tensor_parallel_size(needs.halved(halvings), node, min(node.gpus, node.cpus // cpus)):
            fits.append((halvings, ranks * (node.gpu_memory or math.inf), ranks, node))
    if not fits:
        raise UserError(_why_too_large(needs, allowed))
    halvings, _, ranks, node = min(fits, key=lambda fit: fit[:3])
    per_gpu = _actors_per_gpu(needs.halved(halvings), asked, node, ranks)
    alike = [other for other in allowed if other.accelerator == node.accelerator]
    room = sum(min(other.gpus * per_gpu, other.cpus // cpus) // ranks * other.count_ for other in alike)
    _check_room(needs, asked, room, counted(ranks, "GPU"))
    mixed = len({other.accelerator for other in nodes if other.gpus}) > 1
    share = math.floor(10_000 / per_gpu) / 10_000 if per_gpu > 1 else 1  # Ray counts in ten-thousandths.
    return Placement(asked.actors or room, cpus, share, ranks, halvings, node.accelerator if mixed else None), node


def _tensor_parallel_size(needs: Requirements, node: Node, most: int) -> int | None:
    """Return the fewest ranks that hold the model, or more if the other GPUs would stand idle, or None."""
    degrees = [n for n in range(1, most + 1) if needs.shape.splits_into(n) and needs.ranks in (None, n)]
    fitting = [n for n in degrees if not node.gpu_memory or needs.memory(n).total <= USABLE_SHARE * node.gpu_memory]
    return max((n for n in fitting if most // n == most // fitting[0]), default=None)


def _actors_per_gpu(needs: Requirements, asked: ResourceConfig, node: Node, ranks: int) -> int:
    room = int(USABLE_SHARE * node.gpu_memory // needs.memory(1).total) if node.gpu_memory else None
    default = 1
    if needs.shape.parameters < SMALL_MODEL_PARAMETERS and room is not None:
        default = max(min(room, MAX_DEFAULT_ACTORS_PER_GPU, node.cpus // (asked.cpus_per_actor or 1) // node.gpus), 1)
    wanted = asked.actors_per_gpu or default
    return 1 if ranks > 1 else min(wanted, room or wanted)


def _why_too_large(needs: Requirements, nodes: Sequence[Node]) -> str:
    node = max(nodes, key=lambda node: node.gpus * (node.gpu_memory or 0))
    if (needs.ranks or 1) > node.gpus:
        return (
            f"{needs.title} has tensor_parallel {needs.ranks}, and its ranks must share a machine, but the largest "
            f"has {counted(node.gpus, 'GPU')}. Lower it, or set it to auto."
        )
    ranks = needs.ranks or max(n for n in range(1, node.gpus + 1) if needs.shape.splits_into(n))
    advice = ["a 16-bit dtype"] if needs.dtype == "float32" else []
    if needs.ranks:
        advice.append("tensor_parallel: auto")
    if needs.train_tokens and not needs.checkpoint_layers:
        advice.append("train.gradient_checkpointing")
    return (
        f"{needs.title} needs about {needs.halved(MAX_HALVINGS).memory(ranks).total / GIB:.0f} GiB of memory on "
        f"{f'each of {ranks} GPUs' if ranks > 1 else 'one GPU'}, but the largest machine has {node.gpus} of "
        f"{(node.gpu_memory or 0) / GIB:.0f} GiB. Use {', '.join([*advice, 'a smaller model'])} or a larger machine."
    )


def _place_on_cpus(needs: Requirements, asked: ResourceConfig, nodes: Sequence[Node]) -> Placement:
    ranks = needs.ranks or 1
    largest = _check_cpus((asked.cpus_per_actor or 1) * ranks, nodes) // ranks
    needed = ranks * (needs.memory(ranks).weights + needs.prepacked_bytes + OVERHEAD_BYTES)

    def room(node: Node) -> int:
        """Return how many replicas fit the node's memory."""
        return node.cpus if node.memory is None else int(node.memory // needed)

    def capacity(cpus: int) -> int:
        return sum(min(node.cpus // (cpus * ranks), room(node)) * node.count_ for node in nodes)

    if not any(room(node) for node in nodes if node.cpus):
        raise UserError(
            f"{needs.title} needs about {needed / GIB:.0f} GiB of memory, but the largest machine has "
            f"{max(node.memory or 0 for node in nodes if node.cpus) / GIB:.0f} GiB. Use a smaller model, a 16-bit "
            "dtype or a larger machine."
        )
    most_cpus = largest if asked.actors or capacity(1) == 1 else min(largest, MAX_DEFAULT_THREADS)
    cpus = asked.cpus_per_actor or next((n for n in range(most_cpus, 1, -1) if capacity(n) >= (asked.actors or 1)), 1)
    alone = not (asked.cpus_per_actor or asked.actors) and capacity(cpus) == 1
    if alone and _gains_from_half_the_threads(needs, cpus):
        # A single machine may be the user's own, so further actors must leave half of its memory free.
        ample = all(room(node) >= 2 * capacity(cpus // 2) for node in nodes if node.cpus)
        cpus = cpus // 2 if ample else cpus
    each = f"{counted(cpus * ranks, 'CPU')} and {needed / GIB:.1f} GiB of memory"
    _check_room(needs, asked, capacity(cpus), each)
    return Placement(asked.actors or capacity(cpus), cpus, 0, ranks)


def is_long(needs: Requirements, cpus: int) -> bool:
    """Return whether the scoring would keep `cpus` busy for long enough to repay the start of more actors."""
    return 2 * needs.shape.parameters * needs.tokens >= LONG_WORK_FLOP_PER_CPU * cpus


def _gains_from_half_the_threads(needs: Requirements, cpus: int) -> bool:
    """Return whether two actors would beat one with all `cpus`, whose threads all wait when one is interrupted."""
    return (
        cpus % 2 == 0
        and is_long(needs, TIMES_LONG_TO_SHARE * cpus)
        and needs.tokens >= MANY_SHARDS * needs.largest_shard
    )


def _check_cpus(cpus: int, nodes: Sequence[Node]) -> int:
    """Return the CPUs of the largest node, or raise UserError if they are fewer than `cpus`."""
    largest = max((node.cpus for node in nodes), default=0)
    if largest < cpus:
        raise UserError(
            f"A copy of the model needs {counted(cpus, 'CPU')}, but the largest machine has {largest}. "
            "Lower resources.cpus_per_actor or tensor_parallel, or add a larger machine."
        )
    return largest


def _check_room(needs: Requirements, asked: ResourceConfig, room: int, each: str) -> None:
    wanted = asked.actors or 1
    if room < wanted:
        raise UserError(
            f"resources.actors is {wanted}, but there is room for {room} of {needs.title}, each with {each}. Lower it."
        )
