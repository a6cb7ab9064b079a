"""Fitting a model's actors onto the machines that there are, or refusing at once."""

from collections.abc import Sequence
from typing import NamedTuple

from rebe_core.config import ResourceConfig
from rebe_core.errors import UserError

GIB = 2**30
ACTOR_OVERHEAD_BYTES = GIB
"""An actor's libraries, cache and activations, at the least."""
MAX_DEFAULT_THREADS = 8
"""Past this, more actors use a large machine better than more threads do."""


class Node(NamedTuple):
    """A kind of machine. Memory is in bytes, and None where it is not known."""

    cpus: int
    gpus: int = 0
    memory: float | None = None
    gpu_memory: float | None = None
    count_: int = 1


class Placement(NamedTuple):
    actors: int
    cpus: int
    gpus: int


def choose_device(asked: str, nodes: Sequence[Node]) -> str:
    if asked == "auto":
        return "cuda" if any(node.gpus for node in nodes) else "cpu"
    return asked


def place(model: str, weight_bytes: int, device: str, asked: ResourceConfig, nodes: Sequence[Node]) -> Placement:
    gpus = int(device == "cuda")
    if gpus and not (nodes := [node for node in nodes if node.gpus]):
        raise UserError("device is cuda, but there is no GPU. Set device to cpu or auto, or use a cluster with GPUs.")
    largest = max((node.cpus for node in nodes), default=0)
    if largest < (asked.cpus_per_actor or 1):
        raise UserError(
            f"An actor needs {asked.cpus_per_actor or 1} CPUs, but the largest machine has {largest}. "
            "Lower resources.cpus_per_actor, or add a larger machine."
        )

    needed = weight_bytes + ACTOR_OVERHEAD_BYTES

    def room(node: Node) -> int:
        """How many copies of the model a machine can hold."""
        if gpus:
            return node.gpus if needed <= (node.gpu_memory or needed) else 0
        return node.cpus if node.memory is None else int(node.memory // needed)

    def capacity(cpus: int) -> int:
        return sum(min(node.cpus // cpus, room(node)) * node.count_ for node in nodes)

    if not any(room(node) for node in nodes):
        most = max((node.gpu_memory if gpus else node.memory) or 0 for node in nodes)
        raise UserError(
            f"{model} needs about {needed / GIB:.0f} GiB of memory, but the largest {'GPU' if gpus else 'machine'} "
            f"has {most / GIB:.0f} GiB. Use a smaller model, a 16-bit dtype or a larger machine."
        )

    wanted = asked.actors or 1
    most_cpus = 1 if gpus else largest if asked.actors or capacity(1) == 1 else min(largest, MAX_DEFAULT_THREADS)
    cpus = asked.cpus_per_actor or next((n for n in range(most_cpus, 1, -1) if capacity(n) >= wanted), 1)
    if capacity(cpus) < wanted:
        raise UserError(
            f"resources.actors is {wanted}, but there is room for {capacity(cpus)} of {model}, each with {cpus} "
            f"CPU{'s' * (cpus > 1)}{', a GPU' * gpus} and {needed / GIB:.1f} GiB of memory. Lower it."
        )
    return Placement(asked.actors or capacity(cpus), cpus, gpus)
