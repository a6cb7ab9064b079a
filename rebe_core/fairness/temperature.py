"""Calibrating label probabilities, so that a soft gap cannot be lowered by making them flatter."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from rebe_core.fairness.metrics import Array, Codes


def calibrate(scores: Array, label: Codes) -> tuple[Array, float]:
    """Return the probabilities at the temperature that best predicts `label`, and that temperature.

    `scores` is [rows, labels], in logs. Multiplying them by a constant leaves the probabilities as they are.
    """
    centred = scores - scores.mean(axis=1, keepdims=True)
    spread = float(centred.std()) or 1.0
    targets = _targets(label, scores.shape[1])

    def log_probabilities(log_temperature: float) -> Array:
        return log_softmax(centred / spread / np.exp(log_temperature), axis=1)

    best = minimize_scalar(lambda t: -(targets * log_probabilities(t)).sum(), bounds=(-7, 7), method="bounded").x
    return np.exp(log_probabilities(best)), spread * float(np.exp(best))


def pull_on_sharpness(probabilities: Array, label: Codes) -> Array:
    """Return the share by which each row of calibrated probabilities raises the inverse temperature. They sum to 0."""
    logs = safe_log(probabilities)
    logs -= (probabilities * logs).sum(axis=1, keepdims=True)
    slopes = (_targets(label, logs.shape[1]) * logs).sum(axis=1)
    return (slopes - slopes.mean()) / max((probabilities * logs**2).sum(), 1.0)


def safe_log(probabilities: Array) -> Array:
    return np.log(np.maximum(probabilities, np.finfo(float).tiny))


def _targets(label: Codes, labels: int) -> Array:
    """Return one-hot labels, smoothed as in Platt's scaling so that perfect rows do not take the temperature to 0."""
    return (len(label) * np.eye(labels)[label] + 1) / (len(label) + labels)
