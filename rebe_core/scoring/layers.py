"""Patching a model's layers to use tree attention. Those of Llama's kind also run in place, with fewer copies."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu
from transformers import AttentionInterface

from rebe_core.scoring.tree_attention import TreeAttention

ATTN_IMPLEMENTATION = "rebe_tree"
# By full name, since a checkpoint's own code may do something else under the same short one.
IN_PLACE_LAYERS = tuple(
    f"transformers.models.{family.lower()}.modeling_{family.lower()}.{family}DecoderLayer"
    for family in ("Llama", "Mistral", "Qwen2", "Qwen3")
)
Linear = Callable[[Any, Tensor], Tensor]  # Applies a linear layer to hidden states.


@contextmanager
def patched_layers(module: Any, batch_tokens: int) -> Iterator[None]:
    """Within the block, the model's forward pass takes a TreeAttention as `tree`. No other thread may use the model."""
    config, linear = module.config, partial(_linear, batch_tokens)
    layers = [sub for sub in module.modules() if f"{type(sub).__module__}.{type(sub).__name__}" in IN_PLACE_LAYERS]
    with ExitStack() as restore:
        restore.callback(setattr, config, "_attn_implementation", config._attn_implementation)
        config._attn_implementation = ATTN_IMPLEMENTATION
        for layer in layers if layers and config.hidden_act == "silu" else ():
            if "forward" in vars(layer):  # Gradient checkpointing has wrapped it.
                restore.callback(setattr, layer, "forward", layer.forward)
            layer.forward = partial(_decoder_layer, layer, linear, layer is layers[-1])
            restore.callback(delattr, layer, "forward")
        yield


def _attention(module: Any, query: Tensor, key: Tensor, value: Tensor, _: object, **inputs: Any) -> tuple[Tensor, None]:
    """Adapt TreeAttention to transformers' interface: [1, heads, nodes, dim] in, and [1, nodes, heads, dim] out."""
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    return inputs["tree"].attend(module.layer_idx, query, key, value, inputs.get("scaling"))[None], None


AttentionInterface.register(ATTN_IMPLEMENTATION, _attention)


def _decoder_layer(layer: Any, linear: Linear, last: bool, states: Tensor, tree: TreeAttention, **rest: Any) -> Tensor:
    """Return a Llama layer's output [1, nodes, hidden]. The `last` layer computes it only where logits are needed."""
    attention, normed = layer.self_attn, _rms_norm(layer.input_layernorm, states)
    projections = (attention.q_proj, attention.k_proj, attention.v_proj)
    query, key, value = (linear(proj, normed)[0].unflatten(-1, (-1, attention.head_dim)) for proj in projections)
    if hasattr(attention, "q_norm"):
        query, key = _rms_norm(attention.q_norm, query), _rms_norm(attention.k_norm, key)
    cos, sin = (angles[0, :, None] for angles in rest["position_embeddings"])
    query, key = _apply_rotary(query, cos, sin), _apply_rotary(key, cos, sin)
    attended = tree.attend(attention.layer_idx, query, key, value, attention.scaling).flatten(1)[None]
    if not last:
        return _o_proj_and_mlp(layer, linear, states, attended)
    kept = _o_proj_and_mlp(layer, linear, states[:, tree.logits_to_keep], attended[:, tree.logits_to_keep])
    return torch.zeros_like(states).index_copy_(1, tree.logits_to_keep, kept)


def _o_proj_and_mlp(layer: Any, linear: Linear, residual: Tensor, attended: Tensor) -> Tensor:
    states = linear(layer.self_attn.o_proj, attended).add_(residual)
    mlp, normed = layer.mlp, _rms_norm(layer.post_attention_layernorm, states)
    gated = silu(linear(mlp.gate_proj, normed), inplace=True).mul_(linear(mlp.up_proj, normed))
    return linear(mlp.down_proj, gated).add_(states)


def _rms_norm(norm: Any, states: Tensor) -> Tensor:
    scale = torch.linalg.vector_norm(states, dim=-1, keepdim=True, dtype=torch.float32)  # Squares overflow float16.
    scale.square_().div_(states.shape[-1]).add_(norm.variance_epsilon).rsqrt_()
    return (states * scale).to(states.dtype).mul_(norm.weight)


def _apply_rotary(states: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half, rotated = states.shape[-1] // 2, states * cos
    rotated[..., :half].addcmul_(states[..., half:], sin[..., :half], value=-1)
    rotated[..., half:].addcmul_(states[..., :half], sin[..., half:])
    return rotated


def _linear(batch_tokens: int, layer: Any, states: Tensor) -> Tensor:
    # Only full batches go to oneDNN: over many numbers of rows, its memory grows by gigabytes.
    supported = type(layer) is torch.nn.Linear and states.is_cpu and states.dtype == torch.float32
    if supported and states.shape[1] == batch_tokens and prefers_onednn():
        return onednn_product(states, layer.weight, layer.bias)
    return layer(states)


@cache
def prefers_onednn() -> bool:
    """Return whether oneDNN beats MKL, torch's choice for float32. It does on AMD's CPUs with AVX-512, not Intel's."""
    usable = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return usable and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")


def onednn_product(states: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "")
