"""Making a model's layers attend by the branch, and sparing those of Llama's kind their copies of the activations."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu
from transformers import AttentionInterface

from rebe_core.scoring import products
from rebe_core.scoring.tree_attention import TreeAttention

IMPLEMENTATION = "rebe_branch"
LEAN_LAYERS = tuple(
    f"transformers.models.{family.lower()}.modeling_{family.lower()}.{family}DecoderLayer"
    for family in ("Llama", "Mistral", "Qwen2", "Qwen3")
)
"""By full name, since a checkpoint's own code may do something else under the same short one."""
Project = Callable[[Any, Tensor], Tensor]


@contextmanager
def along(branch: TreeAttention, module: Any, batch_tokens: int) -> Iterator[None]:
    config = module.config
    lean = [
        one
        for one in module.modules()
        if f"{type(one).__module__}.{type(one).__name__}" in LEAN_LAYERS and config.hidden_act == "silu"
    ]
    usual, config._attn_implementation = config._attn_implementation, IMPLEMENTATION
    wrapped = {layer: layer.forward for layer in lean if "forward" in vars(layer)}  # Such as for checkpointing.
    for layer in lean:
        layer.forward = partial(_lean_layer, layer, branch, partial(products.project, batch_tokens), layer is lean[-1])
    try:
        yield
    finally:
        config._attn_implementation = usual
        for layer in lean:
            del layer.forward
        for layer, forward in wrapped.items():
            layer.forward = forward


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _: object, *, branch: TreeAttention, **options: Any
) -> tuple[Tensor, None]:
    """For a layer that keeps its own forward pass."""
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    return branch.attend(module.layer_idx, query, key, value, options.get("scaling"))[None], None


AttentionInterface.register(IMPLEMENTATION, _attention)


def _lean_layer(
    layer: Any,
    branch: TreeAttention,
    project: Project,
    last: bool,
    /,
    states: Tensor,
    *,
    position_embeddings: tuple[Tensor, Tensor],
    **_: Any,
) -> Tensor:
    """The layer's arithmetic, done in place. The last one is finished only where a score is read."""
    attention, normed = layer.self_attn, _norm(layer.input_layernorm, states)
    query, key, value = (
        project(one, normed)[0].unflatten(-1, (-1, attention.head_dim))
        for one in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    if hasattr(attention, "q_norm"):
        query, key = _norm(attention.q_norm, query), _norm(attention.k_norm, key)
    cos, sin = (angles[0, :, None] for angles in position_embeddings)
    attended = branch.attend(
        attention.layer_idx, _rotate(query, cos, sin), _rotate(key, cos, sin), value, attention.scaling
    ).flatten(1)[None]
    if not last:
        return _finish(layer, project, states, attended)
    read = _finish(layer, project, states[:, branch.read_at], attended[:, branch.read_at])
    return torch.zeros_like(states).index_copy_(1, branch.read_at, read)


def _finish(layer: Any, project: Project, states: Tensor, attended: Tensor) -> Tensor:
    states = project(layer.self_attn.o_proj, attended).add_(states)
    mlp, normed = layer.mlp, _norm(layer.post_attention_layernorm, states)
    gated = silu(project(mlp.gate_proj, normed), inplace=True).mul_(project(mlp.up_proj, normed))
    return project(mlp.down_proj, gated).add_(states)


def _norm(norm: Any, states: Tensor) -> Tensor:
    """The scale is in float32 whatever the model's dtype, where squares would overflow."""
    scale = torch.linalg.vector_norm(states, dim=-1, keepdim=True, dtype=torch.float32)
    scale.square_().div_(states.shape[-1]).add_(norm.variance_epsilon).rsqrt_()
    return (states * scale).to(states.dtype).mul_(norm.weight)


def _rotate(states: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half, rotated = states.shape[-1] // 2, states * cos
    rotated[..., :half].addcmul_(states[..., half:], sin[..., :half], value=-1)
    rotated[..., half:].addcmul_(states[..., :half], sin[..., half:])
    return rotated
