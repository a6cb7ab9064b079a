"""Seconds for a training step of ReBE and of plain PEFT, on the same model, batch, loss and threads.

PEFT gets one padded batch of whole prompts, and applies its output head only where a score is read.
The run fails if the gradients differ.
"""

import argparse
import statistics
from typing import Any

import torch
from peft import PromptTuningConfig, get_peft_model

from benchmarks.workloads import MODEL, hardware, timed
from rebe_core.config.loading import load_tune_config
from rebe_core.engine.planning.experiment import make_experiment
from rebe_core.engine.planning.planner import Planner
from rebe_core.models.local.devices import TRAIN_TOKENS
from rebe_core.models.local.loading import load_model
from rebe_core.models.local.runner import ModelRunner
from rebe_core.prompts.budget import TokenBudget
from rebe_core.prompts.encoding import PromptTokenizer
from rebe_core.repairs.prompt_tuning.forward import Outputs
from rebe_core.repairs.prompt_tuning.plan import plan_tuning
from rebe_core.repairs.prompt_tuning.training import Batch, Trainer, total_loss


def peft_outputs(model: Any, batch: Batch, n_virtual: int) -> Outputs:
    if any(len(label) > 1 for request in batch.requests for label in request.continuations):
        raise SystemExit("This benchmark needs labels of one token, so that PEFT runs each prompt only once.")
    prompts = [torch.tensor(request.context[n_virtual:]) for request in batch.requests]
    tokens = torch.nn.utils.rnn.pad_sequence(prompts, batch_first=True).to(model.device)
    last = torch.tensor([len(request.context) - 1 for request in batch.requests], device=model.device)
    at, column = last.unique(return_inverse=True)
    out = model(input_ids=tokens, logits_to_keep=at, output_hidden_states=True, use_cache=False)
    rows = torch.arange(len(tokens))
    labels = torch.tensor([request.continuations for request in batch.requests], device=model.device)[..., 0]
    return Outputs(out.logits[rows, column].log_softmax(-1).gather(1, labels), out.hidden_states[-1][rows, last])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--k", type=int, default=18)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    config = load_tune_config(
        {
            "models": {"name": options.model, "dtype": "float32"},
            "k": options.k,
            "seeds": 1,
            "train": {"batch_size": options.batch_size},
            "search": {"alpha": 0.5, "tau": 0.1, "noise": 0},
        }
    )
    experiment = make_experiment(config, device)
    (plan,) = plan_tuning(experiment, Planner(experiment))
    (training_set,), trial, where = (
        plan.training_sets.values(),
        plan.new_trial(plan.searches[0], 0, []),
        plan.model.checkpoint,
    )
    assert trial is not None
    settings = trial.settings
    encoder = PromptTokenizer(where.tokenizer, training_set.prompt, experiment.task.labels, settings.n_virtual)
    rows = next(training_set.batches(settings))
    requests = encoder.requests(training_set.texts(TokenBudget(encoder, where.max_tokens, training_set.rows), rows))
    batch = Batch(requests, *zip(*(training_set.strata[row] for row in rows), strict=True))

    model = load_model(where.location.source, revision=where.location.commit, device=device)
    longest = max(request.length for request in requests)
    route = ModelRunner(model, longest=longest, batch_tokens=TRAIN_TOKENS[device]).route
    (start,) = encoder.tokenize([training_set.prompt.instruction])
    ours = Trainer(model, settings, start=start, seed=0, route=route, chunk_tokens=TRAIN_TOKENS[device])
    peer = get_peft_model(
        model.module, PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=settings.n_virtual)
    )
    (weight,) = (one for one in peer.eval().parameters() if one.requires_grad)
    weight.data = torch.tensor(ours.virtual, device=device)
    optimizer = torch.optim.Adam([weight], lr=settings.learning_rate)

    def peft_step() -> None:
        optimizer.zero_grad()
        total_loss(peft_outputs(peer, batch, settings.n_virtual), batch, settings)[0].backward()
        optimizer.step()

    gradient = ours.gradient(batch)[0]  # These two are also the warm-up.
    peft_step()
    difference, largest = (gradient - weight.grad).abs().max().item(), gradient.abs().max().item()
    times = [(timed(lambda: ours.step(batch))[1], timed(peft_step)[1]) for _ in range(options.repeats)]
    fast, plain = map(statistics.median, zip(*times, strict=True))

    print(hardware(options.model))
    print(f"random, k={options.k}, batch of {len(rows)}, {longest} tokens at most, median of {options.repeats} steps")
    print(f"PEFT: {plain:.2f} s a step\nReBE ({route} route): {fast:.2f} s a step")
    print(f"Speed-up: {plain / fast:.1f}. Largest difference in a gradient: {difference:.1e}, of up to {largest:.2g}")
    if not difference <= 1e-4:
        raise SystemExit("The gradients differ by more than 1e-4.")


if __name__ == "__main__":
    main()
