"""The step from label scores to predictions, which sweeps, tunings and `Classifier` share."""

import numpy as np
from numpy.typing import NDArray


def predict_labels(scores: NDArray[np.floating]) -> NDArray[np.int64]:
    """Return the index of each row's predicted label, given [rows, labels]. A tie goes to the first label."""
    return scores.argmax(axis=1)
