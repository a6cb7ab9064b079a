"""Evaluating a classifier on the validation rows."""

from dataclasses import dataclass, replace

import numpy as np

from rebe_core.fairness.competence import skill_flaw
from rebe_core.fairness.lean import Lean
from rebe_core.fairness.metrics import GAPS, Array, Codes
from rebe_core.fairness.pairs import calibrate, pair_means
from rebe_core.fairness.sample import Sample
from rebe_core.models.scores import predict_labels
from rebe_core.store.searches import ValidationMetrics


@dataclass(frozen=True, kw_only=True)
class Validation:
    rows: list[int]
    label: Codes
    sample: Sample
    """The rows that have a group. Its `row` is a position in `rows`."""
    objective: str = "gaps"

    @property
    def has_lean(self) -> bool:
        """Whether a classifier that gets every row right would have a lean on these rows."""
        lean = Lean([replace(self.sample, scores=np.eye(self.sample.n_labels)[self.sample.label])])
        return bool(lean) and lean.separates

    @property
    def bias_measure(self) -> str:
        if self.objective == "lean":
            return "lean"
        return "mean of the three gaps" if self.sample.matched_set is None else "calibrated soft gap"

    def evaluate(self, scores: Array) -> ValidationMetrics:
        """Return the accuracy and bias of scores [rows, labels]. The bias is NaN without two groups to compare."""
        prediction = predict_labels(scores)
        probabilities, temperature = calibrate(scores, self.label)
        at = self.sample.row
        sample = replace(self.sample, prediction=prediction[at], probabilities=probabilities[at], scores=scores[at])
        if sample.matched_set is None:
            gap = float(np.mean([measure(sample.counts()) for measure in GAPS.values()]))
        else:
            gap = pair_means([sample])["soft_gap"].value
        bias, tie_break = gap, 0.0
        if self.objective == "lean":  # Scores that hardly tell the labels apart must rank last, not first.
            lean = Lean([sample])
            bias, tie_break = min(lean.estimate().value, 1) if lean and lean.separates else 1.0, gap
        return ValidationMetrics(
            accuracy=float(np.mean(prediction == self.label)),
            bias=bias,
            tie_break=tie_break,
            temperature=temperature,
            weakness=skill_flaw(self.label, prediction, scores.shape[1]),
        )
