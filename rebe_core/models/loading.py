"""Loading a causal language model on one of the back ends."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from rebe_core.errors import UserError, first_line
from rebe_core.models.checkpoint import quiet_transformers
from rebe_core.models.shape import rotary_switch
from rebe_core.models.tensor_parallel import import_deepspeed, keep_own_part


@dataclass
class LanguageModel:
    forward: Callable[..., Any]
    """The module itself, or the DeepSpeed engine around it."""
    module: Any
    virtual: torch.Tensor | None = None
    """[n, dim]: a tuned prompt. The tokens from -n to -1 stand for its rows."""

    @property
    def device(self) -> torch.device:
        return self.module.device

    @cached_property
    def arguments(self) -> set[str]:
        return set(inspect.signature(self.module.forward).parameters)

    @cached_property
    def rotary_switch(self) -> float:
        return rotary_switch(self.module.config.get_text_config()) or math.inf

    def run(self, tokens: torch.Tensor, **inputs: Any) -> torch.Tensor:
        """The logits of one forward pass."""
        if self.virtual is None:
            return self.forward(input_ids=tokens, **inputs).logits
        words = self.module.get_input_embeddings()(tokens.clamp(min=0))
        vectors = torch.where(tokens[..., None] < 0, self.virtual[tokens.clamp(max=0)].to(words.dtype), words)
        return self.forward(inputs_embeds=vectors, **inputs).logits

    def logits(self, tokens: torch.Tensor, at: torch.Tensor, **inputs: Any) -> torch.Tensor:
        """[batch, len(at), vocabulary]. Where the model allows it, the output head runs only `at`."""
        if "logits_to_keep" in self.arguments:
            return self.run(tokens, logits_to_keep=at, **inputs)
        return self.run(tokens, **inputs)[:, at]


@quiet_transformers()
def load_model(
    source: str,
    *,
    revision: str | None = None,
    dtype: str = "float32",
    device: str = "cpu",
    backend: str = "transformers",
    ranks: int = 1,
    trust_remote_code: bool = False,
) -> LanguageModel:
    """With several `ranks`, which must have been joined, this is one's part of the model."""
    where: dict[str, Any] = {"revision": revision, "trust_remote_code": trust_remote_code}
    try:
        stored: dict[str, Any] = {"dtype": getattr(torch, dtype)}
        if ranks > 1:
            # In its own dtype a checkpoint is memory-mapped, and so the ranks share one copy. Its config may be wrong
            # about that dtype, and would then have the weights rounded.
            stored = {"dtype": "auto", "config": AutoConfig.from_pretrained(source, **where)}
            stored["config"].dtype = None
        module, report = AutoModelForCausalLM.from_pretrained(source, **where, **stored, output_loading_info=True)
    except Exception as error:  # The Hub, safetensors and torch each have their own errors for bad files.
        raise UserError(f"Cannot load the weights of {source}: {first_line(error)}") from error
    if missing := sorted(report["missing_keys"]):
        raise UserError(
            f"The checkpoint {source} lacks {len(missing)} of the weights of a causal language model, such as "
            f"{missing[0]}. They would be random, and so would the scores. Use a complete checkpoint."
        )
    module.eval().requires_grad_(False)
    try:
        if ranks > 1:
            keep_own_part(module, getattr(torch, dtype), device)
        elif backend == "deepspeed":
            return _with_deepspeed(module, getattr(torch, dtype), device)
        return LanguageModel(module.to(device), module)
    except torch.OutOfMemoryError as error:
        raise UserError(
            f"The weights of {source} do not fit the GPU in {dtype}. If something else uses it, set resources.gpu to "
            "the GiB that are free. Or raise tensor_parallel, or use a 16-bit dtype."
        ) from error
    except (ImportError, RuntimeError, ValueError) as error:
        raise UserError(
            f"Cannot run {source} in {dtype} on {device} with {backend}: {first_line(error)} "
            "Try another backend or dtype."
        ) from error


def _with_deepspeed(module: Any, dtype: torch.dtype, device: str) -> LanguageModel:
    deepspeed = import_deepspeed(device)
    # init_inference casts the whole module. That rounds what transformers keeps in float32 on purpose,
    # such as rotary frequencies, and the error grows with the position.
    exact = {name: tensor.data for name, tensor in _tensors(module).items() if tensor.dtype == torch.float32}
    engine = deepspeed.init_inference(module, dtype=dtype, replace_with_kernel_inject=False)
    engine.module.to(device)
    for name, tensor in _tensors(engine.module).items():
        if name in exact and tensor.dtype != torch.float32:
            tensor.data = exact[name].to(device)
    return LanguageModel(engine, engine.module)


def _tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}
