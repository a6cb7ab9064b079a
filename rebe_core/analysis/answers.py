"""Matching a classifier's answers to the labels, and refusing those that cannot be meant as they stand."""

import math
import shlex
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from rebe_core.errors import UserError, suggestion
from rebe_core.fairness.metrics import Codes
from rebe_core.fileio.values import (
    LIKE_MISSING,
    MAX_LABELS,
    PLAIN_NUMBER,
    Column,
    categories,
    key_of,
    number_of,
    refuse_shares,
)
from rebe_core.models.replies import AMOUNT, Reader, is_prose, named_label
from rebe_core.wording import listing

NO_ANSWER, OTHER_ANSWERS = "(empty)", "(other)"
MOST_STEPS = 12
"""Predictions with more different numbers than this are scores. With fewer, they may be ratings or codes."""
LONGEST_TO_MAP = 300
HOW_TO_READ = "Say where the answer stands with --answer REGEX, or what an answer means with --map FROM=TO."
COMMON_SHARE, COMMON_ROWS = 0.05, 3
"""A value with this share of the rows, and this many, is no accident of a small sample."""


class Classes(NamedTuple):
    names: list[str]
    """The true labels come first. Without any, all rows have the last name, which is empty."""
    label: Codes
    prediction: Codes

    def starting_with(self, first: Sequence[str]) -> "Classes":
        """Return the classes with these names first. A new one has no rows."""
        names = list(dict.fromkeys([*first, *self.names]))
        code = np.array(list(map(names.index, self.names)))
        return Classes(names, code[self.label], code[self.prediction])


def read_answers(
    replies: Column, name: str, known: Sequence[str], pattern: str | None, *, numeric: bool, any_class: bool
) -> Column:
    """Return the column with each reply's answer in its place. Numbers lose their unit."""
    reader = Reader(filter(str.strip, known), numeric=numeric, any_class=any_class and not numeric, pattern=pattern)
    # Beside true labels, the gist of a reply is what a user would map. Without them it could pass for a class.
    answers = [reader.read(reply) or (reply if any_class else reader.gist(reply)) for reply in replies.values]
    if numeric:
        answers = _without_units(answers, name)
    return replies.renamed(answers)


def _without_units(answers: list[str], name: str) -> list[str]:
    """Refuse numbers on different scales, such as 7/10 and 70/100, or 0.7 and 70%."""
    amounts = {answer: AMOUNT.fullmatch(answer) for answer in answers if not PLAIN_NUMBER.fullmatch(answer)}
    units = {_unit(found["unit"]): answer for answer, found in amounts.items() if found and found["unit"]}
    examples = list(units.values())
    if units and (bare := [answer for answer in answers if not math.isnan(number_of(answer))]):
        examples += bare[:1] if all(0 <= number_of(answer) <= 1 for answer in bare) and "100" in units else []
    if len(examples) > 1:
        raise UserError(f"'{name}' has scores on different scales, such as {quoted(examples)}. Bring them to one.")
    return [found["number"] if (found := amounts.get(answer)) else answer for answer in answers]


def _unit(unit: str) -> str:
    return "100" if unit.casefold() in ("%", "percent") else "".join(filter(str.isdigit, unit)) or "points"


def match_answers(truths: Column, answers: Column, label_name: str, answer_name: str, notes: list[str]) -> Classes:
    """Return the classes of predictions beside true labels.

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
            f"{quoted(common)}. {_map_advice(labels, label, unpredicted, others, other)}"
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
            f"--where {shlex.quote(f'{label_name}!={never[0]}')}."
        )
    return Classes(labels, label, prediction).starting_with([labels[i] for i in np.flatnonzero(rows)])


def classes_of(answers: Column, name: str, favourable: str | None) -> Classes:
    """Return the classes of predictions that have no labels beside them. Rare sentences are one class of others."""
    counts = answers.counts()
    numbers = {_amount(value) for value, rows in zip(answers.values, counts, strict=True) if rows}
    numbers = {number for number in numbers if not math.isnan(number)}
    if len(numbers) > MOST_STEPS:
        raise UserError(
            f"'{name}' holds scores, from {min(numbers):g} to {max(numbers):g}, and must hold classes. Cut them with "
            "--threshold X, which reads X and above as 1, or with --threshold median."
        )
    refuse_shares(name, answers, "--")
    rare = counts < max(COMMON_SHARE * counts.sum(), COMMON_ROWS)
    unread = [
        is_rare and is_prose(value) and key_of(value) != key_of(favourable or "")
        for value, is_rare in zip(answers.values, rare, strict=True)
    ]
    if counts[unread].sum() == counts.sum():
        raise UserError(
            f"No answer in '{name}' can be read as a class, such as {quoted(answers.values[:1])}. {HOW_TO_READ}"
        )
    names = [
        OTHER_ANSWERS if other else value.strip() or NO_ANSWER
        for value, other in zip(answers.values, unread, strict=True)
    ]
    classes, (codes,) = categories(answers.renamed(names))
    if len(classes) > MAX_LABELS:
        raise _too_many(name, len(classes))
    if len(classes) > MOST_STEPS + 1 and np.median(np.bincount(codes)) < COMMON_ROWS:
        raise UserError(
            f"'{name}' has {len(classes)} different answers, most of them rare, as free text does. {HOW_TO_READ}"
        )
    return Classes([*classes, ""], np.full_like(codes, len(classes)), codes)


def favourable_class(favourable: str, classes: Sequence[str], notes: list[str]) -> str:
    """Return the class that the user means. Note any other that may be one more way to say it."""
    names = [name for name in classes if name and name not in (NO_ANSWER, OTHER_ANSWERS)]
    found = _matcher(names)(favourable)
    if found is None:
        raise UserError(
            f"No answer is {favourable[:40]!r}, so it cannot be the favourable one. {suggestion(favourable, names)}"
        )
    (found,) = (name for name in names if key_of(name) == key_of(found))
    if alike := [
        name for name in names if name != found and named_label(name, [found]) == 0 and math.isnan(number_of(name))
    ]:
        advice = shlex.quote(f"{alike[0]}={found}")
        notes.append(f"Not counted as {found!r}: {quoted(alike)}. If one means the same, add --map {advice}.")
    return found


def quoted(names: Iterable[str]) -> str:
    return listing(f"'{name[:40]}'" for name in names)


def is_no_answer(name: str) -> bool:
    """Return whether a class of predictions that have no labels beside them is a missing value or a sentence."""
    return name in (NO_ANSWER, OTHER_ANSWERS) or key_of(name) in LIKE_MISSING - {"none"} or is_prose(name)


def _amount(answer: str) -> float:
    found = AMOUNT.fullmatch(answer)
    return number_of(found["number"] if found else answer)


def _map_advice(labels: Sequence[str], label: Codes, unpredicted: Codes, others: Sequence[str], other: Codes) -> str:
    """Suggest the map under which the most answers are right, in words that a shell passes on unchanged."""
    commonest = np.argsort(-np.bincount(other[other >= 0]), kind="stable")[: min(len(unpredicted), MOST_STEPS)]
    if any(len(others[i]) > LONGEST_TO_MAP for i in commonest) or len(others) > max(MOST_STEPS, 2 * len(labels)):
        return HOW_TO_READ
    together = [np.bincount(label[other == i], minlength=len(labels))[unpredicted] for i in commonest]
    pairs = zip(*linear_sum_assignment(together, maximize=True), strict=True)
    advice = shlex.join(f"{others[commonest[i]]}={labels[unpredicted[j]]}" for i, j in pairs)
    return (
        "Join them with --map FROM=TO. An answer that is simply wrong maps to nothing, with no TO. This guess fits the "
        f"labels best, so check that it is what you mean: --map {advice}"
    )


def _matcher(labels: list[str]) -> Callable[[str], str | None]:
    """Return the function from an answer to a spelling of its label, or to None."""
    by_key, numbers = {key_of(label): label for label in labels}, list(map(number_of, labels))
    # Where 1.1 and 1.10 are both labels, they are codes, and only their spelling tells them apart.
    by_number = {number: label for number, label in zip(numbers, labels, strict=True) if numbers.count(number) == 1}

    def match(answer: str) -> str | None:
        return answer if key_of(answer) in by_key else by_number.get(number_of(answer))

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
    numbers = np.array([*(_amount(answer) for answer in others), math.nan])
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
