"""What differs between a CPU and a GPU."""

import torch

from rebe_core.scoring.branch import FAMILIES

COLLECTIVES = {"cpu": "gloo", "cuda": "nccl"}
TRAIN_TOKENS = {"cpu": 1024, "cuda": 4096}


def usual_batch_tokens(device: str, family: str) -> int:
    """On a CPU, a model that attends under one mask loses more by a large batch than its linear layers gain."""
    return 2048 if device == "cuda" else 1024 if family in FAMILIES else 256


def out_of_memory(error: BaseException) -> bool:
    """On a CPU, torch raises a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)
