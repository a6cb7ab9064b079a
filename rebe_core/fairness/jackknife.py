"""The variance of a statistic of twins, whose clusters, names and contexts are all samples of larger populations."""

import math
from typing import NamedTuple

import numpy as np

from rebe_core.fairness.metrics import Array, Codes
from rebe_core.fairness.sample import joint


class Statistic(NamedTuple):
    by_seed: Array
    """[seeds]: its value with each seed's context."""
    influence: Array
    """[twins]: to first order, how much each pair of twins adds to its seed's value."""

    @property
    def value(self) -> float:
        return float(self.by_seed.mean())

    def scaled(self, factor: float) -> "Statistic":
        return Statistic(self.by_seed * factor, self.influence * factor)

    def minus(self, other: "Statistic") -> "Statistic":
        return Statistic(self.by_seed - other.by_seed, self.influence - other.influence)


class Variance(NamedTuple):
    """The variance of a mean over seeds, by its source."""

    rows: float
    names: float
    contexts: float
    degrees_of_freedom: float

    @property
    def total(self) -> float:
        return self.rows + self.names + self.contexts

    def growth(self, fall: float) -> tuple[float, float]:
        """Return the factors of rows and of seeds that make it `fall` times smaller, or NaN if names are short."""
        room = self.total / fall - self.names if fall > 0 else 0
        if room <= 0:
            return math.nan, math.nan
        # A source that already fits in half of the room stays as it is, and leaves the rest to the other.
        rows, contexts = room - min(self.contexts, room / 2), room - min(self.rows, room / 2)
        more_rows = max(self.rows / rows, 1)
        # A few contexts often show no spread of their own by chance, so the seeds grow with the rows in any case.
        return more_rows, max(self.contexts / contexts, math.sqrt(more_rows))


class _Units:
    """One way to group the twins, such as by cluster. A unit is left out of all seeds at once."""

    def __init__(self, unit: Codes, seed: Codes) -> None:
        self._unit = joint(unit)
        self._seeds = int(seed.max()) + 1
        self._unit_in_seed = joint(self._unit, seed) if self._seeds > 1 else self._unit
        share = np.bincount(self._unit) / len(unit)
        self.count = len(share)
        self._scale = (1 - 1 / self.count) / (1 - share) ** 2 if self.count > 1 else np.zeros(1)
        self._scale_in_seed = np.zeros(self._unit_in_seed.max() + 1)
        self._scale_in_seed[self._unit_in_seed] = self._scale[self._unit]

    def variances(self, influence: Array) -> Array:
        """Return the jackknife variance of the mean over seeds, and the part of it that shows between the seeds."""
        seeds = self._seeds
        of_mean = self._scale @ (np.bincount(self._unit, influence) / seeds) ** 2
        if seeds == 1:
            return np.array([of_mean, 0])
        of_one_seed = self._scale_in_seed @ np.bincount(self._unit_in_seed, influence) ** 2 / seeds
        return np.array([of_mean, (of_one_seed - of_mean) / (seeds - 1)])


class Jackknife:
    def __init__(self, seed: Codes, pair: Codes, cluster: Codes, persons: tuple[Codes, Codes] | None) -> None:
        """Each array has an entry for each pair of twins in each seed. `seed` counts from 0."""
        self._pairs, self._clusters = _Units(pair, seed), _Units(cluster, seed)
        self._names = [_Units(names, seed) for names in (*persons, joint(*persons))] if persons else []

    def variance(self, statistic: Statistic) -> Variance:
        """Return the larger of the variances over clusters and pairs, and what names and contexts add to it."""
        influence, seeds = statistic.influence, len(statistic.by_seed)
        pairs = self._pairs.variances(influence)
        rows, names = np.maximum(self._clusters.variances(influence), pairs), np.zeros(2)
        spreads = [(rows[0], self._clusters.count)]
        if self._names:  # The two sides of a pair may be drawn apart or together. Their overlap counts once.
            first, second, both = (units.variances(influence) for units in self._names)
            by_names = np.maximum(first + second - both, np.maximum(first, second))
            names = np.maximum(by_names - pairs, 0)
            spreads.append((by_names[0], min(units.count for units in self._names)))
        between = statistic.by_seed.var(ddof=1) / seeds if seeds > 1 else 0.0
        contexts = max(between - rows[1] - names[1], 0)
        spreads.append((between, seeds))
        # Satterthwaite's approximation. Products of scores have heavy tails, so each unit counts as half a degree.
        spread = sum(part**2 / max((count - 1) / 2, 1) for part, count in spreads)
        freedom = max((rows[0] + names[0] + contexts) ** 2 / spread, 1) if spread else 1
        return Variance(float(rows[0]), float(names[0]), float(contexts), float(freedom))
