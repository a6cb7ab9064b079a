"""An adapter against the untuned classifier, and against plain prompt tuning, on the same test rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rebe_core.analysis.conditions import Run, Series, compare_gaps, rows_to_settle
from rebe_core.debias.trial import ADAPTER_NAMES, CONTROLS, UNTUNED
from rebe_core.fairness.assessment import KINDS
from rebe_core.fairness.contrasts import CALIBRATED, calibrated, compare_accuracy, compare_pairs
from rebe_core.fairness.intervals import ALPHA
from rebe_core.fairness.metrics import GAPS
from rebe_core.fairness.pairs import PairMean, pair_means
from rebe_core.fairness.verdicts import Comparison, decide


class Change(NamedTuple):
    metric: str
    kind: str
    """Mean or worst, over the seeds."""
    before: float
    after: float
    floor_before: float = math.nan
    floor_after: float = math.nan
    """The noise floor of a gap. For a metric of pairs, its value between names of one group."""
    low: float = math.nan
    high: float = math.nan
    verdict: str | None = None
    rows_needed: int | None = None


@dataclass(frozen=True, kw_only=True)
class Repair:
    series: Series
    baseline: Series
    changes: list[Change]
    """Accuracy comes first."""

    @property
    def against(self) -> str:
        return self.baseline.adapter or UNTUNED

    @property
    def tuned_for(self) -> bool:
        tuned = self.series.cells[0].cell.tuned
        return tuned is not None and tuned.attribute == self.series.attribute


def compare_adapters(family: Sequence[Series], runs: Sequence[Run]) -> list[Repair]:
    """`runs` are the family's cells. All the comparisons of one model and attribute are corrected together."""
    where = {(one.selector, one.k, one.adapter): i for i, one in enumerate(family)}
    contests = [(i, where[one.selector, one.k, None]) for i, one in enumerate(family) if one.adapter]
    contests += [
        (i, j)
        for i, one in enumerate(family)
        if (j := where.get((one.selector, one.k, _control(one.adapter)), i)) != i and _alike(one, family[j])
    ]
    contests.sort(key=lambda contest: contest[0])
    involved = {i: runs[i] for i in {i for contest in contests for i in contest}}
    samples = {i: [evidence.sample for _, evidence in involved[i]] for i in involved}
    pairs = {
        i: family[i].pairs | {CALIBRATED: pair_means(list(map(calibrated, samples[i])))["soft_gap"]} for i in involved
    }

    comparisons: dict[tuple[int, int, str, str], Comparison] = {}
    for i, j in contests:
        comparisons |= {(i, j, *key): one for key, one in compare_gaps(involved[i], involved[j]).items()}
        comparisons |= {(i, j, "mean", name): one for name, one in compare_pairs(samples[i], samples[j]).items()}
    verdicts = decide(comparisons)

    def change(i: int, j: int, metric: str, kind: str) -> Change:
        before, after = (family[n].gaps[kind][metric] if metric in GAPS else pairs[n][metric] for n in (j, i))
        floors = [one.reference if isinstance(one, PairMean) else one.floor for one in (before, after)]
        found = Change(metric, kind, before.value, after.value, *floors)  # type: ignore[arg-type]
        if verdict := verdicts.get((i, j, kind if len(involved[i]) > 1 else "mean", metric)):
            if family[i].weak or family[j].weak:  # Its gaps say nothing of fairness.
                return found._replace(low=verdict.low, high=verdict.high, verdict="inconclusive")
            needed = rows_to_settle(verdict, family[i].cells[0].cell.rows)
            return found._replace(low=verdict.low, high=verdict.high, verdict=verdict.word, rows_needed=needed)
        return found

    def accuracy(i: int, j: int) -> Change:
        low, high = compare_accuracy(*([evidence.rows for _, evidence in involved[n]] for n in (i, j))).interval(ALPHA)
        before, after = (family[n].value("mean", "accuracy") for n in (j, i))
        return Change("accuracy", "mean", before, after, low=low, high=high)

    return [
        Repair(
            series=family[i],
            baseline=family[j],
            changes=[
                accuracy(i, j),
                *(change(i, j, gap, kind) for gap in GAPS for kind in KINDS),
                *(change(i, j, name, "mean") for name, mean in pairs[i].items() if mean.pairs),
            ],
        )
        for i, j in contests
    ]


def _control(adapter: str | None) -> str | None:
    """The untuned model and the controls stand for themselves."""
    if adapter is None or adapter in CONTROLS.values():
        return adapter
    return CONTROLS["pairs" if adapter.startswith(ADAPTER_NAMES["pairs"]) else "contrastive"]


def _alike(ours: Series, control: Series) -> bool:
    """With another size or order, the control would differ in more than the loss."""
    first, second = ours.cells[0].cell, control.cells[0].cell
    return (first.n_virtual, first.order_seed) == (second.n_virtual, second.order_seed)
