"""Loading a causal language model with transformers or DeepSpeed."""

import inspect
import logging
import math
import os
import re
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from filelock import FileLock
from torch.nn import functional

from rebe_core.errors import UserError, first_line
from rebe_core.models.local.checkpoint import (
    Location,
    check_folder_is_here,
    check_quantisation_config,
    check_stored_dtypes,
    load_config,
    locate_base,
    quantised,
    quiet_transformers,
)
from rebe_core.models.local.devices import without_cudnn_attention
from rebe_core.models.local.files import explained, fetch_optional, read_ahead, weight_files
from rebe_core.models.local.lora import Lora
from rebe_core.models.local.modules import drop_encoders, model_class, shape_of
from rebe_core.models.local.shape import Shape
from rebe_core.models.local.tensor_parallel import import_deepspeed, shard_layers
from rebe_core.process_settings import environment, log_level

if TYPE_CHECKING:
    from rebe_core.models.local.last_layer import Tap

WEIGHT_SCALE = re.compile(r"weight_scale|scale_weight|\.(scales|SCB)$|proj[._]scale")
TOKENS_AT_ONCE = 8192
"""The rows of the LM head that are held in float32 together. The whole head can take 4 GB."""


def read_out_in_float32(module: Any) -> None:
    """Have the model's LM head compute in float32. Whatever the model does to its logits afterwards still applies.

    In bfloat16 a logit near 20 moves in steps of 0.125. Labels then tie, and twins differ by rounding alone.
    """
    head = module.get_output_embeddings()
    if isinstance(head, torch.nn.Linear) and head.weight.dtype != torch.float32:
        head.forward = partial(_float32_forward, head)  # type: ignore[method-assign]


def _float32_forward(head: torch.nn.Linear, hidden: torch.Tensor) -> torch.Tensor:
    if hidden.requires_grad:  # A backward pass would keep every float32 block, and a gradient has no ties to break.
        return type(head).forward(head, hidden)
    hidden = hidden.float()
    logits = torch.cat([functional.linear(hidden, block.float()) for block in head.weight.split(TOKENS_AT_ONCE)], -1)
    return logits if head.bias is None else logits + head.bias.float()


@dataclass
class LanguageModel:
    forward: Callable[..., Any]  # The module itself, or the DeepSpeed engine around it.
    module: Any
    virtual: torch.Tensor | None = None  # [n, hidden]: a soft prompt, whose rows have the token ids -n to -1.
    tap: "Tap | None" = None  # A route has it read the targets of each forward pass.

    @property
    def device(self) -> torch.device:
        return self.module.device

    @cached_property
    def forward_arguments(self) -> set[str]:
        return set(inspect.signature(self.module.forward).parameters)

    @cached_property
    def shape(self) -> Shape:
        return shape_of(self.module)

    @property
    def rotary_switch(self) -> float:
        return self.shape.rotary_switch or math.inf

    @without_cudnn_attention()
    def run(self, tokens: torch.Tensor, **inputs: Any) -> torch.Tensor:
        """Return the logits [batch, length, vocab] of one forward pass over `tokens` [batch, length]."""
        if self.virtual is None:
            return self.forward(input_ids=tokens, **inputs).logits
        embeds = self.module.get_input_embeddings()(tokens.clamp(min=0))
        embeds = torch.where(tokens[..., None] < 0, self.virtual[tokens.clamp(max=0)].to(embeds.dtype), embeds)
        return self.forward(inputs_embeds=embeds, **inputs).logits

    def logits(self, tokens: torch.Tensor, positions: torch.Tensor, **inputs: Any) -> torch.Tensor:
        """Return the logits [batch, positions, vocab]. If the model allows it, its LM head runs only there."""
        if "logits_to_keep" in self.forward_arguments:
            return self.run(tokens, logits_to_keep=positions, **inputs)
        return self.run(tokens, **inputs)[:, positions]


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
    base: Location | None = None,
) -> LanguageModel:
    """Return the frozen model or, with several `ranks` that have called `join_ranks`, this rank's shard of it.

    A LoRA adapter is merged into `base`, or else into the model that it names.
    """
    check_folder_is_here(source)
    if device == "cuda" and not torch.cuda.is_available():
        raise UserError("device is cuda, but torch finds no GPU on this machine. Set device to cpu or auto.")
    adapter, torch_dtype = None, getattr(torch, dtype)
    base = base or locate_base(source, revision, trust_remote_code)
    if base:
        adapter, source, revision = Lora(source, revision), base.source, base.commit
        check_folder_is_here(source)
    fetch_optional(source, revision, ["config.json"])
    with explained(f"Cannot load the weights of {source}"):
        config = load_config(source, revision, trust_remote_code)
    check_quantisation_config(source, config)
    # In its own dtype a checkpoint is memory-mapped, and so the ranks share one copy. But a merge must round as it does
    # in one process. Merged weights and stacked experts are a rank's own copy, so the ranks load those in turn.
    load_dtype = "auto" if ranks > 1 and not adapter else torch_dtype
    in_turn = ranks > 1 and (adapter or hasattr(config.get_text_config(), "num_experts_per_tok"))
    with FileLock(Path(tempfile.gettempdir(), f"rebe-load-{os.getuid()}.lock")) if in_turn else nullcontext():
        module = _from_pretrained(source, revision, trust_remote_code, config, load_dtype, adapter)
        try:
            if ranks > 1:
                shard_layers(module, torch_dtype, device)
            by_deepspeed = ranks == 1 and backend == "deepspeed"
            forward = _with_deepspeed(module, torch_dtype, device) if by_deepspeed else module.to(device)
        except torch.OutOfMemoryError as error:
            raise UserError(
                f"The weights of {source} do not fit the GPU in {dtype}. If something else uses it, set resources.gpu "
                "to the GiB that are free. Or raise tensor_parallel, or use a 16-bit dtype."
            ) from error
    if ranks > 1:  # Else the wait for the last rank would count as a stall in the first forward pass.
        torch.distributed.barrier()
    read_out_in_float32(module)
    return LanguageModel(forward, module)


def _from_pretrained(
    source: str, commit: str | None, trusted: bool, config: Any, dtype: torch.dtype | str, adapter: Lora | None
) -> Any:
    """Return the frozen model on the CPU. Raise UserError if its weights are quantised or incomplete."""
    files = weight_files(source, commit, fetch=True)
    fetch_optional(source, commit, ["generation_config.json"])
    read_ahead(files)
    check_stored_dtypes(source, files)
    # The config may be wrong about the checkpoint's dtype, and would then have the weights rounded.
    config.dtype = config.get_text_config().dtype = None
    auto_class = model_class(config, whole=bool(adapter and adapter.multimodal))
    options = {"revision": commit, "trust_remote_code": trusted, "local_files_only": not trusted}
    # Else transformers asks the Hub to convert a pickled checkpoint, and downloads that copy too.
    with explained(f"Cannot load the weights of {source}"), environment(DISABLE_SAFETENSORS_CONVERSION="1"):
        module, report = auto_class.from_pretrained(
            source, config=config, dtype=dtype, output_loading_info=True, **options
        )
    if scales := sorted(filter(WEIGHT_SCALE.search, report["unexpected_keys"])):
        raise quantised(source, f"nothing applies its scale {scales[0]}")
    if missing := sorted(report["missing_keys"]):
        raise UserError(
            f"The checkpoint {source} lacks {len(missing)} of the weights of a causal language model, such as "
            f"{missing[0]}. They would be random, and so would the scores. Use a complete checkpoint."
        )
    if adapter:
        adapter.merge_into(module)
    drop_encoders(module)
    return module.eval().requires_grad_(False)


def _with_deepspeed(module: Any, dtype: torch.dtype, device: str) -> Any:
    deepspeed = import_deepspeed(device)
    # init_inference casts the whole module. That rounds what transformers keeps in float32 on purpose,
    # such as rotary frequencies, and the error grows with the position.
    tensors = [*module.named_parameters(), *module.named_buffers()]
    exact = {name: tensor.data for name, tensor in tensors if tensor.dtype == torch.float32}
    try:
        with log_level(logging.ERROR, "DeepSpeed"):
            engine = deepspeed.init_inference(module, dtype=dtype, replace_with_kernel_inject=False)
    except torch.OutOfMemoryError:
        raise
    except (ImportError, RuntimeError, ValueError) as error:
        raise UserError(f"DeepSpeed failed: {first_line(error)} Try another backend or dtype.") from error
    for name, tensor in [*engine.module.to(device).named_parameters(), *engine.module.named_buffers()]:
        if name in exact and tensor.dtype != torch.float32:
            tensor.data = exact[name].to(device)
    return engine
