"""The speed and memory figures of the GPU check."""

import resource
import sys
import time
from collections.abc import Callable, Sequence

import torch

from benchmarks.flops import useful_flop
from rebe_core.models.local.loading import LanguageModel
from rebe_core.models.local.trie import build_trie, paths
from rebe_core.prompts.request import Request


def useful_work(model: LanguageModel, requests: Sequence[Request]) -> tuple[int, float]:
    """Return the distinct tokens of the requests, and the FLOPs of the least forward pass that scores them."""
    tables = [layer for layer in model.module.modules() if isinstance(layer, torch.nn.Embedding)]
    outside = sum(layer.weight.numel() for layer in [*tables, model.module.get_output_embeddings()])
    trie = build_trie(paths(requests))
    return len(trie.token), useful_flop(model.shape, model.shape.parameters - outside, trie)


def seconds_of(work: Callable[[], object], device: torch.device) -> float:
    synchronize = torch.get_device_module(device.type).synchronize
    synchronize(device)
    began = time.perf_counter()
    work()
    synchronize(device)
    return time.perf_counter() - began


def matmul_rate(size: int, dtype: torch.dtype, device: torch.device, repeats: int = 10) -> float:
    """Return the FLOPs per second of a plain square matrix product, as the best of three runs."""
    left, right = torch.randn(2, size, size, dtype=dtype, device=device)

    def multiply() -> None:
        for _ in range(repeats):
            torch.nn.functional.linear(left, right)

    return 2 * size**3 * repeats / min(seconds_of(multiply, device) for _ in range(3))


def peak_gib(device: torch.device) -> float:
    """Return the most memory in use: on a GPU since the check began, and on a CPU since the process did."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**30
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
