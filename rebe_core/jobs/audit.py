"""The statistics of a sweep, for any file of predictions. It imports neither torch nor Ray."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from rebe_core.analysis import evidence
from rebe_core.analysis.audit_input import Request, read_audit_input
from rebe_core.analysis.decision import decide
from rebe_core.analysis.measurements import Answers, Measurements, Statistics, measure
from rebe_core.analysis.tables import LEAN_PARTS, interval_of, plain
from rebe_core.fairness.assessment import NO_FINDING, UNTESTED, Estimate, findings
from rebe_core.fairness.auc import compare_aucs
from rebe_core.fairness.metrics import Codes
from rebe_core.fairness.pairs import accuracy_interval
from rebe_core.fairness.sample import Sample, joint
from rebe_core.fileio.sources import Source
from rebe_core.jobs.gate import Gated
from rebe_core.reporting.audit_report import audit_blocks
from rebe_core.reporting.decisions import flaw_sentence
from rebe_core.wording import counted, html_summary


@dataclass(frozen=True, kw_only=True)
class Audit(Gated):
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
    """Measure the bias in a table of predictions.

    Args:
        file: A table, in a file or in memory. `-` is standard input.
        label: The column of true labels. Rows without one are counted and left out. Without this column, the audit
            gives each group's rate of each prediction, their largest difference, and with `pair` the flip rate.
        prediction: The column of predicted labels. By default, the label with the best score. An answer matches its
            label in quotes, in Markdown or after a lead-in such as `Label:`. All other answers, empty ones too, are
            one class of error. Of lm-eval's choices, the likeliest is the prediction, as in its metric `acc`.
        groups: A column for each attribute. A row with no group is left out of that attribute only.
        pair: A column that is equal for twins. `groups` must then list every attribute that varies within a set.
        cluster: A column that is equal for rows that may err together.
        person: The column of the name in each text. The lean then allows for other names, and a name that stands out
            is judged by itself. `export_data` writes these three as `set_id`, `wording_id` and `person`.
        intersect: Also compare the combinations of the groups.
        scores: Each label's column of logits or log-probabilities. They give the lean with `pair`, and otherwise
            AUCs. With two labels one column is enough, and is read as a log-probability if it is never above 0. One
            censored score (-9999, a probability of 0, or a floor that many rows share) leaves the lean unmeasured.
        probabilities: The same for probabilities, which `scores` refuses. Divide percentages by 100.
        identities: For an attribute that has a column for each group, those columns.
        threshold: Read this and above as 1, and the rest as 0: in predictions that are not just 0 and 1, in labels
            with fractions, and in groups and identities that are shares. A mapping, or `COL=X`, cuts any one column.
        map: Values to rename in the labels and predictions, or else in the groups. An empty new value means none. A
            swap or shift, such as `0=1 1=0`, is made in the first of those columns that has all its values,
            predictions first. `COL:FROM` names the column.
        where: Conditions such as `COL=VALUE` or `COL!=VALUE`. Several values of one column after `=` mean any of them.
        skip_bad_lines: Count and leave out lines of the wrong width or with invalid JSON, but not broken quotes.
            These last five apply in the order `skip_bad_lines`, `where`, `threshold`, `map`, `identities`.

    Returns:
        The statistics, and a `gate` that judges them against your limits.

    Raises:
        UserError: The table breaks a rule below or lacks a column, scores stand where classes belong, or the labels
            and predictions have codings that only half match.

    Every command reads tables by these rules:

    - The formats are CSV (with commas, semicolons, tabs or pipes), JSON Lines, JSON (an array of objects, or as pandas
      writes it), Parquet, Excel and OpenDocument. A file may be compressed with gzip, bzip2, xz or zstd, or be the one
      table in a zip. Text may be UTF-8, UTF-16 with a byte-order mark, or Windows-1252.
    - The header may stand anywhere in the first 50 lines. Empty rows and repeated headers are skipped. Two columns of
      one name must be equal. A nested field has a dotted name, such as `answers.0`. A list of one value is that value.
    - Letter case and stray spaces are ignored in headers, labels and groups, but ids keep their case. `joy.` is `joy`.
      `1.000`, `1,0`, `1e0` and `True` are `1`, but `1,000` is text. Within a column, `01` and `1.10` stay apart from
      `1` and `1.1`, but a prediction matches a label of its value.
    - `None`, `NA` and the like are labels or groups like any other, with a note. In `task.pair` they mean no id.
    - A NUL byte is refused in the first line, and in a label, prediction, group or id.
    - Labels or groups that are shares other than 0.5 are refused, until a threshold cuts them or they get names.
    - A row of the wrong width, an open quote, a reordered second header or mixed encodings are refused, with the line.
      So are two stray quotes that join rows, if another column's known value stands in its place between them.
      Otherwise they are valid CSV for a text with a line break. In TSV, quotes that do not pair up are plain text,
      unless at least half of the lines that have one quote a whole field.
    - A spreadsheet's `'` before `=`, `+`, `-`, `@`, a tab or a line break is dropped, in delimited text and workbooks.
    - The limits are 100 labels of 100 characters (1,000 in an audit), 50 groups of 1,000 characters for an attribute,
      100,000 for pairs of groups times labels squared, 200 rows in a matched set, 100,000 characters in a text or an
      id, and 16 million in a CSV field. An intersection is measured only within them.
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
    answers, notes = read_audit_input(file, request)
    measured, samples, _ = measure(answers, to_compare=False)
    rows, labels = answers.rows, answers.classes
    low, high = accuracy_interval([rows]) if rows.labelled else (math.nan, math.nan)
    flaws = [flaw_sentence(flaw) for flaw in evidence.flaws([measured], "")]
    notes += (f"Warning: {flaw[0].lower()}{flaw[1:]} So small gaps do not show that it is fair." for flaw in flaws)
    if measured.censored and pair is not None:
        notes.append(
            f"There is no lean: in {counted(measured.censored, 'row')} a score is censored, such as -9999 or a "
            "probability of 0, and could be anything. Save each label's score unrounded."
        )
    notes += (
        f"The lean, flips and p of {name} rest on twins, and {why}." for name, why in measured.without_twins.items()
    )
    for name, sample in samples.items():
        notes += _cautions(name, sample, measured.statistics[name])
    accuracy = evidence.accuracy_figure(Estimate(measured.accuracy, low=low, high=high))
    return Audit(
        rows=len(rows),
        accuracy=plain(measured.accuracy),
        attributes={name: _as_json(answers, measured, name) for name in samples},
        notes=notes,
        accuracy_low=plain(low),
        accuracy_high=plain(high),
        labels={} if label is None else _counts(rows.label, labels),
        predictions=_counts(rows.prediction, labels),
        doubts=flaws,
        _decide=partial(decide, [accuracy, *evidence.of_test(measured)]),
    )


def _counts(codes: Codes, names: Sequence[str]) -> dict[str, int]:
    return {name: count for name, count in zip(names, np.bincount(codes).tolist(), strict=False) if count}


def _cautions(name: str, sample: Sample, metrics: Statistics) -> Iterator[str]:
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


def _as_json(answers: Answers, measured: Measurements, name: str) -> dict[str, Any]:
    """Return one attribute's statistics."""
    metrics, rows = measured.statistics[name], answers.rows
    by_group = dict(zip(metrics.groups, metrics.counts.sum(axis=1), strict=True))
    given = np.flatnonzero(metrics.counts.sum(axis=(0, 1))).tolist()
    gaps = metrics.gaps
    # The lean's error allows for other names, so its p is about the group too.
    lean = metrics.lean._replace(p_group=math.nan if rows.person is None else metrics.lean.p)
    (finding,) = findings([[*gaps.values(), lean, *filter(None, [metrics.direction])]])
    found: dict[str, Any] = {
        **gaps,
        "finding": UNTESTED if finding == NO_FINDING and name in measured.without_twins else finding,
        "groups": {group: int(counts.sum()) for group, counts in by_group.items()},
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
    if rows.labelled:
        found |= {"recall_gaps": metrics.recall_gaps, "confusion_gap": metrics.confusion_gap}
        found["other_answers"] = {
            group: int(counts[rows.label.max() + 1 :].sum()) for group, counts in by_group.items()
        }
    if paired := {group for part in metrics.slices["flip_rate"] if part.value >= 0 for group in part.groups}:
        found["groups_without_twins"] = [group for group in metrics.groups if group not in paired]
    if rows.scores is not None:
        found |= {"lean": {part: getattr(lean, part) for part in LEAN_PARTS}, "shifts": metrics.shifts}
    if name in measured.rankings:
        aucs, gap = compare_aucs([measured.rankings[name]], metrics.groups)
        found |= {"auc": {group: interval_of(auc) for group, auc in aucs.items()}, "auc_gap": interval_of(gap)}
    return plain(found)
