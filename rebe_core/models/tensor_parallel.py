"""Tensor parallelism: splitting a model's layers over the ranks of one machine, with DeepSpeed.

DeepSpeed's engines would also split the output head, which makes Llama's gradients silently wrong, and round the
rotary frequencies. So only its parallel layers are used, which serve scoring and training alike.
"""

import logging
import os
from datetime import timedelta
from typing import Any

import torch

from rebe_core.errors import UserError, first_line
from rebe_core.models.devices import COLLECTIVES
from rebe_core.models.shape import COLUMN_LAYERS, split_layers

COLLECTIVE_TIMEOUT = timedelta(minutes=30)
HEAD_COUNTS = ("num_heads", "num_attention_heads", "num_key_value_heads")


def import_deepspeed(device: str) -> Any:
    os.environ.setdefault("DS_ACCELERATOR", device)  # Read when DeepSpeed is imported.
    try:
        import deepspeed
    except Exception as error:  # Beside a GPU it looks for CUDA's compiler, and has its own error for that.
        raise UserError(
            f"Cannot import DeepSpeed: {first_line(error)}. On a GPU it needs nvcc, under CUDA_HOME. A model that fits "
            "one GPU also runs with backend: transformers."
        ) from error
    deepspeed.utils.logger.setLevel(logging.ERROR)
    return deepspeed


def join_ranks(rank: int, ranks: int, meeting_file: str, device: str) -> None:
    """On GPUs, all of the gang's must be visible, in the order of the ranks."""
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_SIZE=str(ranks))
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ.setdefault(name, "lo")
    if device == "cuda":
        torch.cuda.set_device(rank)
    backend, deepspeed = COLLECTIVES[device], import_deepspeed(device)
    # On a CPU, DeepSpeed would spend minutes compiling this, and leave a lock behind if it were interrupted.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    store = torch.distributed.FileStore(meeting_file, ranks)
    torch.distributed.init_process_group(backend, store=store, rank=rank, world_size=ranks, timeout=COLLECTIVE_TIMEOUT)
    deepspeed.init_distributed(backend, auto_mpi_discovery=False, verbose=False)


def keep_own_part(module: Any, dtype: torch.dtype, device: str) -> None:
    """Copy this rank's slices out of a memory-mapped model, a layer at a time, and only then cast them."""
    from deepspeed.module_inject.layers import LinearAllreduce, LinearLayer, set_autotp_mode

    set_autotp_mode(training=True)  # Else the layers add their bias in place, which a backward pass cannot follow.
    group, layers = torch.distributed.group.WORLD, split_layers(module)
    for parent, name, layer in layers:
        part = (LinearLayer if name in COLUMN_LAYERS else LinearAllreduce)(layer, group, name=name)
        setattr(parent, name, part.to(device, dtype))
    for attention in (parent for parent, name, _ in layers if name == "q_proj"):
        for count in (name for name in HEAD_COUNTS if name in vars(attention)):
            setattr(attention, count, getattr(attention, count) // torch.distributed.get_world_size())
    for parameter in module.parameters():  # Not the buffers, some of which are float32 on purpose.
        parameter.data = parameter.data.to(device, dtype)
    module.to(device).requires_grad_(False)
