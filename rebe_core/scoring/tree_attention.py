"""The packed route for models that take an attention function: keys and values stay in place, along one branch.

The linear layers want large batches, but under one mask a large batch would pay for attention between all of its
nodes. So attention runs in small blocks, each over its first node's ancestors and itself.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from rebe_core.scoring.trie import Trie, ancestor_mask

BLOCK_NODES = {"cpu": 64, "cuda": 512}


class Block(NamedTuple):
    nodes: slice
    """Within the batch."""
    held: int
    """The ancestors of its first node, after which its own keys are put."""
    mask: Tensor
    moves: tuple[Tensor, Tensor] | None
    """From where to where the keys go that the next block needs."""


class TreeAttention:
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
        """Each is [nodes, heads, dim], as is the result. Heads that share their keys are rows of one product."""
        nodes, kv_heads, dim = key.shape
        key, value = key.transpose(0, 1), value.transpose(0, 1)
        if layer not in self._stores:
            self._stores[layer] = key.new_empty(2, 1, kv_heads, self._room, dim)
        store = self._stores[layer]
        query = query.unflatten(1, (kv_heads, -1)).transpose(0, 1).contiguous()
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
