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


def common_length(a: Sequence[int], b: Sequence[int]) -> int:
    """Return the length of the longest common prefix."""
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
