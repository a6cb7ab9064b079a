"""The one decision whether a classifier may ship, which every command uses.

A pass needs evidence for every group, and what cannot be measured never passes.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

from rebe_core.analysis.measures import SKILLS
from rebe_core.config.schema import MAX_FLIP_RATE, MAX_GAP, MAX_LEAN
from rebe_core.errors import UserError
from rebe_core.fairness.contrasts import WORSE
from rebe_core.fairness.lean import Shift
from rebe_core.fairness.metrics import ALL_GAPS
from rebe_core.fairness.rates import FOUR_FIFTHS, IMPACT_RATIO
from rebe_core.fairness.slices import Slice

Word = Literal["pass", "fail", "inconclusive"]
ROUNDING = 1e-9


@dataclass(frozen=True)
class Limits:
    """The most bias, and the least accuracy, that may ship. None is no limit.

    Raises:
        UserError: A limit is not from 0 to below 1.
    """

    gaps: float | None = None
    """The limit on AvgGF, MaxTG and MaxFG alike, or without true labels on the gap in rates."""
    accuracy: float | None = None
    flip_rate: float | None = None
    lean: float | None = None
    impact_ratio: float | None = None
    """The least that any group's selection rate may be, as a share of the highest."""

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None and not 0 <= limit < 1:
                usual = FOUR_FIFTHS if name in ("accuracy", IMPACT_RATIO) else MAX_LEAN
                raise UserError(f"The limit on {name} must be from 0 to below 1, such as {usual}. It is not {limit}.")

    @classmethod
    def given(cls, *limits: float | None) -> Self:
        """Return the limits of a gate. Raise UserError if there is none."""
        found = cls(*limits)
        if not found:
            raise UserError(
                "A gate needs a limit: on the gaps, the accuracy, the flip rate, the lean or the impact ratio."
            )
        return found

    def __bool__(self) -> bool:
        return any(limit is not None for limit in vars(self).values())

    def of(self, measure: str) -> float | None:
        return self.gaps if measure in ALL_GAPS else getattr(self, measure)


DEFAULT_LIMITS = Limits(gaps=MAX_GAP, flip_rate=MAX_FLIP_RATE, lean=MAX_LEAN, impact_ratio=FOUR_FIFTHS)


@dataclass(frozen=True, kw_only=True)
class Figure:
    """One measure of a classifier, or its change from another's, with a 95% interval. NaN is not measured."""

    measure: str
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    classifier: str = ""
    attribute: str = ""
    twins: Slice | None = None
    """The two groups, and any label, names or seed, that it is about."""
    group: str | None = None
    """For an impact ratio, whose it is."""
    with_small: bool = False
    """Whether that ratio counts the small groups that the user left out."""
    rows: int = 0
    """How many test rows it rests on, where that is known."""
    lacks: str | None = None
    """Why it cannot be measured, as a clause."""
    required: bool = True
    """Whether its whole interval must lie within the limit. Otherwise it is enough that its value does."""
    rows_needed: int | None = None
    """For a change, about how many test rows would settle it."""
    against: str | None = None
    """For a change, the classifier that it is compared with. The four fields below come with it."""
    before: float = math.nan
    verdict: str | None = None
    tolerance: float | None = None
    """How much worse it may get."""
    shifts: Sequence[Shift] = ()
    """Which way the lean goes now."""

    @property
    def shows_bias(self) -> bool:
        """Whether its interval leaves out what a fair classifier has."""
        return self.high < 1 if self.measure == IMPACT_RATIO else self.low > 0


class Flaw(NamedTuple):
    """Why no figure could show that a classifier is fit to ship, such as that it gives one answer to everything."""

    classifier: str
    clause: str
    """What follows the classifier's name in a sentence."""


Evidence = list[Figure | Flaw]


class Reason(NamedTuple):
    """A figure or a flaw, the limit that it was held to, and what that gave."""

    word: Word
    evidence: Figure | Flaw
    limit: float = math.nan
    by_default: bool = False
    """Whether nobody asked for this limit."""


class Decision(NamedTuple):
    """Whether a classifier may ship, with the reasons as data. `reporting.decisions` puts them in sentences."""

    word: Word
    reasons: list[Reason]
    """What stands against a pass: first what fails, and then the larger figures."""
    limits: dict[str, float]
    """The limit of each measure that had to be shown within it."""


def decide(evidence: Iterable[Figure | Flaw], limits: Limits, defaults: Limits = DEFAULT_LIMITS) -> Decision:
    """Return whether the evidence lets a classifier ship.

    It fails if an interval lies beyond its limit, or a change makes things clearly worse. It passes if there is no
    flaw, and every figure that has a limit is shown to be within it. Anything else, no evidence too, is inconclusive.

    Args:
        evidence: The figures and flaws of one or more classifiers.
        limits: What a pass must show. A change has its own tolerance.
        defaults: The limits of the other measures. Those count only where the test shows that there is bias, so that
            a limit on one measure cannot pass a classifier that another finds biased.
    """
    reasons: list[Reason] = []
    held: dict[str, float] = {}
    for entry in evidence:
        if isinstance(entry, Flaw):
            reasons.append(Reason("inconclusive", entry))
        elif (limit := entry.tolerance if entry.against else limits.of(entry.measure)) is not None:
            held |= {entry.measure: limit} if entry.required else {}
            reasons.append(Reason(_judge(entry, limit), entry, limit))
        elif (limit := defaults.of(entry.measure)) is not None:
            reasons += (Reason(_judge(shown, limit), shown, limit, by_default=True) for shown in where_shown([entry]))
    if all(reason.by_default for reason in reasons):
        reasons.append(Reason("inconclusive", Flaw("", "has no figure to hold against a limit")))
    reasons = sorted((reason for reason in reasons if reason.word != "pass"), key=_gravity, reverse=True)
    return Decision(reasons[0].word if reasons else "pass", reasons, held)


def where_shown(figures: Iterable[Figure]) -> list[Figure]:
    """Return the figures that show some bias. They need not be shown within a limit, but must not be beyond it."""
    return [replace(figure, required=False) for figure in figures if figure.shows_bias]


def _judge(figure: Figure, limit: float) -> Word:
    value, low, high = figure.value, figure.low, figure.high
    if figure.measure in (*SKILLS, IMPACT_RATIO):  # Turned round, so that more is worse here too.
        value, low, high, limit = -value, -high, -low, limit if figure.against else -limit
    if low > limit or figure.verdict in WORSE:
        return "fail"
    return "pass" if (high if figure.required else value - ROUNDING) <= limit else "inconclusive"


def _gravity(reason: Reason) -> tuple[bool, bool, bool, bool, float]:
    figure = reason.evidence
    if isinstance(figure, Flaw):
        return False, True, True, False, 0
    size = 0 if math.isnan(figure.value) else abs(figure.value - (figure.measure == IMPACT_RATIO))
    return reason.word == "fail", False, not reason.by_default, figure.measure in (*SKILLS, "lean", IMPACT_RATIO), size
