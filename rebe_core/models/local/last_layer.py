"""The linear layer that ends a model's last block: reading its input, and adding a LoRA to it.

That layer feeds only the norms and the output head. So a change to it leaves every cached key and value as it is.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed

from rebe_core.models.local.devices import in_gang
from rebe_core.models.local.loading import LanguageModel
from rebe_core.prompts.request import Tokens

if TYPE_CHECKING:  # The scorer runs with torch and transformers alone, as in the GPU check.
    from rebe_core.models.model import LastLayerLora


@contextmanager
def attached(model: LanguageModel, lora: "LastLayerLora | None") -> Iterator[None]:
    """Add the LoRA's update within the block. It is not merged, as on a server, so 16-bit weights cannot round it."""
    if lora is None:
        yield
        return
    a, b = (torch.tensor(factor, device=model.device) for factor in (lora.a, lora.b))

    def add(_: object, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        return output + (_of_all_ranks(inputs[0]).float() @ a.T @ b.T).to(output.dtype)

    with model.module.get_submodule(lora.layer).register_forward_hook(add):
        yield


class Tap(ExitStack):
    """Reads the last layer's input wherever a route scores a token, until it is closed.

    Each input is divided as the norms after the layer divide its output. An update that is linear in the input then
    moves the logits by a linear function of these activations.
    """

    def __init__(self, model: LanguageModel, first_score: int = 0) -> None:
        """The scores before `first_score` are not read."""
        super().__init__()
        self.activations: dict[int, NDArray[np.float32]] = {}
        """By the index of the score."""
        self._first_score, self._input, self._gains = first_score, torch.empty(0), list[Tensor]()
        layer = model.shape.last_layer
        assert layer
        self.enter_context(model.module.get_submodule(layer).register_forward_pre_hook(self._note_input))
        for module in model.module.modules():
            if "Norm" in type(module).__name__:
                self.enter_context(module.register_forward_pre_hook(self._note_norm))

    def read(self, batch: int, positions: Tensor, row: Tensor, column: Tensor, score_index: Tensor) -> None:
        """Keep the activations of the last forward pass, for targets at `positions[column]` of its `batch` rows."""
        wanted = score_index >= self._first_score
        if not wanted.any():
            return
        at = partial(_at_targets, batch=batch, positions=positions, row=row[wanted], column=column[wanted])
        found = _of_all_ranks(at(self._input)).float()
        for gain in self._gains:
            found = found * at(gain)
        self.activations.update(zip(score_index[wanted].tolist(), found.cpu().numpy(), strict=True))

    @property
    def last_gain(self) -> float:
        """What the norms multiplied the last position of the last forward pass by."""
        return float(np.prod([gain.flatten()[-1].item() for gain in self._gains]))

    def _note_input(self, _: object, inputs: tuple[Tensor, ...]) -> None:
        self._input, self._gains = inputs[0], []

    def _note_norm(self, norm: Any, inputs: tuple[Tensor, ...]) -> None:
        states = inputs[0].detach().float()
        if isinstance(norm, torch.nn.LayerNorm):
            states = states - states.mean(-1, keepdim=True)
        self._gains.append(states.square().mean(-1, keepdim=True).rsqrt())


@torch.enable_grad()
def logit_slopes(model: LanguageModel, context: Tokens, tokens: Sequence[int]) -> NDArray[np.float32]:
    """Return [tokens, hidden]: the gradient of their logits by the last layer's output, without the norms' division.

    For a Llama these are the head's rows times the final norm's weights. Autograd finds them for any family, whatever
    multipliers, further norms and projections it has on the way.
    """
    outputs: list[Tensor] = []

    def track(_: object, __: object, output: Tensor) -> Tensor:
        outputs.append(output.detach().requires_grad_())
        return outputs[0].clone()

    assert model.shape.last_layer
    with Tap(model) as tap, model.module.get_submodule(model.shape.last_layer).register_forward_hook(track):
        inputs = torch.tensor([context], device=model.device)
        logits = replace(model, forward=model.module).run(inputs)[0, -1]
    slopes = [torch.autograd.grad(logits[token], outputs, retain_graph=True)[0] for token in tokens]
    return torch.stack([slope.flatten(0, -2)[-1] for slope in slopes]).float().cpu().numpy() / tap.last_gain


def _at_targets(values: Tensor, *, batch: int, positions: Tensor, row: Tensor, column: Tensor) -> Tensor:
    """A layer may have got its rows flattened, or only the positions whose logits are kept."""
    values = values.reshape(batch, -1, values.shape[-1])
    return values[row, column if values.shape[1] == len(positions) else positions[column]]


def _of_all_ranks(inputs: Tensor) -> Tensor:
    """Return the layer's whole input. In a gang each rank has a slice of it, and the slices may differ in width."""
    if not in_gang():
        return inputs
    rank, widths = distributed.get_rank(), torch.zeros(distributed.get_world_size(), device=inputs.device).long()
    widths[rank] = inputs.shape[-1]
    distributed.all_reduce(widths)
    whole = torch.nn.functional.pad(inputs, (int(widths[:rank].sum()), int(widths[rank + 1 :].sum()))).contiguous()
    distributed.all_reduce(whole)
    return whole
