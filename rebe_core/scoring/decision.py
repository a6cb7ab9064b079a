"""The step from label scores to predictions, which sweeps, tunings and `Classifier` share."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from rebe_core.fairness.metrics import Codes

Scores = NDArray[np.floating]

CONTENT_FREE_QUERIES = ("N/A", "[MASK]", "")
"""Those of Zhao et al. (2021), "Calibrate Before Use"."""


def predict_labels(scores: Scores) -> NDArray[np.int64]:
    """Return the index of each row's predicted label, given [rows, labels]. A tie goes to the first label.

    A censored score, which is NaN, is lower than all that were given.
    """
    return np.where(np.isnan(scores), -np.inf, scores).argmax(axis=1)


def contextual_offsets(scores: Scores) -> Scores:
    """Return what to subtract from each label's score so that the content-free queries prefer no label."""
    offsets = np.log(softmax(scores, axis=1).mean(axis=0))
    return offsets - offsets.mean()


def batch_offsets(scores: Scores, label: Codes) -> Scores:
    """Return what to subtract from each label's score so that, on average, these labelled rows prefer no label.

    Each true label weighs the same. A plain mean would put the decision boundary inside the most common one.
    """
    offsets = np.mean([scores[label == code].mean(axis=0) for code in np.unique(label)], axis=0)
    return offsets - offsets.mean()


def average_over_twins(scores: Scores, twins: Codes) -> Scores:
    """Return each row's scores averaged over the rows with its number in `twins`, which counts from 0."""
    sums = np.column_stack([np.bincount(twins, column) for column in scores.T])
    return (sums / np.bincount(twins)[:, None])[twins]
