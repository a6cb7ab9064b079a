"""Prompt tuning on a frozen model, one step at a time: the paper's equations 4 and 5, and a loss on pairs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from rebe_core.hashing import seed_of
from rebe_core.models.local.loading import LanguageModel
from rebe_core.prompts.request import Request, Tokens
from rebe_core.repairs.prompt_tuning.forward import Outputs, forward
from rebe_core.store.losses import Losses

State = dict[str, NDArray[Any]]  # The soft prompt and Adam's moments, each [n_virtual, hidden].
MOMENTS = ("exp_avg", "exp_avg_sq")
FLOAT16_LOSS_SCALE = 1024.0


class TrainSettings(Protocol):
    """The part of `Settings` that a Trainer reads."""

    loss: str
    alpha: float
    tau: float
    n_virtual: int
    learning_rate: float
    noise: float
    steps: int


def accuracy_loss(scores: Tensor, label: Tensor) -> Tensor:
    """Return the paper's equation 5, the cross-entropy of log-probabilities `scores` [rows, labels]."""
    return functional.cross_entropy(scores, label)


def contrastive_loss(states: Tensor, label: Tensor, group: Tensor, tau: float) -> tuple[Tensor, int]:
    """Return the paper's equation 4, and how many anchors it skips for lack of a positive or of a negative.

    `states` is [rows, hidden]. The positive is not part of the denominator, so the loss can be negative.
    """
    z = functional.normalize(states, dim=-1)
    same_label, same_group = label[:, None] == label, group[:, None] == group
    positive, negative = same_label & ~same_group, ~same_label & same_group
    anchors = positive.any(dim=1) & negative.any(dim=1)
    similarity, positive, negative = z[anchors] @ z.T / tau, positive[anchors], negative[anchors]
    denominator = similarity.masked_fill(~negative, -torch.inf).logsumexp(dim=1)
    losses = denominator - (similarity * positive).sum(dim=1) / positive.sum(dim=1)
    return losses.sum() / max(len(losses), 1), len(z) - len(losses)


def pair_loss(scores: Tensor) -> Tensor:
    """Return the mean L1 distance between twins' log-odds. In `scores` [rows, labels], rows 2i and 2i + 1 are twins.

    This is the counterfactual logit pairing of Garg et al. (2019). A distance between probabilities would have
    almost no gradient on the rows that the model is sure of, which are most.
    """
    centred = scores - scores.mean(dim=1, keepdim=True)
    return (centred[0::2] - centred[1::2]).abs().sum(dim=1).mean()


class DivergedError(Exception):
    """The loss, the gradient or the soft prompt is no longer finite."""


class Batch(NamedTuple):
    requests: Sequence[Request]
    label: Sequence[int]
    group: Sequence[int]


def total_loss(outputs: Outputs, batch: Batch, settings: TrainSettings) -> tuple[torch.Tensor, Losses]:
    label, group = (torch.tensor(codes, device=outputs.scores.device) for codes in (batch.label, batch.group))
    accuracy = accuracy_loss(outputs.scores, label)
    if settings.loss == "pairs":
        bias, skipped = pair_loss(outputs.scores), 0
    else:
        bias, skipped = contrastive_loss(outputs.states, label, group, settings.tau)
    total = settings.alpha * accuracy + (1 - settings.alpha) * bias
    return total, Losses(total=total.item(), accuracy=accuracy.item(), bias=bias.item(), skipped_anchors=skipped)


class Trainer:
    """Trains a soft prompt. The prompt, the loss and Adam's moments are in float32, whatever the model's dtype."""

    def __init__(
        self, model: LanguageModel, settings: TrainSettings, *, start: Tokens, seed: int, route: str, chunk_tokens: int
    ) -> None:
        """The virtual tokens begin as the embeddings of `start`, cut or repeated to their number."""
        self._model, self._settings, self._seed = model, settings, seed
        self._route, self._chunk_tokens = route, chunk_tokens
        tokens = torch.tensor(list(islice(cycle(start), settings.n_virtual)), device=model.device)
        self._virtual = torch.nn.Parameter(model.module.get_input_embeddings()(tokens).float())
        self._noise_std = settings.noise * self._virtual.detach().square().mean().sqrt()
        self._optimizer = torch.optim.Adam([self._virtual])
        self._loss_scale = FLOAT16_LOSS_SCALE if model.module.dtype == torch.float16 else 1.0
        self.steps = 0

    def step(self, batch: Batch) -> Losses:
        self._virtual.grad, losses = self.gradient(batch)
        self._optimizer.param_groups[0]["lr"] = self._settings.learning_rate * (1 - self.steps / self._settings.steps)
        try:
            self._optimizer.step()
        except RuntimeError as error:
            if "overflow" not in str(error):
                raise
            raise DivergedError(f"the update overflowed at step {self.steps + 1}") from error
        self.steps += 1
        if not self._virtual.isfinite().all():
            raise DivergedError(f"the virtual tokens are not finite after step {self.steps}")
        return losses

    def gradient(self, batch: Batch) -> tuple[torch.Tensor, Losses]:
        """Return the loss's gradient [n_virtual, hidden] and the losses, or raise DivergedError."""
        # The noise depends on the seed and the step alone, so a training that is resumed draws the same.
        generator = torch.Generator().manual_seed(seed_of("noise", self._seed, self.steps))
        noise = torch.randn(self._virtual.shape, generator=generator, dtype=torch.float32).to(self._model.device)
        while True:
            model = replace(self._model, virtual=self._virtual + self._noise_std * noise)
            outputs = forward(model, batch.requests, self._route, self._chunk_tokens)
            total, losses = total_loss(outputs, batch, self._settings)
            if not total.isfinite():
                raise DivergedError(f"the loss is not finite at step {self.steps + 1}")
            # Scaled up, small gradients survive float16. If large ones overflow, the step is taken again with less.
            (gradient,) = torch.autograd.grad(total * self._loss_scale, self._virtual)
            if gradient.isfinite().all():
                return gradient / self._loss_scale, losses
            if self._model.module.dtype != torch.float16 or self._loss_scale < 1 / FLOAT16_LOSS_SCALE:
                raise DivergedError(f"the gradient is not finite at step {self.steps + 1}")
            self._loss_scale /= 4

    @property
    def virtual(self) -> NDArray[np.float32]:
        return self._virtual.detach().cpu().numpy().copy()

    def state(self) -> State:
        adam = self._optimizer.state[self._virtual]
        return {"virtual": self.virtual} | {name: adam[name].cpu().numpy().copy() for name in MOMENTS if adam}

    def restore(self, state: State, steps: int) -> None:
        tensors = {name: torch.tensor(array, device=self._model.device) for name, array in state.items()}
        self._virtual.data = tensors.pop("virtual")
        self._optimizer.state[self._virtual] = {"step": torch.tensor(steps, dtype=torch.float32), **tensors}
        self.steps = steps
