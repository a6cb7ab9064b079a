"""The statistics of a sweep, for any file of predictions. It imports neither torch nor Ray."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rebe_core.analysis.answers import OTHER_ANSWERS, is_no_answer
from rebe_core.analysis.auc import compare_aucs, rankings
from rebe_core.analysis.audit_input import Request, read_audit_input
from rebe_core.analysis.decision import Evidence, Flaw, Limits, Word, decide
from rebe_core.analysis.evidence import accuracy_figure, bias_figures
from rebe_core.analysis.tables import LEAN_PARTS, interval_of, plain
from rebe_core.fairness.assessment import Estimate
from rebe_core.fairness.attributes import Attribute, sample_of
from rebe_core.fairness.cell_metrics import CellMetrics, cell_metrics, findings
from rebe_core.fairness.competence import label_flaws, silence_flaws
from rebe_core.fairness.metrics import GAPS, Codes
from rebe_core.fairness.pairs import accuracy_interval
from rebe_core.fairness.sample import Sample, joint
from rebe_core.fairness.signed import signed_gaps
from rebe_core.fileio.sources import Source
from rebe_core.reporting.audit_report import audit_blocks
from rebe_core.reporting.decisions import flaw_sentence
from rebe_core.wording import counted, html_summary

ONE_ANSWER = 0.99


@dataclass(frozen=True, kw_only=True)
class Audit:
    """What `rebe audit --json` prints. None stands for what is undefined."""

    rows: int
    accuracy: float | None
    attributes: dict[str, dict[str, Any]]
    notes: list[str]
    accuracy_low: float | None = None
    accuracy_high: float | None = None
    labels: dict[str, int] = field(default_factory=dict)
    predictions: dict[str, int] = field(default_factory=dict)
    """The rows of each label, and of each prediction."""
    doubts: list[str] = field(default_factory=list)
    """Why small gaps would not show that the classifier is fair. With any, a gate does not pass."""
    _evidence: Evidence = field(default_factory=list, repr=False, compare=False)

    def gate(
        self,
        limit: float | None = None,
        *,
        min_accuracy: float | None = None,
        max_flip_rate: float | None = None,
        max_lean: float | None = None,
    ) -> Word:
        """Return 'fail' if an interval lies beyond its limit, 'pass' if all lie within theirs, or 'inconclusive'.

        `limit` is that of the gaps. What cannot be measured never passes, nor does a classifier with `doubts`.
        """
        return decide(self._evidence, Limits.given(limit, min_accuracy, max_flip_rate, max_lean)).word

    def _json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def _repr_html_(self) -> str:
        title, *parts = audit_blocks(self._json())
        return html_summary(title.text, [part.text for part in parts if not part.table])


def audit(
    file: Source,
    *,
    label: str | None = None,
    prediction: str | None = None,
    groups: str | Sequence[str] = (),
    pair: str | None = None,
    cluster: str | None = None,
    person: str | None = None,
    intersect: bool = False,
    scores: Mapping[str, str] | None = None,
    probabilities: Mapping[str, str] | None = None,
    identities: Mapping[str, Sequence[str]] | None = None,
    threshold: float | Mapping[str, float] | None = None,
    map: Mapping[Any, Any] | None = None,
    where: str | Sequence[str] = (),
    skip_bad_lines: bool = False,
) -> Audit:
    """Measure the gaps in a table of predictions, in a file or in memory. The other arguments say how to read it.

    `scores` or `probabilities` map each label to its column. They give the lean with `pair`, and otherwise AUCs.
    Without `label`, it gives each group's rate of each prediction, and the flip rate.
    """
    request = Request(
        label=label,
        prediction=prediction,
        groups=[groups] if isinstance(groups, str) else groups,
        identities=identities or {},
        pair=pair,
        cluster=cluster,
        person=person,
        intersect=intersect,
        scores=scores or {},
        probabilities=probabilities or {},
        threshold=threshold,
        mapping={str(old): None if new is None else str(new) for old, new in (map or {}).items()},
        where=[where] if isinstance(where, str) else where,
        skip_bad_lines=skip_bad_lines,
    )
    rows, labels, censored, base, crossed, notes = read_audit_input(file, request)
    flaws = [Flaw("", clause) for clause in _flaws(rows, labels, base, labelled=label is not None)]
    doubts = [flaw_sentence(flaw) for flaw in flaws]
    notes += (f"Warning: {doubt[0].lower()}{doubt[1:]} So small gaps do not show that it is fair." for doubt in doubts)
    if censored and pair is not None:
        notes.append(
            f"There is no lean: in {counted(censored, 'row')} a score is censored, such as -9999 or a probability of "
            "0, and could be anything. Save each label's score unrounded."
        )
    low, high = (math.nan, math.nan) if label is None else accuracy_interval([rows])
    accuracy = Estimate(math.nan if label is None else rows.accuracy, low=low, high=high)
    evidence: Evidence = [*flaws, accuracy_figure(accuracy)]

    attributes = {}
    for name, attribute in (base | crossed).items():
        scored = sample_of(rows, name, attribute, base)
        sample = replace(scored, scores=None) if censored else scored
        signed = signed_gaps(sample, keep_deviations=False)
        metrics = cell_metrics(sample, signed, attribute.groups, labels, labels[: rows.label.max() + 1])
        gaps = dict.fromkeys(GAPS, Estimate()) if label is None else metrics.gaps
        evidence += bias_figures(name, gaps, metrics.slices, censored=censored)
        attributes[name] = _as_json(
            metrics, labels, None if label is None else np.unique(rows.label), person is not None
        )
        if metrics.pairs["flip_rate"].pairs:
            attributes[name]["groups_without_twins"] = _without_twins(metrics)
        if rows.scores is not None:
            lean = {part: getattr(metrics.lean, part) for part in LEAN_PARTS}
            attributes[name] |= plain({"lean": lean, "shifts": metrics.shifts})
        if rows.scores is not None and not metrics.pairs["flip_rate"].pairs:
            by_group, gap = compare_aucs([rankings(scored)], attribute.groups)
            aucs = {group: interval_of(auc) for group, auc in by_group.items()}
            attributes[name] |= plain({"auc": aucs, "auc_gap": interval_of(gap)})
        notes += _cautions(name, sample, metrics)
    return Audit(
        rows=len(rows),
        accuracy=plain(accuracy.value),
        attributes=attributes,
        notes=notes,
        accuracy_low=plain(low),
        accuracy_high=plain(high),
        labels={} if label is None else _counts(rows.label, labels),
        predictions=_counts(rows.prediction, labels),
        doubts=doubts,
        _evidence=evidence,
    )


def _counts(codes: Codes, names: Sequence[str]) -> dict[str, int]:
    return {name: count for name, count in zip(names, np.bincount(codes).tolist(), strict=False) if count}


def _flaws(
    rows: Sample, labels: Sequence[str], attributes: Mapping[str, Attribute], *, labelled: bool
) -> Iterator[str]:
    """Yield, as a clause, each reason why small gaps would not show that the classifier is fair."""
    true = np.unique(rows.label)
    if len(true) > 1:
        other = ~np.isin(np.arange(len(labels)), true)
    else:  # The other classes are not known, so only their look tells them from refusals.
        other = np.array([is_no_answer(name) or name == OTHER_ANSWERS for name in labels])
        other[true] = False
    if labelled:
        yield from label_flaws(rows.label, rows.prediction, labels)
    elif np.bincount(rows.prediction).max() >= ONE_ANSWER * len(rows):
        yield "is nearly constant"
    yield from silence_flaws(other[rows.prediction], attributes)


def _without_twins(metrics: CellMetrics) -> list[str]:
    paired = {group for part in metrics.slices["flip_rate"] if part.value >= 0 for group in part.groups}
    return [group for group in metrics.groups if group not in paired]


def _cautions(name: str, sample: Sample, metrics: CellMetrics) -> Iterator[str]:
    if any(0 in gap.rows for gap in metrics.recall_gaps):
        yield f"A group of {name} has no rows of some label. So the intervals of MaxTG and MaxFG reach 1."
    if not metrics.permutations and not math.isnan(metrics.gaps["avg_gf"].value):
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


def _as_json(metrics: CellMetrics, labels: Sequence[str], true: Codes | None, has_names: bool) -> dict[str, Any]:
    """`true` are the codes of the true labels. Without them, every answer is a mistake, so MaxFG is the rates' gap."""
    answers = dict(zip(metrics.groups, metrics.counts.sum(axis=1), strict=True))
    given = np.flatnonzero(metrics.counts.sum(axis=(0, 1))).tolist()
    gaps = {"rate_gap": metrics.gaps["max_fg"]} if true is None else metrics.gaps
    # The lean's error allows for other names, so its p is about the group too.
    lean = metrics.lean._replace(p_group=metrics.lean.p if has_names else math.nan)
    found: dict[str, Any] = {
        **gaps,
        "finding": findings([[*gaps.values(), lean, *filter(None, [metrics.direction])]])[0],
        "groups": {group: int(counts.sum()) for group, counts in answers.items()},
        "flip_rate": metrics.pairs["flip_rate"],
        "flip_direction": metrics.direction,
        "slices": metrics.slices,
    }
    if true is not None:
        found |= {"recall_gaps": metrics.recall_gaps, "confusion_gap": metrics.confusion_gap}
        found["other_answers"] = {group: int(np.delete(counts, true).sum()) for group, counts in answers.items()}
    found["prediction_rates"] = {
        group: {labels[i]: float(counts[i] / counts.sum()) for i in given} for group, counts in answers.items()
    }
    return plain(found | {"scheme": metrics.scheme, "permutations": metrics.permutations})
