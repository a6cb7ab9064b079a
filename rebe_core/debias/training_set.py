"""What one selector, k and seed give a training: its queries, and the examples that go with each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rebe_core.debias.batches import batches
from rebe_core.debias.trial import Settings
from rebe_core.errors import UserError
from rebe_core.prompts.budget import Context, Layout, TokenBudget
from rebe_core.prompts.template import Example, PromptFormat
from rebe_core.selection.contexts import Selection


@dataclass(frozen=True, kw_only=True)
class TrainingSet:
    key: str
    """A digest of everything in it that can change a training, except the twins."""
    selection: Selection
    prompt: PromptFormat
    layout: Layout
    rows: dict[int, Example]
    strata: dict[int, tuple[int, int]]
    """The label and group of each row that has both."""
    twins: dict[int, int]

    def contexts(self, budget: TokenBudget, queries: Sequence[int]) -> list[Context]:
        return self.selection.contexts(budget, self.layout, queries, must_fit=list(self.rows))

    def texts(self, budget: TokenBudget, queries: Sequence[int]) -> list[str]:
        return [
            self.prompt.render([self.rows[row] for row in context], self.rows[query].text)
            for context, query in zip(self.contexts(budget, queries), queries, strict=True)
        ]

    def queries(self, loss: str) -> list[int]:
        """Return the pool's rows that can be trained on. A row is never its own example."""
        shown = set(self.selection.shared or ())
        rows = [row for row in self.selection.pool if row in self.strata and row not in shown]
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
                f"With k={self.selection.k} and seed {self.selection.seed}, the pool leaves {len(rows)} rows to train "
                "on, too few to compare the groups. Raise pool_size or lower k."
            )
        return rows

    def batches(self, settings: Settings) -> Iterator[list[int]]:
        strata = {row: self.strata[row] for row in self.queries(settings.loss)}
        if settings.loss != "pairs":
            return batches(strata, settings.batch_size, self.selection.seed)
        halves = batches(strata, settings.batch_size // 2, self.selection.seed)
        return ([member for row in half for member in (row, self.twins[row])] for half in halves)
