"""Cutting prompts into shards, so that those with a common start stay together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rebe_core.prompts.budget import Context, TokenBudget
from rebe_core.prompts.request import common_length
from rebe_core.prompts.template import Example, PromptFormat
from rebe_core.store.record import Cell

WORK_PER_REPEATED_TOKEN = 16
"""A cut makes the next shard compute its shared start again. Cuts are rare enough to keep that small."""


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

    def text(self, prompt: PromptSpec, prompt_format: PromptFormat) -> str:
        prompt_format = prompt_format.with_reminder(prompt.cell.reminder)
        return prompt_format.render([self.rows[row] for row in prompt.context], self.rows[prompt.row].text)


def cut_into_shards(
    prompts: Sequence[PromptSpec], budget: TokenBudget, *, ranked: Sequence[int], shard_tokens: int
) -> Iterator[Shard]:
    """`ranked` are the rows whose perplexity a worker may have to compute before it scores a shard."""
    start_up = budget.opening_tokens + sum(budget.as_example[row] for row in ranked)

    def shard(members: list[PromptSpec], tokens: int) -> Shard:
        used = {row for prompt in members for row in (prompt.row, *prompt.context)}
        return Shard(prompts=members, rows={row: budget.rows[row] for row in sorted(used)}, tokens=tokens)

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
