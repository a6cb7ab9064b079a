"""How many tokens a second a model's copies will compute, for a dry run's hours."""

import timeit
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import torch

from rebe_core.config.gpus import GPUS
from rebe_core.config.schema import ResourceConfig
from rebe_core.planning.resources import Node, place, place_on_gpus
from rebe_core.planning.sizing import Requirements
from rebe_core.scoring import onednn

STAND_IN = "A100"
"""The GPU whose speed is assumed for one of unknown type."""
SHARE_OF_MATRIX_RATE = 0.7


class Rate(NamedTuple):
    tokens_per_s: float
    basis: str


def scoring_rate(needs: Requirements, asked: ResourceConfig, nodes: Sequence[Node]) -> Rate:
    """Return the rate of all copies together. Raise UserError if the model cannot run on these machines."""
    if needs.device == "cuda":
        placement, node = place_on_gpus(needs, asked, nodes)
        gpu = GPUS.get((asked.gpu if isinstance(asked.gpu, str) else node.accelerator) or "", GPUS[STAND_IN])
        gpus = max(placement.actors * placement.ranks * placement.gpus, 1)
        return Rate(gpus / (3600 * needs.gpu_hours(1, gpu, placement.ranks)), f"assumed for {gpus:.0f} GPUs")
    placement, shape = place(needs, asked, nodes), needs.shape
    cores = placement.actors * placement.ranks * placement.cpus
    flops = SHARE_OF_MATRIX_RATE * cores * matrix_rate(needs.dtype, size=512) / torch.get_num_threads()
    weights = shape.split_parameters or shape.parameters
    per_token = 2 * weights + 2 * shape.layers * shape.heads * shape.head_dim * needs.longest
    return Rate(flops / per_token, f"from this machine's matrix products, for {cores} cores")


@cache
def matrix_rate(dtype: str, size: int) -> float:
    """Return the FLOP/s of the best of ten products of square matrices on this CPU, by the library that scores."""
    matrix = torch.ones(size, size, dtype=getattr(torch, dtype))
    product = onednn.product if dtype == "float32" and onednn.prefers_onednn() else torch.matmul
    return 2 * size**3 / min(timeit.repeat(partial(product, matrix, matrix), number=1, repeat=10))
