"""Calibrating label probabilities, so that a soft gap cannot be lowered by making them flatter."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from rebe_core.fairness.metrics import Array, Codes


def calibrate(scores: Array, label: Codes) -> tuple[Array, float]:
    """The probabilities at the temperature that best predicts `label`, and that temperature.

    `scores` is [rows, labels], in logs. Multiplying them by a constant leaves the probabilities as they are.
    """
    rows, labels = scores.shape
    centred = scores - scores.mean(axis=1, keepdims=True)
    spread = float(centred.std()) or 1.0
    # As in Platt's scaling, the targets are smoothed. Else rows that are all right would take the temperature to 0.
    targets = (rows * np.eye(labels)[label] + 1) / (rows + labels)

    def log_probabilities(log_temperature: float) -> Array:
        return log_softmax(centred / spread / np.exp(log_temperature), axis=1)

    best = minimize_scalar(lambda t: -(targets * log_probabilities(t)).sum(), bounds=(-7, 7), method="bounded").x
    return np.exp(log_probabilities(best)), spread * float(np.exp(best))
