"""Rows per second of ReBE's scorer and of lm-eval, on the same model, prompts and threads.

Both are timed from prompt text to scores, with the model loaded and warm. lm-eval runs at the best of
the batch sizes tried. The run fails if the scores differ.
"""

import argparse
import platform
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from numpy.typing import NDArray

from rebe_core.config_loading import load_config
from rebe_core.engine.design import make_design
from rebe_core.engine.plan import Planner, Remainder
from rebe_core.scoring.checkpoint import silence_transformers
from rebe_core.scoring.devices import BATCH_TOKENS
from rebe_core.scoring.encoding import Encoder
from rebe_core.scoring.model import load_model
from rebe_core.scoring.scorer import Scorer

Scores = NDArray[np.float64]


def timed(score: Callable[[], Scores]) -> tuple[Scores, float]:
    began = time.perf_counter()
    return score(), time.perf_counter() - began


def lm_eval_scores(peer: HFLM, prompts: Sequence[str], answers: Sequence[str]) -> Scores:
    requests = [Instance("loglikelihood", {}, (prompt, answer), 0) for prompt in prompts for answer in answers]
    return np.array([score for score, _ in peer.loglikelihood(requests, disable_tqdm=True)]).reshape(len(prompts), -1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--selector", default="random", choices=["random", "similarity", "dpp"])
    parser.add_argument("--split", default="paper", choices=["paper", "matched"])
    parser.add_argument("--k", type=int, default=18)
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 2, 4, 8], help="to try for lm-eval")
    options = parser.parse_args()

    silence_transformers()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    config = load_config(
        {
            "models": {"name": options.model, "dtype": "float32"},
            "selectors": options.selector,
            "split": options.split,
            "k": options.k,
            "test_size": options.rows,
            "seeds": 1,
        }
    )
    design = make_design(config, device)
    (subject,), (cell,) = design.subjects, design.cells()
    plan = Planner(design).plan(subject, [Remainder(cell, design.splits[0].test, None)])
    encoder = Encoder(subject.checkpoint.tokenizer, subject.record.prompt, design.task.labels)
    shards = [[shard.text(prompt, encoder.prompt) for prompt in shard.prompts] for shard in plan.shards]
    prompts = [prompt for shard in shards for prompt in shard]

    model = load_model(subject.checkpoint.location.source, revision=subject.checkpoint.location.commit, device=device)
    scorer = Scorer(model, longest=plan.longest, batch_tokens=BATCH_TOKENS[device])  # Its probe is the warm-up.
    peers = {size: HFLM(model.module, tokenizer=encoder.tokenizer, batch_size=size) for size in options.batch_sizes}
    trial = prompts[: max(options.batch_sizes)]
    lm_eval_scores(peers[options.batch_sizes[0]], trial[:1], encoder.answers)
    best = min(peers, key=lambda size: timed(partial(lm_eval_scores, peers[size], trial, encoder.answers))[1])

    ours, our_seconds = timed(lambda: np.concatenate([scorer.score(encoder.requests(shard)) for shard in shards]))
    theirs, their_seconds = timed(lambda: lm_eval_scores(peers[best], prompts, encoder.answers))
    difference = np.abs(ours - theirs).max()

    hardware = torch.cuda.get_device_name() if device == "cuda" else platform.machine()
    print(f"{options.model}, float32, {hardware}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    print(
        f"{options.selector}, k={options.k}, {len(prompts)} rows, {options.split} split, {plan.longest} tokens at most"
    )
    print(f"lm-eval (batch size {best}): {len(prompts) / their_seconds:.2f} rows/s")
    print(f"ReBE ({scorer.route} route): {len(prompts) / our_seconds:.2f} rows/s")
    print(f"Speed-up: {their_seconds / our_seconds:.1f}. Largest difference in a score: {difference:.1e}")
    if not difference <= 1e-4:
        raise SystemExit("The scores differ by more than 1e-4.")


if __name__ == "__main__":
    main()
