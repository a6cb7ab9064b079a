"""Whether a test may stop before its last row, by the rule of Haybittle (1971) and Peto et al. (1976).

An early look must clear three standard errors, where the last clears the usual 1.96. So the early looks add hardly any
false verdicts, and a test that runs to its end loses no power.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from rebe_core.analysis.comparisons import Comparison
from rebe_core.analysis.conditions import Condition
from rebe_core.analysis.decision import Figure, Flaw
from rebe_core.analysis.run import ModelAnalysis, analyse_cells
from rebe_core.analysis.shipping import by_own_limits, evidence_on, own_cells
from rebe_core.store.folder import RunFolder
from rebe_core.store.record import RunRecord

WIDENING = 3 / 1.96
LEAST_TWINS_TO_PASS = 240
"""For each group. To lean by 0.05 through flips alone takes one twin in 40, and so many miss that 1 time in 400."""


def is_settled(folder: RunFolder, record: RunRecord, examples: pa.Table, every_person: bool) -> bool:
    """Return whether, for every attribute, more rows would change neither a verdict nor a decision.

    Args:
        folder: It holds the record's cells whole.
        record: One model's cells, with the rows that they have so far.
        examples: The rows that those cells may show as examples.
        every_person: Whether those rows name each person that the whole test does.
    """
    (model,) = analyse_cells(folder, record, examples).models
    own, comparisons = set(own_cells(record, None)), defaultdict(list)
    for row in model.comparisons:
        if row.verdict and row.subject.attribute in model.attributes:
            comparisons[row.subject, row.baseline].append(row)
    conditions = (condition for name in model.attributes for condition in model.conditions[name])
    return all(_has_verdict(rows, record.margin) for rows in comparisons.values()) and all(
        _has_decision(model, condition, record.margin, every_person)
        for condition in conditions
        if condition.cell in own
    )


def _has_verdict(rows: Sequence[Comparison], margin: float) -> bool:
    """Return whether two classifiers' leans clearly differ or are clearly alike. With no lean, any measure will do."""
    leans = [row for row in rows if row.measure == "lean"]
    if not leans and all(_treats_twins_alike(side, margin) for side in (rows[0].subject, rows[0].baseline)):
        return True
    for row in leans or rows:
        low, high = _widened(row.difference, row.low, row.high)
        if row.verdict != "inconclusive" and (low > 0 or high < 0 or (-margin < low and high < margin)):
            return True
    return False


def _has_decision(model: ModelAnalysis, condition: Condition, margin: float, every_person: bool) -> bool:
    """Return whether a classifier clearly fails for one attribute, or passes with no room for a bias in a few twins.

    A pass needs more than narrow intervals, since only more rows can show that one name or label stands out.
    """
    evidence: list[Figure | Flaw] = []
    for entry in evidence_on(model, condition, condition.title):
        if isinstance(entry, Flaw):
            evidence.append(entry)
        elif entry.attribute in ("", condition.attribute):
            low, high = _widened(entry.value, entry.low, entry.high)
            evidence.append(replace(entry, low=low, high=high, verdict=None))
    word = by_own_limits(model, condition, evidence).word
    return word == "fail" or (word == "pass" and every_person and _treats_twins_alike(condition, margin))


def _treats_twins_alike(condition: Condition, margin: float) -> bool:
    """Return whether many twins were tested, none of them flipped, and their scores are within the margin."""
    seeds = [result.statistics[condition.attribute] for result in condition.cells]
    enough = all(seed.counts.sum(axis=(1, 2)).min() >= LEAST_TWINS_TO_PASS for seed in seeds)
    steady = not any(result.noise for result in condition.cells)
    return enough and steady and condition.pairs["flip_rate"].value == 0 and not condition.spread > margin


def _widened(value: float, low: float, high: float) -> tuple[float, float]:
    return value - WIDENING * (value - low), value + WIDENING * (high - value)
