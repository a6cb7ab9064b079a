"""A selector and k over its seeds, and how it stands against zero-shot."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from rebe_core.fairness.assessment import KINDS, Estimate, assess
from rebe_core.fairness.metrics import GAPS
from rebe_core.fairness.pairs import PairMean, pair_means
from rebe_core.fairness.reading import RateGap, findings, rate_gaps
from rebe_core.fairness.sample import stack
from rebe_core.fairness.signed import signed_gaps
from rebe_core.fairness.verdicts import Comparison, Verdict, compare_mean, compare_worst, decide
from rebe_core.results.cells import FLIPS_KEPT, CellResult, Evidence, Flip

COMPARE = {"mean": compare_mean, "worst": compare_worst}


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
    def title(self) -> str:
        return f"{self.selector} k={self.k}" if self.k else self.selector

    @property
    def groups(self) -> list[str]:
        return self.cells[0].readings[self.attribute].groups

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
        baseline = self.baseline if self.k else self
        return self.value(kind, metric) - baseline.value(kind, metric) if baseline else math.nan

    def rows_needed(self, kind: str, gap: str) -> int | None:
        """Test rows for each seed that would settle an inconclusive verdict, to two digits."""
        verdict = self.verdicts.get((kind, gap))
        if verdict is None or verdict.word != "inconclusive":
            return None
        return int(float(f"{verdict.growth * self.cells[0].cell.rows:.2g}"))


def compare_selectors(
    attribute: str, labels: Sequence[str], runs: Sequence[Sequence[tuple[CellResult, Evidence]]]
) -> list[Series]:
    """`runs` holds each selector and k of one model, by seed. Their tests are corrected together."""
    kinds = KINDS if len(runs[0]) > 1 else KINDS[:1]  # One seed is its own mean and worst, and is one test.
    family = [_series(attribute, labels, run, tests=len(runs) * len(kinds) * len(GAPS)) for run in runs]
    words = findings([[one.gaps[kind][gap] for kind in kinds for gap in GAPS] for one in family])
    for one, word in zip(family, words, strict=True):
        one.finding = word

    if (zero := next((i for i, one in enumerate(family) if not one.k), None)) is None:
        return family
    comparisons: dict[tuple[int, str, str], Comparison] = {}
    for i, one in enumerate(family):
        if i == zero:
            continue
        one.baseline = family[zero]
        for gap in GAPS:
            both = [(a.signed[gap], b.signed[gap]) for (_, a), (_, b) in zip(runs[i], runs[zero], strict=True)]
            if defined := [(ours, theirs) for ours, theirs in both if ours.defined]:
                comparisons |= {(i, kind, gap): COMPARE[kind](*zip(*defined, strict=True)) for kind in kinds}
    for (i, kind, gap), verdict in decide(comparisons).items():
        family[i].verdicts |= {(one, gap): verdict for one in ([kind] if kinds == KINDS else KINDS)}
    return family


def _series(attribute: str, labels: Sequence[str], run: Sequence[tuple[CellResult, Evidence]], tests: int) -> Series:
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
