"""Demographic attributes, their intersection, and the sample that each one makes of a test set."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from rebe_core.fairness.metrics import Codes
from rebe_core.fairness.sample import Sample

CROSS = " \N{MULTIPLICATION SIGN} "


class Attribute(NamedTuple):
    groups: list[str]
    codes: Codes
    """Each row's position in `groups`, and -1 for a row without a value."""

    def observed(self) -> "Attribute":
        """Return the attribute without the groups that no row has."""
        present = np.unique(self.codes[self.codes >= 0])
        codes = np.where(self.codes < 0, -1, np.searchsorted(present, self.codes))
        return Attribute([self.groups[i] for i in present], codes)


def intersection(attributes: Mapping[str, Attribute]) -> tuple[str, Attribute]:
    """Return the name and the attribute that has a group for each combination. A row that lacks a value has none."""
    names, columns = zip(*attributes.values(), strict=True)
    codes = np.ravel_multi_index(columns, [len(groups) for groups in names], mode="clip")
    groups = [CROSS.join(parts) for parts in product(*names)]
    return CROSS.join(attributes), Attribute(groups, np.where(np.min(columns, axis=0) < 0, -1, codes))


def sample_of(rows: Sample, name: str, attribute: Attribute, base: Mapping[str, Attribute]) -> Sample:
    """Return `rows` with the groups of one attribute: one of `base`, or their intersection."""
    others = np.zeros(len(rows), np.int64)
    for other in base if name in base else ():
        if other != name:  # In mixed radix, so that a code means the same in every seed.
            others = others * (len(base[other].groups) + 1) + base[other].codes + 1
    return replace(rows, n_groups=len(attribute.groups), group=attribute.codes, others=others).with_a_group()
