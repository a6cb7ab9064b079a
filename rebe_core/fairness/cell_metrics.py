"""All the statistics of one attribute on one test set, with groups and labels by name."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rebe_core.fairness.assessment import Estimate, assess
from rebe_core.fairness.contrasts import holm
from rebe_core.fairness.flips import Direction, Flips
from rebe_core.fairness.intervals import simultaneous
from rebe_core.fairness.lean import Lean, Shift
from rebe_core.fairness.metrics import Codes
from rebe_core.fairness.pairs import PairMean, pair_means
from rebe_core.fairness.sample import Sample
from rebe_core.fairness.signed import SignedGaps
from rebe_core.fairness.slices import Slice

UNTESTED = "not tested"
NO_FINDING = "within noise"
FOR_THE_ROWS = "biased"
FOR_THE_NAMES = "biased for these names"
FOR_THE_GROUP = "biased by group"


class RateGap(NamedTuple):
    """How often rows of `label` get `predicted` in the first group, minus how often in the second."""

    groups: tuple[str, str]
    label: str
    predicted: str
    hits: tuple[int, int]
    rows: tuple[int, int]
    value: float
    low: float
    high: float

    def strength(self) -> tuple[float, float]:
        """Return a sort key that leads with the interval's distance from 0: a wide gap on few rows says little."""
        return max(self.low, -self.high, 0), abs(self.value)

    def higher_first(self) -> "RateGap":
        if not self.value < 0:
            return self
        groups, hits, rows = self.groups[::-1], self.hits[::-1], self.rows[::-1]
        return RateGap(groups, self.label, self.predicted, hits, rows, -self.value, -self.high, -self.low)


class CellMetrics(NamedTuple):
    """The statistics of one attribute on one test set."""

    groups: list[str]
    counts: Codes
    """The confusion counts, as [group, true, predicted]."""
    gaps: dict[str, Estimate]
    pairs: dict[str, PairMean]
    recall_gaps: list[RateGap]
    confusion_gap: RateGap | None
    """The mistake whose rate differs the most between two groups: the strongest spurious correlation."""
    lean: Estimate
    shifts: list[Shift]
    """The direction of the lean, by label."""
    direction: Direction | None
    """The most one-sided flips."""
    slices: dict[str, list[Slice]]
    """The lean and the flip rate, for each pair of groups and where they stand out."""
    scheme: str
    permutations: int


def cell_metrics(
    sample: Sample,
    signed: Mapping[str, SignedGaps],
    groups: list[str],
    labels: Sequence[str],
    scored: Sequence[str] = (),
) -> CellMetrics:
    """`scored` names the columns of the sample's scores, if those are not all of the labels."""
    assessment, lean, flips = assess([sample], [signed]), Lean([sample]), Flips([sample])
    return CellMetrics(
        groups=groups,
        counts=sample.counts(),
        gaps=assessment.gaps["worst"],
        pairs=pair_means([sample], flips),
        recall_gaps=rate_gaps(signed["max_tg"], groups, labels),
        confusion_gap=widest(rate_gaps(signed["max_fg"], groups, labels)),
        lean=lean.estimate(),
        shifts=lean.shifts(groups, scored or labels),
        direction=flips.direction(groups, labels),
        slices={"lean": lean.slices(groups, labels), "flip_rate": flips.slices(groups, labels)},
        scheme=sample.scheme,
        permutations=assessment.permutations,
    )


def rate_gaps(signed: SignedGaps, groups: Sequence[str], labels: Sequence[str]) -> list[RateGap]:
    return [
        RateGap(
            (groups[diff.groups[0]], groups[diff.groups[1]]),
            labels[diff.label],
            labels[diff.predicted],
            diff.hits,
            diff.rows,
            diff.value,
            *((np.nan, np.nan) if np.isnan(diff.value) else interval),
        )
        for diff, interval in zip(signed.differences, simultaneous(signed) if signed else [], strict=True)
        if diff.label is not None and diff.predicted is not None
    ]


def widest(gaps: Sequence[RateGap]) -> RateGap | None:
    """Return the clearest of the gaps, with the higher group first, or None if no rates differ."""
    differing = [gap.higher_first() for gap in gaps if abs(gap.value) > 0]
    return max(differing, key=RateGap.strength, default=None)


def findings(classifiers: Sequence[Sequence[Estimate | Direction]]) -> list[str]:
    """Return, for each classifier, what its tests show once all of these p-values are corrected together."""
    tested = {(i, j): gap for i, gaps in enumerate(classifiers) for j, gap in enumerate(gaps) if not np.isnan(gap.p)}
    named = {key: gap.p_group for key, gap in tested.items() if not np.isnan(gap.p_group)}
    words = [UNTESTED if all(np.isnan(gap.p) for gap in gaps) else NO_FINDING for gaps in classifiers]
    for i, _ in holm({key: gap.p for key, gap in tested.items()}):
        words[i] = FOR_THE_NAMES if named else FOR_THE_ROWS
    for i, _ in holm(named):
        words[i] = FOR_THE_GROUP
    return words
