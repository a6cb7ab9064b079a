"""The worker that scores shards with a loaded model, and the CPU stage that tokenises them for it."""

import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rebe_core.classifiers.contexts import Selection
from rebe_core.engine.planning.planner import Ranking
from rebe_core.engine.replica import LoadModel, Placement, watchdog
from rebe_core.engine.scoring import REPEATED_TEXT, RESULTS, WorkerSpec
from rebe_core.errors import UserError
from rebe_core.models.local.backend import LocalScorer
from rebe_core.models.local.checkpoint import load_tokenizer
from rebe_core.models.local.last_layer import attached
from rebe_core.models.local.loading import load_model
from rebe_core.models.local.runner import ModelRunner
from rebe_core.models.model import SoftPrompt
from rebe_core.prompts.budget import Context, TokenBudget
from rebe_core.prompts.encoding import PromptTokenizer
from rebe_core.prompts.request import Request

PROBE_PASSES = 4
TOKENS = pa.large_list(pa.int32())
LABELS = pa.list_(pa.list_(pa.int32()))


def tokenise(spec: WorkerSpec, rows: pa.Table) -> pa.Table:
    """Return the rows with their `tokens` and `labels`. Those are null where the worker must see to them itself."""
    tokens, labels = pa.nulls(len(rows), TOKENS), pa.nulls(len(rows), LABELS)
    if not (rows["context"].null_count or rows["generated"][0].as_py()):
        with suppress(UserError):  # The worker meets it too, and can tell the driver.
            n_virtual = rows["n_virtual"][0].as_py()
            encoder = PromptTokenizer(_tokenizer(spec.location), spec.model.prompt, spec.labels, n_virtual)
            contexts, continuations = zip(*encoder.requests(texts_of(rows)), strict=True)
            tokens, labels = pa.array(contexts, TOKENS), pa.array(continuations, LABELS)
    return rows.append_column("tokens", tokens).append_column("labels", labels)


def texts_of(rows: pa.Table) -> list[str]:
    return [row["context"] + row["query"] for row in rows.select(["context", "query"]).to_pylist()]


def requests_of(rows: pa.Table) -> list[Request]:
    return [
        Request(tuple(tokens.values.to_numpy().tolist()), tuple(map(tuple, labels)))
        for tokens, labels in zip(rows["tokens"], rows["labels"].to_pylist(), strict=True)
    ]


_tokenizer = cache(load_tokenizer)


class ScoringWorker:
    """`soft_prompts` are by their digest, and `rankings` by the key of a cell whose examples go by perplexity."""

    def __init__(
        self,
        spec: WorkerSpec,
        soft_prompts: Mapping[str, NDArray[np.float32]],
        rankings: Mapping[str, Ranking],
        placement: Placement,
        load: LoadModel = load_model,
    ) -> None:
        self._spec, self._soft_prompts, self._rankings, self._placement = spec, soft_prompts, rankings, placement
        self._id = uuid.uuid4().hex
        self._tokenizer = load_tokenizer(spec.location)
        self._runner = load_runner(spec, placement, load, spec.model.backend, spec.batch_tokens)
        self._scorer = LocalScorer(self._runner, self._tokenizer, spec.model.prompt, spec.labels)
        self._perplexities: dict[tuple[str, ...], NDArray[np.float64]] = {}

    def __call__(self, rows: pa.Table) -> pa.Table:
        began, spec, runner = time.monotonic(), self._spec, self._runner
        (first,) = rows[:1].to_pylist()
        virtual = self._soft_prompts[first["soft_prompt"]] if first["soft_prompt"] else None
        results = dict.fromkeys(RESULTS.names, pa.nulls(len(rows)))
        # Generation and the plain route may compute every prompt whole, and more than once.
        repeated = len(rows) * spec.longest * len(spec.labels) if first["generated"] or runner.route == "plain" else 0
        with watchdog(spec, self._placement, int(first["work"] * len(rows)) + repeated):
            if rows["context"].null_count:
                rows, results["example_ids"] = self._with_contexts(rows)
            with attached(runner.model, spec.loras[first["lora"]] if first["lora"] else None):
                results |= self._answer(rows, first, virtual)
        notes = [runner.note] if runner.note else []
        if self._placement.halvings:
            notes.append(f"short of memory, so its batch was cut to {runner.batch_tokens:,} tokens.")
        about = {"seconds": time.monotonic() - began, "notes": "\n".join(notes), "worker": self._id}
        results |= {name: [value, *[None] * (len(rows) - 1)] for name, value in about.items()}
        return pa.table(results, RESULTS)

    def _answer(self, rows: pa.Table, first: Mapping[str, Any], virtual: SoftPrompt) -> dict[str, Any]:
        if first["generated"]:
            return {"answer": self._scorer.generate(texts_of(rows), virtual)}
        if first["gathers"]:
            scores, activations, slopes = self._scorer.gather(texts_of(rows), virtual)
            return {
                "scores": scores.tolist(),
                "activations": [row.tobytes() for row in activations],
                "slopes": [slopes.tobytes(), *[None] * (len(rows) - 1)],
            }
        if first.get("tokens"):
            return {"scores": self._runner.score(requests_of(rows), virtual).tolist()}
        return {"scores": self._scorer.score(texts_of(rows), virtual).tolist()}

    def _with_contexts(self, rows: pa.Table) -> tuple[pa.Table, Sequence[Context | None]]:
        """Return the rows with the contexts that they lack, and each row's examples if they were chosen here."""
        given = list(zip(rows["cell"].to_pylist(), rows["context"].to_pylist(), strict=True))
        # In one order, since the ranks of a gang must make the same forward passes.
        chosen = {
            key: self._choose_examples(self._rankings[key]) for key, context in dict.fromkeys(given) if context is None
        }
        examples, contexts = zip(*(chosen.get(key, (None, context)) for key, context in given), strict=True)
        return rows.drop_columns("context").append_column("context", pa.array(contexts, REPEATED_TEXT)), examples

    def _choose_examples(self, ranking: Ranking) -> tuple[Context, str]:
        """Return the examples with the highest ranks by this model's perplexity, and the text of that context."""
        spec = self._spec
        cell, rows, pool, queries = ranking
        texts = tuple(rows[row].text for row in pool)
        if texts not in self._perplexities:
            self._perplexities[texts] = self._scorer.perplexities(texts)
        form = spec.model.prompt.with_reminder(cell.reminder)
        encoder = PromptTokenizer(self._tokenizer, form, spec.labels, cell.n_virtual, generating=cell.generated)
        selection = Selection(selector=cell.selector, k=cell.k, seed=cell.seed, pool=pool)
        selection = selection.ranked(self._perplexities[texts])
        layout = spec.layout.shuffled_by(cell.order_seed)
        examples = selection.contexts(TokenBudget(encoder, spec.max_tokens, rows), layout, queries, queries)[0]
        return examples, form.context(rows[row] for row in examples)


def load_runner(
    spec: WorkerSpec, placement: Placement, load: LoadModel, backend: str, batch_tokens: int
) -> ModelRunner:
    """Load the model, or this rank's part of it, and find the fastest exact way to score with it."""
    where, setup = spec.location, spec.model
    options = {"dtype": setup.dtype, "device": setup.device, "backend": backend, "ranks": placement.ranks}
    with watchdog(spec, placement, loading=True):
        model = load(where.source, **where.options, **options)
    with watchdog(spec, placement, PROBE_PASSES * (spec.longest + batch_tokens)):
        return ModelRunner(
            model, longest=spec.longest, batch_tokens=placement.halved(batch_tokens), max_tokens=spec.max_tokens
        )
