"""How long a prompt is, and how many of its examples fit."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from rebe_core.config.schema import FIXED, SELECTED, Config
from rebe_core.data.attributes.masks import Terms, masked
from rebe_core.errors import UserError
from rebe_core.hashing import permutation
from rebe_core.prompts.encoding import PromptTokenizer
from rebe_core.prompts.request import Request
from rebe_core.prompts.template import Example

TEXTS_AT_ONCE = 1024

Context = tuple[int, ...]
"""Row ids of examples, in the order of the prompt."""


class Layout(NamedTuple):
    """How chosen examples are put in a prompt."""

    order: str
    order_seed: int
    overflow: str

    @classmethod
    def of(cls, config: Config, selector: str | None = None) -> "Layout":
        if selector in (FIXED, SELECTED):
            return AS_GIVEN
        return cls(config.order, config.order_seed, config.prompt.overflow)

    def shuffled_by(self, seed: int | None) -> "Layout":
        return self if seed is None else self._replace(order="shuffled", order_seed=seed)


AS_GIVEN = Layout(order="nearest-first", order_seed=0, overflow="never")
"""Given examples keep their order, and are never trimmed."""


class TokenBudget:
    """Measures prompts by adding up their parts, and tokenises a whole one only when it is near the limit."""

    def __init__(
        self,
        encoder: PromptTokenizer,
        max_tokens: int | None,
        rows: Mapping[int, Example],
        examples: Iterable[int] | None = None,
        mask: Terms | None = None,
    ) -> None:
        """`examples` are the rows that may stand in a context. By default, all. `mask` rewrites the queries."""
        self.mask = mask or {}
        self.max_tokens = max_tokens
        self._encoder = encoder
        self.rows = rows
        prompt, shown = encoder.prompt, list(rows if examples is None else examples)
        # Doubling an example counts the tokens at its seam with the next one as a prompt has them.
        once, twice = [self._lengths(prompt.example(rows[row]) * times for row in shown) for times in (1, 2)]
        self.as_example = {row: double - single for row, single, double in zip(shown, once, twice, strict=True)}
        """The tokens that each row adds as an example."""

        lengths = self._lengths(prompt.render([], masked(example.text, self.mask)) for example in rows.values())
        (self.sample,) = encoder.requests([prompt.render([], masked(next(iter(rows.values())).text, self.mask))])
        extra = self.sample.length - lengths[0]
        self.opening_tokens = len(encoder.leading_tokens) + len(encoder.tokenize([prompt.opening()])[0])
        """The tokens before the first example."""
        self.as_query = {row: length + extra - self.opening_tokens for row, length in zip(rows, lengths, strict=True)}

    def _lengths(self, texts: Iterator[str]) -> list[int]:
        lengths: list[int] = []
        while batch := list(islice(texts, TEXTS_AT_ONCE)):
            lengths += map(len, self._encoder.tokenize(batch))
        return lengths

    def length(self, context: Context, query: int) -> int:
        estimate = self.opening_tokens + sum(self.as_example[row] for row in context) + self.as_query[query]
        if self.max_tokens is None or abs(estimate - self.max_tokens) > _estimate_error(context):
            return estimate
        return self._request(context, query).length

    def passes_beyond(self, limit: int, context: Context, query: int) -> int:
        """Return how many of the labels take a forward pass of more than `limit` tokens."""
        if self.length(context, query) + _estimate_error(context) < limit:
            return 0
        tokens, labels = self._request(context, query)
        return sum(len(tokens) + len(label) - 1 > limit for label in labels)

    def _request(self, context: Context, query: int) -> Request:
        text = self._encoder.prompt.render(
            [self.rows[row] for row in context], masked(self.rows[query].text, self.mask)
        )
        return self._encoder.requests([text])[0]

    def longest_queries(self, rows: Iterable[int]) -> list[int]:
        """Return the few longest of these queries, which decide whether a context fits them all."""
        return sorted(rows, key=self.as_query.__getitem__)[-8:]

    def longest_examples(self, rows: Iterable[int], k: int) -> list[int]:
        """Return the k rows that take the most tokens as examples."""
        return sorted(rows, key=self.as_example.__getitem__)[-k:]

    def fit(self, preferred: Sequence[int], queries: Sequence[int], layout: Layout, *seed: int) -> Context:
        """Return a context in the layout's order that fits with each query. Trimming drops the least preferred."""
        for k in range(len(preferred), -1, -1):
            context = arrange(preferred[:k], layout.order, layout.order_seed, *seed)
            needed, query = max((self.length(context, query), query) for query in queries)
            if self.max_tokens is None or needed <= self.max_tokens:
                return context
            if layout.overflow != "trim":
                break
        advice = "Lower k, or set prompt.overflow to trim." if k else "Shorten prompt.instruction or prompt.template."
        if layout.overflow == "never":
            advice = "Use fewer or shorter examples."
        raise UserError(
            f"the prompt does not fit. With {k} examples, row {query} takes about {needed:,} tokens, and the "
            f"model holds {self.max_tokens:,}. {advice} For a file's long texts, set task.max_characters."
        )


def _estimate_error(context: Context) -> int:
    """Return the most tokens by which a prompt is taken to differ from the sum of its parts."""
    return 2 * (len(context) + 2)


def arrange(preferred: Sequence[int], order: str, *seed: int) -> tuple[int, ...]:
    """Put examples, given most preferred first, in the order that the prompt shows them."""
    if order == "shuffled":
        return tuple(preferred[i] for i in permutation(len(preferred), "order", *seed))
    return tuple(preferred if order == "nearest-first" else reversed(preferred))
