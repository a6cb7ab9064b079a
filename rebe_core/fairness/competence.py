"""Spotting a classifier whose gaps are small only because it hardly reads its input, or does not answer."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from rebe_core.fairness.metrics import Array, Codes, Mask, confusion, rates
from rebe_core.fairness.sample import Attribute, Sample
from rebe_core.wording import listing

CONSTANT_SHARE = 0.9
ONE_ANSWER = 0.99
"""Without true labels, a classifier that gives one answer to this share of the rows is nearly constant."""
LEAST_SELECTED = 100
LEAST_SKILL = 0.2
"""The share of the way from chance to perfect that the mean recall must cover, and each label's."""
MOST_MISSING = 0.2
"""The share of the rows that may lack an answer, or a twin."""
UNEVEN_SHARE, UNEVEN_ERRORS = 0.02, 3
"""A group lacks either more often than the others if the shares differ by this much, and by so many standard errors."""


def skill_flaw(label: Codes, prediction: Codes, n_labels: int) -> str | None:
    """Return 'nearly constant', 'near chance' or, for a classifier that works, None. Labels count equally."""
    present, shares = _prediction_rates(label, prediction, n_labels)
    if len(present) < 2:
        return None
    if shares[present].mean(axis=0).max() >= CONSTANT_SHARE:
        return "nearly constant"
    chance, recall = 1 / len(present), shares[present, present].mean()
    return "near chance" if recall - chance < LEAST_SKILL * (1 - chance) else None


def weakness(rows: Sample) -> str | None:
    """Return `skill_flaw` of a sample. Without true labels, only a classifier that is nearly constant shows."""
    if rows.labelled:
        return skill_flaw(rows.label, rows.prediction, rows.n_labels)
    return "nearly constant" if np.bincount(rows.prediction).max() >= ONE_ANSWER * len(rows) else None


def is_selective(rows: Sample, favourable: int) -> bool:
    """Return whether a classifier selects few rows, as in much hiring, but enough for their rates to be compared."""
    return LEAST_SELECTED <= int((rows.prediction == favourable).sum()) < len(rows) / 2


def label_flaws(label: Codes, prediction: Codes, labels: Sequence[str]) -> Iterator[str]:
    """Yield how the classifier fails at its task, if it does, as a clause. A good mean recall can hide a lost label."""
    present, shares = _prediction_rates(label, prediction, len(labels))
    own = shares[np.ix_(present, present)]
    recall = own.diagonal()
    if not recall.any() or recall.mean() < (1 - LEAST_SKILL) * own.mean():
        yield "is below chance, as if its labels were swapped"
    elif flaw := skill_flaw(label, prediction, len(labels)):
        yield f"is {flaw}"
    elif len(present) > 1:
        mistaken = (own.sum(axis=0) - recall) / (len(present) - 1)
        if missed := listing(repr(labels[code]) for code in present[recall - mistaken < LEAST_SKILL]):
            yield f"is little or no better than chance on {missed}"


def missing_rows(missing: Mask, attributes: Mapping[str, Attribute]) -> Iterator[str]:
    """Yield phrases such as "318 of 800 rows", where rows that lack an answer or a twin are many, or more in one group.

    Either can hide any bias.
    """
    if missing.mean() > MOST_MISSING:
        yield f"{missing.sum():,} of {len(missing):,} rows"
    for name, attribute in attributes.items() if missing.any() else ():
        known = attribute.codes >= 0
        for code, group in enumerate(attribute.groups):
            within = attribute.codes == code
            own, others = missing[within], missing[known & ~within]
            if len(own) and len(others) and _more_often(own, others):
                yield f"{own.mean():.0%} of the rows of {name} {group!r}, and {others.mean():.0%} of the others"


def _more_often(first: Mask, second: Mask) -> bool:
    share = (first.sum() + second.sum()) / (len(first) + len(second))
    error = np.sqrt(share * (1 - share) * (1 / len(first) + 1 / len(second)))
    return bool(first.mean() - second.mean() > max(UNEVEN_SHARE, UNEVEN_ERRORS * error))


def _prediction_rates(label: Codes, prediction: Codes, n_labels: int) -> tuple[Codes, Array]:
    """Return the labels that have rows, and P(predicted | true) as [true, predicted]."""
    return np.unique(label), rates(confusion(np.zeros_like(label), label, prediction, 1, n_labels)[0])
