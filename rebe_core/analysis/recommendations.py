"""The contexts that a user might ship."""

import math

from rebe_core.analysis.cells import CellResult
from rebe_core.analysis.run import ModelAnalysis
from rebe_core.debias.trial import ACCURACY_SLACK
from rebe_core.fairness.assessment import Estimate
from rebe_core.fairness.intervals import ALPHA


def accurate_and_fair(model: ModelAnalysis) -> list[CellResult]:
    """Contexts near the best accuracy whose gaps tested as noise, the one with the least room for bias first."""
    few_shot = [result for result in model.cells if result.cell.k and not (result.cell.adapter or result.weakness)]
    best = max((result.accuracy for result in few_shot), default=1)
    return sorted(
        (
            result
            for result in few_shot
            if result.accuracy >= best - ACCURACY_SLACK - 1e-9
            and {gap.p >= ALPHA for gap in _gaps(result) if not math.isnan(gap.value)} == {True}
        ),
        key=lambda result: (highest_limit(result), sum(gap.value for gap in _gaps(result) if gap.value > 0)),
    )


def highest_limit(result: CellResult) -> float:
    """How large a gap the intervals still allow, in the attributes that are not intersections."""
    gaps = (gap for attribute in result.example_counts for gap in result.readings[attribute].gaps.values())
    return max(gap.high if gap.high >= 0 else 1.0 for gap in gaps)


def _gaps(result: CellResult) -> list[Estimate]:
    return [gap for reading in result.readings.values() for gap in reading.gaps.values()]
