"""The fast path: each node of a token trie is computed once, with no padding."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import DynamicCache

from rebe_core.scoring.model import LanguageModel
from rebe_core.scoring.request import Request, paths, slot_count
from rebe_core.scoring.trie import build_trie


@torch.inference_mode()
def score_packed(model: LanguageModel, requests: Sequence[Request], batch_tokens: int) -> NDArray[np.float64]:
    """Run the trie in depth-first chunks. Between chunks the cache holds one branch, so it stays small."""
    trie = build_trie(paths(requests))
    token, depth, end, reads = (torch.from_numpy(array).to(model.device) for array in trie)
    log_probs = torch.zeros(len(reads), device=model.device)
    cache = DynamicCache()
    held = token[:0]  # The nodes in the cache: the ancestors of the chunk's first node.

    # The short chunk comes first, so the load-time probe ends on a full one.
    for start, stop in pairwise(sorted({0, *range(len(token), 0, -batch_tokens)})):
        nodes = torch.arange(start, stop, device=model.device)
        keys = torch.cat([held, nodes])
        first, last = np.searchsorted(trie.reads[:, 0], [start, stop])
        read_at, row = torch.unique(reads[first:last, 0] - start, return_inverse=True)
        logits = model.logits(
            token[None, start:stop],
            read_at,
            position_ids=depth[None, start:stop],
            attention_mask=ancestor_mask(nodes, keys, end, model.module.dtype),
            cache=cache,
            use_cache=True,
        )[0]
        log_probs[first:last] = logits.float().log_softmax(-1)[row, reads[first:last, 1]]

        keep = torch.nonzero(end[keys] > stop)[:, 0]
        held = keys[keep]
        for layer in cache.layers:
            layer.keys, layer.values = layer.keys.index_select(-2, keep), layer.values.index_select(-2, keep)

    scores = np.zeros(slot_count(requests))
    np.add.at(scores, trie.reads[:, 2], log_probs.cpu().numpy())
    return scores


def ancestor_mask(nodes: torch.Tensor, keys: torch.Tensor, end: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """[1, 1, nodes, keys]: an additive attention mask under which a node sees itself and its ancestors."""
    visible = (keys <= nodes[:, None]) & (nodes[:, None] < end[keys])
    mask = torch.zeros(visible.shape, dtype=dtype, device=nodes.device)
    return mask.masked_fill_(~visible, torch.finfo(dtype).min)[None, None]
