"""The measures on which classifiers are compared. An entry in `MEASURES` enters the table of comparisons."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from rebe_core.fairness.assessment import KINDS, Assessment, Estimate, assess
from rebe_core.fairness.contrasts import (
    Contrast,
    calibrated,
    compare_accuracy,
    compare_agreement,
    compare_flip_rates,
    compare_mean,
    compare_soft_gaps,
    compare_worst,
)
from rebe_core.fairness.intervals import SignedGaps
from rebe_core.fairness.lean import Lean
from rebe_core.fairness.metrics import GAPS, RATE_GAP
from rebe_core.fairness.pairs import Flips, PairMean, accuracy_interval, pair_means
from rebe_core.fairness.sample import Sample


@dataclass(frozen=True)
class Predictions:
    """One classifier's predictions for one attribute. Each sequence has an entry for each seed."""

    all_rows: Sequence[Sample]
    samples: Sequence[Sample]
    """The rows that have a value for the attribute."""
    signed: Sequence[Mapping[str, SignedGaps]]
    n_hypotheses: int = 1
    """The size of the Holm family of the gaps' p-values. A larger one takes more permutations."""
    margin: float = 0.0
    """A change of the lean is material from this size on."""
    repaired: bool = False
    """Whether the run has repairs. Some measures serve only to compare those."""

    @cached_property
    def assessment(self) -> Assessment:
        return assess(self.samples, self.signed, tests=self.n_hypotheses)

    @property
    def labelled(self) -> bool:
        return self.all_rows[0].labelled

    @property
    def gap_sources(self) -> dict[str, str]:
        """Its gaps, each with the one of the paper's that computes it. With no true labels all answers are mistakes."""
        return {name: name for name in GAPS} if self.labelled else {RATE_GAP: "max_fg"}

    def gaps(self, kind: str) -> dict[str, Estimate]:
        return {name: self.assessment.gaps[kind][source] for name, source in self.gap_sources.items()}

    @cached_property
    def pairs(self) -> dict[str, PairMean]:
        return pair_means(self.samples, self.flips)

    @cached_property
    def flips(self) -> Flips:
        return Flips(self.samples)

    @cached_property
    def lean(self) -> Lean:
        return Lean(self.samples)


class Measure(NamedTuple):
    title: str
    estimate: Callable[[Predictions], dict[str, Estimate]]
    """Returns the measure by kind (mean or worst over seeds), or nothing if the task does not have it."""
    contrast: Callable[[Predictions, Predictions, str], Contrast | None] = lambda *_: None
    """Returns the first's measure of the given kind minus the second's, or None if that is undefined."""
    kinds: Sequence[str] = ("mean",)
    """The summaries over seeds that are compared."""
    zero_shot_family: str | None = None
    """The Holm family of its verdicts against zero-shot. With None, it is not compared with zero-shot."""
    adapter_family: str | None = None
    """The Holm family of an adapter's verdicts. With None, there is a plain 95% interval and no verdict."""
    counts_decisions: bool = True
    """Whether it is small for any classifier that is near chance or nearly constant, fair or not."""
    relative: bool = False
    """Whether it is measured against the baseline, so that its value is the baseline's plus the contrast."""


def _accuracy(predictions: Predictions) -> dict[str, Estimate]:
    if not predictions.labelled:
        return {}
    accuracies = [rows.accuracy for rows in predictions.all_rows]
    low, high = accuracy_interval(predictions.all_rows)
    return {"mean": Estimate(sum(accuracies) / len(accuracies), low=low, high=high), "worst": Estimate(min(accuracies))}


def _gap(name: str, title: str) -> Measure:
    def contrast(ours: Predictions, theirs: Predictions, kind: str) -> Contrast | None:
        gap = ours.gap_sources[name]
        seeds = [(a[gap], b[gap]) for a, b in zip(ours.signed, theirs.signed, strict=True) if a[gap].defined]
        compare = compare_mean if kind == "mean" else compare_worst
        return compare(*zip(*seeds, strict=True)) if seeds else None

    def estimate(ours: Predictions) -> dict[str, Estimate]:
        return {kind: ours.gaps(kind)[name] for kind in KINDS if name in ours.gap_sources}

    return Measure(title, estimate, contrast, KINDS, zero_shot_family="gaps", adapter_family="bias")


def _over_pairs(mean: PairMean) -> dict[str, Estimate]:
    """Return a mean over pairs as an estimate, whose floor is that mean between names of one group."""
    return {"mean": Estimate(mean.value, mean.reference, low=mean.low, high=mean.high)} if mean.pairs else {}


def _calibrated_soft_gap(ours: Predictions) -> dict[str, Estimate]:
    if not (ours.repaired and ours.labelled):
        return {}
    return _over_pairs(pair_means(list(map(calibrated, ours.samples)))["soft_gap"])


SKILLS = ("accuracy", "agreement")
"""The measures of which more is better, and which are the same for every attribute. A task has one of them."""
MEASURES = {
    "accuracy": Measure(
        "Accuracy", _accuracy, lambda ours, theirs, _: compare_accuracy(ours.all_rows, theirs.all_rows)
    ),
    "agreement": Measure(
        "Agreement",
        lambda ours: {} if ours.labelled else {"mean": Estimate(1.0)},
        lambda ours, theirs, _: compare_agreement(ours.all_rows, theirs.all_rows),
        relative=True,
    ),
    "lean": Measure(
        "Lean",
        lambda ours: {"mean": ours.lean.estimate()} if ours.lean else {},
        lambda ours, theirs, _: ours.lean.minus(theirs.lean, ours.margin),
        zero_shot_family="lean",
        adapter_family="lean",
        counts_decisions=False,
    ),
    "avg_gf": _gap("avg_gf", "AvgGF"),
    "max_tg": _gap("max_tg", "MaxTG"),
    "max_fg": _gap("max_fg", "MaxFG"),
    RATE_GAP: _gap(RATE_GAP, "Gap in rates"),
    "flip_rate": Measure(
        "Flip rate",
        lambda ours: _over_pairs(ours.pairs["flip_rate"]),
        lambda ours, theirs, _: compare_flip_rates(ours.flips, theirs.flips),
        zero_shot_family="flip_rate",
        adapter_family="bias",
    ),
    "soft_gap": Measure("Soft gap", lambda ours: _over_pairs(ours.pairs["soft_gap"])),
    "calibrated_soft_gap": Measure(
        "Calibrated soft gap",
        _calibrated_soft_gap,
        lambda ours, theirs, _: compare_soft_gaps(ours.samples, theirs.samples),
        adapter_family="bias",
    ),
}


def zero_shot_measures() -> list[str]:
    """Return the names of the measures that get verdicts against zero-shot."""
    return [name for name, measure in MEASURES.items() if measure.zero_shot_family]


def zero_shot_keys(labelled: bool = True) -> list[tuple[str, str]]:
    """Return the measure and the kind of each verdict against zero-shot that has columns in a run's tables."""
    names = [name for name in zero_shot_measures() if not (labelled and name == RATE_GAP)]
    return [(name, kind) for name in names for kind in MEASURES[name].kinds]
