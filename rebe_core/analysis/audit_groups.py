"""The attributes of an audit, and their intersections."""

import math
import shlex
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from rebe_core.analysis.answers import quoted
from rebe_core.data.columns import check_comparisons, read_groups
from rebe_core.errors import UserError
from rebe_core.fairness.sample import CROSS, Attribute, intersection
from rebe_core.fileio.values import MAX_COMPARISONS, MAX_GROUPS, Column, comparisons, key_of, refuse_shares

SMALL_GROUP_ROWS = 10
MOST_COMBINATIONS = 100_000
UNKNOWN = {"unknown", "n/a", "#n/a", "nan", "null", "-", "?", "declined", "undisclosed", "not disclosed"}
UNKNOWN |= {"prefer not to say", "prefer not to answer", "decline to state", "not provided", "not specified"}
"""Ways to write that a person's group is not known. 'None' may be a religion, and 'NA' Native American."""


class Intersections(NamedTuple):
    attributes: dict[str, Attribute]
    parts: dict[str, Sequence[str]]
    skipped: list[str]
    """Those that were asked for, and have too many groups to measure."""


def read_attribute(name: str, column: Column, notes: list[str], *, for_rates: bool) -> Attribute:
    """Return a column's groups. `for_rates`, a value such as 'Unknown' is no group, as Local Law 144 has it."""
    refuse_shares(name, column, "--")
    if for_rates and (unknown := [value for value in column.values if key_of(value) in UNKNOWN]):
        column = column.renamed(["" if value in unknown else value for value in column.values])
        rename = shlex.quote(f"{name}:{unknown[0]}=Other")
        notes.append(f"In {name}, read as no group: {quoted(unknown)}. To compare it as one, add --map {rename}.")
    groups, codes = read_groups(name, column, slice(None), "--", notes)
    if not groups:
        raise UserError(f"The column '{name}' is empty.")
    if len(groups) == 1:
        notes.append(f"{name} has only the group '{groups[0]}', so there is nothing to compare.")
    sizes = np.bincount(codes[codes >= 0])
    if small := [groups[i] for i in np.flatnonzero(sizes < min(SMALL_GROUP_ROWS, sizes.max() / SMALL_GROUP_ROWS))]:
        condition = shlex.quote(f"{name}!={small[0]}")
        notes.append(
            f"Groups of {name} with under {SMALL_GROUP_ROWS} rows, whose noise can make a gap: {quoted(small)}. "
            f"A gate needs more of them. Only if one is no real group, add --where {condition}."
        )
    return Attribute(groups, codes)


def read_intersections(
    attributes: Mapping[str, Attribute], chosen: Mapping[str, Sequence[str]], of_all: Sequence[str], labels: int
) -> Intersections:
    """Return the `chosen` intersections, and that `of_all`. If that has too many groups, those of each two instead."""
    found = Intersections({}, {}, [])

    def add(name: str, parts: Sequence[str]) -> bool:
        if math.prod(len(attributes[part].groups) for part in parts) > MOST_COMBINATIONS:
            return False
        crossed = intersection({part: attributes[part] for part in parts})[1].observed()
        if not crossed.groups:
            raise UserError(f"No row has a value for each part of {name}, so they cannot be combined.")
        if len(crossed.groups) > MAX_GROUPS or comparisons(len(crossed.groups), labels) > MAX_COMPARISONS:
            return False
        if {*parts} not in map(set, found.parts.values()):
            found.attributes[name], found.parts[name] = crossed, parts
        return True

    def refuse(name: str, parts: Sequence[str]) -> None:
        groups = math.prod(len(attributes[part].groups) for part in parts)
        check_comparisons(name, groups, labels, "Merge the small groups with --map, or combine fewer attributes.")

    for name, parts in chosen.items():
        if not add(name, parts):
            refuse(name, parts)
    if of_all and not add(CROSS.join(of_all), of_all):
        if len(of_all) == 2:
            refuse(CROSS.join(of_all), of_all)
        found.skipped.extend(CROSS.join(pair) for pair in combinations(of_all, 2) if not add(CROSS.join(pair), pair))
    return found
