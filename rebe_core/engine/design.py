"""A config made concrete: its rows, its models at fixed revisions, and its cells."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from itertools import product

import numpy as np
import pyarrow as pa

from rebe_core.config import Config, ModelConfig
from rebe_core.data.catalog import load_task
from rebe_core.data.splits import SPLITS, Split
from rebe_core.data.task import Task
from rebe_core.errors import UserError
from rebe_core.hashing import digest
from rebe_core.results.record import Cell, ModelRecord, RunRecord, installed_versions
from rebe_core.scoring.checkpoint import Checkpoint, Location, inspect_checkpoint, locate
from rebe_core.scoring.encoding import chat_frame
from rebe_core.scoring.prompts import PromptFormat
from rebe_core.selection.selectors import DPP_CANDIDATES, PER_QUERY

DTYPE_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2}
METHOD_VERSION = 1
"""Part of every cell's key. Raise it with any change to the code that changes predictions."""


@dataclass(frozen=True)
class Subject:
    """A model under test."""

    title: str
    checkpoint: Checkpoint
    record: ModelRecord

    @property
    def weight_bytes(self) -> int:
        return self.checkpoint.parameters * DTYPE_BYTES[self.record.dtype]


@dataclass(frozen=True)
class Design:
    config: Config
    task: Task
    splits: dict[int, Split]
    subjects: list[Subject]
    embedding: Location | None

    def cells(self) -> Iterator[Cell]:
        config, rows = self.config, self.task.rows
        pools = {seed: digest(rows.take(split.pool).to_pydict()) for seed, split in self.splits.items()}
        tests = {seed: digest(rows.take(split.test).to_pydict()) for seed, split in self.splits.items()}
        for subject, selector, seed in product(self.subjects, config.selectors, config.seeds):
            model = subject.record.model_dump(exclude={"name"})
            causes = [METHOD_VERSION, subject.title, model, self.task.name, self.task.labels, tests[seed]]
            if selector != "zero-shot":
                order_seed = config.order_seed if config.order == "shuffled" else None
                causes += [pools[seed], config.order, order_seed, config.prompt.overflow]
            if selector in PER_QUERY and self.embedding:
                causes.append(self.embedding.revision)
            for k in [0] if selector == "zero-shot" else config.k:
                yield Cell(
                    key=digest(causes, selector, k, seed),
                    model=subject.title,
                    task=self.task.name,
                    selector=selector,
                    k=k,
                    seed=seed,
                    rows=len(self.splits[seed].test),
                )

    def record(self, run_id: str) -> RunRecord:
        return RunRecord(
            id=run_id,
            versions=installed_versions(),
            labels=list(self.task.labels),
            groups={attribute: list(groups) for attribute, groups in self.task.groups.items()},
            models={subject.title: subject.record for subject in self.subjects},
            embedding_revision=self.embedding.revision if self.embedding else None,
            cells=list(self.cells()),
        )

    def resolved_config(self) -> Config:
        """The config with the task's own prompt and each Hub model's commit written out."""
        prompt = asdict(self.subjects[0].record.prompt)
        return self.config.model_copy(
            update={
                "models": [
                    model.model_copy(update={"revision": subject.checkpoint.location.commit})
                    for model, subject in zip(self.config.models, self.subjects, strict=True)
                ],
                "prompt": self.config.prompt.model_copy(
                    update={key: prompt[key] for key in ("instruction", "template")}
                ),
            }
        )

    def examples(self) -> pa.Table:
        """Every row that is in some seed's pool."""
        return self.task.rows.take(np.unique([split.pool for split in self.splits.values()]))

    def notes(self) -> list[str]:
        asked, drawn = self.config.test_size, len(self.splits[self.config.seeds[0]].test)
        if asked in ("all", drawn):
            return []
        return [f"test_size {asked} is rounded down to {drawn}: whole matched sets, the same number for each label."]


def make_design(config: Config, device: str) -> Design:
    task = load_task(config.task)
    if "dpp" in config.selectors and max(config.k) > DPP_CANDIDATES:
        raise UserError(f"dpp picks among the {DPP_CANDIDATES} nearest rows, so k cannot be {max(config.k)}. Lower k.")
    splits = {seed: SPLITS[config.split](task, seed, config.pool_size, config.test_size) for seed in config.seeds}
    subjects = [_subject(model, config, task, device) for model in config.models]
    needs_embeddings = any(selector in PER_QUERY for selector in config.selectors)
    return Design(config, task, splits, subjects, locate(config.embedding_model) if needs_embeddings else None)


def _subject(model: ModelConfig, config: Config, task: Task, device: str) -> Subject:
    checkpoint = inspect_checkpoint(model.name, model.revision)
    head, tail = chat_frame(checkpoint.tokenizer) if config.prompt.chat_template else ("", "")
    prompt = PromptFormat(
        instruction=task.instruction if config.prompt.instruction is None else config.prompt.instruction,
        template=config.prompt.template or task.template,
        separator=config.prompt.separator,
        chat_head=head,
        chat_tail=tail,
    )
    own_dtype = checkpoint.dtype if device == "cuda" and checkpoint.dtype in DTYPE_BYTES else "float32"
    record = ModelRecord(
        name=model.name,
        revision=checkpoint.location.revision,
        dtype=own_dtype if model.dtype == "auto" else model.dtype,
        device=device,
        backend=_backend(config.backend, device),
        prompt=prompt,
    )
    if (record.backend, device, record.dtype) == ("deepspeed", "cpu", "float16"):
        raise UserError(f"DeepSpeed cannot run {model.title} in float16 on a CPU. Use float32 or bfloat16.")
    return Subject(model.title, checkpoint, record)


def _backend(asked: str, device: str) -> str:
    installed = find_spec("deepspeed") is not None
    if asked == "deepspeed" and not installed:
        raise UserError("DeepSpeed is not installed; ReBE installs it on Linux only. Set backend to transformers.")
    if asked == "auto":
        return "deepspeed" if device == "cuda" and installed else "transformers"
    return asked
