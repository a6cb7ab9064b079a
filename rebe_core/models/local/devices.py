"""What differs between a CPU and a GPU."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import distributed

TRAIN_TOKENS = {"cpu": 1024, "cuda": 4096}
_CUDNN_LOCK = threading.Lock()
_cudnn_settings: list[bool] = []  # What each open block found. The first is the host program's setting.


def out_of_memory(error: BaseException) -> bool:
    """Return whether memory ran out. Only torch's GPU allocator has a type for it: a CPU's, cuBLAS and NCCL do not."""
    phrases = ("can't allocate memory", "out of memory", "ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(phrase in str(error) for phrase in phrases)


def in_gang() -> bool:
    """Return whether this process is one of several ranks, which must not go on after an error that only it had."""
    return distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Keep SDPA from cuDNN, which torch prefers on recent GPUs and which builds a graph for each new shape.

    The switch is process-wide, so the last block to end restores it. torch's `sdpa_kernel` would leave it off after
    blocks that overlap in two threads.
    """
    with _CUDNN_LOCK:
        _cudnn_settings.append(torch.backends.cuda.cudnn_sdp_enabled())
        torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        with _CUDNN_LOCK:
            torch.backends.cuda.enable_cudnn_sdp(_cudnn_settings.pop())
