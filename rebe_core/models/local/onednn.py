"""Matrix products and attention through oneDNN. For float32 torch uses MKL, which leaves out AVX-512 on AMD's CPUs."""

import timeit
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

STEP = 32
"""Rows and keys are padded to a multiple of this. oneDNN keeps a kernel for each shape, which can take gigabytes."""
SAFE_SUMS = (2.0**-60, 2.0**90)


@cache
def prefers_onednn() -> bool:
    usable = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return usable and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")


def suits(module: Any) -> bool:
    return module.device.type == "cpu" and module.dtype == torch.float32 and prefers_onednn()


def product(states: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none") -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(states, weight, bias, activation, [], "")


@cache
def matrix_rate(dtype: str, size: int) -> float:
    """Return the FLOP/s for each thread of the best of ten products of square matrices, by the library that scores."""
    matrix = torch.ones(size, size, dtype=getattr(torch, dtype))
    multiply = product if dtype == "float32" and prefers_onednn() else torch.matmul
    seconds = min(timeit.repeat(partial(multiply, matrix, matrix), number=1, repeat=10))
    return 2 * size**3 / seconds / torch.get_num_threads()


class Projection:
    """Linear layers that read the same input, with the operation after them fused in. Their outputs are joined."""

    def __init__(self, layers: Sequence[Any], prepack: bool) -> None:
        self._parts = [(layer.weight, layer.bias) for layer in layers]
        if prepack:
            weights, biases = zip(*self._parts, strict=True)
            bias = None if biases[0] is None else torch.cat(biases)
            self._parts = [(torch.ops.mkldnn._reorder_linear_weight(torch.cat(weights), 1024), bias)]

    def __call__(self, states: Tensor, then: str = "none", other: Tensor | None = None) -> Tensor:
        """Return [..., rows, out]. `then` is "swish", or else "add" or "mul" with `other`."""
        rows = states.shape[-2]
        if spare := -rows % STEP if rows else STEP:
            padding = (0, 0, 0, spare)
            return self(pad(states, padding), then, None if other is None else pad(other, padding))[..., :rows, :]
        if other is not None:
            return torch.ops.mkldnn._linear_pointwise.binary(states, other, *self._parts[0], then)
        outputs = [product(states, *part, then) for part in self._parts]
        return torch.cat(outputs, -1) if outputs[1:] else outputs[0]


def attend(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, out: Tensor) -> bool:
    """Write attention to `out` [nodes, kv_heads, group, dim], and return whether it is exact.

    `query` is [kv_heads, nodes * group, dim], scaled for scores in base 2. `mask` covers the last keys. The softmax
    does not subtract each row's maximum, which is exact unless its sums near the ends of float32's range.
    """
    sums = query.new_empty(*query.shape[:2], 1)
    for head, rows in enumerate(query):
        weights = product(rows, keys[head])
        weights[:, -mask.shape[-1] :].add_(mask)
        torch.sum(weights.exp2_(), -1, keepdim=True, out=sums[head])
        attended = product(weights, values[head].T)
        torch.div(attended.view(len(out), -1, out.shape[-1]), sums[head].view(len(out), -1, 1), out=out[:, head])
    low, high = torch.aminmax(sums)
    return SAFE_SUMS[0] < low.item() and high.item() < SAFE_SUMS[1]
