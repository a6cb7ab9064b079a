"""Tensor parallelism: splitting a model's layers over the ranks of one machine, with DeepSpeed.

DeepSpeed's engines would also split the LM head, which makes Llama's gradients silently wrong, and round the
rotary frequencies. So only its parallel layers are used, which serve scoring and training alike.
"""

import copy
import logging
import os
from datetime import timedelta
from typing import Any

import torch

from rebe_core.errors import UserError, first_line
from rebe_core.models.local.modules import COLUMN_PARALLEL, parallel_layers, routed_experts
from rebe_core.process_settings import environment

COLLECTIVE_TIMEOUT = timedelta(hours=4)
"""Longer than any load, so that it is each rank's watchdog that ends a gang whose ranks hang."""
HEAD_COUNTS = ("num_heads", "num_attention_heads", "num_key_value_heads")


def import_deepspeed(device: str) -> Any:
    # Its import reads the first variable and sets the second, which the host program must not be left with.
    defaults = {"DS_ACCELERATOR": device, "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    try:
        with environment(**{name: os.environ.get(name, value) for name, value in defaults.items()}):
            import deepspeed
    except Exception as error:  # What a broken installation raises depends on what is broken.
        raise UserError(
            f"Cannot import DeepSpeed: {first_line(error)}. A model that fits one GPU also runs with backend: "
            "transformers."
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
    # Between two GPUs it would compile a kernel for this at first use, under a lock that a killed rank leaves behind.
    deepspeed.comm.inference_all_reduce = deepspeed.comm.all_reduce
    store = torch.distributed.FileStore(rendezvous_file, ranks)
    store.set_timeout(COLLECTIVE_TIMEOUT)  # NCCL's ranks meet here at their first collective, by default within 300 s.
    torch.distributed.init_process_group(backend, store=store, rank=rank, world_size=ranks, timeout=COLLECTIVE_TIMEOUT)
    deepspeed.init_distributed(backend, auto_mpi_discovery=False, verbose=False)


def shard_layers(module: Any, dtype: torch.dtype, device: str) -> None:
    """Replace each parallel layer of a memory-mapped model by this rank's shard, and cast only that to `dtype`."""
    from deepspeed.module_inject.layers import LinearAllreduce, LinearLayer, set_autotp_mode

    set_autotp_mode(training=True)  # Else the layers add their bias in place, which a backward pass cannot follow.
    group: Any = torch.distributed.group.WORLD
    layers: list[Any] = parallel_layers(module)
    for parent, name, layer in layers:
        if parts := _fused_parts(parent, name, layer):
            layer.weight.data = _own_slices(layer.weight, 0, parts)
            shard = LinearLayer(layer, group, skip_partition=True, name=name)
        else:
            shard = (LinearLayer if name in COLUMN_PARALLEL else LinearAllreduce)(layer, group, name=name)
        setattr(parent, name, shard.to(device, dtype))
    for attention in (parent for parent, name, _ in layers if name in ("q_proj", "qkv_proj")):
        if hasattr(attention, "qkv_proj"):  # Phi-3 finds the end of its queries by the config, which layers share.
            attention.config = copy.copy(attention.config)
            attention.config.num_attention_heads //= group.size()
        for count in (name for name in HEAD_COUNTS if name in vars(attention)):
            setattr(attention, count, getattr(attention, count) // group.size())
    for experts in routed_experts(module):
        _shard_experts(experts, group)
    for parameter in module.parameters():  # Not the buffers, some of which are float32 on purpose.
        parameter.data = parameter.data.to(device, dtype)
    module.to(device).requires_grad_(False)


def _fused_parts(parent: Any, name: str, layer: torch.nn.Linear) -> list[int] | None:
    """Return the widths of the projections that a layer fuses, or None if it holds only one."""
    if name == "qkv_proj":
        keys = parent.num_key_value_heads * parent.head_dim
        return [layer.out_features - 2 * keys, keys, keys]
    return [layer.out_features // 2] * 2 if name == "gate_up_proj" else None


def _own_slices(weight: torch.Tensor, dim: int, parts: list[int]) -> torch.Tensor:
    """Return a copy of this rank's slice of each of a weight's parts, joined again along `dim`."""
    rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
    return torch.cat([part.tensor_split(ranks, dim)[rank] for part in weight.split(parts, dim)], dim)


def _shard_experts(experts: Any, group: Any) -> None:
    """Keep a slice of every expert, as of a dense MLP. All ranks route alike, and so have the same work."""
    from deepspeed.module_inject.layers import ColumnParallel, RowParallel

    def with_summed_gradient(tensor: torch.Tensor) -> torch.Tensor:
        tensor = ColumnParallel.apply(group, tensor)
        if tensor.requires_grad:  # DeepSpeed sums in place, and drops the sum of a gradient that is not contiguous.
            tensor.register_hook(lambda gradient: gradient.clone(memory_format=torch.contiguous_format))
        return tensor

    def enter(_: Any, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        states, chosen, weights = inputs  # The router's weights scale partial outputs, so their gradient is partial.
        return with_summed_gradient(states), chosen, with_summed_gradient(weights)

    width = experts.down_proj.shape[-1]
    experts.gate_up_proj.data = _own_slices(experts.gate_up_proj, 1, [width, width])  # [experts, 2 * width, hidden]
    experts.down_proj.data = _own_slices(experts.down_proj, 2, [width])  # [experts, hidden, width]
    experts.register_forward_pre_hook(enter)
    experts.register_forward_hook(lambda _, __, output: RowParallel.apply(group, output, False))
