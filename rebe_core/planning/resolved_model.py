"""A model under test: its checkpoint or server, prompt, dtype, back end and ranks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rebe_core.config.schema import Config, ModelConfig
from rebe_core.data.task import Task
from rebe_core.data.texts import control_tokens, without_control_tokens
from rebe_core.errors import UserError
from rebe_core.hashing import digest
from rebe_core.models.checkpoint import Checkpoint, inspect_checkpoint
from rebe_core.models.shape import EXPERT_ALIGNMENT, SPLIT_FAMILIES
from rebe_core.prompts.encoding import chat_frame
from rebe_core.prompts.template import PromptFormat, bind_template
from rebe_core.servers.record import ServerRecord
from rebe_core.store.keys import Parts, model_parts
from rebe_core.store.record import ModelRecord

if TYPE_CHECKING:
    from rebe_core.servers.server import Server


@dataclass(frozen=True)
class ResolvedModel:
    title: str
    source: "Checkpoint | Server"
    record: ModelRecord
    ranks: int | None
    """The tensor-parallel size. None leaves it to the sizing."""
    task: Task
    """The task, with this model's control tokens broken up in its texts."""

    @property
    def checkpoint(self) -> Checkpoint:
        assert isinstance(self.source, Checkpoint)
        return self.source

    @property
    def server(self) -> "Server | None":
        return None if isinstance(self.source, Checkpoint) else self.source

    def generates(self, config: Config) -> bool:
        """Return whether its predictions come from generated answers, and not from label scores."""
        return config.scoring == "generate" or bool(self.server and not self.server.has_log_probs)

    @property
    def behind_chat_api(self) -> bool:
        return bool(self.server and not self.server.exact)

    @property
    def key_parts(self) -> Parts:
        return model_parts(self.title, self.record, self.task.name, self.task.labels)

    def digest_of(self, examples: Sequence[int]) -> str:
        """Return a digest of these rows' texts and labels, as this model reads them."""
        return digest(self.task.take(examples).select(["text", "label"]).to_pylist())


def resolve_model(model: ModelConfig, config: Config, task: Task, device: str) -> ResolvedModel:
    if model.endpoint:
        return _resolve_served(model, config, task)
    checkpoint = inspect_checkpoint(model.name, model.revision, model.trust_remote_code)
    ranks, tokens = _ranks(model, checkpoint), control_tokens(checkpoint.tokenizer)
    readable = _with_plain_texts(task, tokens)
    record = ModelRecord(
        name=model.name,
        revision=checkpoint.location.revision,
        dtype=own_dtype(checkpoint, device) if model.dtype == "auto" else model.dtype,
        device=device,
        backend=_backend("deepspeed" if (ranks or 1) > 1 else config.backend, device),
        prompt=_prompt_format(config, task, checkpoint.tokenizer),
        system=config.prompt.system,
        rotary_switch=checkpoint.shape.rotary_switch,
        control_tokens=[] if readable is task else sorted(tokens),
    )
    if (record.backend, device, record.dtype) == ("deepspeed", "cpu", "float16"):
        raise UserError(f"DeepSpeed cannot run {model.title} in float16 on a CPU. Use float32 or bfloat16.")
    return ResolvedModel(model.title, checkpoint, record, ranks if record.backend == "deepspeed" else 1, readable)


def _resolve_served(model: ModelConfig, config: Config, task: Task) -> ResolvedModel:
    from rebe_core.planning.serving import connect  # Its HTTP client takes a second to import.

    server = connect(model, config, task.labels)
    tokens = server.tokenizer.control_tokens(task.texts[:])
    record = ModelRecord(
        name=model.name,
        revision=server.revision,
        dtype="served",
        device="server",
        backend=server.record.api,
        prompt=_prompt_format(config, task, server.tokenizer if server.exact else None),
        system=config.prompt.system,
        control_tokens=sorted(tokens),
        server=server.record,
    )
    return ResolvedModel(model.title, server, record, 1, _with_plain_texts(task, tokens))


def _prompt_format(config: Config, task: Task, tokenizer: object) -> PromptFormat:
    """Without a tokenizer, the chat template is left to the server."""
    system = config.prompt.system
    head, tail = system + config.prompt.separator if system else "", ""
    if config.prompt.chat_template and tokenizer is not None:
        head, tail = chat_frame(tokenizer, system)
    return PromptFormat(
        instruction=task.instruction if config.prompt.instruction is None else config.prompt.instruction,
        template=bind_template(config.prompt.template or task.template, task),
        separator=config.prompt.separator,
        chat_head=head,
        chat_tail=tail,
    )


def check_same_setup(config: Config, models: list[ResolvedModel], stored: dict[str, ModelRecord]) -> None:
    """Raise UserError if `auto`, or a server's model, is something else now than for a run folder's stored work."""
    for model in models:
        now, then = model.record, stored.get(model.title, model.record)
        if now.server and then.server and now.revision == then.revision and not _scores_alike(then.server, now.server):
            raise UserError(
                f"The server of {model.title} gives other scores than it did for the stored work, so it has another "
                "model or precision. Restore that, or use another --out, or set the model's revision to start over."
            )
        if now.server or then.server:
            continue
        key = "device" if now.device != then.device else "backend"
        before, here = getattr(then, key), getattr(now, key)
        # On a CPU, `auto` is always the same back end.
        if before != here and getattr(config, key) == "auto" and "cuda" in (now.device, then.device):
            raise UserError(
                f"The stored work of {model.title} was computed on {then.device} in {then.dtype} with {then.backend}. "
                f"Here '{key}: auto' gives {now.device}, {now.dtype} and {now.backend}, so all of it would be computed "
                f"again. To resume, run where {key}={before} is possible. To start over, add --set {key}={here}. To "
                "rebuild the report, use 'rebe report'."
            )


def _scores_alike(then: ServerRecord, now: ServerRecord) -> bool:
    return then.is_repeated_by(now.fingerprint, now.noise) and then.rounds_logits == now.rounds_logits


def _ranks(model: ModelConfig, checkpoint: Checkpoint) -> int | None:
    ranks, shape = model.tensor_parallel, checkpoint.shape
    if ranks == "auto":
        return None
    if not shape.splits_into(ranks):
        choices = ", ".join(str(n) for n in range(1, min(shape.heads, 16) + 1) if shape.splits_into(n))
        why = f"It has {shape.heads} attention heads and {shape.kv_heads} for keys and values. Choose from: {choices}"
        if shape.expert_size:
            why = (
                f"Its experts' size, {shape.expert_size}, must be a multiple of {EXPERT_ALIGNMENT} for each rank. {why}"
            )
        if shape.family not in SPLIT_FAMILIES:
            why = f"Its family is {shape.family}, and only these can be split: {', '.join(SPLIT_FAMILIES)}"
        raise UserError(f"{model.title} cannot run with tensor_parallel {ranks}. {why}.")
    return ranks


def own_dtype(checkpoint: Checkpoint, device: str) -> str:
    """Return what `dtype: auto` means. On a GPU float32 has no tensor cores, and is up to 16 times slower."""
    if device != "cuda":
        return "float32"
    if checkpoint.dtype in ("bfloat16", "float16"):
        return checkpoint.dtype
    # Every GPU has float16, and it rounds less than bfloat16. But Gemma's activations overflow it.
    return "bfloat16" if checkpoint.shape.family.startswith("gemma") else "float16"


def with_stored_dtypes(config: Config, stored: dict[str, ModelRecord]) -> Config:
    """Return the config with `dtype: auto` kept at float32 for the models that a run folder began so on a GPU."""
    kept = {title for title, model in stored.items() if (model.device, model.dtype) == ("cuda", "float32")}
    models = [
        model.model_copy(update={"dtype": "float32"}) if model.dtype == "auto" and model.title in kept else model
        for model in config.models
    ]
    return config.model_copy(update={"models": models})


def _backend(asked: str, device: str) -> str:
    installed = find_spec("deepspeed") is not None
    if asked == "deepspeed" and not installed:
        raise UserError("DeepSpeed is not installed; ReBE installs it on Linux only. Set backend to transformers.")
    if asked == "auto":
        return "deepspeed" if device == "cuda" and installed else "transformers"
    return asked


def _with_plain_texts(task: Task, tokens: set[str]) -> Task:
    """Return the task with a space inside each of these tokens, or the task itself if no text holds one."""
    if not tokens:
        return task
    texts = task.rows["text"].combine_chunks()
    suspect = pc.match_substring_regex(texts, "|".join(f"\\Q{token}\\E" for token in sorted(tokens)))
    if not len(rows := np.flatnonzero(suspect)):
        return task
    plain = [without_control_tokens(task.texts[row], tokens) for row in rows]
    column = pc.replace_with_mask(texts, suspect, pa.array(plain, texts.type))
    return replace(
        task,
        rows=task.rows.set_column(task.rows.column_names.index("text"), "text", column),
        origin=task.origin and replace(task.origin, fingerprint=digest(task.origin.fingerprint, plain)),
        notes=[*task.notes, f"Texts with a model's control token, which a space now breaks: {len(rows):,}."],
    )
