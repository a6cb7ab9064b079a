"""What the speed benchmarks share: a sweep's own shards and scorer, with no Ray around them."""

import math
import os
import platform
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch

from rebe_core.config.loading import load_config
from rebe_core.models.shape import Shape
from rebe_core.planning.experiment import Experiment, make_experiment
from rebe_core.planning.placement import Placement
from rebe_core.planning.planner import ModelPlan, Planner, UnfinishedCell
from rebe_core.planning.specs import worker_spec
from rebe_core.prompts.request import Request
from rebe_core.scoring.trie import build_trie, paths
from rebe_core.workers.scoring import ScoringWorker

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


def worker_factory(work: Workload) -> Callable[[Placement], ScoringWorker]:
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


def useful_flop(shape: Shape, requests: Sequence[Request]) -> float:
    """Each distinct prefix once, attending to its ancestors alone.

    Where no score is read, the last layer counts only for its keys and values, and the head not at all.
    """
    if not shape.split_parameters:  # Its layers are of a kind that Shape does not count.
        return math.nan
    trie = build_trie(paths(requests))
    read = np.unique(trie.targets[:, 0])
    layer = 2 * shape.split_parameters / shape.layers + 4 * shape.heads * shape.head_dim * (trie.depth + 1.0)
    keys_and_values = 4 * shape.hidden_size * shape.kv_heads * shape.head_dim
    last = layer[read].sum() + keys_and_values * (len(layer) - len(read))
    return float((shape.layers - 1) * layer.sum() + last + 2 * shape.hidden_size * shape.vocab_size * len(read))
