"""Running a selector, and fitting its choice into a model's window. Sweeps, tunings and `Classifier` all use this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rebe_core.classifiers.selectors import SELECTORS, Pool, Vectors
from rebe_core.errors import UserError, first_line
from rebe_core.hashing import Indices, permutation
from rebe_core.prompts.budget import Context, Layout, TokenBudget

Embed = Callable[[Sequence[int]], Vectors]
"""Maps row ids to their unit sentence embeddings."""


class Embeddings:
    """A sentence-transformers model on the CPU, since the GPUs belong to the actors. It loads on first use."""

    def __init__(self, source: str, commit: str | None) -> None:
        self._source, self._commit = source, commit
        self._batched: dict[str, Vectors] = {}
        self._alone: dict[str, Vectors] = {}

    def encode(self, texts: list[str]) -> Vectors:
        """Return unit vectors as [texts, dim]."""
        return self._model.encode(texts, normalize_embeddings=True, show_progress_bar=False)

    def cached(self, texts: Sequence[str]) -> Vectors:
        """Return what `encode` does, computing each text's vector only once."""
        if new := [text for text in texts if text not in self._batched]:
            self._batched.update(zip(new, self.encode(new), strict=True))
        return np.stack([self._batched[text] for text in texts])

    def cosines(self, texts: Sequence[str], labels: Sequence[str]) -> Vectors:
        """Return cosines as [texts, labels]. Each text is embedded alone, so that its batch cannot change it."""
        for text in {*texts, *labels} - self._alone.keys():
            self._alone[text] = self.encode([text])[0].astype(np.float64)
        return np.array([self._alone[text] for text in texts]) @ np.array([self._alone[label] for label in labels]).T

    @cached_property
    def _model(self) -> Any:
        from sentence_transformers import SentenceTransformer

        from rebe_core.models.local.checkpoint import quiet_transformers

        try:
            with quiet_transformers():
                return SentenceTransformer(self._source, revision=self._commit, device="cpu")
        except Exception as error:  # The Hub, safetensors and torch each have their own errors for bad files.
            raise UserError(f"Cannot load the embedding model '{self._source}': {first_line(error)}") from error


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The examples that a selector chose for one k and seed, as row ids with the most preferred first."""

    selector: str
    k: int
    seed: int
    pool: list[int]
    shared: list[int] | None = None
    per_query: dict[int, list[int]] | None = None

    @property
    def pending(self) -> bool:
        """Whether the choice still waits for the pool's perplexities, which only a worker can compute."""
        return self.shared is None and self.per_query is None

    def ranked(self, perplexities: Vectors) -> "Selection":
        """Complete a pending selection."""
        pool = Pool(rows=np.array(self.pool), seed=self.seed, perplexities=perplexities)
        return replace(self, shared=SELECTORS[self.selector].choose(pool, self.k))

    def contexts(
        self, budget: TokenBudget, layout: Layout, queries: Sequence[int], must_fit: Sequence[int]
    ) -> list[Context]:
        """Return each query's examples in the prompt's order. A shared context leaves room for each of `must_fit`.

        While the selection is pending, the pool's longest examples stand in: if those fit, any will.
        """
        if self.per_query is not None:
            return [budget.fit(self.per_query[row], [row], layout, self.seed, row) for row in queries]
        preferred = budget.longest_examples(self.pool, self.k) if self.shared is None else self.shared
        return [budget.fit(preferred, budget.longest_queries(must_fit), layout, self.seed)] * len(queries)


def select(
    name: str,
    pool: Pool,
    k: int,
    queries: Sequence[int] = (),
    embed: Embed | None = None,
    eligible: Callable[[int], Indices] | None = None,
) -> Selection:
    """Run a selector. The last three arguments matter only to one that chooses for each query.

    `eligible` gives the positions in the pool that a query may use. Without `embed`, as in a dry run, random examples
    stand in for the real ones.
    """
    selector = SELECTORS[name]
    selection = Selection(selector=name, k=k, seed=pool.seed, pool=pool.rows.tolist())
    if selector.needs == "perplexities":
        return selection
    if selector.needs != "query":
        return replace(selection, shared=selector.choose(pool, k))

    vectors = (embed(selection.pool), embed(queries)) if embed else None
    per_query = {}
    for i, row in enumerate(queries):
        at = eligible(row) if eligible else slice(None)
        rows = pool.rows[at]
        if vectors:
            per_query[row] = selector.choose(replace(pool, rows=rows, vectors=vectors[0][at], query=vectors[1][i]), k)
        else:
            per_query[row] = rows[permutation(len(rows), "stand-in", name, row)[:k]].tolist()
    return replace(selection, per_query=per_query)
