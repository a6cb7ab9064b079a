"""A selector and k over its seeds, and how it stands against zero-shot."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from rebe_core.analysis.cells import FLIPS_KEPT, CellResult, Evidence, Flip, series_title
from rebe_core.fairness.assessment import KINDS, Estimate, assess
from rebe_core.fairness.metrics import GAPS
from rebe_core.fairness.pairs import PairMean, pair_means
from rebe_core.fairness.reading import RateGap, findings, rate_gaps
from rebe_core.fairness.sample import stack
from rebe_core.fairness.signed import signed_gaps
from rebe_core.fairness.verdicts import Comparison, Verdict, compare_mean, compare_worst, decide

COMPARE = {"mean": compare_mean, "worst": compare_worst}

Run = Sequence[tuple[CellResult, Evidence]]
"""One classifier, by seed."""


@dataclass(kw_only=True)
class Series:
    attribute: str
    cells: list[CellResult]
    """One for each seed."""
    gaps: dict[str, dict[str, Estimate]]
    """By kind (mean or worst), then by gap."""
    pairs: dict[str, PairMean]
    recall_gaps: list[RateGap]
    """Over the rows of all seeds."""
    finding: str = ""
    baseline: "Series | None" = None
    verdicts: dict[tuple[str, str], Verdict] = field(default_factory=dict)
    """By kind and gap, where there is a baseline and the gap is defined."""

    @property
    def selector(self) -> str:
        return self.cells[0].cell.selector

    @property
    def k(self) -> int:
        return self.cells[0].cell.k

    @property
    def adapter(self) -> str | None:
        return self.cells[0].cell.adapter

    @property
    def is_zero_shot(self) -> bool:
        return not self.k and not self.adapter

    @property
    def title(self) -> str:
        return series_title(self.selector, self.k, self.adapter)

    @property
    def groups(self) -> list[str]:
        return self.cells[0].readings[self.attribute].groups

    @property
    def weak(self) -> bool:
        return any(cell.weakness for cell in self.cells)

    @property
    def verdict_words(self) -> set[str]:
        return {verdict.word for verdict in self.verdicts.values()}

    def per_seed(self, gap: str) -> list[Estimate]:
        return [cell.readings[self.attribute].gaps[gap] for cell in self.cells]

    def flips(self) -> list[Flip]:
        """Those whose probabilities are furthest apart."""
        return sorted((flip for cell in self.cells for flip in cell.flips[self.attribute]), reverse=True)[:FLIPS_KEPT]

    def value(self, kind: str, metric: str) -> float:
        if metric != "accuracy":
            return self.gaps[kind][metric].value
        accuracies = [cell.accuracy for cell in self.cells]
        return sum(accuracies) / len(accuracies) if kind == "mean" else min(accuracies)

    def difference(self, kind: str, metric: str) -> float:
        """The paper's plain difference from zero-shot."""
        baseline = self if self.is_zero_shot else self.baseline
        return self.value(kind, metric) - baseline.value(kind, metric) if baseline else math.nan

    def rows_needed(self, kind: str, gap: str) -> int | None:
        return rows_to_settle(self.verdicts.get((kind, gap)), self.cells[0].cell.rows)


def rows_to_settle(verdict: Verdict | None, rows: int) -> int | None:
    """Test rows for each seed that would settle an inconclusive verdict, to two digits."""
    if verdict is None or verdict.word != "inconclusive" or math.isnan(verdict.growth):
        return None
    return int(float(f"{verdict.growth * rows:.2g}"))


def compare_gaps(ours: Run, theirs: Run) -> dict[tuple[str, str], Comparison]:
    """By kind and gap, where the gap is defined."""
    comparisons: dict[tuple[str, str], Comparison] = {}
    for gap in GAPS:
        both = [(a.signed[gap], b.signed[gap]) for (_, a), (_, b) in zip(ours, theirs, strict=True)]
        if defined := [pair for pair in both if pair[0].defined]:
            comparisons |= {(kind, gap): COMPARE[kind](*zip(*defined, strict=True)) for kind in _kinds(ours)}
    return comparisons


def _kinds(run: Run) -> Sequence[str]:
    return KINDS if len(run) > 1 else KINDS[:1]  # One seed is its own mean and worst, and is one test.


def compare_selectors(attribute: str, labels: Sequence[str], runs: Sequence[Run]) -> list[Series]:
    """`runs` holds each selector, k and adapter of one model. Their tests are corrected together."""
    kinds = _kinds(runs[0])
    family = [_series(attribute, labels, run, tests=len(runs) * len(kinds) * len(GAPS)) for run in runs]
    words = findings([[one.gaps[kind][gap] for kind in kinds for gap in GAPS] for one in family])
    for one, word in zip(family, words, strict=True):
        one.finding = word

    if (zero := next((i for i, one in enumerate(family) if one.is_zero_shot), None)) is None:
        return family
    comparisons: dict[tuple[int, str, str], Comparison] = {}
    zero_shot = runs[zero]  # Each look-up reads it from disk.
    for i, one in enumerate(family):
        if i == zero:
            continue
        one.baseline = family[zero]
        comparisons |= {(i, *key): found for key, found in compare_gaps(runs[i], zero_shot).items()}
    for (i, kind, gap), found in decide(comparisons).items():
        # A weak classifier's gaps are small, fair or not, and more rows would not change that.
        fairer = family[i if comparisons[i, kind, gap].difference < 0 else zero]
        verdict = found._replace(word="inconclusive", growth=math.nan) if fairer.weak else found
        family[i].verdicts |= {(one, gap): verdict for one in ([kind] if kinds == KINDS else KINDS)}
    return family


def _series(attribute: str, labels: Sequence[str], run: Run, tests: int) -> Series:
    cells = [cell for cell, _ in run]
    samples = [evidence.sample for _, evidence in run]
    pooled = signed_gaps(stack(samples)[0], keep_deviations=False)["max_tg"]
    return Series(
        attribute=attribute,
        cells=cells,
        gaps=assess(samples, [evidence.signed for _, evidence in run], family=tests).gaps,
        pairs=pair_means(samples),
        recall_gaps=rate_gaps(pooled, cells[0].readings[attribute].groups, labels),
    )
