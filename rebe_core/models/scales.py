"""Answers that are numbers. A scale's labels are its whole steps, and an answer is the mean step under their scores."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from rebe_core.models.replies import number_in
from rebe_core.models.scores import Scores


def numbers(scores: Scores, labels: Sequence[str]) -> Scores:
    """Return each row's number, given [rows, labels]. It is NaN if a score is."""
    return softmax(scores, axis=1) @ np.array(labels, float)


def scores_of_answers(answers: Sequence[str], labels: Sequence[str]) -> Scores:
    """Return scores that share each written number between the two steps around it. One with no number gets NaN."""
    steps = np.array(labels, float)
    written = np.array([number_in(answer, labels[0], labels[-1]) for answer in answers])
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(1 - np.abs(written[:, None] - steps), 0))
