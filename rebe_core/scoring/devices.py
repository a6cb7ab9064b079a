"""What differs between a CPU and a GPU."""

import torch

COLLECTIVES = {"cpu": "gloo", "cuda": "nccl"}
BATCH_TOKENS = {"cpu": 256, "cuda": 2048}
TRAIN_TOKENS = {"cpu": 1024, "cuda": 4096}


def out_of_memory(error: BaseException) -> bool:
    """On a CPU, torch raises a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)
