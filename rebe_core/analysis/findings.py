"""The short table of a run's findings: a row for each classifier and attribute."""

import math
from collections.abc import Iterator

from rebe_core.analysis.comparisons import against_zero_shot
from rebe_core.analysis.measurements import Statistics
from rebe_core.analysis.run import ModelAnalysis
from rebe_core.analysis.shipping import of_classifier
from rebe_core.analysis.tables import Row
from rebe_core.fairness.assessment import Estimate
from rebe_core.fairness.metrics import RATE_GAP


def finding_rows(model: ModelAnalysis) -> Iterator[Row]:
    """Yield one model's rows of findings.csv. An intersection that nobody asked for has one only where it is biased."""
    decisions = {own.cell.key: of_classifier(model, own).word for own in model.conditions[model.attributes[0]]}
    for condition in model.all_conditions:
        if condition.attribute not in model.attributes and not condition.biased:
            continue
        lean, name = meaningful_lean(condition.lean), "max_tg" if condition.labelled else RATE_GAP
        verdict = against_zero_shot(model.comparisons, condition).get(("lean" if lean.p >= 0 else name, "mean"))
        yield {
            "model": model.name,
            "classifier": condition.title,
            "attribute": condition.attribute,
            "finding": condition.finding,
            "worse_off": condition.worse_off if condition.biased else None,
            "accuracy": condition.estimate("accuracy").value,
            **_interval("lean", lean),
            "flip_rate": condition.pairs["flip_rate"].value,
            **_interval("gap", condition.estimate(name)),
            "points": condition.mean_shift.value if condition.mean_shift else math.nan,
            "impact_ratio": least_ratio(condition),
            "vs_zero_shot": verdict and verdict.verdict,
            "decision": decisions[condition.cell.key],
        }


def meaningful_lean(lean: Estimate) -> Estimate:
    """Return the lean, or nothing if the scores hardly tell the labels apart. It then divides by noise."""
    return lean if lean.p >= 0 else Estimate()


def least_ratio(statistics: Statistics) -> float:
    return min((group.ratio for group in statistics.impact if group.ratio >= 0), default=math.nan)


def _interval(name: str, estimate: Estimate) -> Row:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
