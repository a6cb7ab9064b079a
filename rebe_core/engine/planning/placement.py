"""The actors and resources that a model gets. Actors import this module before they may import torch."""

from typing import NamedTuple

MAX_HALVINGS = 6


class Placement(NamedTuple):
    """`actors` replicas of a model, each of `ranks` processes, each of which has `cpus` and `gpus`."""

    actors: int
    cpus: int
    gpus: float
    ranks: int = 1
    halvings: int = 0  # How many times the batch is halved to fit the memory.
    accelerator: str | None = None  # The type of GPU to keep to, on a cluster that has several.
    in_actor: bool = False  # Whether the worker's process is replaced if it exits.

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"

    def halved(self, tokens: int) -> int:
        return max(tokens >> self.halvings, 1)

    @property
    def resources(self) -> dict[str, float]:
        """What a replica takes of one machine, by Ray's names."""
        gpus = {"GPU": self.gpus * self.ranks} if self.gpus else {}
        kind = {f"accelerator_type:{self.accelerator}": 0.001} if self.accelerator else {}
        return {"CPU": self.cpus * self.ranks, **gpus, **kind}

    @property
    def machine(self) -> tuple[str, float]:
        """A key that is equal for work which can follow each other on the same machines."""
        return self.accelerator or "", max(self.gpus, 1) * self.ranks
