"""Planning the work that a run folder still lacks: from cells to shards."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from rebe_core.classifiers.contexts import Embed, Embeddings, Selection
from rebe_core.classifiers.selectors import SELECTORS
from rebe_core.data.attributes.masks import Terms, masked
from rebe_core.data.task import Mask, Task
from rebe_core.engine.planning.experiment import Experiment
from rebe_core.engine.planning.resolved_model import ResolvedModel
from rebe_core.engine.planning.sizing import Requirements
from rebe_core.engine.replica import Placement
from rebe_core.errors import UserError
from rebe_core.fileio.spool import Spool
from rebe_core.hashing import Indices
from rebe_core.progress import Progress
from rebe_core.prompts.budget import Context, Layout, TokenBudget
from rebe_core.prompts.encoding import PromptTokenizer
from rebe_core.prompts.request import Request, common_length
from rebe_core.prompts.template import Example, PromptFormat
from rebe_core.store.folder import RunFolder
from rebe_core.store.record import CONTENT_FREE, Cell

WORK_PER_REPEATED_TOKEN = 16
"""A cut makes the next shard compute its shared start again. Cuts are rare enough to keep that small."""
SHARD_TOKENS = {"cpu": 4096, "cuda": 131_072, "server": 131_072}
AS_STORED = Layout(order="nearest-first", order_seed=0, overflow="error")


class PromptSpec(NamedTuple):
    cell: Cell
    row: int
    context: Context
    """While `pending`, this is a stand-in that serves only to estimate the work."""
    pending: bool = False
    """Whether the worker chooses the examples, by their perplexity under its model."""


class Ranking(NamedTuple):
    """What a worker needs to choose a cell's examples by their perplexity."""

    cell: Cell
    rows: dict[int, Example]
    pool: list[int]
    longest_queries: list[int]
    """The test rows that the context must leave room for."""


@dataclass(frozen=True, kw_only=True)
class Shard:
    """One selector's prompts for one seed. Its scores do not depend on any other shard."""

    prompts: list[PromptSpec]
    rows: dict[int, Example]
    tokens: int
    """About how many tokens the model computes."""
    mask: Terms
    """What its queries are rewritten with."""

    def query(self, row: int) -> str:
        return masked(self.rows[row].text, self.mask)

    def text(self, prompt: PromptSpec, prompt_format: PromptFormat) -> str:
        prompt_format = prompt_format.with_reminder(prompt.cell.reminder)
        return prompt_format.render([self.rows[row] for row in prompt.context], self.query(prompt.row))


def cut_into_shards(
    prompts: Sequence[PromptSpec], budget: TokenBudget, *, ranked: Sequence[int], shard_tokens: int
) -> Iterator[Shard]:
    """`ranked` are the rows whose perplexity a worker may have to compute before it scores a shard."""
    start_up = budget.opening_tokens + sum(budget.as_example[row] for row in ranked)

    def shard(members: list[PromptSpec], tokens: int) -> Shard:
        used = {row for prompt in members for row in (prompt.row, *prompt.context)}
        rows = {row: budget.rows[row] for row in sorted(used)}
        return Shard(prompts=members, rows=rows, tokens=tokens, mask=budget.mask)

    members: list[PromptSpec] = []
    tokens = start_up
    for prompt in sorted(prompts, key=lambda prompt: (prompt.context, prompt.row)):
        costs = [budget.as_example[row] for row in prompt.context]
        shared = sum(costs[: common_length(members[-1].context, prompt.context)]) if members else 0
        if members and tokens >= max(shard_tokens, WORK_PER_REPEATED_TOKEN * (start_up + shared)):
            yield shard(members, tokens)
            members, tokens, shared = [], start_up, 0
        members.append(prompt)
        tokens += sum(costs) - shared + budget.as_query[prompt.row]
    if members:
        yield shard(members, tokens)


@dataclass(frozen=True)
class UnfinishedCell:
    """A cell with the rows that a model has yet to score for it."""

    cell: Cell
    rows: Indices
    stored_context: Context | None
    """The examples of its stored rows, which the others must get too if the cell has one context."""
    borrowed: int = 0
    """The count of further rows that it lacks, and gets from another seed's cell with the very same prompts."""
    looks_left: int = 0
    """The first look that has these rows."""


Unfinished = dict[str, list[UnfinishedCell]]
"""By the title of their model, and in the order of their looks."""


@dataclass
class Work:
    rows: int = 0
    """The predictions that are missing. Tokens are counted only for those that are computed."""
    tokens: int = 0
    whole_tokens: int = 0
    """The tokens of whole prompts, once for each pass that their labels take: what there is to do with no reuse."""
    passes: int = 0
    """Those passes. For a served model, they are its requests for scores."""


@dataclass
class ModelPlan:
    model: ResolvedModel
    embeddings: Embeddings | None
    """The sentence encoder that compares generated answers with the labels."""
    placement: Placement | None = None
    """Where the job will run it. A served model has none."""
    shards: Spool[Shard] = field(default_factory=Spool)
    batches: defaultdict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    """For each look, the positions of the shards that it adds."""
    rankings: dict[str, Ranking] = field(default_factory=dict)
    """By the key of each cell whose examples the worker may have to choose."""
    work: defaultdict[str, Work] = field(default_factory=lambda: defaultdict(Work))
    """By selector."""
    longest: int = 0
    """Tokens in the longest prompt."""
    largest_shard: int = 0
    """The most tokens that one shard computes."""

    @property
    def tokens(self) -> int:
        return sum(work.tokens for work in self.work.values())

    def requirements(self, experiment: Experiment) -> Requirements:
        """Return what it takes to score these shards."""
        needs = experiment.requirements(self.model, self.longest)
        return replace(needs, tokens=self.tokens, largest_shard=self.largest_shard)


def unfinished_cells(experiment: Experiment, cells: Sequence[Cell], folder: RunFolder) -> Unfinished:
    """Return the cells that the folder does not hold whole."""
    missing, contexts = {}, {}
    covered: dict[object, Mask] = {}
    for cell in cells:
        stored = folder.read(cell)
        task, split = experiment.task_and_split(cell)
        done = stored["row_id"].to_numpy() if stored else np.arange(0)
        rows = np.setdiff1d(split.test, done)
        if len(rows):
            missing[cell] = rows
        if stored:
            contexts[cell.context_key] = tuple(stored["example_ids"][0].as_py())
        if cell.prompts_key:
            covered.setdefault(cell.prompts_key, np.zeros(len(task.rows), bool))[done] = True
    left = defaultdict(list)
    for look, cell in product(experiment.looks, missing):
        due = np.isin(missing[cell], experiment.task_and_split(experiment.at_look(cell, look))[1].test)
        own = rows = missing[cell][due]
        missing[cell] = missing[cell][~due]
        if cell.prompts_key:
            own = rows[~covered[cell.prompts_key][rows]]
            covered[cell.prompts_key][own] = True
        if len(rows):
            left[cell.model].append(
                UnfinishedCell(cell, own, contexts.get(cell.context_key), len(rows) - len(own), look)
            )
    return dict(left)


class Planner:
    """Turns unfinished cells into shards. With `estimate`, it loads no sentence encoder and uses random stand-ins."""

    def __init__(self, experiment: Experiment, bar: Progress | None = None, *, estimate: bool = False) -> None:
        self._experiment, self._config, self._bar = experiment, experiment.config, bar or Progress(visible=False)
        where = None if estimate else experiment.embedding
        self.embeddings = Embeddings(where.source, where.commit) if where else None
        self._per_query: Spool[Selection] = Spool()
        self._per_query_index: dict[object, int] = {}
        queries = (*(split.test for split in experiment.splits.values()), *experiment.calibration_rows.values())
        validated = np.array([*experiment.validation, *experiment.training], np.int64)
        self._used_rows = np.unique(np.concatenate([experiment.example_rows, validated, *queries]))

    def plan(self, model: ResolvedModel, left: Sequence[UnfinishedCell]) -> ModelPlan:
        """Choose the examples of a model's cells, check that each prompt fits, and cut the prompts into shards."""
        plan = ModelPlan(model, self.embeddings)
        groups: dict[object, list[UnfinishedCell]] = defaultdict(list)
        for unfinished in left:
            cell = unfinished.cell
            plan.work[cell.selector].rows += len(unfinished.rows) + unfinished.borrowed
            if len(unfinished.rows):
                kind = cell.seed, cell.selector, cell.tuned, cell.repair, cell.gathers
                groups[unfinished.looks_left, kind].append(unfinished)

        budgets: dict[object, TokenBudget] = {}
        for done, members in enumerate(groups.values()):
            self._bar.status(f"Choosing examples for {model.title}: {done / len(groups):.0%}")
            cell = members[0].cell
            task, split = self._experiment.task_and_split(cell)
            form = cell.selector == CONTENT_FREE, cell.reminder, cell.n_virtual, cell.repair
            if form not in budgets:
                budgets[form] = self.budget(model, cell)
            budget = budgets[form]
            prompts = [prompt for unfinished in members for prompt in self._prompts(unfinished, budget)]
            lengths = [budget.length(prompt.context, prompt.row) for prompt in prompts]
            passes = _passes(model, cell, budget.sample)
            plan.longest = max(plan.longest, *lengths)
            asks = [prompt.cell.asks(prompt.row) for prompt in prompts]
            plan.work[cell.selector].passes += passes * sum(asks)
            plan.work[cell.selector].whole_tokens += passes * int(np.dot(asks, lengths))
            pool = split.pool.tolist() if any(prompt.pending for prompt in prompts) else []
            if model.record.rotary_switch and task.has_sets:
                _check_rotary_switch(model.record.rotary_switch, prompts, task, budget, pool)
            if pool:
                queries = budget.longest_queries(self._experiment.must_fit(cell))
                rows = {row: budget.rows[row] for row in (*pool, *queries)}
                plan.rankings |= {entry.cell.key: Ranking(entry.cell, rows, pool, queries) for entry in members}
            shard_tokens = self._config.resources.shard_tokens or SHARD_TOKENS[model.record.device]
            for shard in cut_into_shards(prompts, budget, ranked=pool, shard_tokens=shard_tokens):
                plan.batches[members[0].looks_left].append(len(plan.shards))
                plan.shards.append(shard)
                plan.work[cell.selector].tokens += shard.tokens
                plan.largest_shard = max(plan.largest_shard, shard.tokens)
        return plan

    def budget(self, model: ResolvedModel, cell: Cell) -> TokenBudget:
        """Return the token counts of the rows under this cell's instruction and soft prompt."""
        task, split = self._experiment.task_and_split(cell)
        prompt = model.record.prompt.with_reminder(cell.reminder)
        encoder = PromptTokenizer(
            model.source.tokenizer, prompt, task.labels, cell.n_virtual, generating=cell.generated
        )
        if cell.selector == CONTENT_FREE:
            return TokenBudget(encoder, model.source.max_tokens, _Examples(task, split.test), examples=())
        examples = self._experiment.example_rows.tolist()
        rows = _Examples(task, self._used_rows)
        return TokenBudget(
            encoder,
            model.source.max_tokens,
            rows,
            examples,
            self._experiment.masks.get(cell.repair.key) if cell.repair else None,
        )

    def embed(self, task: Task) -> Embed | None:
        """Return the function that embeds this task's rows, or None in an estimate."""
        embeddings = self.embeddings
        return (lambda rows: embeddings.cached([task.texts[row] for row in rows])) if embeddings else None

    def _prompts(self, unfinished: UnfinishedCell, budget: TokenBudget) -> list[PromptSpec]:
        cell, rows = unfinished.cell, unfinished.rows.tolist()
        task, split = self._experiment.task_and_split(cell)
        selection = self._select(cell, task, split.test.tolist())
        layout = Layout.of(self._config, cell.selector).shuffled_by(cell.order_seed)
        if selection.per_query is None and unfinished.stored_context is not None:  # They stay as they are, or fail.
            selection, layout = replace(selection, shared=list(unfinished.stored_context)), AS_STORED
        try:
            contexts = selection.contexts(budget, layout, rows, self._experiment.must_fit(cell))
        except UserError as error:
            raise UserError(f"{cell}: {error}") from error
        return [PromptSpec(cell, row, context, selection.pending) for row, context in zip(rows, contexts, strict=True)]

    def _select(self, cell: Cell, task: Task, queries: list[int]) -> Selection:
        if cell.examples or not cell.k:
            return Selection(selector=cell.selector, k=cell.k, seed=cell.seed, pool=[], shared=[*(cell.examples or ())])
        if SELECTORS[cell.selector].needs != "query":
            return self._experiment.select(cell.selector, cell.k, cell.seed)
        # Choosing for each query is slow, so models and soft prompts that read the same texts share the choice.
        from_pool = bool(cell.calibrates)
        key = cell.selector, cell.k, cell.seed, from_pool, task.origin and task.origin.fingerprint
        if key not in self._per_query_index:
            self._per_query_index[key] = len(self._per_query)
            self._per_query.append(self._experiment.select(*key[:3], queries, self.embed(task), from_pool=from_pool))
        return self._per_query[self._per_query_index[key]]


def _check_rotary_switch(
    switch: int, prompts: Sequence[PromptSpec], task: Task, budget: TokenBudget, pool: Sequence[int]
) -> None:
    """Raise UserError if LongRoPE may give twins different frequencies, which would be read as a lean."""
    sets = task.rows["set_id"].take([prompt.row for prompt in prompts]).to_pylist()
    by_length = tuple(sorted(pool, key=budget.as_example.__getitem__))
    sides: dict[object, int] = {}
    for (cell, row, context, pending), twins in zip(prompts, sets, strict=True):
        # The worker may choose any examples of the pool.
        for examples in (by_length[: cell.k], by_length[-cell.k :]) if pending else (context,):
            side = budget.passes_beyond(switch, examples, row)
            if sides.setdefault((cell.key, twins), side) != side:
                raise UserError(
                    f"{cell}: the prompts of row {row} and its twins can fall on both sides of {switch:,} tokens, "
                    "where the model changes its rotary frequencies (LongRoPE). Their scores would differ for that "
                    "alone. Change k, or shorten the prompt. For a file's long texts, set task.max_characters."
                )


def _passes(model: ResolvedModel, cell: Cell, request: Request) -> int:
    """Return how many forward passes over a whole prompt, or requests to a server, one row takes."""
    if cell.generated or not model.source.exact:
        return 1
    return len(request.continuations if model.loaded else request.next_tokens)


class _Examples(Mapping[int, Example]):
    """Some of a task's rows, read when they are asked for."""

    def __init__(self, task: Task, rows: Indices) -> None:
        self._task, self._rows = task, rows

    def __getitem__(self, row: int) -> Example:
        return Example(self._task.texts[row], self._task.row_labels[row] or "")

    def __iter__(self) -> Iterator[int]:
        return map(int, self._rows)

    def __len__(self) -> int:
        return len(self._rows)
