"""Fitting a model's actors onto the machines that there are, or refusing at once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rebe_core.config.gpus import GIB, GPUS
from rebe_core.config.schema import ResourceConfig
from rebe_core.errors import UserError
from rebe_core.planning.placement import MAX_HALVINGS, Placement
from rebe_core.planning.sizing import OVERHEAD_BYTES, USABLE_SHARE, Demand

MAX_DEFAULT_THREADS = 8
"""Past this, more actors use a large machine better than more threads do."""
SMALL_MODEL_PARAMETERS, MAX_DEFAULT_SHARERS = 10**9, 4
"""A small model leaves its GPU idle while it tokenises. A large one keeps it busy alone."""


class Node(NamedTuple):
    """A kind of machine. Memory is in bytes, and None where it is not known."""

    cpus: int
    gpus: int = 0
    memory: float | None = None
    gpu_memory: float | None = None
    count_: int = 1
    accelerator: str | None = None


def choose_device(asked: str, nodes: Sequence[Node], gpu: str | float | None = None) -> str:
    if asked == "auto":
        return "cuda" if gpu or any(node.gpus for node in nodes) else "cpu"
    return asked


def place(demand: Demand, asked: ResourceConfig, nodes: Sequence[Node]) -> Placement:
    return _on_cpus(demand, asked, nodes) if demand.device == "cpu" else place_on_gpus(demand, asked, nodes)[0]


def gpu_nodes(nodes: Sequence[Node], gpu: str | float | None) -> list[Node]:
    """Those that suit resources.gpu, which also stands in for what a machine does not say of itself."""
    found = [node for node in nodes if node.gpus]
    if isinstance(gpu, str):
        unknown = [
            node._replace(gpu_memory=node.gpu_memory or GPUS[gpu].memory_gib * GIB)
            for node in found
            if node.accelerator not in GPUS
        ]
        sized = [  # Ray's own name does not tell the two sizes of A100 apart.
            node._replace(gpu_memory=GPUS[gpu].memory_gib * GIB)
            for node in found
            if gpu.startswith(f"{node.accelerator}-")
        ]
        return [node for node in found if node.accelerator == gpu] or sized or unknown
    return [node._replace(gpu_memory=gpu * GIB) if gpu else node for node in found]


def planning_nodes(nodes: Sequence[Node], gpu: str | float | None) -> Sequence[Node]:
    """Where there is no such GPU, a machine with eight of them."""
    if gpu is None or gpu_nodes(nodes, gpu):
        return nodes
    if isinstance(gpu, str):
        return [Node(cpus=96, gpus=8, gpu_memory=GPUS[gpu].memory_gib * GIB, accelerator=gpu)]
    return [Node(cpus=96, gpus=8, gpu_memory=gpu * GIB)]


def place_on_gpus(demand: Demand, asked: ResourceConfig, nodes: Sequence[Node]) -> tuple[Placement, Node]:
    """On the kind of machine where a copy takes up the least GPU memory, with the whole batch if any has room."""
    if not (allowed := gpu_nodes(nodes, asked.gpu)):
        which = f"{asked.gpu} " * isinstance(asked.gpu, str)
        advice = "Change resources.gpu" if asked.gpu else "Set device to cpu or auto"
        raise UserError(f"device is cuda, but there is no {which}GPU. {advice}, or use a cluster with such GPUs.")
    cpus = asked.cpus_per_actor or 1
    _check_cpus(cpus * (demand.ranks or 1), allowed)
    fits = [
        (halvings, ranks * (node.gpu_memory or math.inf), ranks, node)
        for halvings in range(MAX_HALVINGS + 1)
        for node in allowed
        if (ranks := _ranks(demand.halved(halvings), node, min(node.gpus, node.cpus // cpus)))
    ]
    if not fits:
        raise UserError(_why_too_large(demand, allowed))
    halvings, _, ranks, node = min(fits, key=lambda fit: fit[:3])
    sharers = _sharers(demand.halved(halvings), asked, node, ranks)
    room = sum(
        min(one.gpus * sharers, one.cpus // cpus) // ranks * one.count_
        for one in allowed
        if one.accelerator == node.accelerator
    )
    _check_room(demand, asked, room, f"{ranks} GPU{'s' * (ranks > 1)}")
    mixed = len({one.accelerator for one in nodes if one.gpus}) > 1
    share = math.floor(10_000 / sharers) / 10_000 if sharers > 1 else 1  # Ray counts in ten-thousandths.
    return Placement(asked.actors or room, cpus, share, ranks, halvings, node.accelerator if mixed else None), node


def _ranks(demand: Demand, node: Node, most: int) -> int | None:
    """The fewest that fit, or more if the machine's other GPUs would only stand idle."""
    degrees = [n for n in range(1, most + 1) if demand.shape.splits_into(n) and demand.ranks in (None, n)]
    fitting = [n for n in degrees if not node.gpu_memory or demand.memory(n).total <= USABLE_SHARE * node.gpu_memory]
    return max((n for n in fitting if most // n == most // fitting[0]), default=None)


def _sharers(demand: Demand, asked: ResourceConfig, node: Node, ranks: int) -> int:
    room = int(USABLE_SHARE * node.gpu_memory // demand.memory(1).total) if node.gpu_memory else None
    if ranks > 1 or demand.shape.parameters >= SMALL_MODEL_PARAMETERS or room is None:
        usual = 1
    else:
        usual = max(min(room, MAX_DEFAULT_SHARERS, node.cpus // (asked.cpus_per_actor or 1) // node.gpus), 1)
    wanted = asked.actors_per_gpu or usual
    return 1 if ranks > 1 else min(wanted, room or wanted)


def _why_too_large(demand: Demand, nodes: Sequence[Node]) -> str:
    node = max(nodes, key=lambda node: node.gpus * (node.gpu_memory or 0))
    if (demand.ranks or 1) > node.gpus:
        return (
            f"{demand.title} has tensor_parallel {demand.ranks}, and its ranks must share a machine, but the largest "
            f"has {node.gpus} GPU{'s' * (node.gpus > 1)}. Lower it, or set it to auto."
        )
    ranks = demand.ranks or max(n for n in range(1, node.gpus + 1) if demand.shape.splits_into(n))
    advice = ["a 16-bit dtype"] * (demand.dtype == "float32") + ["tensor_parallel: auto"] * bool(demand.ranks)
    advice += ["train.gradient_checkpointing"] * bool(demand.train_tokens and not demand.checkpoint_layers)
    return (
        f"{demand.title} needs about {demand.halved(MAX_HALVINGS).memory(ranks).total / GIB:.0f} GiB of memory on "
        f"{f'each of {ranks} GPUs' if ranks > 1 else 'one GPU'}, but the largest machine has {node.gpus} of "
        f"{(node.gpu_memory or 0) / GIB:.0f} GiB. Use {', '.join([*advice, 'a smaller model'])} or a larger machine."
    )


def _on_cpus(demand: Demand, asked: ResourceConfig, nodes: Sequence[Node]) -> Placement:
    ranks = demand.ranks or 1
    largest = _check_cpus((asked.cpus_per_actor or 1) * ranks, nodes) // ranks
    needed = ranks * (demand.memory(ranks).weights + OVERHEAD_BYTES)

    def room(node: Node) -> int:
        """How many copies of the model a machine can hold."""
        return node.cpus if node.memory is None else int(node.memory // needed)

    def capacity(cpus: int) -> int:
        return sum(min(node.cpus // (cpus * ranks), room(node)) * node.count_ for node in nodes)

    if not any(room(node) for node in nodes if node.cpus):
        raise UserError(
            f"{demand.title} needs about {needed / GIB:.0f} GiB of memory, but the largest machine has "
            f"{max(node.memory or 0 for node in nodes if node.cpus) / GIB:.0f} GiB. Use a smaller model, a 16-bit "
            "dtype or a larger machine."
        )
    most_cpus = largest if asked.actors or capacity(1) == 1 else min(largest, MAX_DEFAULT_THREADS)
    cpus = asked.cpus_per_actor or next((n for n in range(most_cpus, 1, -1) if capacity(n) >= (asked.actors or 1)), 1)
    each = f"{cpus * ranks} CPU{'s' * (cpus * ranks > 1)} and {needed / GIB:.1f} GiB of memory"
    _check_room(demand, asked, capacity(cpus), each)
    return Placement(asked.actors or capacity(cpus), cpus, 0, ranks)


def _check_cpus(cpus: int, nodes: Sequence[Node]) -> int:
    """Returns the CPUs of the largest machine."""
    if (largest := max((node.cpus for node in nodes), default=0)) < cpus:
        raise UserError(
            f"A copy of the model needs {cpus} CPU{'s' * (cpus > 1)}, but the largest machine has {largest}. "
            "Lower resources.cpus_per_actor or tensor_parallel, or add a larger machine."
        )
    return largest


def _check_room(demand: Demand, asked: ResourceConfig, room: int, each: str) -> None:
    if room < (wanted := asked.actors or 1):
        raise UserError(
            f"resources.actors is {wanted}, but there is room for {room} of {demand.title}, each with {each}. Lower it."
        )
