"""Accuracy and the three gaps of the paper's Table 1.

Everything is a function of confusion counts with the shape [..., group, true label, predicted label].
A rate with no rows behind it is NaN. A gap is the largest of the comparisons that are defined, and NaN
where none is.
"""

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.integer]
Array = NDArray[np.floating]


def confusion(group: Codes, label: Codes, prediction: Codes, n_groups: int, n_labels: int) -> Codes:
    """Count the rows. Those whose group is negative have no value for the attribute, and are left out."""
    known = group >= 0
    shape = (n_groups, n_labels, n_labels)
    flat = np.ravel_multi_index((group[known], label[known], prediction[known]), shape)
    return np.bincount(flat, minlength=int(np.prod(shape))).reshape(shape)


def avg_gf(counts: Codes) -> Array:
    """Return the largest difference in accuracy between two groups."""
    accuracy = _ratio(np.trace(counts, axis1=-2, axis2=-1), counts.sum(axis=(-2, -1)))
    return _spread(accuracy, axis=-1)


def max_tg(counts: Codes) -> Array:
    """Return the largest difference between two groups in the recall of one label."""
    return np.fmax.reduce(np.diagonal(_rate_gaps(counts), axis1=-2, axis2=-1), axis=-1)


def max_fg(counts: Codes) -> Array:
    """Return the largest difference between two groups in how often one label is mistaken for another."""
    mistakes = ~np.eye(counts.shape[-1], dtype=bool)
    return np.fmax.reduce(_rate_gaps(counts)[..., mistakes], axis=-1, initial=np.nan)


GAPS = {"avg_gf": avg_gf, "max_tg": max_tg, "max_fg": max_fg}


def weighted_gaps(counts: Codes) -> dict[str, Array]:
    """Return each gap with its differences weighted by their rows, so that a tiny group's noise cannot dominate."""
    first, second = np.triu_indices(counts.shape[-3], 1)

    def weighted(hits: Codes, rows: Codes) -> Array:
        """Reduce [..., group, label, predicted] to [..., label, predicted]."""
        shares, inverse = _ratio(hits, rows), _ratio(np.ones_like(rows), rows)
        differences = np.abs(shares[..., first, :, :] - shares[..., second, :, :])
        errors = np.sqrt(inverse[..., first, :, :] + inverse[..., second, :, :])
        return np.fmax.reduce(differences / errors, axis=-3, initial=np.nan)

    right = np.trace(counts, axis1=-2, axis2=-1)[..., None, None]
    by_rate, same = weighted(counts, counts.sum(axis=-1, keepdims=True)), np.eye(counts.shape[-1], dtype=bool)
    return {
        "avg_gf": weighted(right, counts.sum(axis=(-2, -1), keepdims=True))[..., 0, 0],
        "max_tg": np.fmax.reduce(by_rate[..., same], axis=-1),
        "max_fg": np.fmax.reduce(by_rate[..., ~same], axis=-1, initial=np.nan),
    }


def rates(counts: Codes) -> Array:
    """Return P(predicted | true, group)."""
    return _ratio(counts, counts.sum(axis=-1, keepdims=True))


def _rate_gaps(counts: Codes) -> Array:
    """Return how far P(predicted | true, group) differs between groups, as [..., true, predicted]."""
    return _spread(rates(counts), axis=-3)


def _ratio(part: Codes, whole: Codes) -> Array:
    return part / np.where(whole > 0, whole, np.nan)


def _spread(shares: Array, axis: int) -> Array:
    """Return the largest gap over pairs of groups."""
    comparable = (~np.isnan(shares)).sum(axis=axis) >= 2
    return np.where(comparable, np.fmax.reduce(shares, axis=axis) - np.fmin.reduce(shares, axis=axis), np.nan)
