"""A quick, seeded part of benchmarks/calibration.py."""

from functools import partial

import numpy as np
import pytest
from scipy.stats import binom

from benchmarks.calibration import FAIR, Check, checks, small_p, verdicts
from benchmarks.simulated import Classifier, World

RUNS = 100
QUICK = [
    pytest.param(check, layout, id=f"{check.question}, {check.rows} rows, {check.seeds} seeds, {layout}")
    for check in checks()
    if (check.at_least or check.at_most < 1) and (check.rows, check.seeds) in [(2000, 1), (8000, 1)]
    for layout in check.layouts
]


@pytest.mark.parametrize(("check", "layout"), QUICK)
def test_targets(check, layout):
    # So few runs can only show that a rate is not clearly beyond its target.
    least, most = binom.ppf([0.01, 0.99], RUNS, [check.at_least, check.at_most]) / RUNS
    assert np.nan_to_num(least) <= check.rate(layout, RUNS) <= most


def test_single_names_do_fool_the_plain_p_value():
    assert Check("names", partial(small_p, FAIR), 8000, quirks=0.05, at_most=0).rate("matched", 30) > 0.3


@pytest.mark.parametrize("seeds", [1, 3])
def test_the_rows_that_a_verdict_asks_for_do_settle_it(seeds):
    rng = np.random.default_rng(0)

    def trials(rows):
        world = World(layout="matched", rows=rows, seeds=seeds)
        runs = (verdicts(Classifier(0.8, 0.3), FAIR, world, rng) for _ in range(20))
        return [verdict for run in runs for name, verdict, _ in run if name == "max_tg mean"]

    first = trials(200)
    assert np.mean([verdict.word == "inconclusive" for verdict in first]) > 0.8
    rows = round(np.nanmedian([verdict.growth for verdict in first]) * 200)
    assert rows < 5000
    assert np.mean([verdict.word == "amplified" for verdict in trials(rows // 8 * 8)]) >= 0.8
