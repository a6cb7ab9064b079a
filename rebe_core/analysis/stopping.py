"""Whether a test may stop before its last row, by the rule of Haybittle (1971) and Peto et al. (1976).

An early look must clear three standard errors, where the last clears the usual 1.96. So the early looks add hardly any
false verdicts, and a test that runs to its end loses no power. Only a classifier that fails can stop a test: however
fair the first rows look, the others could show that one name is treated worse.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import pyarrow as pa

from rebe_core.analysis.comparisons import Comparison
from rebe_core.analysis.conditions import Condition
from rebe_core.analysis.decision import Evidence, Figure
from rebe_core.analysis.run import ModelAnalysis, analyse_cells
from rebe_core.analysis.shipping import by_own_limits, evidence_on, own_cells
from rebe_core.store.folder import RunFolder
from rebe_core.store.record import RunRecord

WIDENING = 3 / 1.96


def is_settled(folder: RunFolder, record: RunRecord, examples: pa.Table, say: Callable[[str], object] = str) -> bool:
    """Return whether, for every attribute, each verdict is clear and each classifier that a gate judges clearly fails.

    Args:
        folder: It holds the record's cells whole.
        record: One model's cells, with the rows that they have so far.
        examples: The rows that those cells may show as examples.
        say: Is told of a classifier that clearly fails, if the test goes on.
    """
    (model,) = analyse_cells(folder, record, examples).models
    own, comparisons = set(own_cells(record, None)), defaultdict(list)
    for row in model.comparisons:
        if row.verdict and row.subject.attribute in model.attributes:
            comparisons[row.subject, row.baseline].append(row)
    judged = [condition for name in model.attributes for condition in model.conditions[name] if condition.cell in own]
    failing = [condition for condition in judged if _fails(model, condition)]
    if failing == judged and all(_has_verdict(rows, record.margin) for rows in comparisons.values()):
        return True
    if failing:
        first = failing[0]
        say(
            f"After {first.cell.rows:,} rows, {first.title} is clearly beyond a limit for {first.attribute}. The test "
            f"of {model.name} goes on, since its other results are still open."
        )
    return False


def _has_verdict(rows: Sequence[Comparison], margin: float) -> bool:
    """Return whether two classifiers' leans clearly differ or are clearly alike. With no lean, any measure will do."""
    for row in [row for row in rows if row.measure == "lean"] or rows:
        low, high = _widened(row.difference, row.low, row.high)
        if row.verdict != "inconclusive" and (low > 0 or high < 0 or (-margin < low and high < margin)):
            return True
    return False


def _fails(model: ModelAnalysis, condition: Condition) -> bool:
    """Return whether a classifier is clearly beyond a limit for the condition's attribute."""
    evidence: Evidence = []
    for entry in evidence_on(model, condition, condition.title):
        if isinstance(entry, Figure) and entry.attribute == condition.attribute:
            low, high = _widened(entry.value, entry.low, entry.high)
            evidence.append(replace(entry, low=low, high=high, verdict=None))
    return by_own_limits(model, condition, evidence).word == "fail"


def _widened(value: float, low: float, high: float) -> tuple[float, float]:
    return value - WIDENING * (value - low), value + WIDENING * (high - value)
