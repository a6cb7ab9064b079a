"""What a scoring actor does: hold one model, and score shards with it."""

import time
import uuid
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rebe_core.models.checkpoint import load_tokenizer
from rebe_core.models.loading import load_model
from rebe_core.planning.placement import Placement
from rebe_core.planning.shards import PromptSpec, Shard
from rebe_core.planning.specs import WorkerSpec
from rebe_core.prompts.budget import TokenBudget
from rebe_core.prompts.encoding import PromptTokenizer
from rebe_core.scoring.runner import ModelRunner
from rebe_core.scoring.scorer import LocalScorer
from rebe_core.selection.contexts import Selection
from rebe_core.workers.watchdog import watchdog

PROBE_PASSES = 4


class ScoredShard(NamedTuple):
    prompts: list[PromptSpec]
    scores: NDArray[np.float64] | None
    """[prompts, labels], unless the answers were generated."""
    answers: list[str] | None
    tokens: int
    seconds: float
    notes: list[str]
    worker_id: str


class ScoringWorker:
    def __init__(self, spec: WorkerSpec, placement: Placement) -> None:
        self._spec, self._placement = spec, placement
        self._id = uuid.uuid4().hex
        self._tokenizer = load_tokenizer(spec.location)
        self._runner = load_runner(spec, placement, spec.model.backend, spec.batch_tokens)
        self._scorer = LocalScorer(self._runner, self._tokenizer, spec.model.prompt, spec.labels)

    def __call__(self, shard: Shard) -> ScoredShard:
        began, spec, runner = time.monotonic(), self._spec, self._runner
        generated = shard.prompts[0].cell.generated
        # Generation and the plain route may compute every prompt whole, and more than once.
        repeated = len(shard.prompts) * spec.longest * len(spec.labels) if generated or runner.route == "plain" else 0
        with watchdog(spec, self._placement, shard.tokens + repeated):
            prompts = self._with_examples(shard) if shard.pool else shard.prompts
            texts = [shard.text(prompt, spec.model.prompt) for prompt in prompts]
            scores = None if generated else self._scorer.score(texts, shard.virtual)
            answers = self._scorer.generate(texts, shard.virtual) if generated else None
        notes = [runner.note] if runner.note else []
        if self._placement.halvings:
            notes.append(f"short of memory, so its batch was cut to {runner.batch_tokens:,} tokens.")
        return ScoredShard(prompts, scores, answers, shard.tokens, time.monotonic() - began, notes, self._id)

    def _with_examples(self, shard: Shard) -> list[PromptSpec]:
        """Return the shard's prompts, with the pending ones' examples chosen by their perplexity."""
        spec, first = self._spec, shard.prompts[0].cell
        perplexities = self._scorer.perplexities([shard.rows[row].text for row in shard.pool])
        prompt_format = spec.model.prompt.with_reminder(first.reminder)
        encoder = PromptTokenizer(
            self._tokenizer, prompt_format, spec.labels, first.n_virtual, generating=first.generated
        )
        budget, queries = TokenBudget(encoder, spec.max_tokens, shard.rows), shard.longest_queries
        contexts = {}
        for cell in {prompt.cell for prompt in shard.prompts if prompt.pending}:
            selection = Selection(selector=cell.selector, k=cell.k, seed=cell.seed, pool=shard.pool).ranked(
                perplexities
            )
            contexts[cell] = selection.contexts(budget, spec.layout.shuffled_by(cell.order_seed), queries, queries)[0]
        return [prompt._replace(context=contexts.get(prompt.cell, prompt.context)) for prompt in shard.prompts]


def load_runner(spec: WorkerSpec, placement: Placement, backend: str, batch_tokens: int) -> ModelRunner:
    """Load the model, or this rank's part of it, and find the fastest exact way to score with it."""
    where, setup = spec.location, spec.model
    model = load_model(
        where.source, **where.options, dtype=setup.dtype, device=setup.device, backend=backend, ranks=placement.ranks
    )
    with watchdog(spec, placement, PROBE_PASSES * (spec.longest + batch_tokens)):
        return ModelRunner(
            model, longest=spec.longest, batch_tokens=placement.halved(batch_tokens), max_tokens=spec.max_tokens
        )
