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

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"

    def halved(self, tokens: int) -> int:
        return max(tokens >> self.halvings, 1)

    @property
    def special_resources(self) -> dict[str, float]:
        return {f"accelerator_type:{self.accelerator}": 0.001} if self.accelerator else {}

    @property
    def bundles(self) -> list[dict[str, float]]:
        gpus = {"GPU": self.gpus} if self.gpus else {}
        return [{"CPU": self.cpus, **gpus, **self.special_resources} for _ in range(self.ranks)]
