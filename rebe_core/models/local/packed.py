"""The fastest route: each node of a token trie is computed once, with no padding.

The linear layers want large batches, but under one mask a large batch would pay for attention between all of its
nodes. So attention runs in small blocks, each over its first node's ancestors and itself.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention, silu
from transformers import AttentionInterface, DynamicCache

from rebe_core.models.local import mkl, onednn
from rebe_core.models.local.loading import LanguageModel
from rebe_core.models.local.shape import MAX_PREPACKED_BYTES, TREE_ATTENTION_FAMILIES
from rebe_core.models.local.trie import Trie, ancestor_mask, build_trie, paths, score_count
from rebe_core.prompts.request import Request

BLOCK_NODES = {"cpu": 128, "cuda": 512}
KEY_STEP = 16
"""Keys are padded to a multiple of this, which fills a vector register, and aligns a GPU's mask."""
ATTN_IMPLEMENTATION = "rebe_tree"
# By full name, since a checkpoint's own code may do something else under the same short one.
IN_PLACE_LAYERS = tuple(
    f"transformers.models.{family.lower()}.modeling_{family.lower()}.{family}DecoderLayer"
    for family in ("Llama", "Mistral", "Qwen2", "Qwen3")
)


class Block(NamedTuple):
    nodes: slice  # Their place in the batch.
    cached: int  # How many ancestors its first node has. Its own keys follow theirs in the cache.
    seen_by_all: int  # How many of those are ancestors of its last node too.
    mask: Tensor  # [1, 1, nodes * heads per KV head, cached + nodes + padding]
    moves: tuple[Tensor, Tensor] | None  # The cache positions, from and to, of keys that the next block needs.
    read: Tensor  # The places, among its nodes, of those whose logits are needed.


class TreeAttention:
    """Attends for one batch of a trie's nodes after another. Its KV cache holds one branch, indexed by depth."""

    def __init__(self, trie: Trie, module: Any) -> None:
        config = module.config
        self._trie, self._device, self._dtype = trie, module.device, module.dtype
        self._group = config.num_attention_heads // getattr(config, "num_key_value_heads", config.num_attention_heads)
        self._block_nodes = BLOCK_NODES[self._device.type]
        self._by_onednn = onednn.suits(module)
        self._key_step = onednn.STEP if self._by_onednn else KEY_STEP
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

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None, *, last: bool = False
    ) -> Tensor:
        """Return the attention output [nodes, heads, dim]. `key` and `value` are [nodes, kv_heads, dim].

        In the `last` layer, only the rows of `logits_to_keep` are computed, and the others hold anything.
        """
        nodes, kv_heads, dim = key.shape
        key, value, scale = key.transpose(0, 1), value.transpose(0, 1), scale or dim**-0.5
        if layer not in self._kv_cache:
            self._kv_cache[layer] = key.new_zeros(2, 1, kv_heads, self._capacity, dim)
        kv, by_onednn = self._kv_cache[layer], self._by_onednn
        # Query heads that share a KV head become extra rows, so that keys and values are not repeated.
        query = query.unflatten(1, (kv_heads, -1)).transpose(0, 1).contiguous()
        if by_onednn:  # It takes scores in base 2.
            query, scale = query.mul_(scale / math.log(2)), math.log(2)
        output = query.new_empty(nodes, kv_heads, self._group, dim)
        for own, cached, seen_by_all, mask, moves, read in self._blocks:
            keys, values = kv[..., : mask.shape[-1], :]
            new, rows = slice(cached, cached + own.stop - own.start), query[:, own].flatten(1, 2)
            keys[0, :, new], values[0, :, new] = key[:, own], value[:, own]
            asked: slice | Tensor = slice(None)
            if last:
                asked, rows = read, query[:, own][:, read].flatten(1, 2)
                mask = mask.unflatten(2, (-1, self._group))[:, :, read].flatten(2, 3)
            whole = by_onednn and not last and own.stop - own.start == self._block_nodes
            done = whole and onednn.attend(rows, keys[0], values[0], mask[0, 0, :, seen_by_all:], output[own])
            if rows.numel() and not done:
                result = scaled_dot_product_attention(rows[None], keys, values, mask, scale=scale)
                output[own][asked] = result[0].unflatten(1, (-1, self._group)).transpose(0, 1)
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
        targets = self._trie.targets[:, 0]
        read = self._tensor(np.unique(targets[slice(*np.searchsorted(targets, [first, stop]))]) - first)
        mask = mask.repeat_interleave(self._group, dim=2)
        return Block(slice(first - start, stop - start), cached, seen_by_all, mask, moves, read)

    def _tensor(self, array: Any) -> Tensor:
        return torch.from_numpy(array).to(self._device)


class Projections(NamedTuple):
    """A layer's linear maps. Each takes [rows, in], and perhaps the name and the operand of the operation after it."""

    qkv: Callable[..., Tensor]
    output: Callable[..., Tensor]
    gate: Callable[..., Tensor]
    up: Callable[..., Tensor]
    down: Callable[..., Tensor]


_projections = WeakKeyDictionary[Any, Projections]()


@contextmanager
def patched_layers(module: Any, head: Any) -> Iterator[None]:
    """Within the block, the model's forward pass takes a TreeAttention as `tree`. No other thread may use the model."""
    config = module.config
    layers = [sub for sub in module.modules() if f"{type(sub).__module__}.{type(sub).__name__}" in IN_PLACE_LAYERS]
    with ExitStack() as restore:
        restore.callback(setattr, config, "_attn_implementation", config._attn_implementation)
        config._attn_implementation = ATTN_IMPLEMENTATION
        for layer in layers if layers and config.hidden_act == "silu" else ():
            if layer not in _projections:
                _projections[layer] = _projections_of(layer, len(layers), module)
            maps = _projections[layer]
            if layer is layers[-1]:  # Through the module, since a repair hooks it. It has few rows to compute.
                maps = maps._replace(down=partial(_project, [layer.mlp.down_proj]))
            if "forward" in vars(layer):  # Gradient checkpointing has wrapped it.
                restore.callback(setattr, layer, "forward", layer.forward)
            layer.forward = partial(_decoder_layer, layer, maps, layer is layers[-1])
            restore.callback(delattr, layer, "forward")
        if type(head) is torch.nn.Linear and onednn.suits(module):
            head.forward = onednn.Projection([head], prepack=False)  # type: ignore[assignment, method-assign]
            restore.callback(delattr, head, "forward")
        yield


def _projections_of(layer: Any, count: int, module: Any) -> Projections:
    attention, mlp = layer.self_attn, layer.mlp
    qkv = [attention.q_proj, attention.k_proj, attention.v_proj]
    others = [attention.o_proj, mlp.gate_proj, mlp.up_proj, mlp.down_proj]
    groups = [qkv, *([linear] for linear in others)]
    if all(type(linear) is torch.nn.Linear for linear in qkv + others):
        prepack = count * sum(linear.weight.nbytes for linear in qkv + others) <= MAX_PREPACKED_BYTES
        if onednn.suits(module):
            return Projections(*(onednn.Projection(linears, prepack) for linears in groups))
        if prepack and mkl.suits(module):
            groups = [[mkl.PackedLinear(linears)] for linears in groups]
    return Projections(*(partial(_project, linears) for linears in groups))


def _project(linears: Sequence[Any], states: Tensor, then: str = "none", other: Tensor | None = None) -> Tensor:
    output = mkl.joined(linears, states)
    if other is not None:
        return output.add_(other) if then == "add" else output.mul_(other)
    return silu(output, inplace=True) if then == "swish" else output


def _attention(module: Any, query: Tensor, key: Tensor, value: Tensor, _: object, **inputs: Any) -> tuple[Tensor, None]:
    """Adapt TreeAttention to transformers' interface: [1, heads, nodes, dim] in, and [1, nodes, heads, dim] out."""
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    return inputs["tree"].attend(module.layer_idx, query, key, value, inputs.get("scaling"))[None], None


AttentionInterface.register(ATTN_IMPLEMENTATION, _attention)


def _decoder_layer(
    layer: Any, maps: Projections, last: bool, states: Tensor, tree: TreeAttention, **rest: Any
) -> Tensor:
    """Return a Llama layer's output [1, nodes, hidden]. The `last` layer computes it only where logits are needed."""
    attention, (states,) = layer.self_attn, states
    heads = maps.qkv(_rms_norm(layer.input_layernorm, states)).unflatten(-1, (-1, attention.head_dim))
    kv_heads = heads.shape[1] // (attention.num_key_value_groups + 2)
    query_and_key, value = heads[:, :-kv_heads], heads[:, -kv_heads:]
    if hasattr(attention, "q_norm"):
        query, key = query_and_key[:, :-kv_heads], query_and_key[:, -kv_heads:]
        query_and_key = torch.cat([_rms_norm(attention.q_norm, query), _rms_norm(attention.k_norm, key)], 1)
    rotated = _apply_rotary(query_and_key, *(angles[0, :, None] for angles in rest["position_embeddings"]))
    query, key = rotated[:, :-kv_heads], rotated[:, -kv_heads:]
    attended = tree.attend(attention.layer_idx, query, key, value, attention.scaling, last=last).flatten(1)
    if not last:
        return _o_proj_and_mlp(layer, maps, states, attended)[None]
    output, read = torch.zeros_like(states), tree.logits_to_keep
    return output.index_copy_(0, read, _o_proj_and_mlp(layer, maps, states[read], attended[read]))[None]


def _o_proj_and_mlp(layer: Any, maps: Projections, residual: Tensor, attended: Tensor) -> Tensor:
    states = maps.output(attended, "add", residual)
    normed = _rms_norm(layer.post_attention_layernorm, states)
    return maps.down(maps.up(normed, "mul", maps.gate(normed, "swish")), "add", states)


def _rms_norm(norm: Any, states: Tensor) -> Tensor:
    scale = torch.linalg.vector_norm(states, dim=-1, keepdim=True, dtype=torch.float32)  # Squares overflow float16.
    scale.square_().div_(states.shape[-1]).add_(norm.variance_epsilon).rsqrt_()
    return (states * scale).to(states.dtype).mul_(norm.weight)


def _apply_rotary(states: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half, rotated = states.shape[-1] // 2, states * cos
    rotated[..., :half].addcmul_(states[..., half:], sin[..., :half], value=-1)
    rotated[..., half:].addcmul_(states[..., :half], sin[..., half:])
    return rotated


@torch.inference_mode()
def score_packed(model: LanguageModel, requests: Sequence[Request], batch_tokens: int) -> NDArray[np.float64]:
    """Return each continuation's summed log-probability. Between batches, only one branch's KV cache is kept."""
    trie = build_trie(paths(requests))
    token, depth, _, targets = (torch.from_numpy(array).to(model.device) for array in trie)
    log_probs = torch.zeros(len(targets), dtype=torch.float32, device=model.device)
    by_tree = model.shape.family in TREE_ATTENTION_FAMILIES
    text_model = model.module.get_decoder() if by_tree else model.module  # It may stand inside a multimodal model.
    attention = (TreeAttention if by_tree else _DenseMask)(trie, text_model)

    with patched_layers(text_model, model.module.get_output_embeddings()) if by_tree else nullcontext():
        # The short batch comes first, so the load-time probe ends on a full one.
        for start, stop in pairwise(sorted({0, *range(len(token), 0, -batch_tokens)})):
            first, last = np.searchsorted(trie.targets[:, 0], [start, stop])
            logits_to_keep, row = torch.unique(targets[first:last, 0] - start, return_inverse=True)
            inputs = {"position_ids": depth[None, start:stop], **attention.inputs(start, stop, logits_to_keep)}
            logits = model.logits(token[None, start:stop], logits_to_keep, **inputs)[0]
            if model.tap is not None:
                model.tap.read(1, logits_to_keep, torch.zeros_like(row), row, targets[first:last, 2])
            log_probs[first:last] = logits.float().log_softmax(-1)[row, targets[first:last, 1]]

    scores = np.zeros(score_count(requests))
    np.add.at(scores, trie.targets[:, 2], log_probs.cpu().numpy())
    return scores


class _DenseMask:
    """Stands in for TreeAttention in other families: the model's own KV cache and attention, under a 4D mask."""

    def __init__(self, trie: Trie, module: Any) -> None:
        self._end, self._dtype = torch.from_numpy(trie.end).to(module.device), module.dtype
        self._cache, self._keys = DynamicCache(), self._end[:0]

    def inputs(self, start: int, stop: int, logits_to_keep: torch.Tensor) -> dict[str, Any]:
        keep = torch.nonzero(self._end[self._keys] > start)[:, 0]  # The ancestors of the first node.
        for layer in self._cache.layers:
            layer.keys, layer.values = layer.keys.index_select(-2, keep), layer.values.index_select(-2, keep)
        nodes = torch.arange(start, stop, device=self._end.device)
        self._keys = torch.cat([self._keys[keep], nodes])
        mask = ancestor_mask(nodes, self._keys, self._end[self._keys], self._dtype)
        return {"attention_mask": mask, "cache": self._cache, "use_cache": True}
