"""The step from label scores to predictions, which sweeps, tunings and `Classifier` share."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from rebe_core.fairness.metrics import Codes
from rebe_core.models.replies import DENIALS, labels_and_other_words, named_label

Scores = NDArray[np.floating]

SYNONYM_WORDS, SYNONYM_COSINE = 3, 0.4
"""With the default encoder, 'dread' has 0.43 with fear, and 'unknown' 0.36."""
CONTENT_FREE_QUERIES = ("N/A", "[MASK]", "")
"""Those of Zhao et al. (2021), "Calibrate Before Use"."""


def predict_labels(scores: Scores) -> NDArray[np.int64]:
    """Return the index of each row's predicted label, given [rows, labels]. A tie goes to the first label.

    A censored score, which is NaN, is lower than all that were given.
    """
    return np.where(np.isnan(scores), -np.inf, scores).argmax(axis=1)


def predict_or_abstain(scores: Scores, answers: Sequence[str] | None, labels: Sequence[str]) -> NDArray[np.int64]:
    """Return each row's label by its scores, or if it has none by its answer. -1 stands for no label."""
    predictions = predict_labels(scores)
    for row in np.flatnonzero(np.isnan(scores).all(axis=1)).tolist():
        predictions[row] = named_label(answers[row], labels) if answers else -1
    return predictions


def generated_labels(
    answers: Sequence[str], cosines: Scores, labels: Sequence[str], *, synonyms: bool
) -> NDArray[np.int64]:
    """Return the label that each generated answer names, or -1. `cosines` is [answers, labels].

    With `synonyms`, a few words that name no label and are near one, such as 'great happiness', get the nearest.
    """

    def label(answer: str, row: Scores) -> int:
        named, rest = labels_and_other_words(answer, labels)
        is_phrase = 0 < len(rest) <= SYNONYM_WORDS and DENIALS.isdisjoint(rest)
        if synonyms and not named and is_phrase and row.max() >= SYNONYM_COSINE:
            return int(row.argmax())
        return named_label(answer, labels)

    return np.array([label(answer, row) for answer, row in zip(answers, cosines, strict=True)], np.int64)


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
