"""Flips, which are counted without listing the twins, against a list of them."""

from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.simulated import Classifier, World
from rebe_core.fairness.pairs import Flips
from rebe_core.fairness.sample import Sample

GROUPS, LABELS = list("abc"), list("xyz")


@given(st.integers(0, 10**6))
def test_rates_and_directions_are_those_of_the_listed_twins(seed):
    rng = np.random.default_rng(seed)
    sets, group, prediction, others = (rng.integers(size, size=60) for size in (10, 3, 3, 2))
    columns = {"group": group, "prediction": prediction, "others": others, "matched_set": sets, "cluster": sets}
    flips = Flips([Sample(n_groups=3, n_labels=3, scheme="within-set", label=sets % 3, row=np.arange(60), **columns)])

    def answers(first, second):
        pairs = product(np.flatnonzero(group == first), np.flatnonzero(group == second))
        return [(prediction[i], prediction[j]) for i, j in pairs if (sets[i], others[i]) == (sets[j], others[j])]

    rates = [np.mean([a != b for a, b in answers(*pair)]) for pair in combinations(range(3), 2)]
    assert [part.value for part in flips.slices(GROUPS, LABELS) if part.whole] == pytest.approx(rates)
    assert flips.estimate()[0] == pytest.approx(max(rates))
    found = flips.direction(GROUPS, LABELS)
    label, twins = LABELS.index(found.label), answers(*map(GROUPS.index, found.groups))
    counts = sum(a == label != b for a, b in twins), sum(a != label == b for a, b in twins), len(twins)
    assert (found.toward, found.against, found.pairs) == counts


def test_a_fair_classifier_seldom_has_a_direction_or_an_outlier():
    rng, world = np.random.default_rng(0), World(layout="matched", rows=800)
    runs = [Flips(world.run([Classifier(0.7)], rng)[0]) for _ in range(200)]
    assert np.mean([flips.direction("ab", "wxyz").p < 0.05 for flips in runs]) <= 0.05
    assert np.mean([len(flips.slices("ab", "wxyz")) > 1 for flips in runs]) <= 0.05
