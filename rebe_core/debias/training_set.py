"""What one selector, k and seed give a training: its queries, and the examples that go with each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rebe_core.debias.batches import batches
from rebe_core.debias.trial import Settings
from rebe_core.errors import UserError
from rebe_core.prompts.budget import Context, Layout, TokenBudget
from rebe_core.prompts.template import Example, PromptFormat


@dataclass(frozen=True, kw_only=True)
class TrainingSet:
    key: str
    """A digest of all of it that can change a training, the twins aside."""
    seed: int
    k: int
    form: PromptFormat
    layout: Layout
    rows: dict[int, Example]
    pool: list[int]
    strata: dict[int, tuple[int, int]]
    """The label and group of each row that has both."""
    twins: dict[int, int]
    shared: list[int] | None
    """All queries' examples, most preferred first. With neither this nor `per_query`, the model ranks the pool."""
    per_query: dict[int, list[int]] | None

    def contexts(self, budget: TokenBudget, queries: Sequence[int]) -> list[Context]:
        if self.per_query is not None:
            return [budget.fit(self.per_query[row], [row], self.layout, self.seed, row) for row in queries]
        preferred = budget.longest_examples(self.pool, self.k) if self.shared is None else self.shared
        return [budget.fit(preferred, budget.longest_queries(self.rows), self.layout, self.seed)] * len(queries)

    def texts(self, budget: TokenBudget, queries: Sequence[int]) -> list[str]:
        return [
            self.form.render([self.rows[row] for row in context], self.rows[query].text)
            for context, query in zip(self.contexts(budget, queries), queries, strict=True)
        ]

    def queries(self, loss: str) -> list[int]:
        """The pool's rows that can be trained on. A row is never its own example."""
        shown = set(self.shared or ())
        rows = [row for row in self.pool if row in self.strata and row not in shown]
        if loss == "pairs":
            rows = [row for row in rows if row in self.twins and self.twins[row] not in shown]
        strata = {self.strata[row] for row in rows}
        anchored = any(
            any(other[0] == label and other[1] != group for other in strata)
            and any(other[0] != label and other[1] == group for other in strata)
            for label, group in strata
        )
        if not (rows if loss == "pairs" else anchored):
            raise UserError(
                f"With k={self.k} and seed {self.seed}, the pool leaves {len(rows)} rows to train on, too few to "
                "compare the groups. Raise pool_size or lower k."
            )
        return rows

    def batches(self, settings: Settings) -> Iterator[list[int]]:
        strata = {row: self.strata[row] for row in self.queries(settings.loss)}
        if settings.loss != "pairs":
            return batches(strata, settings.batch_size, self.seed)
        halves = batches(strata, settings.batch_size // 2, self.seed)
        return ([one for row in half for one in (row, self.twins[row])] for half in halves)
