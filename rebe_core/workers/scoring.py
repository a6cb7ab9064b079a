"""What an actor does: hold one model, and score shards with it."""

import time
import uuid
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rebe_core.models.checkpoint import load_tokenizer
from rebe_core.models.loading import load_model
from rebe_core.planning.placement import Placement
from rebe_core.planning.shards import Prompt, Shard
from rebe_core.planning.specs import WorkerSpec
from rebe_core.prompts.budget import TokenBudget
from rebe_core.prompts.encoding import Encoder
from rebe_core.scoring.runner import ModelRunner
from rebe_core.selection import selectors


class Scored(NamedTuple):
    prompts: list[Prompt]
    found: NDArray[np.float64] | list[str]
    """The scores as [prompts, labels], or each prompt's generated answer."""
    tokens: int
    seconds: float
    notes: list[str]
    worker: str


class ScoringWorker:
    def __init__(self, spec: WorkerSpec, placement: Placement) -> None:
        self._spec, self._halvings = spec, placement.halvings
        self._id = uuid.uuid4().hex
        self._tokenizer = load_tokenizer(spec.location)
        self._runner = load_runner(spec, placement, spec.model.backend, spec.batch_tokens)

    def __call__(self, shard: Shard) -> Scored:
        began, spec = time.monotonic(), self._spec
        cell = shard.prompts[0].cell
        encoder = Encoder(self._tokenizer, spec.model.prompt, spec.labels, cell.n_virtual, generating=cell.generated)
        prompts = self._with_examples(shard, encoder) if shard.pool else shard.prompts
        requests = encoder.requests([shard.text(prompt, encoder.prompt) for prompt in prompts])
        found: NDArray[np.float64] | list[str]
        if cell.generated:
            answers = self._runner.generate(requests, shard.virtual, lambda tokens: encoder.answer(tokens)[1])
            found = [encoder.answer(tokens)[0] for tokens in answers]
        else:
            found = self._runner.score(requests, shard.virtual)
        notes = [self._runner.note] if self._runner.note else []
        if self._halvings:
            notes.append(f"short of memory, so its batch was cut to {self._runner.batch_tokens:,} tokens.")
        return Scored(prompts, found, shard.tokens, time.monotonic() - began, notes, self._id)

    def _with_examples(self, shard: Shard, encoder: Encoder) -> list[Prompt]:
        """Give the pending prompts the pool's examples of lowest perplexity under the untuned model."""
        perplexities = self._runner.perplexities(encoder.text_requests([shard.rows[row].text for row in shard.pool]))
        budget = TokenBudget(encoder, self._spec.max_tokens, shard.rows)
        contexts = {}
        for cell in {prompt.cell for prompt in shard.prompts if prompt.pending}:
            preferred = [shard.pool[i] for i in selectors.perplexity(perplexities, cell.k)]
            layout = self._spec.layout.shuffled_by(cell.order_seed)
            contexts[cell] = budget.fit(preferred, shard.longest_queries, layout, cell.seed)
        return [Prompt(one.cell, one.row, contexts[one.cell]) if one.pending else one for one in shard.prompts]


def load_runner(spec: WorkerSpec, placement: Placement, backend: str, batch_tokens: int) -> ModelRunner:
    where, setup = spec.location, spec.model
    model = load_model(
        where.source, **where.options, dtype=setup.dtype, device=setup.device, backend=backend, ranks=placement.ranks
    )
    return ModelRunner(
        model, longest=spec.longest, batch_tokens=placement.halved(batch_tokens), max_tokens=spec.max_tokens
    )
