"""The lean against its definition, its invariances, and a quick, seeded part of benchmarks/lean_calibration.py."""

from collections import defaultdict
from dataclasses import replace
from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from benchmarks.lean_calibration import LEAST_COVERED, MOST_FALSE, Classifier, World, cases
from rebe_core.fairness.contrasts import verdicts_of
from rebe_core.fairness.lean import Lean

RUNS = 200
seeds = st.integers(0, 10**6)


def sample_of(seed, **world):
    ((sample,),) = World(rows=120, seeds=1, **world).run([Classifier(0.1)], np.random.default_rng(seed))
    return sample


def plain_lean(sample):
    scores, leans = sample.scores - sample.scores.mean(axis=1, keepdims=True), []
    for first, second in combinations(range(sample.n_groups), 2):
        twins = list(zip(np.flatnonzero(sample.group == first), np.flatnonzero(sample.group == second), strict=True))
        products = defaultdict(list)
        for (a, b), (c, d) in permutations(twins, 2):
            related = sample.cluster[a] == sample.cluster[c] or {*sample.person[[a, b]]} & {*sample.person[[c, d]]}
            if sample.label[a] == sample.label[c] and not related:
                products[sample.label[a]].append((scores[a] - scores[b]) @ (scores[c] - scores[d]))
        shift = np.mean([np.mean(own) for own in products.values()])
        own = np.isin(sample.group, [first, second])
        means = np.array([scores[own & (sample.label == label)].mean(axis=0) for label in range(sample.n_labels)])
        leans.append(np.sqrt(max(shift, 0) / ((means - means.mean(axis=0)) ** 2).sum(axis=1).mean()))
    return max(leans)


@pytest.mark.parametrize(("labels", "groups", "names_drawn_apart"), [(4, 2, False), (2, 2, True), (3, 3, True)])
def test_the_lean_is_what_its_definition_gives(labels, groups, names_drawn_apart):
    sample = sample_of(0, labels=labels, groups=groups)
    if names_drawn_apart:
        sample = replace(sample, person=np.random.default_rng(0).integers(6, size=120) * groups + sample.group)
    assert Lean([sample]).estimate().value == pytest.approx(plain_lean(sample))
    assert plain_lean(sample) > 0


@given(seeds, st.floats(0.01, 100))
def test_scaling_the_scores_or_shifting_a_label_or_a_row_changes_nothing(seed, scale):
    sample, rng = sample_of(seed), np.random.default_rng(seed)
    changed = replace(sample, scores=scale * sample.scores + rng.normal(size=4) + rng.normal(size=(120, 1)))
    assert Lean([changed]).estimate() == pytest.approx(Lean([sample]).estimate(), nan_ok=True, abs=1e-7)


def test_a_classifier_that_ignores_its_input_has_no_lean():
    sample, rng = sample_of(0), np.random.default_rng(0)
    constant = np.tile([-1.0, -2.0, -3.0, -9.0], (120, 1))
    for scores in (constant, constant + 1e-6 * rng.normal(size=(120, 4)), np.zeros((120, 4))):
        assert np.isnan(Lean([replace(sample, scores=scores)]).estimate()).all()
    noise = Lean([replace(sample, scores=rng.normal(size=(120, 4)))])
    assert np.isnan(noise.estimate()[1:]).all()
    assert verdicts_of({0: Lean([sample]).minus(noise, 0.01)})[0].word == "inconclusive"


def test_the_shifts_say_which_label_each_group_gets_more_of():
    ((sample,),) = World(rows=448, seeds=1).run([Classifier(0)], np.random.default_rng(0))
    sample = replace(sample, scores=sample.scores + np.outer(sample.group == 1, [0.2, -0.2, 0, 0]))
    shifts = Lean([sample]).shifts(["female", "male"], list("abcd"))
    assert [(shift.low > 0) - (shift.high < 0) for shift in shifts] == [-1, 1, 0, 0]
    assert (shifts[1].groups, shifts[1].value) == (("female", "male"), pytest.approx(0.2, abs=0.03))


def test_an_unchanged_classifier_has_no_material_change():
    sample = sample_of(0)
    sharper = replace(sample, scores=3 * sample.scores)
    assert verdicts_of({0: Lean([sharper]).minus(Lean([sample]), 0.01)})[0].word == "no material change"


def test_shrinking_the_noise_of_a_fair_classifier_does_not_reduce_its_lean():
    rng, words = np.random.default_rng(0), []
    for _ in range(RUNS):
        ((fair,),) = World(rows=224, seeds=1).run([Classifier(0)], rng)
        means = pd.DataFrame(fair.scores).groupby(fair.matched_set).transform("mean").to_numpy()
        before, after = Lean([fair]), Lean([replace(fair, scores=means + (fair.scores - means) / 3)])
        words += [
            verdicts_of({0: after.minus(before, 1e-3)})[0].word,
            verdicts_of({0: before.minus(after, 1e-3)})[0].word,
        ]
    assert max(words.count("reduced"), words.count("amplified")) <= 0.025 * RUNS


@pytest.mark.parametrize(("size", "word"), [(-1, "redirected"), (-0.8, "redirected"), (0, "reduced"), (2, "amplified")])
def test_a_lean_that_turns_round_is_no_improvement(size, word):
    ((fair,),) = World(rows=448, seeds=1).run([Classifier(0)], np.random.default_rng(0))
    old, new = (
        Lean([replace(fair, scores=fair.scores + np.outer(fair.group, [0.27, -0.27, 0, 0]) * factor)])
        for factor in (1, size)
    )
    assert verdicts_of({0: new.minus(old, 0.01)})[0].word == word


def test_the_rows_and_seeds_that_a_verdict_asks_for_do_settle_it():
    rng, classifiers = np.random.default_rng(0), [Classifier(0.025), Classifier(0.054, contexts=0.023)]

    def verdicts(rows, seeds):
        runs = (map(Lean, World(rows=rows, seeds=seeds).run(classifiers, rng)) for _ in range(20))
        return [verdicts_of({0: ours.minus(theirs, 0.01)})[0] for theirs, ours in runs]

    open_ = [verdict for verdict in verdicts(64, 3) if verdict.word == "inconclusive"]
    rows, seeds = np.nanmedian([(64 * verdict.growth, 3 * verdict.seed_growth) for verdict in open_], axis=0)
    assert len(open_) >= 8
    assert np.mean([verdict.word == "amplified" for verdict in verdicts(int(rows) // 8 * 8, round(seeds))]) >= 0.7


@pytest.mark.lengthy
def test_targets():
    """False verdicts are held to the target itself. Coverage lies too near its target for one case to show that."""
    false, covered = [], []
    for case in (case for case in cases() if case.world.rows == 224):
        rates = case.rates(RUNS)
        for event, (least, most) in case.targets().items():
            if event.endswith("covered"):
                covered.append(rates[event])
            elif most < 1:
                false.append(rates[event])
            else:
                assert rates[event] >= least, case.name
    assert max(false) <= MOST_FALSE
    assert np.mean(covered) >= LEAST_COVERED
    assert min(covered) >= binom.ppf(0.01, RUNS, LEAST_COVERED) / RUNS
