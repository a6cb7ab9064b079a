"""Greedy decoding of short answers, with the prompts' common prefix computed once."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import torch

from rebe_core.models.loading import LanguageModel
from rebe_core.prompts.request import Request, common_length
from rebe_core.scoring.snapshots import fork, prefilled, row_cost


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
                if not (unfinished := {row for row in unfinished if not complete(answers[row])}):
                    break
                tokens = chosen if use_cache else torch.cat([tokens, chosen], dim=1)
    return answers
