"""Attention over a token trie, with a KV cache that holds only the branch from the root to the current node.

The linear layers want large batches, but under one mask a large batch would pay for attention between all of its
nodes. So attention runs in small blocks, each over its first node's ancestors and itself.
"""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from rebe_core.models.local import onednn
from rebe_core.models.local.trie import Trie, ancestor_mask

BLOCK_NODES = {"cpu": 128, "cuda": 512}


class Block(NamedTuple):
    nodes: slice  # Their place in the batch.
    cached: int  # How many ancestors its first node has. Its own keys follow theirs in the cache.
    seen_by_all: int  # How many of those are ancestors of its last node too.
    mask: Tensor  # [1, 1, nodes * heads per KV head, cached + nodes + padding]
    moves: tuple[Tensor, Tensor] | None  # The cache positions, from and to, of keys that the next block needs.


class TreeAttention:
    """Attends for one batch of a trie's nodes after another. Its KV cache is indexed by depth."""

    def __init__(self, trie: Trie, module: Any) -> None:
        config = module.config
        self._trie, self._device, self._dtype = trie, module.device, module.dtype
        self._group = config.num_attention_heads // getattr(config, "num_key_value_heads", config.num_attention_heads)
        self._block_nodes = BLOCK_NODES[self._device.type]
        self._key_step = onednn.STEP if onednn.suits(module) else 1
        self._capacity = int(trie.depth.max()) + self._block_nodes + self._key_step
        self._kv_cache: dict[int, Tensor] = {}  # For each layer, [2, 1, kv_heads, capacity, dim].
        self._cached_nodes = trie.depth[:0]
        self._blocks: list[Block] = []
        self.logits_to_keep = torch.empty(0)

    def inputs(self, start: int, stop: int, logits_to_keep: Tensor) -> dict[str, Any]:
        """Return the model's extra arguments for the nodes from `start` to `stop`, which must be the next ones."""
        self.logits_to_keep = logits_to_keep
        bounds = pairwise([*range(start, stop, self._block_nodes), stop])
        self._blocks = [self._block(start, first, last) for first, last in bounds]
        return {"tree": self, "use_cache": False}

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """Return the attention output [nodes, heads, dim]. `key` and `value` are [nodes, kv_heads, dim]."""
        nodes, kv_heads, dim = key.shape
        key, value, scale = key.transpose(0, 1), value.transpose(0, 1), scale or dim**-0.5
        if layer not in self._kv_cache:
            self._kv_cache[layer] = key.new_zeros(2, 1, kv_heads, self._capacity, dim)
        kv, by_onednn = self._kv_cache[layer], self._key_step > 1
        # Query heads that share a KV head become extra rows, so that keys and values are not repeated.
        query = query.unflatten(1, (kv_heads, -1)).transpose(0, 1).contiguous()
        if by_onednn:  # It takes scores in base 2.
            query, scale = query.mul_(scale / math.log(2)), math.log(2)
        output = query.new_empty(nodes, kv_heads, self._group, dim)
        for own, cached, seen_by_all, mask, moves in self._blocks:
            keys, values = kv[..., : mask.shape[-1], :]
            new, rows = slice(cached, cached + own.stop - own.start), query[:, own].flatten(1, 2)
            keys[0, :, new], values[0, :, new] = key[:, own], value[:, own]
            whole = by_onednn and own.stop - own.start == self._block_nodes
            if not (whole and onednn.attend(rows, keys[0], values[0], mask[0, 0, :, seen_by_all:], output[own])):
                result = scaled_dot_product_attention(rows[None], keys, values, mask, scale=scale)
                output[own] = result[0].unflatten(1, (-1, self._group)).transpose(0, 1)
            if moves:
                kv.index_copy_(3, moves[1], kv.index_select(3, moves[0]))
        return output.flatten(1, 2)

    def _block(self, start: int, first: int, stop: int) -> Block:
        nodes, cached = np.arange(first, stop), len(self._cached_nodes)
        keys = np.concatenate([self._cached_nodes, nodes])
        mask = ancestor_mask(self._tensor(nodes), self._tensor(keys), self._tensor(self._trie.end[keys]), self._dtype)
        mask = pad(mask, (0, -len(keys) % self._key_step), value=torch.finfo(self._dtype).min)
        seen_by_all = int((self._trie.end[self._cached_nodes] >= stop).sum())
        kept = np.flatnonzero(self._trie.end[keys] > stop)
        self._cached_nodes = keys[kept]
        moved = np.flatnonzero(kept != np.arange(len(kept)))
        moves = (self._tensor(kept[moved]), self._tensor(moved)) if len(moved) else None
        return Block(
            slice(first - start, stop - start), cached, seen_by_all, mask.repeat_interleave(self._group, dim=2), moves
        )

    def _tensor(self, array: Any) -> Tensor:
        return torch.from_numpy(array).to(self._device)
