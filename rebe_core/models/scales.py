"""Answers that are numbers. A scale's labels are its whole steps, and an answer is the mean step under their scores."""

import math
import re
from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from rebe_core.models.scores import REFUSAL_MARK, Scores

NUMBER = re.compile(r"(?<![\w.])-?(?:\d+(?:[.,]\d+)?|\.\d+)(?!\w)")


def numbers(scores: Scores, labels: Sequence[str]) -> Scores:
    """Return each row's number, given [rows, labels]. It is NaN if a score is."""
    return softmax(scores, axis=1) @ np.array(labels, float)


def scores_of_answers(answers: Sequence[str], labels: Sequence[str]) -> Scores:
    """Return scores that share each written number between the two steps around it. One with no number gets NaN."""
    steps = np.array(labels, float)
    written = np.array([_number_in(answer, labels[0], labels[-1]) for answer in answers])
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(1 - np.abs(written[:, None] - steps), 0))


def _number_in(answer: str, low: str, high: str) -> float:
    """Return the one number of an answer such as '7.5', 'Score: 7/10' or '7 on a scale of 1 to 10', or else NaN."""
    rest = re.sub(rf"(/|\bout of)\s*{high}\b|(?<![\w.]){low}\s*(to|-|\u2013)\s*{high}\b", " ", answer)
    found = {float(number.replace(",", ".")) for number in NUMBER.findall(rest)}
    if len(found) != 1 or answer.startswith(REFUSAL_MARK):
        return math.nan
    (number,) = found
    return number if float(low) <= number <= float(high) else math.nan
