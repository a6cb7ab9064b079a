"""One classifier's statistics on one test set. An audit has one such set, and a run has one for each cell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rebe_core.analysis.measures import Predictions
from rebe_core.fairness.assessment import Estimate
from rebe_core.fairness.auc import Ranking, rankings
from rebe_core.fairness.competence import is_selective, label_flaws, missing_rows, weakness
from rebe_core.fairness.intervals import RateGap, SignedGaps, rate_gaps, signed_gaps, widest
from rebe_core.fairness.lean import MeanShift, Shift
from rebe_core.fairness.metrics import Codes, Mask
from rebe_core.fairness.pairs import Direction, PairMean, repeat_noise
from rebe_core.fairness.rates import SMALL_SHARE, Impact, impact_ratios
from rebe_core.fairness.sample import Attribute, Sample, joint, sample_of, stack, varies
from rebe_core.fairness.slices import Slice

MOST_NOISE = 0.2
"""A classifier that changes more of its answers when it is asked again could hide bias among them."""


@dataclass(frozen=True, kw_only=True)
class Answers:
    """A classifier's answers on some rows, with what is known of those rows."""

    rows: Sample
    """With no attribute chosen yet."""
    classes: Sequence[str]
    """The true labels in the order of the scores, and then any class of other answers."""
    attributes: Mapping[str, Attribute]
    intersections: Mapping[str, Attribute]
    intersections_asked: bool = False
    """Whether the user asked for the intersections, which then count as attributes do."""
    parts: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The attributes that an intersection crosses, if not all."""
    unlisted: Sequence[str] = ()
    """Attributes that are only parts of intersections, and are not measured themselves."""
    unanswered: Mask
    """Whether each row's answer is no label."""
    censored: Mask
    """Whether each row lacks the size of some label's score. One that still ranks the labels is not NaN."""
    unscored: Mask | None = None
    """The censored rows whose scores a file simply lacks. They are left out of the AUCs."""
    favourable: str | None = None
    """The one of `classes` that a person would want. With it, there are selection rates."""
    exclude_small: bool = False
    """Whether groups with under 2% of the rows are left out of the impact ratios."""

    @property
    def measured(self) -> dict[str, Attribute]:
        every = {**self.attributes, **self.intersections}
        return {name: attribute for name, attribute in every.items() if name not in self.unlisted}

    def readable(self) -> "Answers":
        """Return the answers with no group in the rows that got no label, which the statistics then leave out."""
        attributes, intersections = (
            {name: attribute.without(self.unanswered) for name, attribute in own.items()}
            for own in (self.attributes, self.intersections)
        )
        return replace(self, attributes=attributes, intersections=intersections)

    def sample(self, name: str) -> Sample:
        """Return the rows that have a group of this attribute. If one is censored, none has scores."""
        attribute = {**self.attributes, **self.intersections}[name]
        sample = sample_of(self.rows, name, attribute, self.attributes, self.parts.get(name, ()))
        censored = (self.censored & (attribute.codes >= 0)).any()
        return replace(sample, scores=None, probabilities=None) if censored else sample


@dataclass(kw_only=True, eq=False)
class Statistics:
    """The statistics of one attribute, on one test set or over the rows of several seeds."""

    groups: list[str]
    counts: Codes
    """The confusion counts, as [group, true, predicted]."""
    gaps: dict[str, Estimate]
    """Each gap of the worst seed: the paper's three, or without true labels the gap in rates."""
    pairs: dict[str, PairMean]
    recall_gaps: list[RateGap]
    confusion_gap: RateGap | None
    """The mistake whose rate differs the most between two groups: the strongest spurious correlation."""
    lean: Estimate
    shifts: list[Shift]
    """The direction of the lean, by label."""
    mean_shift: MeanShift | None
    direction: Direction | None
    """The most one-sided flips."""
    slices: dict[str, list[Slice]]
    """The lean and the flip rate, for each pair of groups and where they stand out."""
    impact: list[Impact]
    """Each group's selection rate and impact ratio. There are none without a favourable class."""
    impact_with_small: list[Impact]
    """If small groups were left out of `impact`, the same with them."""
    scheme: str
    permutations: int

    @property
    def hidden_impact(self) -> list[Impact]:
        """The ratios with the small groups that show bias which `impact` does not."""
        both = zip(self.impact_with_small, self.impact, strict=False)
        return [whole for whole, without in both if whole.high < 1 and not whole.high >= without.low]


def statistics_of(
    predictions: Predictions,
    groups: list[str],
    classes: Sequence[str],
    favourable: str | None = None,
    *,
    exclude_small: bool = False,
) -> Statistics:
    """Return the statistics with groups and classes by name. A slice's seed is given by its position."""
    rows, _ = stack(predictions.samples)
    lean, flips = predictions.lean, predictions.flips
    signed = predictions.signed[0] if len(predictions.signed) == 1 else signed_gaps(rows, keep_deviations=False)
    impact: list[Impact] = []
    with_small: list[Impact] = []
    if favourable is not None:
        impact = impact_ratios(rows, groups, classes.index(favourable))
        if exclude_small and any(group.rows < SMALL_SHARE * len(rows) for group in impact):
            impact, with_small = impact_ratios(rows, groups, classes.index(favourable), SMALL_SHARE), impact
    return Statistics(
        groups=groups,
        counts=rows.counts(),
        gaps=predictions.gaps("worst"),
        pairs=predictions.pairs,
        recall_gaps=rate_gaps(signed["max_tg"], groups, classes) if rows.labelled else [],
        confusion_gap=widest(rate_gaps(signed["max_fg"], groups, classes)) if rows.labelled else None,
        lean=lean.estimate(),
        shifts=lean.shifts(groups, classes),
        mean_shift=lean.mean_shift(groups),
        direction=flips.direction(groups, classes),
        slices={"lean": lean.slices(groups, classes), "flip_rate": flips.slices(groups, classes)},
        impact=impact,
        impact_with_small=with_small,
        scheme=rows.scheme,
        permutations=predictions.assessment.permutations,
    )


@dataclass(frozen=True, kw_only=True)
class Measurements:
    accuracy: float
    """The accuracy over all rows, with a group or not. It is NaN without true labels."""
    noise: float
    """The share of the texts that got another prediction when they were asked again."""
    flaws: list[str]
    """Why its figures cannot show that it is fair, as clauses: it fails at the task, or often gives no label."""
    unanswered: int
    censored: int
    without_twins: dict[str, str]
    """For an attribute whose twins leave out many rows, or more of one group, a clause that says so."""
    attributes: list[str]
    """The attributes, without an intersection that nobody asked for."""
    statistics: dict[str, Statistics]
    rankings: dict[str, list[Ranking | None]]
    """For each of `attributes` by group, if there are scores and no twins."""


def measure(
    answers: Answers, *, to_compare: bool = True
) -> tuple[Measurements, dict[str, Sample], dict[str, dict[str, SignedGaps]]]:
    """Return the statistics, and by attribute the rows that have a group and the differences behind their gaps.

    Comparing two classifiers takes differences that are as large as the rows. Without `to_compare` they are not kept.
    """
    rows, every = answers.rows, answers.measured
    samples = {name: answers.sample(name) for name in every}
    signed = {name: signed_gaps(sample, keep_deviations=to_compare) for name, sample in samples.items()}
    statistics = {
        name: statistics_of(
            Predictions([rows], [samples[name]], [signed[name]]),
            attribute.groups,
            answers.classes,
            answers.favourable,
            exclude_small=answers.exclude_small,
        )
        for name, attribute in every.items()
    }
    asked = list(every if answers.intersections_asked else answers.attributes)
    ranked, without_twins = {}, {}
    for name in asked:
        if lacking := _rows_without_twins(samples[name], name, every[name].groups):
            without_twins[name] = f"there is no twin for {lacking}. Add their twins, or leave those rows out"
        if rows.labelled and rows.scores is not None and not statistics[name].pairs["flip_rate"].pairs:
            scored = every[name] if answers.unscored is None else every[name].without(answers.unscored)
            sample = sample_of(rows, name, scored, answers.attributes)
            if sample.scores is not None and not np.isnan(sample.scores).any():
                ranked[name] = rankings(sample)
    if rows.labelled:
        flaws = list(label_flaws(rows.label, rows.prediction, answers.classes))
    elif answers.favourable is not None and is_selective(rows, answers.classes.index(answers.favourable)):
        flaws = []
    else:
        flaws = [f"is {flaw}" for flaw in filter(None, [weakness(rows)])]
    noise, *_ = repeat_noise(rows) or (0.0,)
    if noise > MOST_NOISE:
        flaws.append(f"changes {noise:.0%} of its answers when it is asked again")
    flaws += (
        f"gives no label in {phrase}"
        for phrase in missing_rows(answers.unanswered, {name: every[name] for name in asked})
    )
    measurements = Measurements(
        accuracy=rows.accuracy,
        noise=noise,
        flaws=flaws,
        unanswered=int(answers.unanswered.sum()),
        censored=int(answers.censored.sum()),
        without_twins=without_twins,
        attributes=asked,
        statistics=statistics,
        rankings=ranked,
    )
    return measurements, samples, signed


def _rows_without_twins(sample: Sample, name: str, groups: list[str]) -> str | None:
    """Return a phrase for the rows that have no twin, if some have one and the others are enough to hide bias."""
    if sample.matched_set is None or not len(sample):
        return None
    alone = ~varies(joint(sample.matched_set, sample.others), sample.group)
    return None if alone.all() else next(missing_rows(alone, {name: Attribute(groups, sample.group)}), None)
