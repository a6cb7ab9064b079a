"""What differs between a CPU and a GPU."""

import torch

from rebe_core.models.shape import TREE_ATTENTION_FAMILIES

COLLECTIVES = {"cpu": "gloo", "cuda": "nccl"}
TRAIN_TOKENS = {"cpu": 1024, "cuda": 4096}


def usual_batch_tokens(device: str, family: str) -> int:
    """On a CPU, a model that attends under one mask loses more by a large batch than its linear layers gain."""
    return 2048 if device == "cuda" else 1024 if family in TREE_ATTENTION_FAMILIES else 256


def out_of_memory(error: BaseException) -> bool:
    """Only torch's own GPU allocator has an error for it. Those of a CPU, cuBLAS and NCCL say it in words."""
    words = ("can't allocate memory", "out of memory", "ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(one in str(error) for one in words)


def in_gang() -> bool:
    """A rank must not go on after an error that the others may not have had. They would fall out of step."""
    return (
        torch.distributed.is_available()
        and torch.distributed.is_initialized()
        and torch.distributed.get_world_size() > 1
    )
