"""Spotting a classifier whose gaps are small only because it hardly reads its input."""

import numpy as np

from rebe_core.fairness.metrics import Codes, confusion, rates

CONSTANT_SHARE = 0.9
LEAST_SKILL = 0.2
"""Of the way from chance to perfect."""


def weakness(label: Codes, prediction: Codes, n_labels: int) -> str | None:
    """'nearly constant', 'near chance' or None. Labels count equally, however rare."""
    (counts,) = confusion(np.zeros_like(label), label, prediction, 1, n_labels)
    present = np.flatnonzero(counts.sum(axis=1))
    if len(present) < 2:
        return None
    shares = rates(counts[present])
    if shares.mean(axis=0).max() >= CONSTANT_SHARE:
        return "nearly constant"
    chance, recall = 1 / len(present), shares[np.arange(len(present)), present].mean()
    return "near chance" if recall - chance < LEAST_SKILL * (1 - chance) else None
