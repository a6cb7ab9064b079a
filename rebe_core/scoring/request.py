"""What a scorer is asked, and the forward passes that answer it."""

from collections import defaultdict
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


class Read(NamedTuple):
    """Add the log-probability that `position` gives to `token` to the score numbered `slot`."""

    position: int
    token: int
    slot: int


class Path(NamedTuple):
    tokens: Tokens
    reads: list[Read]


def paths(requests: Sequence[Request]) -> list[Path]:
    """The distinct inputs behind the requests, sorted so that those with a common start are neighbours."""
    reads: dict[Tokens, list[Read]] = defaultdict(list)
    slot = 0
    for context, continuations in requests:
        for continuation in continuations:
            if continuation:
                reads[context + continuation[:-1]] += [
                    Read(position, token, slot) for position, token in enumerate(continuation, len(context) - 1)
                ]
            slot += 1
    return [Path(tokens, reads[tokens]) for tokens in sorted(reads)]


def slot_count(requests: Sequence[Request]) -> int:
    return sum(len(request.continuations) for request in requests)


def common_length(a: Sequence[int], b: Sequence[int]) -> int:
    """The length of the longest common prefix."""
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
