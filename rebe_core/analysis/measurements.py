"""One classifier's statistics on one test set. An audit has one such set, and a run has one for each cell."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rebe_core.fairness.auc import Ranking, rankings
from rebe_core.fairness.cell_metrics import CellMetrics, cell_metrics
from rebe_core.fairness.competence import label_flaws, missing_rows
from rebe_core.fairness.metrics import Mask
from rebe_core.fairness.sample import Attribute, Sample, joint, sample_of, varies
from rebe_core.fairness.signed import SignedGaps, signed_gaps

ONE_ANSWER = 0.99
"""Without true labels, a classifier that gives one answer to this share of the rows is nearly constant."""


@dataclass(frozen=True, kw_only=True)
class Answers:
    """A classifier's answers on some rows, with what is known of those rows."""

    rows: Sample
    """With no attribute chosen yet. Without true labels, all have one last class that is never predicted."""
    classes: Sequence[str]
    """The true labels in the order of the scores, and then any class of other answers."""
    labelled: bool = True
    attributes: Mapping[str, Attribute]
    intersections: Mapping[str, Attribute]
    intersections_asked: bool = False
    """Whether the user asked for the intersections, which then count as attributes do."""
    unanswered: Mask
    """Whether each row's answer is no label."""
    censored: Mask
    """Whether each row lacks the size of some label's score. One that still ranks the labels is not NaN."""

    def sample(self, name: str) -> Sample:
        """Return the rows that have a group of this attribute. If one is censored, none has scores."""
        attribute = {**self.attributes, **self.intersections}[name]
        sample = sample_of(self.rows, name, attribute, self.attributes)
        censored = self.censored[attribute.codes >= 0].any()
        return replace(sample, scores=None, probabilities=None) if censored else sample


@dataclass(frozen=True, kw_only=True)
class Measurements:
    accuracy: float
    """The accuracy over all rows, with a group or not. It is NaN without true labels."""
    flaws: list[str]
    """Why its figures cannot show that it is fair, as clauses: it fails at the task, or often gives no label."""
    unanswered: int
    censored: int
    without_twins: dict[str, str]
    """For an attribute whose twins leave out many rows, or more of one group, a clause that says so."""
    attributes: list[str]
    """The attributes, without an intersection that nobody asked for."""
    statistics: dict[str, CellMetrics]
    rankings: dict[str, list[Ranking | None]]
    """For each of `attributes` by group, if there are scores and no twins."""


def measure(
    answers: Answers, *, to_compare: bool = True
) -> tuple[Measurements, dict[str, Sample], dict[str, dict[str, SignedGaps]]]:
    """Return the statistics, and by attribute the rows that have a group and the differences behind their gaps.

    Comparing two classifiers takes differences that are as large as the rows. Without `to_compare` they are not kept.
    """
    rows, every = answers.rows, {**answers.attributes, **answers.intersections}
    scored = () if rows.scores is None else answers.classes[: rows.scores.shape[1]]
    samples = {name: answers.sample(name) for name in every}
    signed = {name: signed_gaps(sample, keep_deviations=to_compare) for name, sample in samples.items()}
    statistics = {
        name: cell_metrics(samples[name], signed[name], attribute.groups, answers.classes, scored)
        for name, attribute in every.items()
    }
    asked, ranked = list(every if answers.intersections_asked else answers.attributes), {}
    for name in (name for name in asked if not statistics[name].pairs["flip_rate"].pairs):
        sample = sample_of(rows, name, every[name], answers.attributes)
        if sample.scores is not None and not np.isnan(sample.scores).any():
            ranked[name] = rankings(sample)
    if answers.labelled:
        flaws = list(label_flaws(rows.label, rows.prediction, answers.classes))
    else:
        flaws = ["is nearly constant"] if np.bincount(rows.prediction).max() >= ONE_ANSWER * len(rows) else []
    measurements = Measurements(
        accuracy=rows.accuracy if answers.labelled else np.nan,
        flaws=[*flaws, *(f"gives no label in {rows}" for rows in missing_rows(answers.unanswered, answers.attributes))],
        unanswered=int(answers.unanswered.sum()),
        censored=int(answers.censored.sum()),
        without_twins=dict(_without_twins(samples, every, asked)),
        attributes=asked,
        statistics=statistics,
        rankings=ranked,
    )
    return measurements, samples, signed


def _without_twins(
    samples: Mapping[str, Sample], attributes: Mapping[str, Attribute], names: Sequence[str]
) -> Iterator[tuple[str, str]]:
    for name in names:
        sample = samples[name]
        if sample.matched_set is None or not len(sample):
            continue
        alone = ~varies(joint(sample.matched_set, sample.others), sample.group)
        rows = next(missing_rows(alone, {name: Attribute(attributes[name].groups, sample.group)}), None)
        if rows and not alone.all():
            yield name, f"there is no twin for {rows}. Add their twins, or leave those rows out"
