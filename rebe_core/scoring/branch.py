"""The packed route for models that take an attention function: keys and values stay in place, along one branch.

The linear layers want large batches, but under one mask a large batch would pay for attention between all of its
nodes. So attention runs in small blocks, each over its first node's ancestors and itself.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention, silu
from transformers import AttentionInterface

from rebe_core.scoring.trie import Trie, ancestor_mask

FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "opt")
"""Those whose attention is nothing but a scaled softmax."""
BLOCK_NODES = {"cpu": 64, "cuda": 512}
IMPLEMENTATION = "rebe_branch"


class Block(NamedTuple):
    nodes: slice
    """Within the batch."""
    held: int
    """The ancestors of its first node, after which its own keys are put."""
    mask: Tensor
    moves: tuple[Tensor, Tensor] | None
    """From where to where the keys go that the next block needs."""


class Branch:
    """Each layer's keys and values for the path from the root to the current node, stored by depth."""

    def __init__(self, trie: Trie, module: Any) -> None:
        config = module.config
        self._trie, self._device, self._dtype = trie, module.device, module.dtype
        self._sharing = config.num_attention_heads // getattr(config, "num_key_value_heads", config.num_attention_heads)
        self._block_nodes = BLOCK_NODES[self._device.type]
        self._room = int(trie.depth.max()) + self._block_nodes
        self._stores: dict[int, Tensor] = {}
        self._held = trie.depth[:0]
        self._blocks: list[Block] = []
        self.read_at = torch.empty(0)

    def inputs(self, start: int, stop: int, read_at: Tensor) -> dict[str, Any]:
        """For the forward pass of these nodes, which must be the next ones."""
        self.read_at = read_at
        self._blocks = [
            self._block(start, first, min(first + self._block_nodes, stop))
            for first in range(start, stop, self._block_nodes)
        ]
        return {"branch": self, "use_cache": False}

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """From [heads, nodes, dim] to [nodes, heads, dim]. Heads that share their keys are rows of one product."""
        kv_heads, nodes, dim = key.shape
        if layer not in self._stores:
            self._stores[layer] = key.new_empty(2, 1, kv_heads, self._room, dim)
        store = self._stores[layer]
        query = query.unflatten(0, (kv_heads, -1)).transpose(1, 2).contiguous()
        output = query.new_empty(nodes, kv_heads, self._sharing, dim)
        for own, held, mask, moves in self._blocks:
            keys, values = store[..., : mask.shape[-1], :]
            keys[0, :, held:], values[0, :, held:] = key[:, own], value[:, own]
            found = scaled_dot_product_attention(query[None, :, own].flatten(2, 3), keys, values, mask, scale=scale)
            output[own] = found[0].unflatten(1, (-1, self._sharing)).transpose(0, 1)
            if moves:
                store.index_copy_(3, moves[1], store.index_select(3, moves[0]))
        return output.flatten(1, 2)

    def _block(self, start: int, first: int, stop: int) -> Block:
        nodes, held = np.arange(first, stop), len(self._held)
        keys = np.concatenate([self._held, nodes])
        mask = ancestor_mask(self._tensor(nodes), self._tensor(keys), self._tensor(self._trie.end[keys]), self._dtype)
        kept = np.flatnonzero(self._trie.end[keys] > stop)
        self._held = keys[kept]
        moved = np.flatnonzero(kept != np.arange(len(kept)))
        moves = (self._tensor(kept[moved]), self._tensor(moved)) if len(moved) else None
        return Block(slice(first - start, stop - start), held, mask.repeat_interleave(self._sharing, dim=2), moves)

    def _tensor(self, array: Any) -> Tensor:
        return torch.from_numpy(array).to(self._device)


@contextmanager
def along(branch: Branch, module: Any) -> Iterator[None]:
    """Make the model attend by the branch. Its gated MLPs then work in place, and the last only where it is read."""
    config = module.config
    gated = [one for one in module.modules() if hasattr(one, "gate_proj") and config.hidden_act == "silu"]
    usual, config._attn_implementation = config._attn_implementation, IMPLEMENTATION
    for mlp in gated:
        mlp.forward = partial(_last_mlp, mlp, branch) if mlp is gated[-1] else partial(_mlp, mlp)
    try:
        yield
    finally:
        config._attn_implementation = usual
        for mlp in gated:
            del mlp.forward


def _mlp(mlp: Any, states: Tensor) -> Tensor:
    return mlp.down_proj(silu(mlp.gate_proj(states), inplace=True).mul_(mlp.up_proj(states)))


def _last_mlp(mlp: Any, branch: Branch, states: Tensor) -> Tensor:
    return torch.zeros_like(states).index_copy_(1, branch.read_at, _mlp(mlp, states[:, branch.read_at]))


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _: object, *, branch: Branch, **options: Any
) -> tuple[Tensor, None]:
    return branch.attend(module.layer_idx, query[0], key[0], value[0], options.get("scaling"))[None], None


AttentionInterface.register(IMPLEMENTATION, _attention)
