"""The route for models that count physical positions: a cached prefix, and a padded batch after it."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import DynamicCache

from rebe_core.models.loading import LanguageModel
from rebe_core.prompts.request import Request, Tokens, common_length
from rebe_core.scoring.trie import Path, paths, slot_count

CACHE_TOKENS_PER_BATCH_TOKEN = 16
"""Each row of a batch has its own copy of the prefix's keys and values. This bounds their memory."""


@torch.inference_mode()
def score_cached(model: LanguageModel, requests: Sequence[Request], batch_tokens: int) -> NDArray[np.float64]:
    scores = np.zeros(slot_count(requests))
    cache, held = DynamicCache(), Tokens()
    for shared, batch in _batches(paths(requests), batch_tokens):
        prefix = batch[0].tokens[:shared]
        cache = copy_cache(cache, common_length(held, prefix), rows=1)
        extend(model, cache, prefix, batch_tokens)
        held = prefix

        # Padding stands to the right of every token that is read, so it needs no mask.
        width = max(len(path.tokens) for path in batch)
        tails = [path.tokens[shared:] + (0,) * (width - len(path.tokens)) for path in batch]
        reads = [(row, *read) for row, path in enumerate(batch) for read in path.reads]
        row, position, token, slot = torch.tensor(reads, device=model.device).T
        read_at, column = torch.unique(position - shared, return_inverse=True)
        logits = model.logits(
            torch.tensor(tails, device=model.device),
            read_at,
            cache=copy_cache(cache, shared, rows=len(batch)),
            use_cache=True,
        )
        log_probs = logits.float().log_softmax(-1)[row, column, token]
        np.add.at(scores, slot.cpu().numpy(), log_probs.cpu().numpy())
    return scores


def _batches(sorted_paths: Sequence[Path], batch_tokens: int) -> Iterator[tuple[int, list[Path]]]:
    """Runs of neighbours, each with the length of the prefix that they share and that nobody reads."""
    batch: list[Path] = []
    shared = width = 0
    for path in sorted_paths:
        unread = min(read.position for read in path.reads)
        if batch:
            joint = min(shared, unread, common_length(batch[-1].tokens, path.tokens))
            rows, widest = len(batch) + 1, max(width, len(path.tokens))
            if rows * max(widest - joint, widest / CACHE_TOKENS_PER_BATCH_TOKEN) <= batch_tokens:
                batch.append(path)
                shared, width = joint, widest
                continue
            yield shared, batch
        batch, shared, width = [path], unread, len(path.tokens)
    if batch:
        yield shared, batch


def extend(model: LanguageModel, cache: DynamicCache, tokens: Tokens, batch_tokens: int) -> None:
    """Make a one-row cache that holds a start of `tokens` hold them all."""
    for start in range(cache.get_seq_length(), len(tokens), batch_tokens):
        chunk = torch.tensor([tokens[start : start + batch_tokens]], device=model.device)
        model.logits(chunk, chunk[0, :0], cache=cache, use_cache=True)


def copy_cache(cache: DynamicCache, length: int, rows: int) -> DynamicCache:
    """A cache with the first `length` positions of a one-row cache in each of its rows."""
    copy = DynamicCache()
    for index, layer in enumerate(cache.layers if length else ()):
        keys, values = (state[:, :, :length].expand(rows, -1, -1, -1) for state in (layer.keys, layer.values))
        copy.update(keys, values, index)
    return copy
