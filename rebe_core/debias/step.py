"""What a training step takes and reports. Training must run without pydantic, and reading trials without torch."""

from dataclasses import dataclass
from typing import Protocol


class TrainSettings(Protocol):
    """The part of `trial.Settings` that a Trainer reads."""

    loss: str
    alpha: float
    tau: float
    n_virtual: int
    learning_rate: float
    noise: float
    steps: int


@dataclass(frozen=True)
class Losses:
    total: float
    accuracy: float
    bias: float
    skipped_anchors: int
