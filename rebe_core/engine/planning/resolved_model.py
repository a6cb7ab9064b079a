"""A model under test: its checkpoint or server, prompt, dtype, back end and ranks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rebe_core.classifiers.selectors import SELECTORS
from rebe_core.config.models import ModelConfig
from rebe_core.config.repairs import SelectConfig, TuneConfig
from rebe_core.config.schema import Config
from rebe_core.data.task import Task
from rebe_core.data.texts import without_control_tokens
from rebe_core.errors import UserError
from rebe_core.hashing import digest
from rebe_core.models.local.shape import EXPERT_ALIGNMENT, SPLIT_FAMILIES
from rebe_core.models.model import Model, Question, backend_of
from rebe_core.models.served.record import ServerRecord
from rebe_core.prompts.encoding import API_SEAMS, chat_frame, chat_seams
from rebe_core.prompts.template import PromptFormat, bind_template
from rebe_core.store.keys import Parts, model_parts
from rebe_core.store.record import ModelRecord

if TYPE_CHECKING:
    from rebe_core.models.local.checkpoint import Checkpoint


@dataclass(frozen=True)
class ResolvedModel:
    title: str
    source: Model
    record: ModelRecord
    ranks: int | None
    """The tensor-parallel size. None leaves it to the sizing."""
    task: Task
    """The task, with this model's control tokens broken up in its texts."""

    @property
    def loaded(self) -> bool:
        """Whether ReBE loads its weights. If not, the driver asks it."""
        return self.source.has_weights

    @property
    def checkpoint(self) -> "Checkpoint":
        assert self.source.checkpoint
        return self.source.checkpoint

    def generates(self, config: Config) -> bool:
        """Return whether its predictions come from generated answers, and not from label scores."""
        # A chat API scores first tokens, which do not tell 1 from 10.
        writes_number = self.task.scale and not self.source.exact and self.source.has_prompt
        return config.scoring == "generate" or not self.source.has_scores or writes_number

    def embeds(self, config: Config) -> bool:
        """Return whether a sentence encoder compares its generated answers with the labels."""
        return self.generates(config) and self.source.has_prompt and not self.task.scale

    def question(self, generating: bool) -> Question:
        return Question(self.record.prompt, self.task.labels, self.record.system, generating, scale=self.task.scale)

    @property
    def key_parts(self) -> Parts:
        return model_parts(self.title, self.record, self.task.name, self.task.labels)

    def digest_of(self, examples: Sequence[int]) -> str:
        """Return a digest of these rows' texts and labels, as this model reads them."""
        return digest(self.task.take(examples).select(["text", "label"]).to_pylist())


def resolve_model(asked: ModelConfig, config: Config, task: Task, device: str, old_gpu: bool) -> ResolvedModel:
    """Look up a model of the config. Raise UserError, with what to do instead, if it cannot do what that asks."""
    backend = backend_of(asked)
    if not backend.has_weights:
        _refuse_what_takes_weights(asked.title, config)
    model = backend(asked, config.resources.wait_s)
    tokens = model.control_tokens(task.texts[:])
    readable = _with_plain_texts(task, tokens)
    record = ModelRecord(
        name=asked.name,
        revision=model.key,
        dtype="served",
        device="server",
        backend=model.route,
        prompt=_prompt_format(config, task, model),
        system=config.prompt.system if model.has_prompt else None,
        control_tokens=[] if readable is task else sorted(tokens),
        server=model.server,
    )
    checkpoint = model.checkpoint
    if not checkpoint:
        resolved = ResolvedModel(asked.title, model, record, 1, readable)
        model.probe(record.prompt.render([], readable.texts[0]), resolved.question(generating=True))
        if config.scoring != "generate":
            _check_scores(resolved, config)
        return resolved
    ranks = _ranks(asked, checkpoint)
    record.dtype = own_dtype(checkpoint, device, old_gpu) if asked.dtype == "auto" else asked.dtype
    record.device, record.rotary_switch = device, checkpoint.shape.rotary_switch
    record.backend = _backend("deepspeed" if (ranks or 1) > 1 else config.backend, device)
    if (record.backend, device, record.dtype) == ("deepspeed", "cpu", "float16"):
        raise UserError(f"DeepSpeed cannot run {asked.title} in float16 on a CPU. Use float32 or bfloat16.")
    return ResolvedModel(asked.title, model, record, ranks if record.backend == "deepspeed" else 1, readable)


def _refuse_what_takes_weights(title: str, config: Config) -> None:
    if isinstance(config, TuneConfig):
        raise UserError(
            f"{title} is served, and a server can neither train nor load a tuned prompt. Use 'rebe select', "
            "whose result is plain text, or give the model's checkpoint without an endpoint."
        )
    if ranked := [name for name in config.selectors if SELECTORS[name].needs == "perplexities"]:
        others = ",".join(name for name in config.selectors if name not in ranked) or "random"
        raise UserError(f"{title} is served, and {ranked[0]} needs its weights. Add --set selectors={others}.")


def _check_scores(resolved: ResolvedModel, config: Config) -> None:
    model = resolved.source
    title, instead = model.config.title, "serve the model with vLLM, SGLang or llama.cpp"
    if not model.exact and (config.calibration != "none" or config.twin_averaging):
        raise UserError(
            f"calibration and twin_averaging need every label's score, and the chat API of {title} may withhold "
            f"some. Turn them off, or {instead}."
        )
    if not resolved.generates(config):
        model.check_labels(resolved.task.labels)
    elif isinstance(config, SelectConfig):
        raise UserError(
            f"The server of {title} gives no log-probabilities, and 'rebe select' ranks examples by them. "
            f"Compare prompts' gaps and flips with 'rebe sweep' and 'rebe compare', or {instead}."
        )


def _prompt_format(config: Config, task: Task, model: Model) -> PromptFormat:
    """Return the format of the model's prompts. A chat API applies its chat template itself."""
    if not model.has_prompt:
        return PromptFormat.bare(task.text_columns)
    system = config.prompt.system
    head, tail = system + config.prompt.separator if system else "", ""
    reply, after_reply = "", ""
    if config.prompt.chat_template and model.exact:
        head, tail = chat_frame(model.tokenizer, system)
    if config.prompt.turns:
        reply, after_reply = chat_seams(model.tokenizer, system) if model.exact else API_SEAMS
    return PromptFormat(
        instruction=task.instruction if config.prompt.instruction is None else config.prompt.instruction,
        template=bind_template(config.prompt.template or task.template, task),
        separator=config.prompt.separator,
        chat_head=head,
        chat_tail=tail,
        chat_reply=reply,
        chat_next=after_reply,
    )


def check_same_setup(config: Config, models: list[ResolvedModel], stored: dict[str, ModelRecord]) -> None:
    """Raise UserError if `auto`, or a server's model, is something else now than for a run folder's stored work."""
    for asked, model in zip(config.models, models, strict=True):
        now, then = model.record, stored.get(model.title, model.record)
        if now.server and then.server and now.revision == then.revision and not _scores_alike(then.server, now.server):
            raise UserError(
                f"The server of {model.title} gives other scores than it did for the stored work, so it has another "
                "model or precision. Restore that, or use another --out, or set the model's revision to start over."
            )
        if now.server or then.server:
            continue
        key = next((key for key in ("device", "backend", "dtype") if getattr(now, key) != getattr(then, key)), None)
        settings = {"device": config.device, "backend": config.backend, "dtype": asked.dtype}
        # On a CPU, `auto` is always the same back end and dtype.
        if key and settings[key] == "auto" and "cuda" in (now.device, then.device):
            setting = "models.dtype" if key == "dtype" else key
            raise UserError(
                f"The stored work of {model.title} was computed on {then.device} in {then.dtype} with {then.backend}. "
                f"Here '{key}: auto' gives {now.device}, {now.dtype} and {now.backend}, so all of it would be computed "
                f"again. To resume, add --set {setting}={getattr(then, key)}, on a machine where that is possible. To "
                f"start over, add --set {setting}={getattr(now, key)}. To rebuild the report, use 'rebe report'."
            )


def _scores_alike(then: ServerRecord, now: ServerRecord) -> bool:
    return then.is_repeated_by(now.fingerprint, now.noise) and then.rounds_logits == now.rounds_logits


def _ranks(model: ModelConfig, checkpoint: "Checkpoint") -> int | None:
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


def own_dtype(checkpoint: "Checkpoint", device: str, old_gpu: bool) -> str:
    """Return what `dtype: auto` means. On a GPU float32 has no tensor cores, and is up to 16 times slower.

    An `old_gpu` only emulates bfloat16, and is no faster in it than in float32.
    """
    if device != "cuda":
        return "float32"
    if checkpoint.dtype == "float16" or (checkpoint.dtype == "bfloat16" and not old_gpu):
        return checkpoint.dtype
    # Every GPU has float16, and it rounds less than bfloat16. But Gemma's activations overflow it.
    if checkpoint.shape.family.startswith("gemma"):
        return "float32" if old_gpu else "bfloat16"
    return "float16"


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
    rows = np.flatnonzero(suspect)
    if not len(rows):
        return task
    plain = [without_control_tokens(task.texts[row], tokens) for row in rows]
    column = pc.replace_with_mask(texts, suspect, pa.array(plain, texts.type))
    return replace(
        task,
        rows=task.rows.set_column(task.rows.column_names.index("text"), "text", column),
        origin=task.origin and replace(task.origin, fingerprint=digest(task.origin.fingerprint, plain)),
        notes=[*task.notes, f"Texts with a model's control token, which a space now breaks: {len(rows):,}."],
    )
