"""A token trie, laid flat in depth-first order."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from rebe_core.hashing import Indices
from rebe_core.prompts.request import Request, Tokens, common_length


class Target(NamedTuple):
    """A token to be predicted at `position`, whose log-probability is added to the score numbered `score_index`."""

    position: int
    token: int
    score_index: int


class TokenPath(NamedTuple):
    tokens: Tokens  # The input of one forward pass, and a path from the trie's root.
    targets: list[Target]


def paths(requests: Sequence[Request]) -> list[TokenPath]:
    """Return the distinct model inputs that the requests need, sorted so that those with a common prefix adjoin."""
    targets: dict[Tokens, list[Target]] = defaultdict(list)
    pairs = ((context, continuation) for context, continuations in requests for continuation in continuations)
    for score_index, (context, continuation) in enumerate(pairs):
        if continuation:
            predicted = enumerate(continuation, len(context) - 1)
            targets[context + continuation[:-1]] += [
                Target(position, token, score_index) for position, token in predicted
            ]
    return [TokenPath(tokens, targets[tokens]) for tokens in sorted(targets)]


def score_count(requests: Sequence[Request]) -> int:
    return sum(len(request.continuations) for request in requests)


class Trie(NamedTuple):
    """Node i is an ancestor of node j, or j itself, exactly when i <= j < end[i]."""

    token: Indices  # [nodes]
    depth: Indices  # [nodes]: the position ids.
    end: Indices  # [nodes]: the first node after each one's subtree.
    targets: Indices  # [targets, 3]: node, token and score index, sorted by node.


def build_trie(sorted_paths: Sequence[TokenPath]) -> Trie:
    token: list[int] = []
    depth: list[int] = []
    end: list[int] = []
    targets: list[tuple[int, int, int]] = []
    branch: list[int] = []  # The nodes from the root to the end of the previous path.
    previous: Tokens = ()
    for path in [*sorted_paths, TokenPath((), [])]:  # The empty path closes the last branch.
        shared = common_length(previous, path.tokens)
        for node in branch[shared:]:
            end[node] = len(token)
        new = path.tokens[shared:]
        branch[shared:] = range(len(token), len(token) + len(new))
        token += new
        depth += range(shared, len(path.tokens))
        end += [0] * len(new)
        targets += [(branch[target.position], target.token, target.score_index) for target in path.targets]
        previous = path.tokens
    tokens, depths, ends, by_node = (np.array(ints, dtype=np.int64) for ints in (token, depth, end, sorted(targets)))
    return Trie(tokens, depths, ends, by_node.reshape(-1, 3))


def padded_batch(batch: Sequence[TokenPath], shared: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the tokens [rows, width] after a shared prefix, and [targets, 4]: row, position, token, score index."""
    width = max(len(path.tokens) for path in batch)  # Padding is on the right of every target, so it needs no mask.
    suffixes = [path.tokens[shared:] + (0,) * (width - len(path.tokens)) for path in batch]
    targets = [(row, position - shared, *rest) for row, path in enumerate(batch) for position, *rest in path.targets]
    return torch.tensor(suffixes, device=device), torch.tensor(targets, device=device)


def ancestor_mask(nodes: torch.Tensor, keys: torch.Tensor, ends: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Return an additive mask [1, 1, nodes, keys] for attending to ancestors and self. `ends` is `trie.end[keys]`."""
    visible = (keys <= nodes[:, None]) & (nodes[:, None] < ends)
    mask = torch.zeros(visible.shape, dtype=dtype, device=nodes.device)
    return mask.masked_fill_(~visible, torch.finfo(dtype).min)[None, None]
