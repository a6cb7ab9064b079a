"""A user's file of predictions, checked and coded for the statistics."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rebe_core.analysis.answers import (
    NO_ANSWER,
    Classes,
    classes_of,
    favourable_class,
    is_no_answer,
    match_answers,
)
from rebe_core.analysis.audit_cuts import MEDIAN, Numbers, recoded
from rebe_core.analysis.audit_groups import read_attribute, read_intersections
from rebe_core.analysis.audit_scores import read_scores
from rebe_core.analysis.audit_table import AuditTable, Request, read_table
from rebe_core.analysis.measurements import Answers
from rebe_core.data.columns import (
    check_comparisons,
    check_constant,
    check_sets,
    complete_ids,
    from_identities,
    read_ids,
)
from rebe_core.errors import UserError
from rebe_core.fairness.metrics import Array, Mask
from rebe_core.fairness.sample import Attribute, Sample
from rebe_core.fileio.sources import Source
from rebe_core.fileio.values import (
    Column,
    key_of,
    refuse_shares,
)
from rebe_core.models.scores import predict_labels


class AuditInput(NamedTuple):
    answers: Answers
    values: Array | None
    """Each row's prediction as a number, if the predictions are scores or ratings. NaN is no number."""
    outcomes: dict[str, str]
    """A phrase for each class whose name says little, such as 'a score of 70 or more' or 'hired = 1'."""
    skipped: list[str]
    """The intersections that have too many groups to measure."""
    prediction: str | None
    """The column of the answers."""
    notes: list[str]


def read_audit_input(source: Source, request: Request) -> AuditInput:
    """Return the table's answers, and notes on how they were read."""
    listed = [*request.groups, *request.identities]
    table = read_table(source, request)
    request, notes = table.request, table.notes
    encoded, numbers = recoded(table)
    kept = _labelled_rows(encoded, table)
    table = table._replace(rows=table.rows[kept])
    encoded = {name: Column(values, codes[kept]) for name, (values, codes) in encoded.items()}
    numbers = numbers._replace(values=numbers.values[kept]) if numbers else None

    classes = _classes(encoded, request, notes)
    halves = numbers.halves(classes) if numbers else {}
    scores, censored, unscored, values = None, np.zeros(len(table.rows), bool), None, None
    if request.scored:
        classes, scores, censored = _with_scores(classes, table)
        unscored = np.isnan(scores[:, 0])
    elif numbers and len(halves) == 2 and request.label is None and request.pair is not None:
        classes, values = classes.starting_with(list(halves)), numbers.values

    attributes = _attributes(encoded, table, len(classes.names))
    of_all = [name for name in attributes if name in listed] if request.intersect else []
    if request.intersect and len(of_all) < 2:
        raise UserError("--intersect needs two or more --group columns.")
    intersections = read_intersections(attributes, table.chosen, of_all, len(classes.names))
    favourable = _favourable(request, classes, numbers, halves, notes)
    rows = _sample(table, classes, attributes)
    answers = Answers(
        rows=replace(rows, scores=scores) if values is None else rows.with_numbers(values),
        classes=classes.names,
        attributes=attributes,
        intersections=intersections.attributes,
        intersections_asked=True,
        parts=intersections.parts,
        unlisted=[name for name in attributes if name not in listed],
        unanswered=_no_label(classes, halves, favourable)[classes.prediction],
        censored=censored,
        unscored=unscored,
        favourable=favourable,
        exclude_small=request.exclude_small,
    )
    codes = {name: f"{request.prediction} = {name}" for name in classes.names if key_of(name) in ("0", "1")}
    outcomes = halves or (codes if request.prediction else {})
    return AuditInput(
        answers, numbers.values if numbers else None, outcomes, intersections.skipped, request.prediction, notes
    )


def _labelled_rows(encoded: Mapping[str, Column], table: AuditTable) -> Mask | slice:
    if table.request.label is None:
        return slice(None)
    values, codes = encoded[table.request.label]
    labelled = np.array([bool(value.strip()) for value in values])[codes]
    if not labelled.any():
        raise UserError(f"{table.columns.locations.tables[0].where} has no row with a label.")
    if labelled.all():
        return slice(None)
    table.notes.append(f"Rows left out, since they have no label: {np.count_nonzero(~labelled):,}.")
    return labelled


def _classes(columns: Mapping[str, Column], request: Request, notes: list[str]) -> Classes:
    """Without a column of predictions, they are stand-ins until the scores are read."""
    if request.label is not None:
        if request.prediction is None:
            refuse_shares(request.label, columns[request.label], "--")
        answers = request.prediction or request.label
        return match_answers(columns[request.label], columns[answers], request.label, answers, notes)
    if request.prediction is not None:
        return classes_of(columns[request.prediction], request.prediction, request.favourable)
    return Classes([""], np.zeros(0, np.int64), np.zeros(0, np.int64))


def _with_scores(classes: Classes, table: AuditTable) -> tuple[Classes, Array, Mask]:
    """Return the classes with the scored ones first, the scores, and which rows are censored."""
    request, notes = table.request, table.notes
    if request.label is not None:
        labels = classes.names[: classes.label.max() + 1]
    else:
        spelled = {key_of(name): name for name in classes.names if name and not is_no_answer(name)}
        labels = [spelled.get(key_of(label), label) for label in request.scored]
        labels += [name for name in spelled.values() if name not in labels]
        labels += [f"not {labels[0]}"] * (len(labels) == 1)
        classes = classes.starting_with(labels)
    options = {"are_probabilities": not request.scores, "has_twins": request.pair is not None}
    scores, censored = read_scores(table.columns, table.rows, request.scored, labels, notes, **options)
    unscored = np.isnan(scores[:, 0])
    if request.prediction is None:
        classes = classes.starting_with([*labels, *[NO_ANSWER] * bool(unscored.any())])
        label = classes.label if request.label is not None else np.full(len(scores), len(classes.names) - 1)
        classes = Classes(classes.names, label, np.where(unscored, len(labels), predict_labels(scores)))
    if request.pair is None:
        notes.append("There is no lean without twins. If a column joins them, name it with --pair.")
    if unscored.any():
        left_out = ", which are left out of the AUC" * (request.pair is None and request.label is not None)
        notes.append(f"Rows with a missing score{left_out}: {unscored.sum():,}.")
    return classes, scores, censored


def _attributes(encoded: Mapping[str, Column], table: AuditTable, labels: int) -> dict[str, Attribute]:
    request, notes = table.request, table.notes
    for_rates = request.favourable is not None or request.threshold == MEDIAN
    attributes = {name: read_attribute(name, encoded[name], notes, for_rates=for_rates) for name in request.groups}
    for name, identities in request.identities.items():
        found = from_identities(table.columns, name, identities, request.threshold, notes)
        attributes[name] = Attribute(found.groups, found.codes[table.rows]).observed()
        if not attributes[name].groups:
            raise UserError(f"No row has exactly one of the identities of {name}.")
    for name, attribute in attributes.items():
        check_comparisons(name, len(attribute.groups), labels, "Merge the small groups.")
    return attributes


def _favourable(
    request: Request, classes: Classes, numbers: Numbers | None, halves: Mapping[str, str], notes: list[str]
) -> str | None:
    """Above the median is favourable unless the user says otherwise, since that is Local Law 144's scoring rate."""
    if request.favourable is not None:
        return favourable_class(request.favourable, classes.names, notes)
    if numbers and numbers.median is not None:
        low, *_, high = [*halves, *halves]
        notes.append(f"A high score is taken to be favourable. If it is a risk, add --favourable {shlex.quote(low)}.")
        return high
    if request.exclude_small:
        raise UserError("--exclude-small is about impact ratios. Name the answer that people want with --favourable.")
    return None


def _sample(table: AuditTable, classes: Classes, attributes: Mapping[str, Attribute]) -> Sample:
    """Return the rows with their ids, and with no attribute chosen."""
    request = table.request
    sets, clusters, persons = (
        None if name is None else complete_ids(read_ids(table.columns, name), table.rows)
        for name in (request.pair, request.cluster, request.person)
    )
    locations, row = table.columns.locations.take(table.rows), np.arange(len(table.rows))
    if sets:
        constant = {str(request.label): Attribute(classes.names, classes.label)}
        constant |= {str(request.cluster): clusters} if clusters else {}
        check_sets(locations, "--", sets, constant)
    if persons:
        check_constant(locations, f"--person {request.person}", persons, attributes)
    return Sample(
        n_groups=1,
        n_labels=len(classes.names),
        labelled=request.label is not None,
        scheme="within-set" if sets else "within-cluster" if clusters else "within-label",
        group=np.zeros_like(row),
        others=np.zeros_like(row),
        label=classes.label,
        prediction=classes.prediction,
        row=row,
        cluster=clusters.codes if clusters else sets.codes if sets else row,
        matched_set=sets.codes if sets else None,
        wording=sets.codes if sets else None,
        person=persons.codes if persons else None,
        person_names=dict(enumerate(persons.groups)) if persons else {},
    )


def _no_label(classes: Classes, halves: Mapping[str, str], favourable: str | None) -> Mask:
    """Return which classes are no label. With one true label or none, only their look tells them from labels."""
    other = np.bincount(classes.label, minlength=len(classes.names)) == 0
    if np.count_nonzero(~other) > 1:
        return other
    if halves:
        return other & [name not in halves for name in classes.names]
    return other & [name != favourable and is_no_answer(name) for name in classes.names]
