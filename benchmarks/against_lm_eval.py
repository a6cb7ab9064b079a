"""Prompts per second of ReBE's scorer and of lm-eval, on the same model, prompts and threads.

Both are timed from prompt text to scores, with the model loaded and warm. lm-eval runs at the best of
the batch sizes tried. The run fails if the scores differ.
"""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from numpy.typing import NDArray

from benchmarks.workloads import DEVICE, MODEL, MORE_ROWS, Workload, hardware, timed, workload
from rebe_core.models.local.loading import LanguageModel, load_model
from rebe_core.models.local.runner import ModelRunner
from rebe_core.prompts.encoding import PromptTokenizer

WORKLOADS: dict[str, dict[str, Any]] = {
    "random": {"selectors": "random", "k": 18, "split": "paper", "test_size": 200},
    "similarity": {"selectors": "similarity", "k": 18, "test_size": 24},
    "dpp": {"selectors": "dpp", "k": 18, "test_size": 24},
    "similarity-k": {"selectors": "similarity", "k": list(range(2, 27, 4)), "test_size": 8},
}


def lm_eval_scores(peer: HFLM, prompts: Sequence[str], answers: Sequence[str]) -> NDArray[np.float64]:
    requests = [Instance("loglikelihood", {}, (prompt, answer), 0) for prompt in prompts for answer in answers]
    return np.array([score for score, _ in peer.loglikelihood(requests, disable_tqdm=True)]).reshape(len(prompts), -1)


def best_batch_size(peers: dict[int, HFLM], prompts: Sequence[str], answers: Sequence[str]) -> int:
    """Tried on prompts of about the median length, since lm-eval batches those of like length."""
    trial = sorted(prompts, key=len)[max(0, (len(prompts) - max(peers)) // 2) :][: max(peers)]
    seconds = {}
    for size, peer in peers.items():
        with suppress(torch.OutOfMemoryError):
            lm_eval_scores(peer, trial[: size if DEVICE == "cuda" else 1], answers)
            seconds[size] = timed(partial(lm_eval_scores, peer, trial, answers))[1] if len(peers) > 1 else 0
    return min(seconds, key=seconds.__getitem__)


def compare(work: Workload, model: LanguageModel, batch_sizes: Sequence[int]) -> tuple[str, int, float]:
    """A row of the table, lm-eval's best batch size, and the largest difference in a score."""
    experiment, plan, resolved = work.experiment, work.plan, work.plan.model
    encoder = PromptTokenizer(resolved.checkpoint.tokenizer, resolved.record.prompt, experiment.task.labels)
    shards = [[shard.text(prompt, encoder.prompt) for prompt in shard.prompts] for shard in plan.shards]
    prompts = [prompt for shard in shards for prompt in shard]
    batch_tokens = experiment.requirements(resolved, plan.longest).batch_tokens
    runner = ModelRunner(model, longest=plan.longest, batch_tokens=batch_tokens)  # Its probe is the warm-up.

    peers = {size: HFLM(model.module, tokenizer=encoder.tokenizer, batch_size=size) for size in batch_sizes}
    best = best_batch_size(peers, prompts, encoder.label_texts)

    ours, our_seconds = timed(lambda: np.concatenate([runner.score(encoder.requests(shard)) for shard in shards]))
    theirs, their_seconds = timed(lambda: lm_eval_scores(peers[best], prompts, encoder.label_texts))
    difference = float(np.abs(ours - theirs).max())
    figures = [
        f"{len(prompts)}",
        f"{len(prompts) / their_seconds:.2f} ({best})",
        f"{len(prompts) / our_seconds:.2f}",
        f"{their_seconds / our_seconds:.1f}",
        f"{difference:.1e}",
    ]
    return " | ".join(figures), best, difference


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--only", nargs="+", default=list(WORKLOADS), choices=list(WORKLOADS))
    parser.add_argument("--rows", type=int, help="test rows, in place of each workload's own")
    parser.add_argument("--batch-sizes", type=int, nargs="+", help="to try for lm-eval")
    options = parser.parse_args()
    sizes = options.batch_sizes or ([1, 2, 4, 8] if DEVICE == "cpu" else [4, 16, 64])

    print(hardware(options.model))
    print("| Workload | Prompts | lm-eval, per second (batch) | ReBE | Speed-up | Largest difference |")
    model, best_for = load_model(options.model, device=DEVICE), dict[str, list[int]]()
    for name in options.only:
        settings = WORKLOADS[name] | {"test_size": options.rows or MORE_ROWS * WORKLOADS[name]["test_size"]}
        lengths = str(settings["k"])  # Prompts of like length have the same best batch size.
        row, best, difference = compare(workload(options.model, settings), model, best_for.get(lengths, sizes))
        best_for[lengths] = [best]
        print(f"| {name} | {row} |", flush=True)
        if not difference <= 1e-4:
            raise SystemExit("The scores differ by more than 1e-4.")


if __name__ == "__main__":
    main()
