"""The determinantal point process behind the selector `dpp`."""

import numpy as np
from numpy.typing import NDArray

from rebe_core.hashing import Indices

Vectors = NDArray[np.floating]

DPP_LAMBDA = 0.1


def dpp_kernel(query: Vectors, candidates: Vectors) -> Vectors:
    """Return [candidates, candidates]: their similarities, weighted by each one's relevance to the query."""
    candidates = candidates.astype(np.float64)
    relevance = (1 + candidates @ query) / 2
    similarity = (1 + candidates @ candidates.T) / 2
    weight = np.exp((relevance - relevance.max()) / (2 * DPP_LAMBDA))
    return weight[:, None] * similarity * weight[None, :]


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
