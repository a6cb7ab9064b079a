"""The forward pass for training: a batch's common prefix is computed once, and the rest in chunks."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import DynamicCache
from transformers.modeling_layers import GradientCheckpointingLayer

from rebe_core.models.local.devices import without_cudnn_attention
from rebe_core.models.local.loading import LanguageModel
from rebe_core.models.local.trie import TokenPath, ancestor_mask, build_trie, padded_batch, paths, score_count
from rebe_core.prompts.request import Request, common_length

KeysAndValues = list[tuple[Tensor, Tensor]]  # Each layer's keys and values, [1, kv_heads, length, head_dim].
PREFIX_COPY_COST = 0.2  # A padded row's copy of the prefix's KV cache, as a share of the prefix's activations.


class Outputs(NamedTuple):
    scores: Tensor  # [requests, labels]: summed log-probabilities.
    states: Tensor  # [requests, hidden]: the last hidden state at the position that predicts the label.


def forward(model: LanguageModel, requests: Sequence[Request], route: str, chunk_tokens: int) -> Outputs:
    """Return the whole batch's outputs in one autograd graph, so that a loss does not depend on the chunks."""
    inputs = paths(requests)
    short = [path for path in inputs if len(path.tokens) <= model.rotary_switch]
    long = [path for path in inputs if len(path.tokens) > model.rotary_switch]
    # The two kinds can share neither a prefix nor a chunk. A cache updates a recurrent state in place, which a backward
    # pass cannot follow.
    route = "plain" if long or model.shape.stateful else route
    first_target = min(target.position for path in inputs for target in path.targets)
    shared = 0 if route == "plain" else min(first_target, common_length(inputs[0].tokens, inputs[-1].tokens))
    prefix = _prefill(model, inputs[0].tokens[:shared])
    packed = route == "packed"
    run = partial(_run_chunk, model, prefix, shared, packed)
    # A chunk's activations are computed again when its gradient is. The last chunk's come first, and are kept.
    *earlier, last = (chunk for kind in (short, long) if kind for chunk in _chunks(kind, shared, chunk_tokens, packed))
    parts = [*(checkpoint(run, chunk, use_reentrant=False) for chunk in earlier), run(last)]
    score_index, log_probs, states = map(torch.cat, zip(*parts, strict=True))
    scores = log_probs.new_zeros(score_count(requests)).index_add(0, score_index, log_probs).view(len(requests), -1)
    first_targets = np.unique(score_index.cpu().numpy(), return_index=True)[1]
    return Outputs(scores, states[first_targets[:: scores.shape[1]]].float())


def checkpoint_layers(model: LanguageModel) -> ExitStack:
    """Turn on gradient checkpointing, which keeps only each layer's input for the backward pass.

    transformers' own switch needs training mode, which turns dropout on, and it discards the cache. A layer is
    computed again outside the model's forward pass, and must choose the same attention kernel there. Closing the
    result, as a `with` block does, turns it off again.
    """
    undo = ExitStack()
    for layer in model.module.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.forward = partial(checkpoint, without_cudnn_attention()(layer.forward), use_reentrant=False)
            undo.callback(delattr, layer, "forward")
    return undo


class _ReadOnlyCache(DynamicCache):
    """A KV cache that a forward pass does not change, so that it can be repeated. An empty one records in `seen`."""

    def __init__(self, prefix: KeysAndValues, rows: int) -> None:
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
        layer = self.layers[layer_idx]
        return torch.cat([layer.keys, keys], dim=-2), torch.cat([layer.values, values], dim=-2)


def _prefill(model: LanguageModel, tokens: Sequence[int]) -> KeysAndValues:
    if not tokens:
        return []
    cache, row = _ReadOnlyCache([], 1), torch.tensor([tokens], device=model.device)
    model.logits(row, row[0, :0], cache=cache, use_cache=True)
    return [cache.seen[index] for index in range(len(cache.seen))]


def _chunks(inputs: Sequence[TokenPath], shared: int, max_tokens: int, packed: bool) -> Iterator[list[TokenPath]]:
    chunk: list[TokenPath] = []
    nodes = width = 0
    for path in inputs:
        suffix = len(path.tokens) - shared
        nodes += len(path.tokens) - (common_length(chunk[-1].tokens, path.tokens) if chunk else shared)
        width = max(width, suffix)
        if chunk and (nodes if packed else (len(chunk) + 1) * (width + PREFIX_COPY_COST * shared)) > max_tokens:
            yield chunk
            chunk, nodes, width = [], suffix, suffix
        chunk.append(path)
    yield chunk


def _run_chunk(
    model: LanguageModel, prefix: KeysAndValues, shared: int, packed: bool, chunk: list[TokenPath]
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each target's score index, its log-probability, and the LM head's input there [targets, hidden]."""
    inputs: dict[str, Any] = {}
    if packed:
        token, depth, end, targets = (torch.from_numpy(array).to(model.device) for array in build_trie(chunk))
        node, target, score_index = targets.T
        tokens, row, position = token[None, shared:], torch.zeros_like(node), node - shared
        keys = torch.arange(len(token), device=model.device)
        mask = ancestor_mask(keys[shared:], keys, end, model.module.dtype)
        inputs = {"position_ids": depth[None, shared:], "attention_mask": mask}
    else:
        tokens, targets = padded_batch(chunk, shared, model.device)
        row, position, target, score_index = targets.T
    if prefix:
        inputs["cache"] = _ReadOnlyCache(prefix, len(tokens))
    logits_to_keep, column = torch.unique(position, return_inverse=True)
    head_inputs: list[Tensor] = []
    with model.module.get_output_embeddings().register_forward_pre_hook(lambda _, args: head_inputs.append(args[0])):
        logits = model.logits(tokens, logits_to_keep, use_cache=bool(prefix), **inputs)
    states = head_inputs[0][row, column if "logits_to_keep" in model.forward_arguments else position]
    return score_index, logits[row, column].float().log_softmax(-1).gather(1, target[:, None])[:, 0], states
