"""Scoring and generating from snapshots of the model's own cache, for windows, ALiBi and recurrent states too.

A recurrent state cannot be cut back to an earlier token, as keys and values can. So the cache is copied wherever
prefixes part, which serves every kind of cache alike.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import DynamicCache

from rebe_core.models.local.loading import LanguageModel
from rebe_core.models.local.shape import CACHE_TOKENS_PER_BATCH_TOKEN, Shape
from rebe_core.models.local.trie import TokenPath, padded_batch, paths, score_count
from rebe_core.prompts.request import Request, Tokens, common_length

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


@torch.inference_mode()
def score_cached(model: LanguageModel, requests: Sequence[Request], batch_tokens: int) -> NDArray[np.float64]:
    """Return each continuation's summed log-probability."""
    scores = np.zeros(score_count(requests))
    batches = list(_batches(paths(requests), model.shape, batch_tokens))
    for index, cache in prefilled(model, [batch[0].tokens[:shared] for shared, batch in batches], batch_tokens):
        shared, batch = batches[index]
        suffixes, targets = padded_batch(batch, shared, model.device)
        row, position, token, score_index = targets.T
        logits_to_keep, column = torch.unique(position, return_inverse=True)
        logits = model.logits(suffixes, logits_to_keep, cache=fork(cache, len(batch)), use_cache=True)
        if model.tap is not None:
            model.tap.read(len(batch), logits_to_keep, row, column, score_index)
        log_probs = logits.float().log_softmax(-1)[row, column, token]
        np.add.at(scores, score_index.cpu().numpy(), log_probs.cpu().numpy())
    return scores


def _batches(
    sorted_paths: Sequence[TokenPath], shape: Shape, batch_tokens: int
) -> Iterator[tuple[int, list[TokenPath]]]:
    """Yield batches of adjoining paths, each after the length of its shared prefix, which holds no target."""
    batch: list[TokenPath] = []
    shared = width = 0
    for path in sorted_paths:
        first_target = min(target.position for target in path.targets)
        if batch:
            joint = min(shared, first_target, common_length(batch[-1].tokens, path.tokens))
            rows, widest = len(batch) + 1, max(width, len(path.tokens))
            if rows * row_cost(shape, widest, joint) <= batch_tokens:
                batch.append(path)
                shared, width = joint, widest
                continue
            yield shared, batch
        batch, shared, width = [path], first_target, len(path.tokens)
    if batch:
        yield shared, batch


@torch.inference_mode()
def generate(
    model: LanguageModel,
    requests: Sequence[Request],
    batch_tokens: int,
    *,
    use_cache: bool,
    complete: Callable[[list[int]], bool],
) -> list[list[int]] | None:
    """Return each request's answer, of at most its continuation's length, or None if a logit is not finite.

    A batch holds prompts of one length. So nothing is padded, and models that take no position ids are exact.
    """
    contexts = [request.context for request in requests]
    shared = min(common_length(min(contexts), max(contexts)), min(map(len, contexts)) - 1) if use_cache else 0
    prefix = next(prefilled(model, [contexts[0][:shared]], batch_tokens))[1] if use_cache else None

    by_length = defaultdict(list)
    for row, context in enumerate(contexts):
        by_length[len(context)].append(row)
    answers: list[list[int]] = [[] for _ in requests]
    for length, same_length in by_length.items():
        size = max(int(batch_tokens / row_cost(model.shape, length, shared)), 1)
        for rows in (same_length[start : start + size] for start in range(0, len(same_length), size)):
            tokens = torch.tensor([contexts[row][shared:] for row in rows], device=model.device)
            cache = {} if prefix is None else {"cache": fork(prefix, len(rows))}
            unfinished = set(rows)
            for _ in requests[0].continuations[0]:
                last = torch.tensor([tokens.shape[1] - 1], device=model.device)
                best, chosen = model.logits(tokens, last, use_cache=use_cache, **cache).max(dim=-1)
                if not best.isfinite().all():
                    return None
                for row, (token,) in zip(rows, chosen.tolist(), strict=True):
                    if row in unfinished:
                        answers[row].append(token)
                unfinished = {row for row in unfinished if not complete(answers[row])}
                if not unfinished:
                    break
                tokens = chosen if use_cache else torch.cat([tokens, chosen], dim=1)
    return answers
