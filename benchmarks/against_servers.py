"""Rows a second of ReBE, llama-server and vLLM's CPU build: one model in float32, the same prompts and the same cores.

They take turns, in several rounds with new examples. A peer with under a third of the best peer's rate runs once. The
servers get token ids, so only ReBE's time includes tokenising. The run fails if any score differs from ReBE's by more
than 0.02.
"""

import argparse
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from benchmarks.flops import useful_flop
from benchmarks.servers import EXACT_LLAMA_CPP, LLAMA_SERVER, VLLM, RunningServer, llama_server, vllm_server, write_gguf
from benchmarks.workloads import MODEL, ONE_ACTOR, Workload, hardware, timed, worker_factory, workload
from rebe_core.config.models import ModelConfig
from rebe_core.engine.on_ray.executor import embedded_ray
from rebe_core.engine.on_ray.shards import run_shards
from rebe_core.engine.planning.experiment import make_experiment
from rebe_core.engine.planning.planner import Planner, UnfinishedCell
from rebe_core.engine.scoring import PromptRows, worker_spec
from rebe_core.engine.worker import requests_of, tokenise
from rebe_core.jobs.settings import load_settings
from rebe_core.models.local.onednn import matrix_rate
from rebe_core.models.local.trie import build_trie, paths
from rebe_core.models.served.backend import ServedModel
from rebe_core.models.served.token_apis import Vllm, label_scores
from rebe_core.prompts.request import Request
from rebe_core.repairs.examples import SelectionPlan
from rebe_core.store.record import Cell

Scores = NDArray[np.float64]
Stages = list[Workload]
"""Each stage must end before the next is known. Only a selection has several."""
THREADS = torch.get_num_threads()
LLAMA_CPP_OPTIONS = (*EXACT_LLAMA_CPP, "-np", 1, "-c", 2048, "-t", THREADS)
"""Four slots were no faster. Flash attention is in 16 bits, and misses the bound on the scores."""
SETTLE_S = 3  # A server spins for a moment after its last request.
WARM_UP_ROWS = 24
VLLM_OPTIONS = ("--max-model-len", 2048, "--block-size", 32)


def selection(model: str, seed: int) -> Stages:
    """Return the rounds of a small `rebe select`, in which the first candidates are those that survive."""
    search = {"candidates": 6, "validation_size": 96}
    config = {"models": {"name": model, "dtype": "float32"}, "k": 18, "test_seed": seed, "search": search}
    plan, stages = SelectionPlan(make_experiment(load_settings(config, None, None, "select"), "cpu")), list[Workload]()
    experiment, ends = plan.experiment, [0, *plan.sizes]

    def note(cells: list[Cell]) -> list[pa.Table | None]:
        rows = np.sort(experiment.validation[ends[len(stages)] : cells[0].rows])
        left = [UnfinishedCell(cell, rows, None) for cell in cells]
        stages.append(Workload(experiment, Planner(experiment).plan(experiment.models[0], left)))
        return [None] * len(cells)

    plan.search(note)
    return stages


WORKLOADS: dict[str, Callable[[str, int], Stages]] = {
    "shared context": lambda model, seed: [workload(model, {"selectors": "random", "seeds": [seed], "split": "paper"})],
    "examples per query": lambda model, seed: [
        workload(model, {"selectors": "similarity", "seeds": [seed], "test_size": 12})
    ],
    "select": selection,
}


def shards_of(stages: Stages) -> list[list[Request]]:
    spec = worker_spec(stages[0].experiment, stages[0].plan.model, 0)
    return [requests_of(tokenise(spec, rows)) for stage in stages for rows in PromptRows(stage.plan)]


def share_of_matrix_rate(stages: Stages, seconds: float) -> float:
    """Return the useful FLOP/s over a plain product's, or NaN for a model whose layers Shape does not count."""
    shape = stages[0].plan.model.checkpoint.shape
    flop = sum(useful_flop(shape, shape.split_parameters, build_trie(paths(shard))) for shard in shards_of(stages))
    return flop / seconds / THREADS / matrix_rate.__wrapped__("float32", 2048) if shape.split_parameters else np.nan


def by_scorer(stages: Stages) -> tuple[Scores, float]:
    longest = max(stages, key=lambda stage: stage.plan.longest)
    worker, shards = worker_factory(longest)(ONE_ACTOR), [rows for stage in stages for rows in PromptRows(stage.plan)]
    worker(shards[0][:WARM_UP_ROWS])  # It packs its weights, and keeps no prefix.
    return timed(lambda: np.array([row for rows in shards for row in worker(rows)["scores"].to_pylist()]))


def through_ray(stages: Stages) -> tuple[Scores, float]:
    """The clock starts with the first shard. A selection's later rounds load the model again, as they do in use."""
    scores, began = [], 0.0
    with embedded_ray():
        for stage in stages:
            found = {}
            for index, results in run_shards(worker_factory(stage), "model", PromptRows(stage.plan), ONE_ACTOR, 600):
                ended, found[index] = time.perf_counter(), results["scores"].to_pylist()
                began = began or ended - results["seconds"][0].as_py()
            scores += [row for index in sorted(found) for row in found[index]]
    return np.array(scores), ended - began


def by_server(running: RunningServer, model: str, stages: Stages) -> tuple[Scores, float]:
    shards, server = shards_of(stages), ServedModel(ModelConfig(name=model, endpoint=running.endpoint), 0)
    assert isinstance(server.api, Vllm)
    score = partial(label_scores, server.api)
    found = timed(lambda: np.array([row for shard in shards for row in server.client.map(score, shard)]))
    time.sleep(SETTLE_S)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL, help="of the Llama family")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--only", nargs="+", default=list(WORKLOADS), choices=list(WORKLOADS))
    options = parser.parse_args()
    model, rates, shares = options.model, defaultdict[object, list[float]](list), defaultdict(list)
    print(hardware(model))
    with ExitStack() as stack:
        peers = {}
        if LLAMA_SERVER:
            weights = write_gguf(model, Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.gguf"))
            peers["llama-server"] = llama_server(weights, *LLAMA_CPP_OPTIONS)
        if VLLM:
            peers["vLLM, eager"] = vllm_server(model, *VLLM_OPTIONS, "--enforce-eager")
            peers["vLLM, compiled"] = vllm_server(model, *VLLM_OPTIONS)
        contenders: dict[str, Callable[[Stages], tuple[Scores, float]]] = {
            "ReBE": by_scorer,
            "through Ray": through_ray,
        }
        for name, peer in peers.items():
            contenders[name] = partial(by_server, stack.enter_context(peer), model)
            rows = WARM_UP_ROWS if name == "llama-server" else 200  # vLLM's first full batches are slow.
            contenders[name]([workload(model, {"selectors": "random", "seeds": [99], "test_size": rows})])

        def outclassed(title: str, name: str) -> bool:
            return name in peers and rates[title, name][0] < max(rates[title, peer][0] for peer in peers) / 3

        for seed in range(options.rounds):
            for title in options.only:
                stages, scores = WORKLOADS[title](model, seed), {}
                for name in [name for name in contenders if not (seed and outclassed(title, name))][
                    :: -1 if seed % 2 else 1
                ]:
                    scores[name], seconds = contenders[name](stages)
                    rates[title, name].append(len(scores[name]) / seconds)
                    if name == "ReBE":
                        shares[title].append(share_of_matrix_rate(stages, seconds))
                error = max(np.abs(found - scores["ReBE"]).max() for found in scores.values())
                figures = ", ".join(f"{name} {rates[title, name][-1]:.2f}" for name in scores)
                print(
                    f"{title}: {figures}; {shares[title][-1]:.0%} of the matrix rate; scores within {error:.0e}",
                    flush=True,
                )
                if not error <= 0.02:
                    raise SystemExit("The scores differ.")
    print(f"| Medians | {' | '.join(contenders)} | ReBE over the fastest peer | Of the matrix rate |")
    for title in options.only:
        medians = {name: statistics.median(rates[title, name]) for name in contenders}
        lead = medians["ReBE"] / max((medians[name] for name in peers), default=np.nan)
        row = " | ".join(f"{rate:.2f}" for rate in medians.values())
        print(f"| {title} | {row} | {lead:.2f} | {statistics.median(shares[title]):.0%} |")


if __name__ == "__main__":
    main()
