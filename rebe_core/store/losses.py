"""What a training step reports. Training must run without pydantic, and reading trials without torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Losses:
    total: float
    accuracy: float
    bias: float
    skipped_anchors: int
