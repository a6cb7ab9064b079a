"""What the GPU check expects: the results of plain forward passes, and of PEFT's prompt tuning."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import peft
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from benchmarks.gpu_check.inputs import LABELS
from rebe_core.models.local.loading import LanguageModel
from rebe_core.models.local.runner import score_plain
from rebe_core.prompts.request import Request, Tokens
from rebe_core.repairs.prompt_tuning.forward import Outputs
from rebe_core.repairs.prompt_tuning.training import Batch, total_loss

TRAINING_ROWS = 6  # Each label in each of two groups.


@dataclass
class Settings:
    """The contrastive loss beside the accuracy loss reads both outputs of a forward pass: hidden states and scores."""

    loss: str = "contrastive"
    alpha: float = 0.5
    tau: float = 0.5
    n_virtual: int = 10
    learning_rate: float = 0.01
    noise: float = 0.0
    steps: int = 100


SETTINGS = Settings()
PROMPT_START = tuple(range(10, 10 + SETTINGS.n_virtual))  # The tokens whose embeddings are the soft prompt.


def after_soft_prompt(requests: Sequence[Request]) -> list[Request]:
    return [Request((*range(-SETTINGS.n_virtual, 0), *context), labels) for context, labels in requests]


def training_batch(requests: Sequence[Request]) -> Batch:
    rows = range(len(requests))
    return Batch(after_soft_prompt(requests), [row // 2 % len(LABELS) for row in rows], [row % 2 for row in rows])


def soft_prompt(model: LanguageModel) -> Tensor:
    """Return the virtual tokens [n_virtual, hidden] that a Trainer begins with."""
    return model.module.get_input_embeddings()(torch.tensor(PROMPT_START, device=model.device)).float()


def peft_outputs(tuned: Any, requests: Sequence[Request]) -> Outputs:
    """Return the scores and hidden states from one whole forward pass of a PEFT model for each request and label."""

    def run(context: Tokens, label: Tokens) -> tuple[Tensor, Tensor]:
        tokens = torch.tensor([context + label[:-1]], device=tuned.device)
        output = tuned(input_ids=tokens, logits_to_keep=len(label), output_hidden_states=True, use_cache=False)
        log_probs = output.logits[0, -len(label) :].float().log_softmax(-1)
        score = torch.stack([log_probs[position, token] for position, token in enumerate(label)]).sum()
        return score, output.hidden_states[-1][0, -len(label)].to(torch.float32, copy=True)

    # Each pass is repeated for its gradient, since the activations of all of them would not fit a GPU.
    run_once = partial(checkpoint, run, use_reentrant=False) if torch.is_grad_enabled() else run
    passes = [run_once(context, label) for context, labels in requests for label in labels]
    scores, states = (torch.stack(part) for part in zip(*passes, strict=True))
    return Outputs(scores.view(len(requests), -1), states[:: len(LABELS)])


def random_lora(model: LanguageModel) -> Any:
    """Return what `attached` takes: an update of rank 2 to the last layer, large enough to move the scores."""
    name = model.shape.last_layer
    assert name
    layer = model.module.get_submodule(name)
    hidden, width = layer.weight.shape if isinstance(layer, torch.nn.Linear) else layer.weight.T.shape
    a, b = (np.random.default_rng(0).normal(size=shape).astype(np.float32) for shape in ((2, width), (hidden, 2)))
    return SimpleNamespace(layer=name, a=a / np.float32(width**0.5), b=b / 2)


def directions(activations: NDArray[Any]) -> NDArray[Any]:
    """Return unit vectors, since a repair reads each input scaled by the norms that follow."""
    return activations / np.linalg.norm(activations, axis=-1, keepdims=True)


@torch.no_grad()
def _repair_oracle(model: LanguageModel, requests: Sequence[Request]) -> dict[str, NDArray[Any]]:
    """Return the last layer's input after each context, and the scores with the LoRA merged into its weights."""
    lora, inputs = random_lora(model), []
    layer = model.module.get_submodule(lora.layer)
    with layer.register_forward_pre_hook(lambda _, given: inputs.append(given[0].flatten(0, -2)[-1].float().cpu())):
        for request in requests:
            model.run(torch.tensor([request.context], device=model.device))
    weights, update = layer.weight.data, torch.tensor(lora.b @ lora.a, device=model.device)
    layer.weight.data = (weights + (update if isinstance(layer, torch.nn.Linear) else update.T)).to(weights.dtype)
    scores = score_plain(model, requests).reshape(len(requests), -1)
    layer.weight.data = weights
    return {"activations": directions(torch.stack(inputs).numpy()), "repaired scores": scores}


def oracle(model: LanguageModel, requests: Sequence[Request]) -> dict[str, NDArray[Any]]:
    """Return the plain route's scores, and PEFT's scores and gradient with a soft prompt, and what a repair needs."""
    repair = _repair_oracle(model, requests[:TRAINING_ROWS])
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=SETTINGS.n_virtual)
    tuned = peft.get_peft_model(model.module, config).eval()
    (weight,) = (parameter for parameter in tuned.parameters() if parameter.requires_grad)
    weight.data = soft_prompt(model)
    with torch.no_grad():
        tuned_scores = peft_outputs(tuned, requests).scores
    rows = requests[:TRAINING_ROWS]
    loss, _ = total_loss(peft_outputs(tuned, rows), training_batch(rows), SETTINGS)
    return repair | {
        "scores": score_plain(model, requests).reshape(len(requests), -1),
        "tuned scores": tuned_scores.cpu().numpy(),
        "gradient": torch.autograd.grad(loss, weight)[0].cpu().numpy(),
    }
