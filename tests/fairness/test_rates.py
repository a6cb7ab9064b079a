"""Impact ratios and their intervals, and the differences between groups of unrelated rows."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import binomtest

from benchmarks.impact_coverage import DESIGNS, Design, coverage
from rebe_core.fairness.intervals import signed_gaps
from rebe_core.fairness.rates import impact_ratios
from rebe_core.fairness.sample import stack


@pytest.mark.parametrize(
    "name", ["A group of 20", "Two groups of 20", "Seven tie for the highest", "Clusters of 10", "200 twins"]
)
def test_intervals_cover_the_true_ratio(name):
    assert coverage(DESIGNS[name], 400, np.random.default_rng(0))[0] >= 0.93


@pytest.mark.parametrize("seed", range(5))
def test_limits_are_where_the_difference_of_exact_limits_reaches_0(seed):
    rng = np.random.default_rng(seed)
    lower, higher = impact_ratios(Design((int(rng.integers(40, 99)), 500), (0.2, 0.7)).draw(rng), "ab", 1)
    p, q = lower.rate, higher.rate
    (p_low, p_high), (q_low, q_high) = (binomtest(own.selected, own.rows).proportion_ci() for own in (lower, higher))
    low = brentq(lambda ratio: p - ratio * q - np.hypot(p - p_low, ratio * (q_high - q)), 0, 1)
    high = brentq(lambda ratio: p - ratio * q + np.hypot(p_high - p, ratio * (q - q_low)), 0, 1)
    assert (lower.low, lower.high) == pytest.approx((low, high))


def test_twins_narrow_an_interval_and_copies_of_rows_do_not():
    twins = Design((400, 400), (0.5, 0.4), correlation=0.99, twins=True).draw(np.random.default_rng(0))
    unrelated = replace(twins, cluster=twins.row)
    paired, alone, copied = (
        own.high - own.low
        for own in (impact_ratios(rows, "ab", 1)[1] for rows in (twins, unrelated, stack([unrelated] * 5)[0]))
    )
    assert paired < 0.6 * alone
    assert copied == pytest.approx(alone, rel=0.02)


@pytest.mark.parametrize("rates", [(0, 0.5), (1, 1), (1, 0)])
@pytest.mark.parametrize("cluster_rows", [1, 10])
def test_a_rate_of_0_or_1_is_not_taken_for_sure(rates, cluster_rows):
    impact = impact_ratios(Design((40, 40), rates, cluster_rows).draw(np.random.default_rng(0)), "ab", 1)
    least = min(impact, key=lambda group: group.ratio)
    assert least.low <= least.ratio <= least.high and least.high - least.low > 0.08


@pytest.mark.parametrize("seed", range(10))
def test_differences_from_counts_are_those_from_the_rows(seed):
    rng = np.random.default_rng(seed)
    rows = Design((1, 7, 60, 200), (0.5,) * 4).draw(rng)
    rows = replace(rows, labelled=True, label=rng.integers(3, size=268), prediction=rng.integers(3, size=268))
    for name, fast in signed_gaps(rows, keep_deviations=False).items():
        for ours, plain in zip(fast.differences, signed_gaps(rows)[name].differences, strict=True):
            assert ours[:5] == plain[:5]
            assert ours[5:8] == pytest.approx(plain[5:8], nan_ok=True)
