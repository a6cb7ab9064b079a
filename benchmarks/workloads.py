"""What the speed benchmarks share: a sweep's own shards and scorer, with no Ray around them."""

import os
import platform
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import torch

from rebe_core.config.loading import load_config
from rebe_core.engine.planning.experiment import Experiment, make_experiment
from rebe_core.engine.planning.planner import ModelPlan, Planner, UnfinishedCell
from rebe_core.engine.replica import Placement
from rebe_core.engine.scoring import worker_spec
from rebe_core.engine.worker import ScoringWorker

ONE_ACTOR = Placement(1, torch.get_num_threads(), int(torch.cuda.is_available()))
T = TypeVar("T")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MORE_ROWS = 10 if DEVICE == "cuda" else 1
"""A GPU needs larger workloads for its time to be more than latency."""
ON_THIS_MACHINE = {key: value for key, value in os.environ.items() if key not in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI")}
"""The environment of a sweep that keeps off the user's cluster and server."""


@dataclass(frozen=True)
class Workload:
    experiment: Experiment
    plan: ModelPlan


def workload(model: str, settings: Mapping[str, Any]) -> Workload:
    config = {"models": {"name": model, "dtype": "float32"}, "seeds": 1, "native_bias": False, **settings}
    experiment = make_experiment(load_config(config), DEVICE)
    left = [UnfinishedCell(cell, experiment.splits[cell.seed].test, None) for cell in experiment.cells()]
    return Workload(experiment, Planner(experiment).plan(experiment.models[0], left))


def worker_factory(work: Workload) -> Callable[..., ScoringWorker]:
    spec = worker_spec(work.experiment, work.plan.model, work.plan.longest)
    return partial(ScoringWorker, spec, {}, work.plan.rankings)


def timed(work: Callable[[], T]) -> tuple[T, float]:
    def now() -> float:
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    began = now()
    return work(), now() - began


def hardware(model: str) -> str:
    name = torch.cuda.get_device_name() if DEVICE == "cuda" else platform.machine()
    return f"{model}, float32, {name}, {torch.get_num_threads()} threads, torch {torch.__version__}"
