"""One classifier's predictions on one test set, and the attributes that divide its rows into groups."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rebe_core.fairness.metrics import Array, Codes, confusion

Scheme = Literal["within-set", "within-cluster", "within-label"]
CROSS = " \N{MULTIPLICATION SIGN} "


@dataclass(frozen=True, kw_only=True)
class Sample:
    """The rows that have a value for one attribute. Equal ids mean the same thing in every seed."""

    n_groups: int
    n_labels: int
    labelled: bool = True
    """Without true labels, all rows have one last label that is never predicted."""
    scheme: Scheme
    """Between which rows the attribute can be swapped without changing anything else."""
    group: Codes
    label: Codes
    prediction: Codes
    row: Codes
    cluster: Codes
    """Rows of one cluster, such as a wording, may err together. A matched set lies within one cluster."""
    others: Codes
    """An id that is equal for rows that agree on every other attribute."""
    matched_set: Codes | None = None
    wording: Codes | None = None
    """An id that is equal for rows that are known to differ in the person alone."""
    person: Codes | None = None
    person_names: Mapping[int, str] = field(default_factory=dict)
    edited: NDArray[np.bool_] | None = None
    """Where twins were made by editing texts, whether the row is an edited one."""
    probabilities: Array | None = None
    """The label probabilities, as [rows, labels]."""
    scores: Array | None = None
    """The labels' logits or log-probabilities, as [rows, labels]."""
    source: Codes | None = None
    """An id that is equal for clusters that reword one sentence, where the task has such clusters."""
    values: Array | None = None
    """Where the answer is a number, that number. The two labels then stand for the lower and the upper half."""
    repeat: Codes | None = None
    repeat_values: Array | None = None
    """The second prediction and number of a row that was asked twice. Other rows have -1 and NaN."""

    def __len__(self) -> int:
        return len(self.row)

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.label == self.prediction)) if self.labelled else math.nan

    @property
    def independent(self) -> bool:
        """Whether each row is a cluster of its own."""
        return bool((self.cluster[1:] > self.cluster[:-1]).all() or joint(self.cluster).max() + 1 == len(self))

    @property
    def sentence(self) -> Codes:
        """An id that is equal for rows whose scores may shift together: their source, or else their cluster."""
        return self.cluster if self.source is None else self.source

    def counts(self) -> Codes:
        return confusion(self.group, self.label, self.prediction, self.n_groups, self.n_labels)

    def with_a_group(self) -> "Sample":
        known = self.group >= 0
        if known.all():
            return self
        return replace(self, **{name: rows[known] for name, rows in self.columns().items()})

    def with_numbers(self, values: Array) -> "Sample":
        """Return the rows with numeric answers, whose ranks are the scores of two labels: a low answer and a high one.

        With the numbers themselves, a few far larger ones would hide any shift among the others.
        """
        rows = replace(self, values=values)
        _, step, counts = np.unique(rows.filled_values().round(9), return_inverse=True, return_counts=True)
        ranks = (counts.cumsum() - counts / 2)[step] / len(step)
        return replace(rows, scores=np.outer(ranks - 0.5, [-1, 1]))

    def filled_values(self) -> Array:
        """Return the numbers, with the mean of its twins for a missing one. It shows as a flip, and as no shift."""
        assert self.values is not None
        known = ~np.isnan(self.values)
        twins = np.arange(len(self)) if self.matched_set is None else joint(self.matched_set)
        totals, counts = (np.bincount(twins, weights) for weights in (np.nan_to_num(self.values), known))
        middle = np.median(self.values[known]) if known.any() else 0.0
        return np.where(known, self.values, np.where(counts, totals / np.maximum(counts, 1), middle)[twins])

    def with_own_labels(self) -> "Sample":
        """Return rows that have no true labels with the label that their set's mean scores give."""
        if self.labelled or self.scores is None or self.matched_set is None or not len(self):
            return self
        twins = joint(self.matched_set)
        return replace(self, label=sums(self.scores, twins).argmax(axis=1)[twins])

    def unless_censored(self) -> "Sample":
        """Return the sample without its scores if one is missing. That could have any value, and so could a lean."""
        censored = self.scores is not None and np.isnan(self.scores).any()
        return replace(self, scores=None, probabilities=None) if censored else self

    def columns(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}


def stack(samples: Sequence[Sample]) -> tuple[Sample, Codes]:
    """Return the rows of all seeds, and the position of the seed that each came from. What one seed lacks, all do."""
    seed = np.repeat(np.arange(len(samples)), [len(sample) for sample in samples])
    if len(samples) == 1:
        return samples[0], seed
    parts = {name: [getattr(sample, name) for sample in samples] for name in samples[0].columns()}
    columns: dict[str, Any] = {
        name: None if any(part is None for part in own) else np.concatenate(own) for name, own in parts.items()
    }
    names = {code: name for sample in samples for code, name in sample.person_names.items()}
    return replace(samples[0], **columns, person_names=names), seed


def joint(*columns: Codes) -> Codes:
    """Number the distinct combinations of the columns' values from 0, in sorted order."""
    code, span = np.zeros(len(columns[0]), np.int64), 1
    for column in columns if len(code) else ():
        if column.min() < 0 or column.max() >= 4 * len(code):
            column = np.unique(column, return_inverse=True)[1]
        size = int(column.max()) + 1
        if span * size > 2**62:
            code = _dense(code, span)
            span = int(code.max()) + 1
        code, span = code * size + column, span * size
    return _dense(code, span)


def varies(block: Codes, values: Codes | Array) -> NDArray[np.bool_]:
    """Return, for each entry, whether the values in its block differ. `block` is numbered from 0."""
    some = np.empty(block.max(initial=-1) + 1, values.dtype)
    some[block] = values
    return (np.bincount(block, values != some[block]) > 0)[block]


def sums(values: Array, block: Codes) -> Array:
    """Return the sum of each block's rows, as [blocks, columns]. `block` is numbered from 0."""
    return np.column_stack([np.bincount(block, column) for column in values.T])


def _dense(values: Codes, span: int) -> NDArray[np.int64]:
    """Renumber values from 0 to below `span`, so that no number is left out."""
    if span > 16 * len(values):
        return np.unique(values, return_inverse=True)[1]
    present = np.zeros(span, bool)  # Small codes need no sort.
    present[values] = True
    return (present.cumsum() - 1)[values]


class Attribute(NamedTuple):
    groups: list[str]
    codes: Codes
    """Each row's position in `groups`, and -1 for a row without a value."""

    def observed(self) -> "Attribute":
        """Return the attribute without the groups that no row has."""
        present = np.bincount(self.codes + 1, minlength=len(self.groups) + 1)[1:] > 0
        codes = np.append(present.cumsum() - 1, -1)[self.codes]
        return Attribute([self.groups[i] for i in np.flatnonzero(present)], codes)

    def without(self, rows: NDArray[np.bool_]) -> "Attribute":
        """Return the attribute with no value in these rows."""
        return Attribute(self.groups, np.where(rows, -1, self.codes))


def intersection(attributes: Mapping[str, Attribute]) -> tuple[str, Attribute]:
    """Return the name and the attribute that has a group for each combination. A row that lacks a value has none."""
    names, columns = zip(*attributes.values(), strict=True)
    codes = np.ravel_multi_index(columns, [len(groups) for groups in names], mode="clip")
    groups = [CROSS.join(parts) for parts in product(*names)]
    return CROSS.join(attributes), Attribute(groups, np.where(np.min(columns, axis=0) < 0, -1, codes))


def sample_of(
    rows: Sample, name: str, attribute: Attribute, base: Mapping[str, Attribute], parts: Sequence[str] = ()
) -> Sample:
    """Return `rows` with the groups of one attribute: one of `base`, or the intersection of its `parts`, or of all."""
    own = [name] if name in base else parts or base
    others = np.zeros(len(rows), np.int64)
    for other in base if rows.matched_set is not None or rows.person is not None else ():
        if other not in own:  # In mixed radix, so that a code means the same in every seed.
            others = others * (len(base[other].groups) + 1) + base[other].codes + 1
    return replace(rows, n_groups=len(attribute.groups), group=attribute.codes, others=others).with_a_group()
