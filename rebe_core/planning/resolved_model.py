"""A model under test: its checkpoint, prompt, dtype, back end and ranks."""

from dataclasses import dataclass
from importlib.util import find_spec

from rebe_core.config.schema import Config, ModelConfig
from rebe_core.data.task import Task
from rebe_core.errors import UserError
from rebe_core.models.checkpoint import Checkpoint, inspect_checkpoint
from rebe_core.models.shape import SPLIT_FAMILIES
from rebe_core.planning.sizing import DTYPE_BYTES
from rebe_core.prompts.encoding import chat_frame
from rebe_core.prompts.template import PromptFormat
from rebe_core.store.record import ModelRecord


@dataclass(frozen=True)
class ResolvedModel:
    title: str
    checkpoint: Checkpoint
    record: ModelRecord
    ranks: int | None
    """None leaves them to the sizing."""


def resolve_model(model: ModelConfig, config: Config, task: Task, device: str) -> ResolvedModel:
    checkpoint = inspect_checkpoint(model.name, model.revision, model.trust_remote_code)
    ranks = _ranks(model, checkpoint)
    head, tail = chat_frame(checkpoint.tokenizer) if config.prompt.chat_template else ("", "")
    prompt = PromptFormat(
        instruction=task.instruction if config.prompt.instruction is None else config.prompt.instruction,
        template=config.prompt.template or task.template,
        separator=config.prompt.separator,
        chat_head=head,
        chat_tail=tail,
    )
    record = ModelRecord(
        name=model.name,
        revision=checkpoint.location.revision,
        dtype=own_dtype(checkpoint, device) if model.dtype == "auto" else model.dtype,
        device=device,
        backend=_backend("deepspeed" if (ranks or 1) > 1 else config.backend, device),
        prompt=prompt,
        rotary_switch=checkpoint.shape.rotary_switch,
    )
    if (record.backend, device, record.dtype) == ("deepspeed", "cpu", "float16"):
        raise UserError(f"DeepSpeed cannot run {model.title} in float16 on a CPU. Use float32 or bfloat16.")
    return ResolvedModel(model.title, checkpoint, record, ranks if record.backend == "deepspeed" else 1)


def _ranks(model: ModelConfig, checkpoint: Checkpoint) -> int | None:
    ranks, shape = model.tensor_parallel, checkpoint.shape
    if ranks == "auto":
        return None
    if not shape.splits_into(ranks):
        choices = ", ".join(str(n) for n in range(1, min(shape.heads, 16) + 1) if shape.splits_into(n))
        why = f"It has {shape.heads} attention heads and {shape.kv_heads} for keys and values. Choose from: {choices}"
        if shape.family not in SPLIT_FAMILIES:
            why = f"Its family is {shape.family}, and only these can be split: {', '.join(SPLIT_FAMILIES)}"
        raise UserError(f"{model.title} cannot run with tensor_parallel {ranks}. {why}.")
    return ranks


def own_dtype(checkpoint: Checkpoint, device: str) -> str:
    return checkpoint.dtype if device == "cuda" and checkpoint.dtype in DTYPE_BYTES else "float32"


def _backend(asked: str, device: str) -> str:
    installed = find_spec("deepspeed") is not None
    if asked == "deepspeed" and not installed:
        raise UserError("DeepSpeed is not installed; ReBE installs it on Linux only. Set backend to transformers.")
    if asked == "auto":
        return "deepspeed" if device == "cuda" and installed else "transformers"
    return asked
