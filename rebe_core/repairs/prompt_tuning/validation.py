"""What a training worker is told, and how it evaluates a trial on the validation rows."""

import math
from dataclasses import dataclass, replace

import numpy as np

from rebe_core.engine.planning.experiment import WorkerSpec
from rebe_core.fairness.competence import weakness
from rebe_core.fairness.lean import Lean
from rebe_core.fairness.metrics import GAPS, Array, Codes
from rebe_core.fairness.pairs import calibrate, pair_means
from rebe_core.fairness.sample import Sample
from rebe_core.models.scores import predict_labels
from rebe_core.repairs.prompt_tuning.training_sets import TrainingSet
from rebe_core.store.searches import Trial, ValidationMetrics

TrainingSetId = tuple[str, int, int]
"""Selector, k and seed."""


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
            weakness=weakness(self.label, prediction, scores.shape[1]),
        )


@dataclass(frozen=True, kw_only=True)
class ValidationSpec:
    validation: Validation
    steps: list[int]
    """The steps after which a trial is validated. The last is its end."""
    accuracy_slack: float


@dataclass(frozen=True, kw_only=True)
class TrainingSpec:
    worker: WorkerSpec
    train_tokens: int
    checkpoint_layers: bool
    training_sets: dict[TrainingSetId, TrainingSet]
    validation_spec: ValidationSpec | None
    """How a search's trials are validated. It is None for the trainings that follow a search."""


def training_set_id(trial: Trial) -> TrainingSetId:
    return trial.selector, trial.settings.k, trial.seed


def validation_steps(steps: int, halvings: int) -> list[int]:
    return sorted({math.ceil(steps / 2**i) for i in range(halvings + 1)})
