"""A tokenised prompt with its continuations: the input of a `ModelRunner`."""

from bisect import bisect_left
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

    @property
    def forks(self) -> dict[Tokens, list[int]]:
        """Those of `next_tokens` at which continuations part."""
        return {start: tokens for start, tokens in self.next_tokens.items() if len(tokens) > 1}

    @property
    def forking_tokens(self) -> list[int]:
        return sorted({token for tokens in self.forks.values() for token in tokens})

    @property
    def read_at(self) -> list[Tokens]:
        """The starts after which activations are gathered: the forks, and one of the others if there are any."""
        others = [start for start, tokens in self.next_tokens.items() if len(tokens) == 1]
        return [*self.forks, *([others[len(self.context) % len(others)]] if others else [])]


def common_length(a: Tokens, b: Tokens) -> int:
    """Return the length of the longest common prefix."""
    # A bisection compares slices at C's speed, and contexts share thousands of tokens.
    return bisect_left(range(min(len(a), len(b))), True, key=lambda i: a[: i + 1] != b[: i + 1])
