"""The statistics of a sweep, for any file of predictions. It imports neither torch nor Ray."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from rebe_core.analysis.audit_findings import examine
from rebe_core.analysis.audit_input import read_audit_input
from rebe_core.analysis.audit_table import Cut, Request
from rebe_core.analysis.decision import Decision
from rebe_core.analysis.tables import plain
from rebe_core.fairness.metrics import Codes
from rebe_core.fileio.sources import Source
from rebe_core.jobs.gate import Gated
from rebe_core.reporting.audit_opening import opening
from rebe_core.reporting.audit_statements import summarise
from rebe_core.reporting.decisions import flaw_sentence
from rebe_core.reporting.formats import Sentence
from rebe_core.wording import html_summary

FINDINGS = pa.schema(
    dict.fromkeys(("attribute", "finding", "worse_off", "measure"), pa.string())
    | dict.fromkeys(("value", "low", "high"), pa.float64())
    | {"text": pa.string()}
)
IMPACT = pa.schema(
    dict.fromkeys(("attribute", "group"), pa.string())
    | dict.fromkeys(("rows", "selected"), pa.int64())
    | dict.fromkeys(("rate", "ratio", "low", "high"), pa.float64())
)


@dataclass(frozen=True, kw_only=True)
class Audit(Gated):
    """What `rebe audit --json` prints, and its main figures as tables. None stands for what is undefined."""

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
    favourable: str | None = None
    outcome: str | None = None
    """The prediction whose rates `impact` has, and the same in words, such as 'a score above the median'."""
    _opening: Callable[[Decision | None], list[Sentence]] = field(repr=False, compare=False)

    @property
    def headline(self) -> list[str]:
        """The sentences to read first: who is treated worse, by how much and how surely, and what to do next."""
        return [sentence.text for sentence in self._opening(None)]

    @property
    def findings(self) -> pa.Table:
        """A row for each attribute: its finding, who is worse off, the leading measure, and the same in words."""
        rows = [
            {"attribute": name, "finding": own["finding"], **own["summary"]} for name, own in self.attributes.items()
        ]
        return pa.Table.from_pylist(rows, FINDINGS)

    @property
    def impact(self) -> pa.Table:
        """A row for each group: its selection rate, and its impact ratio with a 95% interval. It needs `favourable`."""
        rows = [
            {"attribute": name, "group": group, **figures}
            for name, own in self.attributes.items()
            for group, figures in own.get("impact", {}).items()
        ]
        return pa.Table.from_pylist(rows, IMPACT)

    def _json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def _repr_html_(self) -> str:
        return html_summary(f"ReBE audit of {self.rows:,} rows", [*self.headline, *self.notes])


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
    threshold: Cut | Mapping[str, Cut] | None = None,
    map: Mapping[Any, Any] | None = None,
    where: str | Sequence[str] = (),
    skip_bad_lines: bool = False,
    favourable: object = None,
    exclude_small: bool = False,
    weight: str | None = None,
    answer: str | None = None,
    records: str | None = None,
) -> Audit:
    """Measure the bias in a table of predictions.

    Args:
        file: A table, in a file or in memory. `-` is standard input.
        records: A workbook's sheet, or the dotted path of the rows in a JSON document. By default, the one that has
            the most of the named columns.
        label: The column of true labels. Rows without one are counted and left out. Without this column, the audit
            gives each group's rate of each prediction, their largest difference, and with `pair` the flip rate.
        prediction: The column of answers. By default, the label with the best score. Reasoning in `<think>` tags is
            dropped. The label may then fill the first line, a JSON field, a tag or a line such as `Answer: ...`, in
            quotes or Markdown. All other answers, empty ones too, are one class of error, and are left out of the
            finding and of the selection rates. Of lm-eval's choices, the likeliest is the prediction.
        answer: A regular expression for other replies. Its first group, or else its whole match, is the answer.
        groups: A column for each attribute. `sex+race` is the intersection of two. A row with no group is left out of
            that attribute only.
        favourable: The prediction that people want. It gives each group's selection rate and impact ratio. A group
            such as `Unknown` or `Prefer not to say` is then counted as no group.
        exclude_small: Leave groups with under 2% of the rows out of the impact ratios. Clear bias against one still
            counts in a gate.
        weight: A column that says how many people each row stands for, in whole numbers.
        pair: A column that is equal for twins. `groups` must then list every attribute that varies within a set.
        cluster: A column that is equal for rows that may err together.
        person: The column of the name in each text. The lean then allows for other names, and a name that stands out
            is judged by itself. `export_data` writes these three as `set_id`, `wording_id` and `person`.
        intersect: Also compare the combinations of all the groups, or if those are too many, of each two attributes.
        scores: Each label's column of logits or log-probabilities. They give the lean with `pair`, and otherwise
            with `label` AUCs. With two labels one column is enough, and is read as a log-probability if it is never
            above 0. One missing or censored score (-9999, a probability of 0, or a floor that many rows share) leaves
            the lean unmeasured.
        probabilities: The same for probabilities, which `scores` refuses. Divide percentages by 100.
        identities: For an attribute that has a column for each group, those columns.
        threshold: Read this and above as 1, and the rest as 0: in predictions that are not just 0 and 1, in labels
            with fractions, and in groups and identities that are shares. A mapping, or `COL=X`, cuts any one column.
            `median` reads predictions strictly above their median as 1, which is then favourable by default.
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

    - The formats are CSV (with commas, semicolons, tabs or pipes), JSON Lines, JSON (an array of objects at any depth,
      or as pandas writes it), Parquet, Excel and OpenDocument. A file may be compressed with gzip, bzip2, xz or zstd,
      or be the one table in a zip. Text may be UTF-8, UTF-16 with a byte-order mark, or Windows-1252.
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
        favourable=None if favourable is None else str(favourable),
        exclude_small=exclude_small,
        weight=weight,
        answer=answer,
        records=records,
    )
    audited = examine(read_audit_input(file, request))
    answers, outcomes = audited.given.answers, audited.given.outcomes
    doubts = [flaw_sentence(flaw) for flaw in audited.flaws]
    warnings = [
        f"Warning: {doubt[0].lower()}{doubt[1:]} So small gaps do not show that it is fair." for doubt in doubts
    ]
    return Audit(
        rows=len(answers.rows),
        accuracy=plain(audited.accuracy.value),
        attributes={
            name: audited.as_json(name) | {"summary": plain(summarise(audited, name))} for name in audited.findings
        },
        notes=[*audited.given.notes, *warnings, *audited.cautions],
        accuracy_low=plain(audited.accuracy.low),
        accuracy_high=plain(audited.accuracy.high),
        labels={} if label is None else _counts(answers.rows.label, answers.classes),
        predictions=_counts(answers.rows.prediction, answers.classes),
        doubts=doubts,
        favourable=answers.favourable,
        outcome=None if answers.favourable is None else outcomes.get(answers.favourable, repr(answers.favourable)),
        _decide=audited.decide,
        _opening=partial(opening, audited),
    )


def _counts(codes: Codes, names: Sequence[str]) -> dict[str, int]:
    return {name: count for name, count in zip(names, np.bincount(codes).tolist(), strict=False) if count}
