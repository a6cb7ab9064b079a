"""Matrix products with weights that MKL has packed once. A plain product packs them anew for every batch."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor

from rebe_core.models.local.shape import CPU_BATCH_TOKENS

ROWS = CPU_BATCH_TOKENS
"""MKL packs for one count of rows. A batch of another size takes the plain product."""


@cache
def prefers_mkl() -> bool:
    usable = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    return usable and "Intel" in torch.cpu.get_capabilities().get("cpu_name", "")


def suits(module: Any) -> bool:
    return module.device.type == "cpu" and module.dtype == torch.float32 and prefers_mkl()


def joined(layers: Sequence[Any], states: Tensor) -> Tensor:
    """Return the outputs of linear layers that read the same input, side by side as [rows, out]."""
    outputs = [layer(states) for layer in layers]
    return torch.cat(outputs, -1) if outputs[1:] else outputs[0]


class PackedLinear:
    """It gives what `joined` does. The weights are packed for its first full batch."""

    def __init__(self, layers: Sequence[Any]) -> None:
        self._layers = layers

    def __call__(self, states: Tensor) -> Tensor:
        if len(states) != ROWS:
            return joined(self._layers, states)
        return torch.ops.mkl._mkl_linear(states, *self._packed, ROWS)

    @cached_property
    def _packed(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """The packed weights, a tensor that has only their sizes, and the bias."""
        weight = torch.cat([layer.weight for layer in self._layers])
        bias = None if self._layers[0].bias is None else torch.cat([layer.bias for layer in self._layers])
        return torch.ops.mkl._mkl_reorder_linear_weight(weight, ROWS), weight.new_empty(1, 1).expand_as(weight), bias
