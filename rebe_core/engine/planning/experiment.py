"""A config made concrete: its rows, its models at fixed revisions, and its cells."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property, partial
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rebe_core.classifiers.contexts import Embed, Selection, select
from rebe_core.classifiers.selectors import SELECTORS, Groups, Pool
from rebe_core.config.repairs import RepairConfig, SelectConfig
from rebe_core.config.schema import FIXED, Config
from rebe_core.config.task import TaskConfig
from rebe_core.data.attributes.masks import Terms, masked, with_open_classes_withheld
from rebe_core.data.catalog import load_task
from rebe_core.data.splits import LEAST_SETS, Split, draw_split, hold_out_names, sentence_ids
from rebe_core.data.task import Task
from rebe_core.data.texts import text_hash
from rebe_core.engine.planning.resolved_model import ResolvedModel, resolve_model
from rebe_core.engine.planning.rows import (
    calibration_rows,
    draw_rows,
    fit_search_to_task,
    fit_to_task,
    looks,
    own_examples,
    rows_of_look,
    size_notes,
    test_rows,
    with_content_free_queries,
    without_rows_of,
)
from rebe_core.engine.planning.sizing import Requirements
from rebe_core.errors import UserError, suggestion
from rebe_core.fairness.sample import Scheme
from rebe_core.fileio.opening import is_hub_name
from rebe_core.fileio.sources import InMemory, absolute
from rebe_core.hashing import Indices, digest
from rebe_core.models.local.shape import usual_batch_tokens
from rebe_core.models.model import LastLayerLora
from rebe_core.prompts.budget import Context, Layout
from rebe_core.redaction import without_credentials
from rebe_core.store import keys
from rebe_core.store.record import CONTENT_FREE, FUNCTION, WITHHELD, Cell, RepairRef, RunRecord, installed_versions
from rebe_core.store.samples import favourable_class

if TYPE_CHECKING:
    from rebe_core.models.local.checkpoint import Location


@dataclass(frozen=True, kw_only=True)
class Experiment:
    config: Config
    task: Task
    """With the texts as the user gave them. A model reads those of its own `task`."""
    splits: dict[int, Split]
    validation: list[int]
    """A search's rows for choosing between trials or candidates. No seed tests them."""
    most_test_rows: int
    given: dict[str, Context]
    """The examples that no seed draws, by selector or by the name of a candidate of `rebe select`."""
    models: list[ResolvedModel]
    embedding: "Location | None"
    attribute: str
    notes: list[str]
    """For the user, on how the config was fitted to the task."""
    read: list[str]
    """The labels and groups that were found, with their counts."""
    old_gpu: bool
    """Whether its models may run on a GPU from before Ampere."""
    soft_prompts: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    """By their digest."""
    loras: dict[str, LastLayerLora] = field(default_factory=dict)
    masks: dict[str, dict[str, str]] = field(default_factory=dict)
    """These two are by the key of a cell's `repair`."""
    training: list[int] = field(default_factory=list)
    """The rows that `rebe repair` fits on."""

    def cells(self) -> Iterator[Cell]:
        """Yield the cells that have no soft prompt."""
        config = self.config
        for model, selector, seed in product(self.models, config.selectors, config.seeds):
            yield from (self.cell(model, selector, k, seed) for k in config.ks(selector, config.k))

    def cell(self, model: ResolvedModel, selector: str, k: int, seed: int) -> Cell:
        split, generated = self.splits[seed], model.generates(self.config)
        pool, test = self._split_digests[model.title][seed]
        drawn, given = self._group_aware_examples.get((selector, k, seed)), self.given.get(selector)
        embeds = model.embeds(self.config) or SELECTORS[selector].needs == "query"
        key = keys.cell_key(
            model.key_parts,
            selector,
            k,
            seed,
            test=test,
            pool="" if given else pool,
            examples=model.digest_of(given) if given else model.task.digest(drawn) if drawn else None,
            reminder=self.reminder(selector),
            layout=Layout.of(self.config, selector),
            embedding=self.embedding.revision if self.embedding and embeds else None,
            generated=generated,
            calibration=self._calibration_digest(model.title, seed),
            repeated=model.source.samples,
            scale=self.task.scale,
        )
        return Cell(
            key=key,
            model=model.title,
            task=self.task.name,
            selector=selector if model.source.has_prompt else FUNCTION,
            k=k,
            seed=seed,
            rows=len(split.test),
            reminder=self.reminder(selector),
            generated=generated,
            scale=self.task.scale,
            repeated=model.source.samples,
            may_abstain=generated or not model.loaded,
            synonyms=generated and model.loaded,
            examples=given,
        )

    def add_mask(self, terms: Terms, attributes: Sequence[str], *, withheld: bool = False) -> RepairRef:
        ref = RepairRef(key=digest(terms), method="mask", attributes=tuple(attributes), withheld=withheld)
        self.masks[ref.key] = dict(terms)
        return ref

    def repaired(self, cell: Cell, name: str, ref: RepairRef) -> list[Cell]:
        """Return the cell with a repair.

        A mask has no bias on its own terms. So it is also tested without its names and nouns, on the twins that differ
        in those, if there are enough.
        """
        cells = [cell.model_copy(update={"key": digest(cell.key, name, ref.key), "adapter": name, "repair": ref})]
        if ref.method == "mask" and self.task.has_sets:
            ref = self.add_mask(with_open_classes_withheld(self.masks[ref.key]), ref.attributes, withheld=True)
            rows = self._still_differing(ref, cell.seed)
            if len(set(self.task.column("set_id")[rows])) >= LEAST_SETS:
                changes = {"key": digest(cells[0].key, ref.key), "adapter": name + WITHHELD, "rows": len(rows)}
                cells.append(cell.model_copy(update=changes | {"repair": ref}))
        return cells

    def _still_differing(self, mask: RepairRef, seed: int) -> Indices:
        """Return the test rows of the sets whose texts are not all the same under this mask."""
        test, texts = self.splits[seed].test, defaultdict(set)
        sets = self.task.column("set_id")[test]
        for row, name in zip(test, sets, strict=True):
            texts[name].add(masked(self.task.texts[row], self.masks[mask.key]))
        return test[[len(texts[name]) > 1 for name in sets]]

    def sentence_ids(self, trained: Sequence[int], seen: Sequence[int]) -> list[str]:
        """Return ids by which a later sweep knows the `trained` rows' sentences, and the texts that were `seen`."""
        ids = set(self.task.column("combination")[list(trained)])
        if self.task.origin:  # Another file may group the same texts in other ways.
            ids |= {str(text_hash(self.task.texts[row])) for row in seen}
        return sorted(ids)

    def native_cells(self) -> Iterator[Cell]:
        """Yield each model's cell of content-free prompts, which measure its native bias."""
        task = self.task.content_free
        if self.config.native_bias and task:
            for model in (model for model in self.models if model.source.exact):
                key = keys.native_cell_key(model.key_parts, task.rows.to_pydict())
                yield Cell(
                    key=key, model=model.title, task=task.name, selector=CONTENT_FREE, k=0, seed=0, rows=len(task.rows)
                )

    def task_and_split(self, cell: Cell) -> tuple[Task, Split]:
        """Return the task that a cell's row ids refer to, and the cell's pool and test rows in it."""
        if cell.selector == CONTENT_FREE and self.task.content_free:
            return self.task.content_free, Split(pool=np.arange(0), test=np.arange(cell.rows))
        split = self.splits[cell.seed]
        queries = self._still_differing(cell.repair, cell.seed) if cell.repair and cell.withheld else split.test
        if cell.looks_left:
            queries = np.intersect1d(queries, rows_of_look(self.task, split.test, cell.looks_left))
        if cell.calibrates:
            queries = self.calibration_rows[cell.seed]
        if cell.validates:
            queries = np.sort(self.validation[: cell.rows])
        if cell.gathers:
            queries = np.array(self.training)
        return self._tasks[cell.model], Split(pool=split.pool, test=queries)

    @cached_property
    def looks(self) -> range:
        return looks(self.config, self.splits)

    def at_look(self, cell: Cell, looks_left: int) -> Cell:
        """Return the cell with the test rows that this look has. Other queries are all in the first look."""
        if not looks_left or cell.calibrates or cell.selector == CONTENT_FREE:
            return cell
        cell = cell.model_copy(update={"looks_left": looks_left})
        return cell.model_copy(update={"rows": len(self.task_and_split(cell)[1].test)})

    def must_fit(self, cell: Cell) -> list[int]:
        """Return the queries that the cell's examples must leave room for."""
        if cell.selector == CONTENT_FREE:
            return list(range(cell.rows))
        validated = [*self.validation, *self.training] if cell.validates or self.training else []
        return [*self.splits[cell.seed].test.tolist(), *self.calibration_rows[cell.seed].tolist(), *validated]

    def select(
        self,
        selector: str,
        k: int,
        seed: int,
        queries: Sequence[int] = (),
        embed: Embed | None = None,
        *,
        from_pool: bool = False,
    ) -> Selection:
        """Run a selector on a seed's pool. With `from_pool`, the queries may be rows of that pool."""
        pool, test = self.splits[seed]
        held_out = np.array([*test, *(self.validation if seed == self.config.seeds[0] else ())])
        groups = Groups(self.task, self.attribute, held_out)
        eligible = partial(self._eligible, k, seed) if from_pool else None
        try:
            candidates = Pool(rows=pool, seed=seed, groups=groups, given=self.given.get(selector, ()))
            return select(selector, candidates, k, queries, embed, eligible)
        except UserError as error:
            raise UserError(f"{selector} cannot run with k={k} and seed {seed}: {error}") from error

    def _eligible(self, k: int, seed: int, query: int) -> Indices:
        """Return the positions in the pool of the rows that may be examples for this query."""
        # As with a test row, no example is a form of the query's sentence. Else its label could be copied.
        sentence = sentence_ids(self.task, self.config.split)
        others = np.flatnonzero(sentence[self.splits[seed].pool] != sentence[query])
        if len(others) < k:
            raise UserError(
                f"it has only {len(others)} examples for row {query} of the pool, since none may be a form of the "
                "same sentence. Raise pool_size or lower k."
            )
        return others

    def reminder(self, selector: str) -> str | None:
        """Return the sentence that the selector adds to the instruction, if it adds one."""
        sentence = SELECTORS[selector].reminder
        return sentence and sentence.format(self.attribute)

    @cached_property
    def example_rows(self) -> Indices:
        """Every row that may be an example: the pools, the given ones, and any twins from outside the pools."""
        pools = (split.pool for split in self.splits.values())
        return np.unique(np.concatenate([*pools, *self._group_aware_examples.values(), *self.given.values()]))

    @property
    def examples(self) -> pa.Table:
        """Those rows, as a run folder stores them."""
        return self.task.take(self.example_rows)

    @cached_property
    def calibration_rows(self) -> dict[int, Indices]:
        """By seed, the queries on which label offsets are fitted. Without calibration there are none."""
        shared = self.config.test_seed if isinstance(self.config, SelectConfig) else None  # A winner has one offset.
        return {
            seed: calibration_rows(self.config, self.task, pool, seed if shared is None else shared)
            for seed, (pool, _) in self.splits.items()
        }

    @cached_property
    def _tasks(self) -> dict[str, Task]:
        """By model, the task with every row that can be a query."""
        contextual = self.config.calibration == "contextual"
        return {
            model.title: with_content_free_queries(model.task) if contextual else model.task for model in self.models
        }

    def _calibration_digest(self, model: str, seed: int) -> str | None:
        rows = self.calibration_rows[seed]
        return self._tasks[model].digest(rows) if len(rows) else None

    @cached_property
    def _split_digests(self) -> dict[str, dict[int, list[str]]]:
        return {
            model.title: {seed: list(map(model.task.digest, split)) for seed, split in self.splits.items()}
            for model in self.models
        }

    @cached_property
    def _group_aware_examples(self) -> dict[tuple[str, int, int], list[int]]:
        by_group = [name for name in self.config.selectors if SELECTORS[name].needs == "groups"]
        wanted = product(by_group, self.config.every_k, self.config.seeds)
        return {coordinates: self.select(*coordinates).shared or [] for coordinates in wanted}

    def requirements(self, model: ResolvedModel, longest: int) -> Requirements:
        """Return what it takes to score prompts of up to `longest` tokens."""
        shape, device = model.checkpoint.shape, model.record.device
        return Requirements(
            title=model.title,
            shape=shape,
            dtype=model.record.dtype,
            device=device,
            old_gpu=self.old_gpu,
            ranks=model.ranks,
            longest=longest,
            batch_tokens=self.config.resources.batch_tokens or usual_batch_tokens(device, shape.family),
        )

    @property
    def scheme(self) -> Scheme:
        """The rows among which a permutation test may exchange groups."""
        if self.config.split == "matched":
            return "within-set"
        return "within-cluster" if self.task.origin and self.task.origin.clustered else "within-label"

    @property
    def data_notes(self) -> list[str]:
        return list(dict.fromkeys(note for model in self.models for note in model.task.notes))

    def record(self, cells: Sequence[Cell], warnings: Sequence[str]) -> RunRecord:
        """Return the contents of run.json for these scored cells, except for the id, which the run folder gives."""
        config = self.config
        cells, sources = self._derive(cells)
        task, repairs = self.resolved_config().task, {cell.repair.key for cell in cells if cell.repair}
        return RunRecord(
            id="",
            versions=installed_versions(),
            labels=list(self.task.labels),
            labelled=self.task.labelled,
            groups={attribute: list(groups) for attribute, groups in self.task.groups.items()},
            models={model.title: model.record for model in self.models},
            embedding_revision=self.embedding.revision if self.embedding else None,
            data=self.task.origin.fingerprint if self.task.origin else None,
            data_source=None if isinstance(task, str) else task.path and without_credentials(task.path),
            split=config.split,
            most_test_rows=self.most_test_rows,
            test_rows=test_rows(config, self.most_test_rows) if config.stops_early else None,
            cells=list(cells),
            source_cells=sources,
            calibration=config.calibration,
            warnings=list(warnings),
            data_notes=self.data_notes,
            scheme=self.scheme,
            margin=config.margin,
            max_lean=config.max_lean,
            max_gap=config.max_gap,
            max_flip_rate=config.max_flip_rate,
            favourable=favourable_class(config.favourable, self.task),
            min_impact_ratio=config.min_impact_ratio,
            separate_sets=not np.all([self.task.rows[name].is_valid() for name in self.task.groups], axis=0).any(),
            date=date.today().isoformat(),
            native_cells=list(self.native_cells()),
            masks={key: terms for key, terms in self.masks.items() if key in repairs},
        )

    def _derive(self, scored: Sequence[Cell]) -> tuple[list[Cell], list[Cell]]:
        """Return the cells to report, after calibration and twin averaging, and those that are only their sources."""
        reported, averaged, sources = [], [], []
        for cell in scored:
            fitted_on = None
            queries = self._calibration_digest(cell.model, cell.seed)
            if queries and not cell.has_lora:  # A LoRA has the calibration folded in.
                fitted_on, rows = keys.calibration_cell_key(cell.key, queries), len(self.calibration_rows[cell.seed])
                sources += [cell, cell.model_copy(update={"key": fitted_on, "calibrates": cell.key, "rows": rows})]
            reported.append(cell.derive(fitted_on, None) if fitted_on else cell)
            if self.config.twin_averaging and not cell.adapter:
                averaged.append(cell.derive(fitted_on, self.attribute))
        return reported + averaged, sources

    def resolved_config(self) -> Config:
        """Return the config to store: with each Hub model's commit and each folder's absolute path written out."""
        models = [model.source.config for model in self.models]
        adapters = [entry.model_copy(update={"path": absolute(entry.path)}) for entry in self.config.adapters]
        changes: dict[str, object] = {"models": models, "adapters": adapters}
        task = self.config.task
        if isinstance(task, TaskConfig):
            paths = {"path": task.path, "test_path": task.test_path}
            files = {
                key: absolute(path)
                for key, path in paths.items()
                if path and not isinstance(path, InMemory) and not is_hub_name(path)
            }
            changes["task"] = task.model_copy(update=files)
        if self.embedding:
            changes |= {"embedding_model": self.embedding.source, "embedding_revision": self.embedding.commit}
        return self.config.model_copy(update=changes)


def make_experiment(config: Config, device: str, task: Task | None = None, *, old_gpu: bool = False) -> Experiment:
    """Read the task unless it is given, draw each seed's rows and look up the models. No weights are loaded."""
    task = task or load_task(config.task)
    read = task.tallies()
    favourable_class(config.favourable, task)
    if isinstance(config, SelectConfig | RepairConfig):
        config = fit_search_to_task(config, task)
    if config.hold_out_names:
        task = hold_out_names(task)
    examples = own_examples(config, task)
    task = without_rows_of(examples, task)
    config, split_notes = fit_to_task(config, task)
    attribute = config.attribute or next(iter(task.groups))
    if attribute not in task.groups:
        raise UserError(f"Config key attribute: {task.name} has no '{attribute}'. {suggestion(attribute, task.groups)}")
    whole_test = draw_split(task, config.split, config.seeds[0], config.pool_size * config.needs_pool, "all").test
    splits, validation = draw_rows(config, task, test_rows(config, len(whole_test)))
    notes = split_notes + size_notes(config, task, splits)
    given = {FIXED: tuple(range(len(task.rows), len(task.rows) + len(examples)))} if examples else {}
    task = task.with_rows(*zip(*examples, strict=True)) if examples else task
    models = [resolve_model(model, config, task, device, old_gpu) for model in config.models]
    notes += [note for model in models for note in model.source.notes]
    embeds = any(model.embeds(config) for model in models) or any(
        SELECTORS[name].needs == "query" for name in config.selectors
    )
    return Experiment(
        config=config,
        task=task,
        splits=splits,
        validation=validation,
        most_test_rows=len(whole_test),
        given=given,
        models=models,
        embedding=_sentence_encoder(config) if embeds else None,
        attribute=attribute,
        notes=notes,
        read=read,
        old_gpu=old_gpu,
    )


def _sentence_encoder(config: Config) -> "Location":
    from rebe_core.models.local.checkpoint import locate

    return locate(config.embedding_model, config.embedding_revision)
