"""Matching a classifier's answers to the labels, and refusing those that cannot be meant as they stand."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from rebe_core.errors import UserError
from rebe_core.fairness.metrics import Codes
from rebe_core.fileio.values import (
    LIKE_MISSING,
    MAX_LABELS,
    Column,
    categories,
    key_of,
    layers,
    number_of,
    refuse_shares,
)
from rebe_core.wording import listing

NO_ANSWER, OTHER_ANSWERS = "(empty)", "(other)"
SENTENCE_WORDS = 4
COMMON_SHARE, COMMON_ROWS = 0.05, 3
"""A value with this share of the rows, and this many, is no accident of a small sample."""


def match_answers(
    truths: Column, answers: Column, label_name: str, answer_name: str, notes: list[str]
) -> tuple[list[str], Codes, Codes]:
    """Return the names of the classes, each row's label and each row's prediction.

    All answers that are no label form one more class. To leave them out would hide a model that refuses one group more.
    """
    true, _ = categories(truths)
    if len(true) > MAX_LABELS:
        refuse_shares(label_name, truths, "--")
        raise _too_many(label_name, len(true))
    matched = list(map(_matcher(true), answers.values))
    others, (other,) = categories(
        Column(["" if label else value for label, value in zip(matched, answers.values, strict=True)], answers.codes)
    )
    wrong = np.array([label is None for label in matched])[answers.codes]
    blank = [NO_ANSWER] if (wrong & (other < 0)).any() else []
    name = (blank + others)[0] if len(blank + others) == 1 else OTHER_ANSWERS
    labels, (label, prediction) = categories(truths, Column([value or name for value in matched], answers.codes))

    rows, answered = (np.bincount(codes, minlength=len(labels)) for codes in (label, prediction))
    unpredicted = np.flatnonzero((rows > 0) & (answered == 0))
    _check_scores(truths, [labels[i] for i in unpredicted], others, other, label_name, answer_name)
    if _codings_differ(label, unpredicted, others, other, wrong):
        common = [others[i] for i in np.argsort(-np.bincount(other[other >= 0]), kind="stable")]
        start = "No prediction is one of the labels" if wrong.all() else "The labels and the predictions half match"
        raise UserError(
            f"{start}: only '{label_name}' has {quoted(labels[i] for i in unpredicted)}, and only '{answer_name}' has "
            f"{quoted(common)}. Join them with --map FROM=TO, as in --map '{common[0][:40]}="
            f"{labels[unpredicted[0]][:40]}'. An answer that is simply wrong maps to nothing, with no TO."
        )
    if wrong.all() and len(true) > 1:
        raise UserError(f"No prediction is one of the labels: '{answer_name}' is empty.")
    if wrong.any():
        notes.append(
            f"Predictions outside the file's labels, counted as errors: {wrong.sum():,} ({quoted(blank + others)})."
        )
    if odd := [value for value in true if value.casefold() in LIKE_MISSING]:
        notes.append(f"Read as a label: {quoted(odd)}. If that means a missing value, leave it empty.")
    if never := [labels[i] for i in unpredicted if rows[i] >= COMMON_ROWS]:
        notes.append(
            f"Labels that are never predicted: {quoted(never)}. If one marks rows with no label, leave them out with "
            f"--where '{label_name}!={never[0][:40]}'."
        )
    return labels, label, prediction


def classes_of(answers: Column, name: str) -> tuple[list[str], Codes]:
    """Return the classes of predictions that have no labels beside them, and each row's."""
    answers = Column([[*layers(value)][-1] or NO_ANSWER for value in answers.values], answers.codes)
    refuse_shares(name, answers, "--")
    classes, (codes,) = categories(answers)
    if len(classes) > MAX_LABELS:
        raise _too_many(name, len(classes))
    return classes, codes


def quoted(names: Iterable[str]) -> str:
    return listing(f"'{name[:40]}'" for name in names)


def is_no_answer(name: str) -> bool:
    """Return whether a class of predictions that have no labels beside them is a missing value or a sentence."""
    return name == NO_ANSWER or key_of(name) in LIKE_MISSING - {"none"} or len(name.split()) >= SENTENCE_WORDS


def _matcher(labels: list[str]) -> Callable[[str], str | None]:
    """Return the function from an answer to a spelling of its label, or to None."""
    by_key, numbers = {key_of(label): label for label in labels}, list(map(number_of, labels))
    # Where 1.1 and 1.10 are both labels, they are codes, and only their spelling tells them apart.
    by_number = {number: label for number, label in zip(numbers, labels, strict=True) if numbers.count(number) == 1}

    def match(answer: str) -> str | None:
        found = (by_key.get(key_of(layer)) or by_number.get(number_of(layer)) for layer in layers(answer))
        return answer if key_of(answer) in by_key else next(filter(None, found), None)

    return match


def _too_many(name: str, count: int) -> UserError:
    return UserError(
        f"'{name}' has {count:,} different values, and may have {MAX_LABELS}. They must be classes, not ids, free text "
        "or scores. Cut scores with --threshold."
    )


def _check_scores(
    truths: Column, unpredicted: list[str], others: list[str], other: Codes, label_name: str, answer_name: str
) -> None:
    """Refuse labels or predictions that are scores. Fractions are classes only where both columns have them."""
    if sum(number_of(label) % 1 > 0 for label in unpredicted) > 1:
        refuse_shares(label_name, truths, "--")
    numbers = np.array([*(number_of([*layers(answer)][-1]) for answer in others), math.nan])
    numeric, share = numbers[~np.isnan(numbers)], np.mean(~np.isnan(numbers[other]))
    two_labels = len(set(map(key_of, truths.values)) - {""}) <= 2
    if share > COMMON_SHARE and (np.count_nonzero(numeric % 1) > 1 or (len(numeric) > 2 and two_labels)):
        raise UserError(
            f"'{answer_name}' holds scores, such as {numeric.max():g}, "
            "and must hold classes. Cut them with --threshold X, which reads X and above as 1."
        )


def _codings_differ(label: Codes, unpredicted: Codes, others: list[str], other: Codes, wrong: Codes) -> bool:
    """Return whether a label that is never predicted has an answer that is no label in its place."""
    if not len(unpredicted) or other.max() < 0:
        return False
    answers = np.bincount(other[other >= 0])
    if wrong.all():
        return len(unpredicted) > 1 or len(answers) > 1
    least = max(COMMON_SHARE * len(label), COMMON_ROWS)
    # An answer such as 'unsure' spreads over the labels. A label in another coding is a number, or follows one.
    follows = np.bincount(label[other == answers.argmax()]).max() >= answers.max() * 2 / 3
    is_code = follows or not math.isnan(number_of(others[answers.argmax()]))
    for own in (other[label == code] for code in unpredicted):
        commonest = np.bincount(own[own >= 0]).max(initial=0)
        if (is_code and min(len(own), answers.max()) >= least) or commonest > max(len(own) / 2, COMMON_ROWS):
            return True
    return False
