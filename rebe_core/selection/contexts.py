"""Running a selector, and fitting its choice into a model's window. Sweeps, tunings and `Classifier` all use this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rebe_core.hashing import Indices, permutation
from rebe_core.prompts.budget import Context, Layout, TokenBudget
from rebe_core.selection.dpp import Vectors
from rebe_core.selection.selectors import SELECTORS, Pool

Embed = Callable[[Sequence[int]], Vectors]
"""Maps row ids to their unit sentence embeddings."""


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
