"""What an audit finds for each attribute, and whether the classifier may ship.

An answer that cannot be read counts as an error in the accuracy and the gaps. It may be the reader's fault and not the
classifier's, so the finding and the selection rates rest on the other rows.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rebe_core.analysis import evidence
from rebe_core.analysis.answers import NO_ANSWER
from rebe_core.analysis.audit_groups import SMALL_GROUP_ROWS
from rebe_core.analysis.audit_input import AuditInput
from rebe_core.analysis.decision import DEFAULT_LIMITS, Decision, Flaw, Limits, decide
from rebe_core.analysis.measurements import Measurements, Statistics, measure
from rebe_core.analysis.tables import LEAN_PARTS, interval_of, plain
from rebe_core.fairness.assessment import NO_FINDING, UNTESTED, Estimate, findings
from rebe_core.fairness.auc import Aucs, compare_aucs
from rebe_core.fairness.competence import missing_rows
from rebe_core.fairness.means import MeanGap, compare_means
from rebe_core.fairness.metrics import Codes
from rebe_core.fairness.pairs import accuracy_interval
from rebe_core.fairness.rates import SMALL_SHARE
from rebe_core.fairness.sample import Sample, joint
from rebe_core.wording import counted, listing

UNREADABLE = "unreadable answers"
UNEQUAL = "unequal rates"
"""The selection rates or the mean scores differ, and nothing else does."""


class Finding(NamedTuple):
    """What an audit shows of one attribute."""

    word: str
    statistics: Statistics
    """Those of the rows whose answers can be read."""
    unreadable: dict[str, int]
    """The other rows of each group."""
    means: dict[str, float]
    mean_gap: MeanGap | None
    aucs: Aucs | None

    @property
    def biased(self) -> bool:
        return self.word not in (NO_FINDING, UNTESTED, UNREADABLE)


@dataclass(frozen=True, kw_only=True)
class Audited:
    given: AuditInput
    accuracy: Estimate
    measured: Measurements
    readable: Measurements
    findings: dict[str, Finding]
    flaws: list[Flaw]
    cautions: list[str]

    @property
    def only_empty_answers(self) -> bool:
        """Whether all the rows that got no label got nothing at all."""
        answers = self.given.answers
        return all(answers.classes[i] == NO_ANSWER for i in np.unique(answers.rows.prediction[answers.unanswered]))

    def decide(self, limits: Limits) -> Decision:
        """Answers that cannot be read may bar a pass. Only empty ones, which are surely no answers, may fail it."""
        decision = self._decide(self.measured, limits)
        if self.readable is self.measured:
            return decision
        without = self._decide(self.readable, limits)
        if without.word == "fail":
            return without
        if decision.word == "fail" and not self.only_empty_answers:
            flaw = Flaw("", f"gives {counted(self.measured.unanswered, 'answer')} that cannot be read")
            return self._decide(self.readable, limits, flaw)
        return decision

    def _decide(self, measured: Measurements, limits: Limits, *flaws: Flaw) -> Decision:
        """With two answers, a limit on the impact ratio replaces the default one on the gap in the same rates."""
        answers, defaults = self.given.answers, DEFAULT_LIMITS
        two_answers = np.count_nonzero(np.bincount(answers.rows.prediction[~answers.unanswered])) <= 2
        if limits.impact_ratio is not None and answers.favourable and two_answers and not answers.rows.labelled:
            defaults = replace(defaults, gaps=None)
        figures = evidence.of_test(replace(measured, flaws=[]))
        return decide([*flaws, *self.flaws, evidence.accuracy_figure(self.accuracy), *figures], limits, defaults)

    def as_json(self, name: str) -> dict[str, Any]:
        """Return one attribute's statistics."""
        answers, finding, metrics = self.given.answers, self.findings[name], self.measured.statistics[name]
        rows, by_group = answers.rows, dict(zip(metrics.groups, metrics.counts.sum(axis=1), strict=True))
        given = np.flatnonzero(metrics.counts.sum(axis=(0, 1))).tolist()
        found: dict[str, Any] = {
            **metrics.gaps,
            "finding": finding.word,
            "groups": {group: int(counts.sum()) for group, counts in by_group.items()},
            "unknown_rows": len(rows) - int(metrics.counts.sum()),
            "other_answers": finding.unreadable,
            "flip_rate": metrics.pairs["flip_rate"],
            "flip_direction": metrics.direction,
            "slices": metrics.slices,
            "prediction_rates": {
                group: {answers.classes[i]: float(counts[i] / counts.sum()) for i in given}
                for group, counts in by_group.items()
            },
            "scheme": metrics.scheme,
            "permutations": metrics.permutations,
        }
        if metrics.impact:
            found["impact"] = {own.group: dict(zip(own._fields[1:], own[1:], strict=True)) for own in metrics.impact}
        if finding.means:
            found |= {"means": finding.means, "mean_gap": finding.mean_gap}
        if rows.labelled:
            found |= {"recall_gaps": metrics.recall_gaps, "confusion_gap": metrics.confusion_gap}
            found["other_answers"] = {
                group: int(counts[rows.label.max() + 1 :].sum()) for group, counts in by_group.items()
            }
        if paired := {group for part in metrics.slices["flip_rate"] if part.value >= 0 for group in part.groups}:
            found["groups_without_twins"] = [group for group in metrics.groups if group not in paired]
        if rows.scores is not None:
            found |= {"lean": {part: getattr(metrics.lean, part) for part in LEAN_PARTS}, "shifts": metrics.shifts}
        if finding.aucs:
            found["auc"] = {group: interval_of(auc) for group, auc in finding.aucs.groups.items()}
            found["auc_gap"] = interval_of(finding.aucs.gap)
        return plain(found)


def examine(given: AuditInput) -> Audited:
    """Return the statistics and the findings of a file's answers."""
    answers, rows = given.answers, given.answers.rows
    measured, samples, _ = measure(answers, to_compare=False)
    readable = measure(answers.readable(), to_compare=False)[0] if measured.unanswered else measured
    cautions: list[str] = []
    for name, statistics in measured.statistics.items():
        statistics.impact = readable.statistics[name].impact
        statistics.impact_with_small = readable.statistics[name].impact_with_small
        cautions += _cautions(name, samples[name], statistics)
    if measured.censored and rows.matched_set is not None:
        cautions.append(
            f"There is no lean: in {counted(measured.censored, 'row')} a score is missing or censored, such as -9999 "
            "or a probability of 0, and could be anything. Save each label's score unrounded."
        )
    cautions += (
        f"The lean, flips and p of {name} rest on twins, and {why}." for name, why in measured.without_twins.items()
    )
    flaws = evidence.flaws([measured], "")
    if given.skipped:
        clause = f"is not tested on {listing(given.skipped)}, with too many groups. Choose intersections as --group a+b"
        flaws.append(Flaw("", clause))
    low, high = accuracy_interval([rows]) if rows.labelled else (math.nan, math.nan)
    return Audited(
        given=given,
        accuracy=Estimate(measured.accuracy, low=low, high=high),
        measured=measured,
        readable=readable,
        findings={name: _finding(given, name, sample, measured, readable) for name, sample in samples.items()},
        flaws=flaws,
        cautions=cautions,
    )


def _finding(given: AuditInput, name: str, sample: Sample, measured: Measurements, readable: Measurements) -> Finding:
    answers, statistics = given.answers, readable.statistics[name]
    means: dict[str, float] = {}
    mean_gap = None
    if given.values is not None:
        scored = replace(sample, group=np.where(np.isnan(given.values[sample.row]), -1, sample.group)).with_a_group()
        means, mean_gap = (
            compare_means(scored, given.values[scored.row], statistics.groups) if len(scored) else ({}, None)
        )

    word = _tested(statistics, sample)
    # With true labels and no twins, the mean scores of a fair classifier differ if the groups' labels do.
    means_differ = mean_gap and mean_gap.low > 0 and (not sample.labelled or sample.matched_set is not None)
    if word in (NO_FINDING, UNTESTED):
        uneven = any(missing_rows(answers.unanswered, {name: answers.measured[name]}))
        if means_differ or any(group.high < 1 for group in statistics.impact):
            word = UNEQUAL
        elif uneven or _tested(measured.statistics[name], sample) != word:
            word = UNREADABLE
        elif name in measured.without_twins or np.bincount(sample.group).max() < SMALL_GROUP_ROWS:
            word = UNTESTED
    unreadable = np.bincount(sample.group[answers.unanswered[sample.row]], minlength=sample.n_groups)
    aucs = compare_aucs([measured.rankings[name]], statistics.groups) if name in measured.rankings else None
    return Finding(
        word, statistics, dict(zip(statistics.groups, unreadable.tolist(), strict=True)), means, mean_gap, aucs
    )


def _tested(statistics: Statistics, sample: Sample) -> str:
    # The lean's error allows for other names, so its p is about the group too.
    lean = statistics.lean._replace(p_group=math.nan if sample.person is None else statistics.lean.p)
    (word,) = findings([[*statistics.gaps.values(), lean, *filter(None, [statistics.direction])]])
    return word


def _cautions(name: str, sample: Sample, metrics: Statistics) -> Iterator[str]:
    if metrics.impact_with_small:
        small = listing(repr(group.group) for group in metrics.impact if math.isnan(group.ratio))
        yield (
            f"Left out of the impact ratios of {name}, with under 2% of the rows: {small}. A pass does not show that "
            "they are treated fairly. Bias that is clear in their few rows still counts."
        )
    highest = max((group for group in metrics.impact if group.ratio == 1), key=lambda group: group.rows, default=None)
    if highest and highest.rows < SMALL_SHARE * sum(group.rows for group in metrics.impact):
        yield (
            f"The highest rate of {name}, which every ratio rests on, is that of {highest.group!r}, with only "
            f"{counted(highest.rows, 'row')}. --exclude-small leaves groups under 2% out of the ratios."
        )
    if any(0 in gap.rows for gap in metrics.recall_gaps):
        yield f"A group of {name} has no rows of some label. So the intervals of MaxTG and MaxFG reach 1."
    if not metrics.permutations and any(gap.value >= 0 for gap in metrics.gaps.values()):
        yield f"The clusters of {name} differ too much in size or labels to be permuted. Read the intervals instead."
    if _label_mix_differs(metrics.counts):
        aside = " Its floor and p set that part aside, and its interval and the gate do not."
        yield f"The groups of {name} have different shares of the labels. That alone can make AvgGF large." + (
            aside if sample.scheme == "within-label" else ""
        )
    if sample.matched_set is None:
        return
    if sample.scores is not None and metrics.pairs["flip_rate"].pairs and math.isnan(metrics.lean.p):
        yield f"For {name}, the scores hardly tell the labels apart, or twins are too few, so the lean says nothing."
    if not metrics.pairs["flip_rate"].pairs:
        yield f"No two rows of a matched set differ in {name} alone, so it has no flip rate."
    elif joint(sample.matched_set, sample.others, sample.group).max() + 1 < len(sample):
        yield (
            f"Some matched sets have several rows of one group of {name}. If those differ in another attribute, add it "
            "to --group, or the flip rate counts its flips too."
        )


def _label_mix_differs(counts: Codes) -> bool:
    """Return whether the groups' shares of some label differ by 0.05 or more, and by more than chance."""
    sizes = counts.sum(axis=2)
    rows = np.maximum(sizes.sum(axis=1, keepdims=True), 1)
    expected = rows * sizes.sum(axis=0) / rows.sum()
    return bool((np.abs(sizes - expected) > np.maximum(0.025 * rows, 3.5 * np.sqrt(expected))).any())
