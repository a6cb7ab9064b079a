"""The route for windows, ALiBi and recurrent states, which cannot be packed: a cached prefix, then a padded batch."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from rebe_core.models.loading import LanguageModel
from rebe_core.models.shape import Shape
from rebe_core.prompts.request import Request, common_length
from rebe_core.scoring.snapshots import fork, prefilled, row_cost
from rebe_core.scoring.trie import TokenPath, padded_batch, paths, score_count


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
