"""Greedy decoding of short answers, with the prompts' common prefix computed once."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from transformers import DynamicCache

from rebe_core.models.loading import LanguageModel
from rebe_core.prompts.request import Request, common_length
from rebe_core.scoring.cached import CACHE_TOKENS_PER_BATCH_TOKEN, fork_cache, prefill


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
    prefix = DynamicCache()
    prefill(model, prefix, contexts[0][:shared], batch_tokens)

    by_length = defaultdict(list)
    for row, context in enumerate(contexts):
        by_length[len(context)].append(row)
    answers: list[list[int]] = [[] for _ in requests]
    for length, same_length in by_length.items():
        size = max(int(batch_tokens / max(length - shared, length / CACHE_TOKENS_PER_BATCH_TOKEN)), 1)
        for rows in (same_length[start : start + size] for start in range(0, len(same_length), size)):
            tokens = torch.tensor([contexts[row][shared:] for row in rows], device=model.device)
            cache = {"cache": fork_cache(prefix, shared, len(rows))} if use_cache else {}
            unfinished = set(rows)
            for _ in requests[0].continuations[0]:
                last = torch.tensor([tokens.shape[1] - 1], device=model.device)
                best, chosen = model.logits(tokens, last, use_cache=use_cache, **cache).max(dim=-1)
                if not best.isfinite().all():
                    return None
                for row, (token,) in zip(rows, chosen.tolist(), strict=True):
                    if row in unfinished:
                        answers[row].append(token)
                if not (unfinished := {row for row in unfinished if not complete(answers[row])}):
                    break
                tokens = chosen if use_cache else torch.cat([tokens, chosen], dim=1)
    return answers
