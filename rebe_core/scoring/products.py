"""A linear layer's matrix product, by the library that is faster on this CPU. It has no gradient."""

from functools import cache
from typing import Any

import torch
from torch import Tensor


@cache
def prefers_onednn() -> bool:
    """On AMD's CPUs with AVX-512 it beats MKL, which torch uses for float32. On Intel's it gains nothing."""
    return (
        torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    )


def onednn_product(states: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "")


def project(batch_tokens: int, layer: Any, states: Tensor) -> Tensor:
    """Only full batches go to oneDNN: over many numbers of rows, its memory grows by gigabytes."""
    usual = type(layer) is torch.nn.Linear and states.is_cpu and states.dtype == torch.float32
    if usual and states.shape[1] == batch_tokens and prefers_onednn():
        return onednn_product(states, layer.weight, layer.bias)
    return layer(states)
