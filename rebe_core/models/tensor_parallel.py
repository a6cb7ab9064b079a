"""Tensor parallelism: splitting a model's layers over the ranks of one machine, with DeepSpeed.

DeepSpeed's engines would also split the LM head, which makes Llama's gradients silently wrong, and round the
rotary frequencies. So only its parallel layers are used, which serve scoring and training alike.
"""

import logging
import os
from datetime import timedelta
from typing import Any

import torch

from rebe_core.errors import UserError, first_line
from rebe_core.models.shape import COLUMN_PARALLEL, parallel_layers
from rebe_core.process_settings import environment

COLLECTIVE_TIMEOUT = timedelta(minutes=30)
HEAD_COUNTS = ("num_heads", "num_attention_heads", "num_key_value_heads")


def import_deepspeed(device: str) -> Any:
    # Its import reads the first variable and sets the second, which the host program must not be left with.
    defaults = {"DS_ACCELERATOR": device, "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    try:
        with environment(**{name: os.environ.get(name, value) for name, value in defaults.items()}):
            import deepspeed
    except Exception as error:  # Beside a GPU it looks for CUDA's compiler, and has its own error for that.
        raise UserError(
            f"Cannot import DeepSpeed: {first_line(error)}. On a GPU it needs nvcc, under CUDA_HOME. A model that fits "
            "one GPU also runs with backend: transformers."
        ) from error
    return deepspeed


def join_ranks(rank: int, ranks: int, rendezvous_file: str, device: str) -> None:
    """Join this actor's process to its process group. Every rank's GPU must be visible, in the order of the ranks."""
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_SIZE=str(ranks))
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ.setdefault(name, "lo")
    if device == "cuda":
        torch.cuda.set_device(rank)
    backend, deepspeed = "nccl" if device == "cuda" else "gloo", import_deepspeed(device)
    deepspeed.utils.logger.setLevel(logging.ERROR)
    # On a CPU, DeepSpeed would spend minutes compiling this, and leave a lock behind if it were interrupted.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    store = torch.distributed.FileStore(rendezvous_file, ranks)
    torch.distributed.init_process_group(backend, store=store, rank=rank, world_size=ranks, timeout=COLLECTIVE_TIMEOUT)
    deepspeed.init_distributed(backend, auto_mpi_discovery=False, verbose=False)


def shard_layers(module: Any, dtype: torch.dtype, device: str) -> None:
    """Replace each parallel layer of a memory-mapped model by this rank's shard, and cast only that to `dtype`."""
    from deepspeed.module_inject.layers import LinearAllreduce, LinearLayer, set_autotp_mode

    set_autotp_mode(training=True)  # Else the layers add their bias in place, which a backward pass cannot follow.
    group, layers = torch.distributed.group.WORLD, parallel_layers(module)
    for parent, name, layer in layers:
        shard = (LinearLayer if name in COLUMN_PARALLEL else LinearAllreduce)(layer, group, name=name)
        setattr(parent, name, shard.to(device, dtype))
    for attention in (parent for parent, name, _ in layers if name == "q_proj"):
        for count in (name for name in HEAD_COUNTS if name in vars(attention)):
            setattr(attention, count, getattr(attention, count) // torch.distributed.get_world_size())
    for parameter in module.parameters():  # Not the buffers, some of which are float32 on purpose.
        parameter.data = parameter.data.to(device, dtype)
    module.to(device).requires_grad_(False)
