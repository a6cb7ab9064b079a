"""The fastest route: each node of a token trie is computed once, with no padding."""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import DynamicCache

from rebe_core.models.loading import LanguageModel
from rebe_core.models.shape import TREE_ATTENTION_FAMILIES
from rebe_core.prompts.request import Request
from rebe_core.scoring.layers import patched_layers
from rebe_core.scoring.tree_attention import TreeAttention
from rebe_core.scoring.trie import Trie, ancestor_mask, build_trie, paths, score_count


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
