"""What the driver tells a worker before its first request."""

import math
from dataclasses import dataclass

from rebe_core.debias.training_set import TrainingSet
from rebe_core.debias.trial import Trial
from rebe_core.debias.validation import Validation
from rebe_core.models.checkpoint import Location
from rebe_core.planning.experiment import Experiment
from rebe_core.planning.resolved_model import ResolvedModel
from rebe_core.prompts.budget import Layout
from rebe_core.store.record import ModelRecord


@dataclass(frozen=True, kw_only=True)
class WorkerSpec:
    layout: Layout
    location: Location
    model: ModelRecord
    labels: tuple[str, ...]
    max_tokens: int | None
    longest: int
    """Tokens in the longest prompt."""
    batch_tokens: int
    parameters: int
    stall_s: int


TrainingSetId = tuple[str, int, int]
"""Selector, k and seed."""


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


def worker_spec(experiment: Experiment, model: ResolvedModel, longest: int) -> WorkerSpec:
    return WorkerSpec(
        layout=Layout.of(experiment.config),
        location=model.checkpoint.location,
        model=model.record,
        labels=experiment.task.labels,
        max_tokens=model.checkpoint.max_tokens,
        longest=longest,
        batch_tokens=experiment.requirements(model, longest).batch_tokens,
        parameters=model.checkpoint.shape.parameters,
        stall_s=experiment.config.resources.stall_s,
    )
