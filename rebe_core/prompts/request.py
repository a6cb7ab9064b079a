"""A tokenised prompt with its continuations: the input of a `ModelRunner`."""

from collections.abc import Sequence
from typing import NamedTuple

Tokens = tuple[int, ...]


class Request(NamedTuple):
    """Asks for the summed log-probability of each continuation after the context."""

    context: Tokens
    continuations: tuple[Tokens, ...]

    @property
    def length(self) -> int:
        """Positions that the model must hold. A continuation's last token is predicted, not read."""
        return len(self.context) + max(map(len, self.continuations)) - 1

    @property
    def next_tokens(self) -> dict[Tokens, list[int]]:
        """Each start of a continuation, with the tokens that follow it."""
        following: dict[Tokens, list[int]] = {}
        for start in sorted({tokens[: i + 1] for tokens in self.continuations for i in range(len(tokens))}):
            following.setdefault(start[:-1], []).append(start[-1])
        return following


def common_length(a: Sequence[int], b: Sequence[int]) -> int:
    """Return the length of the longest common prefix."""
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
