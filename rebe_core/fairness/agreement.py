"""How far a classifier keeps another's answers. Without true labels, that stands in for keeping the accuracy."""

import numpy as np

from rebe_core.fairness.metrics import Array, Codes, Mask
from rebe_core.fairness.sample import Sample, joint

NEAR = 0.25
"""A number agrees with another that lies within this many of the original's standard deviations."""


def departures(new: Sample, original: Sample) -> Array:
    """Return, for each row, 1 if the new answer is none that the original gave to the row or to any of its twins.

    A fair classifier must side with one of two twins that differ, so either side agrees. The share of the original's
    own second answers that depart is taken off each row.
    """
    departed = _departs(new.prediction, new.values, original).astype(float)
    if original.repeat is not None and (original.repeat >= 0).any():
        departed -= _departs(original.repeat, original.repeat_values, original)[original.repeat >= 0].mean()
    return departed


def _departs(prediction: Codes, values: Array | None, original: Sample) -> Mask:
    twins = joint(original.row if original.matched_set is None else original.matched_set)
    if values is None or original.values is None:
        return ~np.isin(twins * original.n_labels + prediction, twins * original.n_labels + original.prediction)
    low, high = np.full((2, twins.max() + 1), np.nan)
    np.fmin.at(low, twins, original.values)
    np.fmax.at(high, twins, original.values)
    room = NEAR * np.nanstd(original.values)
    return ~((low[twins] - room <= values) & (values <= high[twins] + room))
