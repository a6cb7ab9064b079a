"""A user's file of predictions, checked and coded for the statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rebe_core.analysis.answers import OTHER_ANSWERS, classes_of, is_no_answer, match_answers, quoted
from rebe_core.analysis.measurements import Answers
from rebe_core.data.columns import (
    check_comparisons,
    check_constant,
    check_distinct,
    check_sets,
    complete_ids,
    from_identities,
    read_groups,
    read_ids,
)
from rebe_core.errors import UserError, suggestion
from rebe_core.fairness.metrics import Array, Codes, Mask
from rebe_core.fairness.sample import Attribute, Sample, intersection
from rebe_core.fileio.opening import open_table
from rebe_core.fileio.sources import Source
from rebe_core.fileio.table import Columns, read_columns
from rebe_core.fileio.text_files import ANSWERS, FILTER
from rebe_core.fileio.values import (
    MAX_CATEGORY_CHARACTERS,
    MAX_TEXT_CHARACTERS,
    Column,
    Threshold,
    key_of,
    recode,
    refuse_shares,
)
from rebe_core.models.scores import predict_labels

NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
SENTINEL = 999
"""No model gives a logit of this size. APIs write such a number, often -9999, for a score that they do not know."""
PILE, CONTINUOUS = 3, 20
"""Scores of so many values were cut off at an extreme that is this many times as common as any other value."""
SMALL_GROUP_ROWS = 10


def read_scores(
    columns: Columns,
    rows: Codes,
    given: Mapping[str, str],
    labels: Sequence[str],
    notes: list[str],
    *,
    are_probabilities: bool,
    has_twins: bool,
) -> tuple[Array, Mask]:
    """Return log-scores as [rows, labels], from the column that `given` names for each label, or for one of two.

    Also return which rows have a censored score: one that stands for any value beyond some limit. It still ranks
    the labels and the rows, but a lean needs its size.
    """
    position, found = {key_of(label): i for i, label in enumerate(labels)}, {}
    for label, name in given.items():
        at = position.get(key_of(str(label)))
        if at is None:
            raise UserError(
                f"There is a score for '{label}', which no row has as its label. {suggestion(str(label), labels)}"
            )
        if at in found:
            raise UserError(f"The label '{labels[at]}' has two columns of scores. Give one.")
        found[at] = _numbers(columns, rows, name, are_probabilities)
    values, alone = np.column_stack(list(found.values())), len(labels) == 2 and len(found) == 1
    missing = [label for i, label in enumerate(labels) if i not in found]
    if missing and not alone:
        raise UserError(
            f"There is no column of scores for {quoted(missing)}. Give one for each label, as LABEL=COL, or leave out "
            "rows that are no data with --where."
        )
    censored = (np.abs(values) >= SENTINEL) | _cut_off(values) | (alone & _cut_off(-values))
    if not are_probabilities:
        _refuse_probabilities(values[~censored.any(axis=1)], has_twins)
    if alone:
        ((at, column),), (name,) = found.items(), given.values()
        if not are_probabilities and column.max() <= 0:
            notes.append(f"'{name}' is never above 0, so it is read as log-probabilities and not as log-odds.")
            found[at], are_probabilities = np.exp(column), True
        found[1 - at] = 1 - found[at] if are_probabilities else np.zeros_like(column)
    scores = np.stack([found[i] for i in range(len(labels))], axis=1)
    if are_probabilities:
        censored = censored | (scores == 0)
        scores = np.log(np.maximum(scores, np.finfo(float).tiny))
    return scores, censored.sum(axis=1) > 0


def _cut_off(values: Array) -> Mask:
    """Return which values are a floor that the others were clipped to."""
    distinct, counts = np.unique(values, return_counts=True)
    return (values == distinct[0]) & (len(distinct) > CONTINUOUS and counts[0] > PILE * counts[1:-1].max())


def _refuse_probabilities(values: Array, has_twins: bool) -> None:
    """Raise UserError for probabilities that were given as scores. Near 0 and 1 they would hide any lean."""
    if not len(values) or values.min() < 0:
        return
    if values.max() <= 1.001:
        raise UserError("These scores look like probabilities, and a score is a logit. Give them as --probability.")
    if has_twins and values.max() > 50 and values.sum(axis=1).max() <= 101:
        raise UserError(
            "These scores look like percentages, and a score is a logit. Divide them by 100, and give them as "
            "--probability."
        )


def _numbers(columns: Columns, rows: Codes, name: str, are_probabilities: bool) -> Array:
    texts = pc.replace_substring(pc.utf8_trim_whitespace(columns.texts[name].take(rows)), ",", ".")
    values = pc.if_else(pc.match_substring_regex(texts, NUMBER), texts, None).cast(pa.float64()).to_numpy()
    sound = (values >= 0) & (values <= 1) if are_probabilities else np.isfinite(values)
    if not sound.all():
        row, kind = rows[sound.argmin()], "a probability from 0 to 1" if are_probabilities else "a finite number"
        value = columns.texts[name][int(row)].as_py()
        raise UserError(f"{columns.locations.of(row)}: '{name}' is {value[:40]!r}, and must be {kind}.")
    return values


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `audit` that say how to read its table."""

    label: str | None
    prediction: str | None
    groups: Sequence[str]
    identities: Mapping[str, Sequence[str]]
    pair: str | None
    cluster: str | None
    person: str | None
    intersect: bool
    scores: Mapping[str, str]
    probabilities: Mapping[str, str]
    threshold: Threshold
    mapping: Mapping[str, str | None]
    where: Sequence[str]
    skip_bad_lines: bool


def read_audit_input(source: Source, request: Request) -> tuple[Answers, list[str]]:
    """Return the table's answers, and notes on how they were read."""
    _check_request(request)
    classes = [name for name in (request.prediction, request.label, *request.groups) if name is not None]
    scored = request.scores or request.probabilities
    id_names = [request.pair, request.cluster, request.person]
    needed = [*classes, *(name for name in id_names if name is not None), *scored.values()]
    needed += chain(*request.identities.values())
    table = open_table(source, needed, where=request.where, skip_bad_lines=request.skip_bad_lines)
    from_lm_eval = request.prediction == ANSWERS and table.has(FILTER)
    columns, notes = read_columns([table], [*needed, FILTER] if from_lm_eval else needed), table.notes
    filters = columns.encode(FILTER).values if from_lm_eval else []
    if len(filters) > 1:
        raise UserError(
            f"{table.where} has each sample once for each filter. Choose one: --where {FILTER}={filters[0]}"
        )
    limits = {name: MAX_TEXT_CHARACTERS if name == request.prediction else MAX_CATEGORY_CHARACTERS for name in classes}
    encoded = {name: columns.encode(name, most) for name, most in limits.items()}
    encoded = recode(
        encoded, request.groups, request.prediction, request.threshold, request.mapping, notes, request.identities
    )
    rows = np.arange(len(columns.locations.numbers))
    if request.label is not None:
        values, codes = encoded[request.label]
        rows = np.flatnonzero(np.array([bool(value.strip()) for value in values])[codes])
        if not len(rows):
            raise UserError(f"{table.where} has no row with a label.")
        if unlabelled := len(codes) - len(rows):
            notes.append(f"Rows left out, since they have no label: {unlabelled:,}.")
    encoded = {name: Column(values, codes[rows]) for name, (values, codes) in encoded.items()}

    labels, label, prediction = _labels(encoded, request, notes)
    scores, censored = None, np.zeros(len(rows), bool)
    if scored:
        options = {"are_probabilities": not request.scores, "has_twins": request.pair is not None}
        scores, censored = read_scores(columns, rows, scored, labels[: label.max() + 1], notes, **options)
        prediction = prediction if request.prediction else predict_labels(scores)
        if request.pair is None:
            notes.append("There is no lean without twins. Name the column that joins them with --pair.")
    attributes = {name: _attribute(name, encoded[name], notes) for name in request.groups}
    for name, identities in request.identities.items():
        found = from_identities(columns, name, identities, request.threshold, notes)
        attributes[name] = Attribute(found.groups, found.codes[rows]).observed()
        if not attributes[name].groups:
            raise UserError(f"No row has exactly one of the identities of {name}.")
    intersections = {}
    if request.intersect:
        name, crossed = intersection(attributes)
        intersections[name] = crossed.observed()
        if not intersections[name].groups:
            raise UserError(f"No row has a value for each part of {name}. Leave out --intersect.")
    for name, attribute in (attributes | intersections).items():
        check_comparisons(name, len(attribute.groups), len(labels), "Merge the small groups.")

    sets, clusters, persons = (
        None if name is None else complete_ids(read_ids(columns, name), rows) for name in id_names
    )
    locations, row = columns.locations.take(rows), np.arange(len(rows))
    if sets:
        constant = {str(request.label): Attribute(labels, label)}
        constant |= {str(request.cluster): clusters} if clusters else {}
        check_sets(locations, "--", sets, constant)
    if persons:
        check_constant(locations, f"--person {request.person}", persons, attributes)
    sample = Sample(
        n_groups=1,
        n_labels=len(labels),
        labelled=request.label is not None,
        scheme="within-set" if sets else "within-cluster" if clusters else "within-label",
        group=np.zeros_like(row),
        others=np.zeros_like(row),
        label=label,
        prediction=prediction,
        row=row,
        cluster=clusters.codes if clusters else sets.codes if sets else row,
        matched_set=sets.codes if sets else None,
        wording=sets.codes if sets else None,
        person=persons.codes if persons else None,
        person_names=dict(enumerate(persons.groups)) if persons else {},
        scores=scores,
    )
    answers = Answers(
        rows=sample,
        classes=labels,
        attributes=attributes,
        intersections=intersections,
        intersections_asked=True,
        unanswered=_no_label(labels, np.unique(label))[prediction],
        censored=censored,
    )
    return answers, notes


def _no_label(classes: Sequence[str], true: Codes) -> Mask:
    """Return which classes are no label. With one true label or none, only their look tells them from labels."""
    other = ~np.isin(np.arange(len(classes)), true)
    return other if len(true) > 1 else other & [is_no_answer(name) or name == OTHER_ANSWERS for name in classes]


def _check_request(request: Request) -> None:
    attributes = [*request.groups, *request.identities]
    scored = [*request.scores.values(), *request.probabilities.values()]
    if not attributes:
        raise UserError("Name at least one column of groups, with --group.")
    if request.intersect and len(attributes) < 2:
        raise UserError("--intersect needs two or more --group columns.")
    if request.scores and request.probabilities:
        raise UserError("Give --score or --probability, not both.")
    if len(set(scored)) < len(scored):
        raise UserError("Two labels have the same column of scores. With two labels, give it for one of them only.")
    if request.prediction is None and not scored:
        raise UserError("Name the predictions with --prediction, or the labels' scores with --score or --probability.")
    if scored and request.label is None:
        raise UserError("The lean and the AUC need the true labels. Give --label, or --prediction with no scores.")
    classes = [name for name in (request.label, request.prediction) if name is not None]
    check_distinct([*classes, *attributes], "Label, prediction")


def _labels(columns: Mapping[str, Column], request: Request, notes: list[str]) -> tuple[list[str], Codes, Codes]:
    """Return the names of the classes, each row's label and each row's prediction."""
    answers = request.prediction if request.prediction is not None else request.label
    assert answers is not None
    if request.label is None:
        classes, prediction = classes_of(columns[answers], answers)
        return [*classes, ""], np.full_like(prediction, len(classes)), prediction
    if request.prediction is None:
        refuse_shares(request.label, columns[request.label], "--")
    classes, label, prediction = match_answers(columns[request.label], columns[answers], request.label, answers, notes)
    true_first = np.argsort(np.bincount(label, minlength=len(classes)) == 0, kind="stable")
    code = np.argsort(true_first)
    return [classes[old] for old in true_first], code[label], code[prediction]


def _attribute(name: str, column: Column, notes: list[str]) -> Attribute:
    refuse_shares(name, column, "--")
    groups, codes = read_groups(name, column, slice(None), "--", notes)
    if not groups:
        raise UserError(f"The column '{name}' is empty.")
    if len(groups) == 1:
        notes.append(f"{name} has only the group '{groups[0]}', so its gaps are undefined.")
    sizes = np.bincount(codes[codes >= 0])
    if small := [groups[i] for i in np.flatnonzero(sizes < min(SMALL_GROUP_ROWS, sizes.max() / SMALL_GROUP_ROWS))]:
        notes.append(
            f"Groups of {name} with under {SMALL_GROUP_ROWS} rows, whose noise can make a gap: {quoted(small)}. "
            f"A gate needs more of them. Only if one is no real group, add --where '{name}!={small[0][:40]}'."
        )
    return Attribute(groups, codes)
