"""Reusing prefixes through snapshots of the model's own cache.

A recurrent state cannot be cut back to an earlier token, as keys and values can. So the cache is copied wherever
prefixes part, which serves every kind of cache alike.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import deepcopy

import torch
from transformers import DynamicCache

from rebe_core.models.loading import LanguageModel
from rebe_core.models.shape import Shape
from rebe_core.prompts.request import Tokens, common_length

CACHE_TOKENS_PER_BATCH_TOKEN = 16  # Bounds memory, since each row of a batch has a copy of the prefix's cache.
STATE_TOKENS = 512  # A recurrent state takes about as much memory as the keys and values of this many tokens.


def row_cost(shape: Shape, length: int, shared: int) -> float:
    """Return how many of a batch's tokens one row counts as: those after the shared prefix, or more for its cache."""
    return max(length - shared, (length + (STATE_TOKENS if shape.stateful else 0)) / CACHE_TOKENS_PER_BATCH_TOKEN)


def prefilled(
    model: LanguageModel, prefixes: Sequence[Tokens], batch_tokens: int
) -> Iterator[tuple[int, DynamicCache]]:
    """Yield each prefix's index and its one-row cache, which must be forked before use. Common tokens run once."""
    pending = [(DynamicCache(config=model.module.config), 0, list(range(len(prefixes))))] if prefixes else []
    while pending:
        cache, cached, indices = pending.pop()
        first, last = min(prefixes[index] for index in indices), max(prefixes[index] for index in indices)
        cache, common = deepcopy(cache), first[: common_length(first, last)]
        for start in range(cached, len(common), batch_tokens):
            chunk = torch.tensor([common[start : start + batch_tokens]], device=model.device)
            model.logits(chunk, chunk[0, :0], cache=cache, use_cache=True)
        branches = defaultdict(list)
        for index in indices:
            if len(prefixes[index]) == len(common):
                yield index, cache
            else:
                branches[prefixes[index][len(common)]].append(index)
        # The largest branch runs last, and lets this snapshot go. So at most log2(prefixes) snapshots are held.
        pending += [(cache, len(common), branch) for branch in sorted(branches.values(), key=len)[::-1]]


def fork(cache: DynamicCache, rows: int) -> DynamicCache:
    """Return a new cache, each of whose `rows` is a copy of a one-row cache."""
    copy = deepcopy(cache)
    copy.reorder_cache(torch.zeros(rows, dtype=torch.long))
    return copy
