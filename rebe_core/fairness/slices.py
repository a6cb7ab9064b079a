"""A measure of twins between two groups, and the labels, names and contexts in which it is clearly larger.

A mean over all twins can be small while one true label, one name or one seed's context is treated very differently.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, stdtrit

from rebe_core.fairness.intervals import ALPHA
from rebe_core.fairness.metrics import Array, Codes
from rebe_core.fairness.sample import Sample, joint, sums

STANDS_OUT = 1.1
"""How many times the value over all twins a slice's lower limit must be."""
HEAVY_TAILS = 4
"""The degrees of freedom that the spread within all slices lends to each one."""

Bounds = Callable[[Array, Codes, float], tuple[Array, Array, Array]]
"""From each cluster's mean as [clusters, columns], its slice and an alpha, to each slice's value, low and high."""


class Slice(NamedTuple):
    """A measure between two groups with its simultaneous 95% interval. NaN stands for what cannot be measured."""

    groups: tuple[str, str]
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    lacks: str | None = None
    """Why it has no upper limit, as a clause."""
    label: str | None = None
    names: tuple[str, ...] = ()
    seed: int | None = None
    """With a true label, names or a seed, it covers those twins alone."""

    @property
    def whole(self) -> bool:
        """Whether it covers all the twins of its two groups."""
        return self.label is None and not self.names and self.seed is None

    def overlaps(self, other: "Slice") -> bool:
        """Whether it has all the twins of the other's groups, or shares a label, a name or a seed with it."""
        ours, theirs = ({part.label, *part.names, part.seed} - {None} for part in (self, other))
        return self.groups == other.groups and (self.whole or not ours.isdisjoint(theirs))


def outliers(
    whole: Slice,
    rows: Sample,
    seed: Codes,
    at: Codes,
    values: Array,
    bounds: Bounds,
    labels: Sequence[str],
    alpha: float = ALPHA,
) -> list[Slice]:
    """Return the largest and the surest of the slices whose measure is clearly above that of all the twins.

    Their seeds are given by position.

    Args:
        whole: The measure over all twins of two groups.
        rows, seed: The rows of all seeds, and the position of each one's seed.
        at: The positions in `rows` of those twins.
        values: For each of `at`, the vector whose mean is the measure, as [twins, columns].
        bounds: How to make a measure and its limits from such vectors.
        labels: The names of the true labels.
        alpha: The chance that any limit is wrong.
    """
    keys = {"label": rows.label[at], "seed": seed[at]} | ({} if rows.person is None else {"name": rows.person[at]})
    keys = {kind: codes for kind, codes in keys.items() if codes.min() < codes.max()}
    ways = [(kind,) for kind in keys] + [("label", "name")] * ({"label", "name"} <= keys.keys())
    cluster, found = joint(rows.sentence[at]), []
    for kinds in ways:
        part = joint(*(keys[kind] for kind in kinds))
        unit = joint(part, cluster)
        means = sums(values, unit) / np.bincount(unit)[:, None]
        value, low, high = bounds(means, part[_members(unit)], alpha / len(ways) / (part.max() + 1))
        for tied in _extremes(value, low, STANDS_OUT * whole.value + 1e-6):
            member = _members(part)[tied]
            own = {kind: keys[kind][member].tolist() for kind in kinds}
            found.append(
                Slice(
                    whole.groups,
                    value=float(value[tied[0]]),
                    low=float(low[tied[0]]),
                    high=float(high[tied[0]]),
                    label=labels[own["label"][0]] if "label" in own else None,
                    names=tuple(dict.fromkeys(rows.person_names.get(code, str(code)) for code in own.get("name", ()))),
                    seed=own["seed"][0] if "seed" in own else None,
                )
            )
    if not found:
        return []
    # A narrower slice is larger by chance alone, so it is given only if it is larger beyond the other's interval.
    surest, largest = max(found, key=lambda part: part.low), max(found, key=lambda part: part.value)
    return [surest, largest] if largest.value > surest.high else [surest]


def length_bounds(means: Array, part: Codes, alpha: float) -> tuple[Array, Array, Array]:
    """Bound the length of each slice's mean vector by a moderated t, so that even a rare name can be judged."""
    counts = np.bincount(part)
    centres = sums(means, part) / counts[:, None]
    squares = np.bincount(part, ((means - centres[part]) ** 2).sum(axis=1))
    freedom = len(means) - len(counts)
    pooled = squares.sum() / freedom if freedom >= HEAVY_TAILS else math.inf
    errors = np.sqrt(np.maximum(squares / np.maximum(counts - 1, 1), pooled) / counts)
    lengths, margins = np.linalg.norm(centres, axis=1), -stdtrit(counts - 1 + HEAVY_TAILS, alpha / 2) * errors
    return lengths, np.maximum(lengths - margins, 0), lengths + margins


def rate_bounds(means: Array, part: Codes, alpha: float) -> tuple[Array, Array, Array]:
    """Bound each slice's rate by Clopper and Pearson's limits, with a cluster as one trial."""
    trials, hits = np.bincount(part), np.bincount(part, means[:, 0])
    low = np.nan_to_num(betaincinv(hits, trials - hits + 1, alpha / 2), nan=0)
    high = np.nan_to_num(betaincinv(hits + 1, trials - hits, 1 - alpha / 2), nan=1)
    return hits / trials, low, high


def _members(block: Codes) -> Codes:
    """Return the position of one entry of each block."""
    member = np.empty(block.max() + 1, np.int64)
    member[block] = np.arange(len(block))
    return member


def _extremes(value: Array, low: Array, least: float) -> Iterator[Codes]:
    """Yield the surest and the largest slice above `least`, each with its ties: two names may have the same twins."""
    above = np.flatnonzero(low > least)
    if len(above):
        for best in above[[low[above].argmax(), value[above].argmax()]]:
            yield above[np.isclose(value[above], value[best], rtol=1e-9) & np.isclose(low[above], low[best], rtol=1e-9)]
