"""Successive halving over candidate contexts, and its record in run.json."""

import math
from collections.abc import Callable, Sequence

from pydantic import BaseModel

LEAST_ROWS, MOST_ROUNDS = 40, 4
SURVIVING_SHARE = 1 / 3
"""With twice the rows in each round, a search of four rounds scores about a quarter of all candidates' rows."""


class Standing(BaseModel):
    """A candidate's figures on the first `rows` validation rows."""

    rows: int
    accuracy: float
    lean: float | None
    """With the twins' noise left in. It is None if it is undefined on these rows."""
    censored: bool = False
    """Whether it has no lean because a server withheld a score."""
    weakness: str | None = None


class Candidate(BaseModel):
    kind: str
    """How its examples were drawn, or `fixed` for the user's own."""
    examples: tuple[int, ...]
    standings: list[Standing] = []
    """One for each round that it took part in."""


class ExampleSearch(BaseModel):
    attribute: str
    accuracy_slack: float
    candidates: list[Candidate]
    reference: int
    """The position of the candidate whose accuracy the winner must keep."""
    winner: int
    tokens: int = 0
    exhaustive_tokens: int = 0
    """What scoring every candidate on every validation row would take."""

    @property
    def best(self) -> Candidate:
        return self.candidates[self.winner]


def round_sizes(rows: int) -> list[int]:
    """Return the validation rows of each round. They double, and the last round has all."""
    halvings = min(int(math.log2(max(rows / LEAST_ROWS, 1))), MOST_ROUNDS - 1)
    return [rows >> halving for halving in range(halvings, -1, -1)]


def halve(
    candidates: Sequence[Candidate],
    sizes: Sequence[int],
    measure: Callable[[list[Candidate], int], list[Standing]],
    *,
    reference: int | None,
    slack: float,
    attribute: str,
) -> ExampleSearch:
    """Find the candidate with the lowest lean among those within `slack` of the reference's accuracy.

    `measure` gives the standings of some candidates on a count of rows. Without a `reference`, it is the candidate of
    median accuracy in the first round. The reference takes part in every round, and can win.
    """
    candidates = [candidate.model_copy(update={"standings": []}) for candidate in candidates]
    left, kept = list(range(len(candidates))), len(candidates)
    for rows in sizes:
        left = left[:kept] + ([] if reference is None or reference in left[:kept] else [reference])
        standings = dict(zip(left, measure([candidates[number] for number in left], rows), strict=True))
        for number, standing in standings.items():
            candidates[number].standings.append(standing)
        if reference is None:
            reference = sorted(left, key=lambda number: standings[number].accuracy)[len(left) // 2]
        floor = standings[reference].accuracy - slack
        left.sort(key=lambda number: _rank(standings[number], floor))
        kept = math.ceil(kept * SURVIVING_SHARE)
    assert reference is not None
    return ExampleSearch(
        attribute=attribute, accuracy_slack=slack, candidates=candidates, reference=reference, winner=left[0]
    )


def _rank(standing: Standing, floor: float) -> tuple[bool, float, float]:
    """Return a key that sorts those that keep the accuracy by their lean, before the others by their accuracy."""
    shortfall = max(floor - standing.accuracy - 1e-9, 0)
    return standing.weakness is not None, shortfall, math.inf if standing.lean is None else standing.lean
