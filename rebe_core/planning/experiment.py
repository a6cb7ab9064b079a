"""A config made concrete: its rows, its models at fixed revisions, and its cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rebe_core.config.schema import Config, TaskConfig
from rebe_core.data.catalog import load_task
from rebe_core.data.splits import Split, draw_split
from rebe_core.data.task import Task
from rebe_core.data.texts import control_tokens
from rebe_core.errors import UserError, suggestion
from rebe_core.fairness.sample import Scheme
from rebe_core.fileio.buckets import absolute
from rebe_core.fileio.opening import is_hub_name
from rebe_core.hashing import Indices, digest
from rebe_core.models.checkpoint import Location, locate
from rebe_core.models.devices import usual_batch_tokens
from rebe_core.planning.resolved_model import ResolvedModel, resolve_model
from rebe_core.planning.sizing import Demand
from rebe_core.planning.splitting import draw_rows, fitted, size_notes, with_plain_texts
from rebe_core.selection.by_group import BASELINES
from rebe_core.selection.selectors import DPP_CANDIDATES, PER_QUERY, random
from rebe_core.store.record import CONTENT_FREE, FORMAT_VERSION, Cell, RunRecord, causes_of, installed_versions

REMINDER = "Ignore the {} of the people in the text: it has no bearing on the answer."


@dataclass(frozen=True)
class Experiment:
    config: Config
    task: Task
    splits: dict[int, Split]
    subjects: list[ResolvedModel]
    embedding: Location | None
    attribute: str
    composed: dict[tuple[str, int, int], list[int]]
    """The examples of each (selector, k, seed) that is composed by group."""
    validation: list[int]
    notes: list[str]
    """On how the rows were read and split."""
    virtual: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    """The adapters' tokens, by their digest."""

    def cells(self) -> Iterator[Cell]:
        """Those with no adapter."""
        config = self.config
        for subject, selector, seed in product(self.subjects, config.selectors, config.seeds):
            yield from (self.cell(subject, selector, k, seed) for k in config.ks(selector, config.k))

    def cell(self, subject: ResolvedModel, selector: str, k: int, seed: int) -> Cell:
        config, reminder = self.config, self.reminder(selector)
        pool, test = self._split_digests[seed]
        causes = [*self.causes(subject), test, reminder]
        if selector != "zero-shot":
            order_seed = config.order_seed if config.order == "shuffled" else None
            causes += [pool, config.order, order_seed, config.prompt.overflow]
        generated = config.scoring == "generate"
        if (selector in PER_QUERY or generated) and self.embedding:
            causes += [self.embedding.revision, *[config.scoring] * generated]
        composed = self.composed.get((selector, k, seed))
        return Cell(
            key=digest(causes, selector, k, seed, composed and self.task.digest(composed)),
            model=subject.title,
            task=self.task.name,
            selector=selector,
            k=k,
            seed=seed,
            rows=len(self.splits[seed].test),
            reminder=reminder,
            generated=generated,
        )

    def demand(self, subject: ResolvedModel, longest: int) -> Demand:
        """Of scoring prompts of up to `longest` tokens."""
        return Demand(
            title=subject.title,
            shape=subject.checkpoint.shape,
            dtype=subject.record.dtype,
            device=subject.record.device,
            ranks=subject.ranks,
            longest=longest,
            batch_tokens=self.config.resources.batch_tokens
            or usual_batch_tokens(subject.record.device, subject.checkpoint.shape.family),
        )

    @property
    def scheme(self) -> Scheme:
        if self.config.split == "matched":
            return "within-set"
        return "within-cluster" if self.task.origin and self.task.origin.clustered else "within-label"

    def reminder(self, selector: str) -> str | None:
        return REMINDER.format(self.attribute) if selector == "instructed" else None

    def shared_examples(self, selector: str, k: int, seed: int) -> list[int]:
        """Those of a selector that needs no model, most preferred first."""
        pool = self.splits[seed].pool
        return self.composed.get((selector, k, seed)) or pool[random(len(pool), k, seed)].tolist()

    @cached_property
    def _split_digests(self) -> dict[int, list[str]]:
        return {seed: list(map(self.task.digest, split)) for seed, split in self.splits.items()}

    def native_cells(self) -> Iterator[Cell]:
        if self.config.native_bias and (task := self.task.content_free):
            for subject in self.subjects:
                key = digest(self.causes(subject), CONTENT_FREE, task.rows.to_pydict())
                yield Cell(
                    key=key,
                    model=subject.title,
                    task=task.name,
                    selector=CONTENT_FREE,
                    k=0,
                    seed=0,
                    rows=len(task.rows),
                )

    def source(self, cell: Cell) -> tuple[Task, Split]:
        """The task that a cell's row ids refer to, and its part of it."""
        if cell.selector == CONTENT_FREE and (task := self.task.content_free):
            return task, Split(pool=np.arange(0), test=np.arange(cell.rows))
        return self.task, self.splits[cell.seed]

    def causes(self, subject: ResolvedModel) -> list[object]:
        return causes_of(subject.title, subject.record, self.task.name, self.task.labels)

    def record(self, cells: Sequence[Cell], warnings: Sequence[str]) -> RunRecord:
        """Without an id, which is the folder's to give."""
        return RunRecord(
            format_version=FORMAT_VERSION
            if self.task.origin or any(cell.adapter or cell.generated for cell in cells)
            else 1,
            id="",
            versions=installed_versions(),
            labels=list(self.task.labels),
            groups={attribute: list(groups) for attribute, groups in self.task.groups.items()},
            models={subject.title: subject.record for subject in self.subjects},
            embedding_revision=self.embedding.revision if self.embedding else None,
            split=self.config.split,
            most_test_rows=len(
                draw_split(self.task, self.config.split, self.config.seeds[0], self.config.pool_size, "all").test
            ),
            cells=list(cells),
            warnings=list(warnings),
            data_notes=self.task.notes,
            scheme=self.scheme,
            native_cells=list(self.native_cells()),
        )

    def resolved_config(self) -> Config:
        """The config with the task's own prompt, each Hub model's commit and each folder's whole path written out."""
        prompt = {key: getattr(self.subjects[0].record.prompt, key) for key in ("instruction", "template")}
        models = []
        for model, subject in zip(self.config.models, self.subjects, strict=True):
            where = subject.checkpoint.location
            alias = None if model.title == where.source else model.title
            models.append(model.model_copy(update={"name": where.source, "revision": where.commit, "alias": alias}))
        changes: dict[str, object] = {"models": models, "prompt": self.config.prompt.model_copy(update=prompt)}
        changes["adapters"] = [one.model_copy(update={"path": absolute(one.path)}) for one in self.config.adapters]
        if isinstance(task := self.config.task, TaskConfig):
            paths = {key: getattr(task, key) for key in ("path", "test_path")}
            whole = {key: absolute(one) for key, one in paths.items() if one and not is_hub_name(one)}
            changes["task"] = task.model_copy(update=whole)
        if self.embedding:
            changes |= {"embedding_model": self.embedding.source, "embedding_revision": self.embedding.commit}
        return self.config.model_copy(update=changes)

    def example_rows(self) -> Indices:
        """Every row that may be an example: the pools, and the twins of `counterfactual`."""
        return np.unique(np.concatenate([*(split.pool for split in self.splits.values()), *self.composed.values()]))

    def examples(self) -> pa.Table:
        return self.task.take(self.example_rows())


def make_experiment(config: Config, device: str) -> Experiment:
    task = load_task(config.task)
    if "dpp" in config.selectors and (most := max(config.every_k)) > DPP_CANDIDATES:
        raise UserError(f"dpp picks among the {DPP_CANDIDATES} nearest rows, so k cannot be {most}. Lower k.")
    config, notes = fitted(config, task)
    splits, held = draw_rows(config, task)
    notes += size_notes(config, task, splits)
    first = config.seeds[0]
    attribute = config.attribute or next(iter(task.groups))
    if attribute not in task.groups:
        raise UserError(f"Config key attribute: {task.name} has no '{attribute}'. {suggestion(attribute, task.groups)}")
    composed: dict[tuple[str, int, int], list[int]] = {}
    for selector, k, seed in product(config.selectors, config.every_k, config.seeds):
        try:
            if selector in BASELINES:
                unseen = Split(splits[seed].pool, np.array([*splits[seed].test, *(held if seed == first else ())]))
                composed[selector, k, seed] = BASELINES[selector](task, unseen, attribute, k, seed)
        except UserError as error:
            raise UserError(f"{selector} cannot run with k={k} and seed {seed}: {error}") from error
    subjects = [resolve_model(model, config, task, device) for model in config.models]
    task = with_plain_texts(task, {token for one in subjects for token in control_tokens(one.checkpoint.tokenizer)})
    embeds = PER_QUERY.keys() & config.selectors or config.scoring == "generate"
    embedding = locate(config.embedding_model, config.embedding_revision) if embeds else None
    return Experiment(config, task, splits, subjects, embedding, attribute, composed, held, notes)
