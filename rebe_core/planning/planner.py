"""The work that is left: examples chosen, every prompt checked to fit, and cut into shards."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rebe_core.data.task import Task
from rebe_core.errors import UserError
from rebe_core.fileio.spool import Spool
from rebe_core.hashing import Indices, permutation
from rebe_core.planning.experiment import Experiment
from rebe_core.planning.resolved_model import ResolvedModel
from rebe_core.planning.shards import Prompt, Shard, cut
from rebe_core.prompts.budget import Context, Layout, TokenBudget
from rebe_core.prompts.encoding import Encoder
from rebe_core.prompts.template import Example
from rebe_core.selection import selectors
from rebe_core.selection.embeddings import Embeddings
from rebe_core.store.folder import RunFolder
from rebe_core.store.record import Cell

SHARD_TOKENS = {"cpu": 4096, "cuda": 131_072}


@dataclass(frozen=True)
class Remainder:
    """What a cell still lacks."""

    cell: Cell
    rows: Indices
    stored_context: Context | None


@dataclass
class ModelPlan:
    subject: ResolvedModel
    shards: Spool[Shard] = field(default_factory=Spool)
    tokens_of: Counter[str] = field(default_factory=Counter)
    rows_of: Counter[str] = field(default_factory=Counter)
    """By selector."""
    longest: int = 0
    """Tokens in the longest prompt."""

    @property
    def tokens(self) -> int:
        return self.tokens_of.total()


def remainders(experiment: Experiment, cells: Sequence[Cell], folder: RunFolder) -> dict[str, list[Remainder]]:
    """The unfinished cells, by model."""
    left = defaultdict(list)
    for cell in cells:
        stored = folder.read(cell)
        done = stored["row_id"].to_numpy() if stored else []
        test = experiment.source(cell)[1].test
        if len(rows := np.setdiff1d(test, done) if stored else test):
            context = tuple(stored["example_ids"][0].as_py()) if stored else None
            left[cell.model].append(Remainder(cell, rows, context))
    return dict(left)


class Planner:
    """With `estimate`, random examples stand in for those that only a sentence encoder could choose."""

    def __init__(self, experiment: Experiment, *, estimate: bool = False) -> None:
        self._experiment = experiment
        self._config = experiment.config
        where = None if estimate else experiment.embedding
        self.embeddings = Embeddings(where.source, where.commit, experiment.task.texts) if where else None
        self._chosen: dict[tuple[str, int, int], int] = {}
        self._choices: Spool[Indices] = Spool()
        self._used = np.unique(
            np.concatenate([experiment.example_rows(), *(one.test for one in experiment.splits.values())])
        )

    def plan(self, subject: ResolvedModel, left: Sequence[Remainder]) -> ModelPlan:
        groups: dict[object, list[Remainder]] = defaultdict(list)
        for remainder in left:
            groups[remainder.cell.seed, remainder.cell.selector, remainder.cell.tuned].append(remainder)

        plan = ModelPlan(subject)
        budgets: dict[object, TokenBudget] = {}
        for members in groups.values():
            cell = members[0].cell
            task, split = self._experiment.source(cell)
            if (form := (task is self._experiment.task, cell.reminder, cell.n_virtual)) not in budgets:
                budgets[form] = self._budget(subject, cell)
            budget = budgets[form]
            prompts: list[Prompt] = []
            for remainder in members:
                try:
                    prompts += self._prompts(remainder, budget)
                except UserError as error:
                    raise UserError(f"{remainder.cell}: {error}") from error
            plan.longest = max(plan.longest, *(budget.length(prompt.context, prompt.row) for prompt in prompts))
            shards = cut(
                prompts,
                budget,
                pool=split.pool.tolist(),
                longest_queries=budget.longest_queries(split.test.tolist()),
                shard_tokens=self._config.resources.shard_tokens or SHARD_TOKENS[subject.record.device],
            )
            virtual = self._experiment.virtual.get(cell.tuned.weights) if cell.tuned else None
            for shard in shards:
                plan.shards.append(replace(shard, virtual=virtual))
                plan.tokens_of[cell.selector] += shard.tokens
                plan.rows_of[cell.selector] += len(shard.prompts)
        return plan

    def _budget(self, subject: ResolvedModel, cell: Cell) -> TokenBudget:
        task, split = self._experiment.source(cell)
        own = task is self._experiment.task
        rows = _Examples(task, self._used if own else split.test)
        form = subject.record.prompt.with_reminder(cell.reminder)
        encoder = Encoder(subject.checkpoint.tokenizer, form, task.labels, cell.n_virtual, generating=cell.generated)
        return TokenBudget(
            encoder, subject.checkpoint.max_tokens, rows, self._experiment.example_rows().tolist() if own else ()
        )

    def _prompts(self, remainder: Remainder, budget: TokenBudget) -> Iterator[Prompt]:
        cell, (_, split) = remainder.cell, self._experiment.source(remainder.cell)
        layout = Layout.of(self._config).shuffled_by(cell.order_seed)
        if cell.selector in selectors.PER_QUERY:
            chosen = self._choose_per_query(cell)
            for row, at in zip(remainder.rows.tolist(), np.searchsorted(split.test, remainder.rows), strict=True):
                yield Prompt(cell, row, budget.fit(chosen[at].tolist(), [row], layout, cell.seed, row))
            return

        context, pending = remainder.stored_context, False
        if context is None:
            if pending := cell.selector == "perplexity":
                preferred = budget.longest_examples(split.pool.tolist(), cell.k)
            else:
                preferred = self._experiment.shared_examples(cell.selector, cell.k, cell.seed) if cell.k else []
            context = budget.fit(preferred, budget.longest_queries(split.test.tolist()), layout, cell.seed)
        yield from (Prompt(cell, row, context, pending) for row in remainder.rows.tolist())

    def _choose_per_query(self, cell: Cell) -> Indices:
        """[test rows, k]: their examples. They do not depend on the model, so all models share them."""
        key = (cell.selector, cell.k, cell.seed)
        if key not in self._chosen:
            pool, test = self._experiment.splits[cell.seed]
            if self.embeddings is None:
                picks = [permutation(len(pool), "stand-in", cell.selector, row)[: cell.k] for row in test.tolist()]
            else:
                select, candidates = selectors.PER_QUERY[cell.selector], self.embeddings.of(pool)
                picks = [select(query, candidates, cell.k) for query in self.embeddings.of(test)]
            self._chosen[key] = len(self._choices)
            self._choices.append(pool[np.array(picks)])
        return self._choices[self._chosen[key]]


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
