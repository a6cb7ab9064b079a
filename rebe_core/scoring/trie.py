"""A token trie, laid flat in depth-first order."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from rebe_core.hashing import Indices
from rebe_core.prompts.request import Request, Tokens, common_length


class Read(NamedTuple):
    """Add the log-probability that `position` gives to `token` to the score numbered `slot`."""

    position: int
    token: int
    slot: int


class Path(NamedTuple):
    tokens: Tokens
    reads: list[Read]


def paths(requests: Sequence[Request]) -> list[Path]:
    """The distinct inputs behind the requests, sorted so that those with a common start are neighbours."""
    reads: dict[Tokens, list[Read]] = defaultdict(list)
    slot = 0
    for context, continuations in requests:
        for continuation in continuations:
            if continuation:
                reads[context + continuation[:-1]] += [
                    Read(position, token, slot) for position, token in enumerate(continuation, len(context) - 1)
                ]
            slot += 1
    return [Path(tokens, reads[tokens]) for tokens in sorted(reads)]


def slot_count(requests: Sequence[Request]) -> int:
    return sum(len(request.continuations) for request in requests)


class Trie(NamedTuple):
    """Node i is an ancestor of node j, or j itself, exactly when i <= j < end[i]."""

    token: Indices
    depth: Indices
    end: Indices
    reads: Indices
    """[reads, 3]: node, token and slot, sorted by node."""


def build_trie(sorted_paths: Sequence[Path]) -> Trie:
    token: list[int] = []
    depth: list[int] = []
    end: list[int] = []
    reads: list[tuple[int, int, int]] = []
    branch: list[int] = []  # The nodes from the root to the end of the previous path.
    previous: Tokens = ()
    for path in [*sorted_paths, Path((), [])]:  # The empty path closes the last branch.
        shared = common_length(previous, path.tokens)
        for node in branch[shared:]:
            end[node] = len(token)
        new = path.tokens[shared:]
        branch[shared:] = range(len(token), len(token) + len(new))
        token += new
        depth += range(shared, len(path.tokens))
        end += [0] * len(new)
        reads += [(branch[read.position], read.token, read.slot) for read in path.reads]
        previous = path.tokens
    return Trie(
        token=np.array(token, dtype=np.int64),
        depth=np.array(depth, dtype=np.int64),
        end=np.array(end, dtype=np.int64),
        reads=np.array(sorted(reads), dtype=np.int64).reshape(-1, 3),
    )


def ancestor_mask(nodes: torch.Tensor, keys: torch.Tensor, ends: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """[1, 1, nodes, keys]: an additive mask under which a node sees itself and its ancestors. `ends` are the keys'."""
    visible = (keys <= nodes[:, None]) & (nodes[:, None] < ends)
    mask = torch.zeros(visible.shape, dtype=dtype, device=nodes.device)
    return mask.masked_fill_(~visible, torch.finfo(dtype).min)[None, None]
