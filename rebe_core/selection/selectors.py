"""The selectors. Each returns positions in the pool, the most preferred first."""

import numpy as np
from numpy.typing import NDArray

from rebe_core.hashing import Indices, permutation

Vectors = NDArray[np.floating]

DPP_CANDIDATES = 100
DPP_LAMBDA = 0.1


def random(pool_size: int, k: int, seed: int) -> Indices:
    """[k], without replacement. A smaller k gives the start of a larger one."""
    return permutation(pool_size, "random selector", seed)[:k]


def perplexity(perplexities: Vectors, k: int) -> Indices:
    """[k]: the examples that the model finds least surprising."""
    return np.argsort(perplexities, kind="stable")[:k]


def similarity(query: Vectors, pool: Vectors, k: int) -> Indices:
    """[k]: the nearest by cosine. `query` is [dim] and `pool` is [rows, dim], all unit vectors."""
    return np.argsort(-(pool @ query), kind="stable")[:k]


def dpp(query: Vectors, pool: Vectors, k: int) -> Indices:
    """[k]: examples both near the query and unlike each other, listed nearest first."""
    candidates = similarity(query, pool, DPP_CANDIDATES)
    return candidates[np.sort(greedy_map(dpp_kernel(query, pool[candidates]), k))]


PER_QUERY = {"similarity": similarity, "dpp": dpp}
"""The selectors that choose anew for each query. The others give a seed's queries one context."""


def dpp_kernel(query: Vectors, candidates: Vectors) -> Vectors:
    candidates = candidates.astype(np.float64)
    relevance = (1 + candidates @ query) / 2
    likeness = (1 + candidates @ candidates.T) / 2
    weight = np.exp((relevance - relevance.max()) / (2 * DPP_LAMBDA))
    return weight[:, None] * likeness * weight[None, :]


def greedy_map(kernel: Vectors, k: int) -> Indices:
    """Add, k times, the item that raises the determinant the most, by incremental Cholesky."""
    residual = np.diag(kernel).copy()
    cholesky = np.zeros((k, len(kernel)))
    picked = np.zeros(k, dtype=np.int64)
    for step in range(k):
        # A duplicate of a picked item has only rounding error left. Such items tie, and the first wins.
        gain = np.where(residual > 1e-10, residual, 0.0)
        gain[picked[:step]] = -1
        best = picked[step] = np.argmax(gain)
        if gain[best] > 0:
            cholesky[step] = (kernel[best] - cholesky[:step, best] @ cholesky[:step]) / np.sqrt(gain[best])
            residual -= cholesky[step] ** 2
    return picked
