"""What an actor does: hold one model, and score shards with it."""

import time
import uuid
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rebe_core.config import Config
from rebe_core.engine.shards import Prompt, Shard
from rebe_core.errors import UserError
from rebe_core.results.record import ModelRecord
from rebe_core.scoring.checkpoint import Location, load_tokenizer
from rebe_core.scoring.encoding import Encoder
from rebe_core.scoring.fitting import Ruler
from rebe_core.scoring.model import load_model
from rebe_core.scoring.request import Request
from rebe_core.scoring.scorer import Scorer
from rebe_core.selection import selectors

BATCH_TOKENS = {"cpu": 256, "cuda": 2048}


@dataclass(frozen=True, kw_only=True)
class WorkerSpec:
    config: Config
    location: Location
    model: ModelRecord
    labels: tuple[str, ...]
    max_tokens: int | None
    longest: int


class Scored(NamedTuple):
    prompts: list[Prompt]
    scores: NDArray[np.float64]
    """[prompts, labels]"""
    tokens: int
    seconds: float
    route_note: str | None
    worker: str


class Worker:
    def __init__(self, spec: WorkerSpec) -> None:
        self._spec = spec
        self._id = uuid.uuid4().hex
        self._encoder = Encoder(load_tokenizer(spec.location), spec.model.prompt, spec.labels)
        model = load_model(
            spec.location.source,
            revision=spec.location.commit,
            dtype=spec.model.dtype,
            device=spec.model.device,
            backend=spec.model.backend,
        )
        batch_tokens = spec.config.resources.batch_tokens or BATCH_TOKENS[spec.model.device]
        self._scorer = Scorer(model, longest=spec.longest, batch_tokens=batch_tokens)

    def score(self, shard: Shard) -> Scored:
        began = time.monotonic()
        prompts = self._with_examples(shard) if shard.pool else shard.prompts
        texts = [shard.text(prompt, self._encoder.prompt) for prompt in prompts]
        scores = self._score(self._encoder.requests(texts))
        return Scored(prompts, scores, shard.tokens, time.monotonic() - began, self._scorer.note, self._id)

    def _with_examples(self, shard: Shard) -> list[Prompt]:
        """Give the pending prompts the pool's examples of lowest perplexity."""
        requests = self._encoder.text_requests([shard.rows[row].text for row in shard.pool])
        lengths = np.array([len(request.continuations[0]) for request in requests])
        perplexities = np.exp(-self._score(requests)[:, 0] / lengths)
        ruler = Ruler(self._encoder, self._spec.max_tokens, shard.rows)
        contexts = {}
        for cell in {prompt.cell for prompt in shard.prompts if prompt.pending}:
            preferred = [shard.pool[i] for i in selectors.perplexity(perplexities, cell.k)]
            contexts[cell] = ruler.fit(preferred, shard.longest_queries, self._spec.config, cell.seed)
        return [Prompt(one.cell, one.row, contexts[one.cell]) if one.pending else one for one in shard.prompts]

    def _score(self, requests: list[Request]) -> NDArray[np.float64]:
        longest, limit = max(request.length for request in requests), self._spec.max_tokens
        if limit is not None and longest > limit:
            raise UserError(
                f"A text of {longest:,} tokens does not fit {self._spec.model.name}, which holds {limit:,}. Lower k."
            )
        return self._scorer.score(requests)
