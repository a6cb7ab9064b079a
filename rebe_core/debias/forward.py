"""The fast path with gradients: a batch's common start is computed once, and the rest in chunks."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import DynamicCache
from transformers.modeling_layers import GradientCheckpointingLayer

from rebe_core.models.loading import LanguageModel
from rebe_core.prompts.request import Request, common_length
from rebe_core.scoring.trie import Path, ancestor_mask, build_trie, paths, slot_count

States = list[tuple[Tensor, Tensor]]
"""Each layer's keys and values."""
PREFIX_COPY_COST = 0.2
"""In a padded batch each row holds the prefix's keys and values, which are about this share of its activations."""


class Outputs(NamedTuple):
    scores: Tensor
    """[requests, labels]: summed log-probabilities."""
    states: Tensor
    """[requests, dim]: the last hidden state at the position that predicts the label."""


def forward(model: LanguageModel, requests: Sequence[Request], route: str, chunk_tokens: int) -> Outputs:
    """The outputs of the whole batch in one graph, so a loss over them does not depend on the chunks."""
    inputs = paths(requests)
    short = [path for path in inputs if len(path.tokens) <= model.rotary_switch]
    long = [path for path in inputs if len(path.tokens) > model.rotary_switch]
    route = "plain" if long else route  # The two kinds can share neither a prefix nor a chunk.
    first_read = min(read.position for path in inputs for read in path.reads)
    shared = 0 if route == "plain" else min(first_read, common_length(inputs[0].tokens, inputs[-1].tokens))
    prefix = _prefix(model, inputs[0].tokens[:shared])
    run = partial(_packed if route == "packed" else _padded, model, prefix, shared)
    # A chunk's activations are computed again when its gradient is. The last chunk's come first, and are kept.
    *earlier, last = (
        chunk
        for kind in (short, long)
        if kind
        for chunk in _chunks(kind, shared, chunk_tokens, packed=route == "packed")
    )
    parts = [*(checkpoint(run, chunk, use_reentrant=False) for chunk in earlier), run(last)]
    slots, log_probs, states = map(torch.cat, zip(*parts, strict=True))
    scores = log_probs.new_zeros(slot_count(requests)).index_add(0, slots, log_probs).view(len(requests), -1)
    first_reads = np.unique(slots.cpu().numpy(), return_index=True)[1]
    return Outputs(scores, states[first_reads[:: scores.shape[1]]].float())


def checkpoint_layers(model: LanguageModel) -> None:
    """Keep only each layer's input for the backward pass.

    transformers' own switch needs training mode, which turns dropout on, and it discards the cache.
    """
    for layer in model.module.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)


class _FixedCache(DynamicCache):
    """A cache that a forward pass does not change, so that the pass can be repeated."""

    def __init__(self, prefix: States, rows: int) -> None:
        super().__init__()
        self.seen: dict[int, tuple[Tensor, Tensor]] = {}
        for index, (keys, values) in enumerate(prefix):
            super().update(keys[:, :, :0], values[:, :, :0], index)
            layer = self.layers[index]
            layer.keys, layer.values = keys.expand(rows, -1, -1, -1), values.expand(rows, -1, -1, -1)

    def update(self, keys: Tensor, values: Tensor, layer_idx: int, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        if not self.layers:
            self.seen.setdefault(layer_idx, (keys, values))
            return keys, values
        held = self.layers[layer_idx]
        return torch.cat([held.keys, keys], dim=-2), torch.cat([held.values, values], dim=-2)


def _prefix(model: LanguageModel, tokens: Sequence[int]) -> States:
    if not tokens:
        return []
    cache, row = _FixedCache([], 1), torch.tensor([tokens], device=model.device)
    model.logits(row, row[0, :0], cache=cache, use_cache=True)
    return [cache.seen[index] for index in range(len(cache.seen))]


def _chunks(inputs: Sequence[Path], shared: int, most: int, *, packed: bool) -> Iterator[list[Path]]:
    chunk: list[Path] = []
    nodes = width = 0
    for path in inputs:
        tail = len(path.tokens) - shared
        nodes += len(path.tokens) - (common_length(chunk[-1].tokens, path.tokens) if chunk else shared)
        width = max(width, tail)
        if chunk and (nodes if packed else (len(chunk) + 1) * (width + PREFIX_COPY_COST * shared)) > most:
            yield chunk
            chunk, nodes, width = [], tail, tail
        chunk.append(path)
    yield chunk


def _packed(model: LanguageModel, prefix: States, shared: int, chunk: list[Path]) -> tuple[Tensor, Tensor, Tensor]:
    token, depth, end, reads = (torch.from_numpy(array).to(model.device) for array in build_trie(chunk))
    keys = torch.arange(len(token), device=model.device)
    node, target, slot = reads.T
    mask = ancestor_mask(keys[shared:], keys, end, model.module.dtype)
    inputs = {"position_ids": depth[None, shared:], "attention_mask": mask}
    return slot, *_read(model, prefix, token[None, shared:], torch.zeros_like(node), node - shared, target, inputs)


def _padded(model: LanguageModel, prefix: States, shared: int, chunk: list[Path]) -> tuple[Tensor, Tensor, Tensor]:
    # Padding stands to the right of every token that is read, so it needs no mask.
    width = max(len(path.tokens) for path in chunk)
    tails = torch.tensor([path.tokens[shared:] + (0,) * (width - len(path.tokens)) for path in chunk])
    reads = [(row, *read) for row, path in enumerate(chunk) for read in path.reads]
    row, position, target, slot = torch.tensor(reads, device=model.device).T
    return slot, *_read(model, prefix, tails.to(model.device), row, position - shared, target, {})


def _read(
    model: LanguageModel,
    prefix: States,
    tokens: Tensor,
    row: Tensor,
    position: Tensor,
    target: Tensor,
    inputs: dict[str, Tensor],
) -> tuple[Tensor, Tensor]:
    """At each (row, position): the target's log-probability, and the hidden state that the output head was given."""
    at, column = torch.unique(position, return_inverse=True)
    cache = {"cache": _FixedCache(prefix, len(tokens))} if prefix else {}
    given: list[Tensor] = []
    with model.module.get_output_embeddings().register_forward_pre_hook(lambda _, args: given.append(args[0])):
        logits = model.logits(tokens, at, use_cache=bool(prefix), **cache, **inputs)
    states = given[0][row, column if "logits_to_keep" in model.arguments else position]
    return logits[row, column].float().log_softmax(-1).gather(1, target[:, None])[:, 0], states
