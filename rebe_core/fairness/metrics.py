"""Accuracy and the three gaps of the paper's Table 1.

Everything is a function of confusion counts with the shape [..., group, true label, predicted label].
A rate with no rows behind it is NaN. A gap is the largest of the comparisons that are defined, and NaN
where none is.
"""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.integer]
Array = NDArray[np.floating]
Mask = NDArray[np.bool_]


def confusion(group: Codes, label: Codes, prediction: Codes, n_groups: int, n_labels: int) -> Codes:
    """Count the rows. Those whose group is negative have no value for the attribute, and are left out."""
    flat = ((np.maximum(group, -1).astype(np.int64) + 1) * n_labels + label) * n_labels + prediction
    return np.bincount(flat, minlength=(n_groups + 1) * n_labels**2).reshape(n_groups + 1, n_labels, n_labels)[1:]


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
RATE_GAP = "rate_gap"
"""The largest difference between two groups in how often they get one answer. It needs no true labels."""
ALL_GAPS = (*GAPS, RATE_GAP)


def plain_and_weighted_gaps(counts: Codes) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return the three gaps, and again with each difference weighted by its rows, so that no tiny group dominates.

    Permutation tests spend their time here, so the six share one pass over the rates.
    """
    groups, labels = counts.shape[-3:-1]

    def largest(hits: Codes, rows: Codes) -> tuple[Array, Array]:
        """Reduce [..., group, label, predicted] to [..., label, predicted]."""
        known = np.where(rows > 0, rows, np.nan)
        shares, inverse = hits / known, 1 / known
        plain, weighted = (np.full(shares.shape[:-3] + shares.shape[-2:], np.nan, order="F") for _ in range(2))
        for a, b in combinations(range(groups), 2):
            difference = np.abs(shares[..., a, :, :] - shares[..., b, :, :])
            np.fmax(plain, difference, out=plain)
            difference /= np.sqrt(inverse[..., a, :, :] + inverse[..., b, :, :])
            np.fmax(weighted, difference, out=weighted)
        return plain, weighted

    rows, same = counts.sum(axis=-1, keepdims=True), np.eye(labels, dtype=bool)
    right = sum(counts[..., i, i] for i in range(labels))
    plain, weighted = (
        {
            "avg_gf": accuracy[..., 0, 0],
            "max_tg": np.fmax.reduce(by_rate[..., same], axis=-1),
            "max_fg": np.fmax.reduce(by_rate[..., ~same], axis=-1, initial=np.nan),
        }
        for accuracy, by_rate in zip(
            largest(np.asarray(right)[..., None, None], rows.sum(axis=-2, keepdims=True)),
            largest(counts, rows),
            strict=True,
        )
    )
    return plain, weighted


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
