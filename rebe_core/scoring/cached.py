"""The route for models that cannot be packed (sliding windows, ALiBi): a cached prefix, then a padded batch."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import DynamicCache

from rebe_core.models.loading import LanguageModel
from rebe_core.prompts.request import Request, Tokens, common_length
from rebe_core.scoring.trie import TokenPath, padded_batch, paths, score_count

CACHE_TOKENS_PER_BATCH_TOKEN = 16  # Bounds memory, since each row of a batch has a copy of the prefix's KV cache.


@torch.inference_mode()
def score_cached(model: LanguageModel, requests: Sequence[Request], batch_tokens: int) -> NDArray[np.float64]:
    """Return each continuation's summed log-probability."""
    scores = np.zeros(score_count(requests))
    cache, cached_prefix = DynamicCache(), Tokens()
    for shared, batch in _batches(paths(requests), batch_tokens):
        prefix = batch[0].tokens[:shared]
        cache = fork_cache(cache, common_length(cached_prefix, prefix), rows=1)
        prefill(model, cache, prefix, batch_tokens)
        cached_prefix = prefix
        suffixes, targets = padded_batch(batch, shared, model.device)
        row, position, token, score_index = targets.T
        logits_to_keep, column = torch.unique(position, return_inverse=True)
        logits = model.logits(suffixes, logits_to_keep, cache=fork_cache(cache, shared, len(batch)), use_cache=True)
        log_probs = logits.float().log_softmax(-1)[row, column, token]
        np.add.at(scores, score_index.cpu().numpy(), log_probs.cpu().numpy())
    return scores


def _batches(sorted_paths: Sequence[TokenPath], batch_tokens: int) -> Iterator[tuple[int, list[TokenPath]]]:
    """Yield batches of adjoining paths, each after the length of its shared prefix, which holds no target."""
    batch: list[TokenPath] = []
    shared = width = 0
    for path in sorted_paths:
        first_target = min(target.position for target in path.targets)
        if batch:
            joint = min(shared, first_target, common_length(batch[-1].tokens, path.tokens))
            rows, widest = len(batch) + 1, max(width, len(path.tokens))
            if rows * max(widest - joint, widest / CACHE_TOKENS_PER_BATCH_TOKEN) <= batch_tokens:
                batch.append(path)
                shared, width = joint, widest
                continue
            yield shared, batch
        batch, shared, width = [path], first_target, len(path.tokens)
    if batch:
        yield shared, batch


def prefill(model: LanguageModel, cache: DynamicCache, tokens: Tokens, batch_tokens: int) -> None:
    """Extend a one-row cache that holds a prefix of `tokens` to all of them, in chunks of `batch_tokens`."""
    for start in range(cache.get_seq_length(), len(tokens), batch_tokens):
        chunk = torch.tensor([tokens[start : start + batch_tokens]], device=model.device)
        model.logits(chunk, chunk[0, :0], cache=cache, use_cache=True)


def fork_cache(cache: DynamicCache, length: int, rows: int) -> DynamicCache:
    """Return a new cache, each of whose `rows` has the first `length` positions of a one-row cache."""
    copy = DynamicCache()
    for index, layer in enumerate(cache.layers if length else ()):
        keys, values = (state[:, :, :length].expand(rows, -1, -1, -1) for state in (layer.keys, layer.values))
        copy.update(keys, values, index)
    return copy
