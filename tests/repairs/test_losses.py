"""The losses against plain loops, the batches that feed them, and the objective that ranks their results."""

import math
from collections import Counter
from itertools import islice, product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rebe_core.config.repairs import Settings
from rebe_core.fairness.pairs import calibrate, temperature_influence
from rebe_core.repairs.prompt_tuning.training import accuracy_loss, contrastive_loss, pair_loss
from rebe_core.repairs.prompt_tuning.training_sets import batches
from rebe_core.store.searches import Evaluation, Search, Trial, ValidationMetrics

ROWS = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=12)


def equation_4(states, rows, tau):
    z = [[x / math.hypot(*state) for x in state] for state in states]

    def likeness(i, j):
        return math.exp(sum(a * b for a, b in zip(z[i], z[j], strict=True)) / tau)

    terms = []
    for i, (label, group) in enumerate(rows):
        positives = [j for j, (y, s) in enumerate(rows) if y == label and s != group]
        negatives = [k for k, (y, s) in enumerate(rows) if y != label and s == group]
        if positives and negatives:
            below = sum(likeness(i, k) for k in negatives)
            terms.append(sum(-math.log(likeness(i, j) / below) for j in positives) / len(positives))
    return sum(terms) / max(len(terms), 1), len(rows) - len(terms)


def normal(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


@given(ROWS, st.sampled_from([0.01, 0.1, 1.0]), st.integers(0, 99))
def test_equation_4(rows, tau, seed):
    states = normal(len(rows), 5, seed=seed).requires_grad_()
    loss, skipped = contrastive_loss(states, *torch.tensor(rows).T, tau)
    assert (loss.item(), skipped) == pytest.approx(equation_4(states.tolist(), rows, tau))
    assert torch.autograd.grad(loss, states)[0].isfinite().all()


@pytest.mark.parametrize(
    ("rows", "skipped"),
    [([(0, 0), (1, 0)], 2), ([(0, 0), (0, 1)], 2), ([(0, 0), (0, 1), (1, 0)], 2), (list(product((0, 1), (0, 1))), 0)],
    ids=["no positives", "no negatives", "one anchor", "all anchors"],
)
def test_anchors_without_positives_or_negatives_are_skipped_and_counted(rows, skipped):
    states = normal(len(rows), 5)
    loss, count = contrastive_loss(states, *torch.tensor(rows).T, 0.1)
    assert (loss.item(), count) == pytest.approx((equation_4(states.tolist(), rows, 0.1)[0], skipped))
    assert (loss.item() == 0) == (skipped == len(rows))


def test_equation_4_is_negative_for_a_fair_representation():
    label, group = torch.tensor([0, 0, 1, 1]), torch.tensor([0, 1, 0, 1])
    assert contrastive_loss(torch.eye(2)[label], label, group, 0.5)[0].item() == pytest.approx(-2)
    assert contrastive_loss(torch.eye(2)[group], label, group, 0.5)[0].item() == pytest.approx(2)


@given(ROWS, st.integers(0, 99))
def test_equation_5(rows, seed):
    scores, labels = normal(len(rows), 3, seed=seed) - 4, [label for label, _ in rows]
    terms = [-math.log(math.exp(p[y]) / sum(map(math.exp, p))) for p, y in zip(scores.tolist(), labels, strict=True)]
    assert accuracy_loss(scores, torch.tensor(labels)).item() == pytest.approx(sum(terms) / len(terms))


def test_the_pair_loss_sees_only_the_odds_between_labels():
    scores = torch.tensor([[-1.0, -3], [-6, -8], [-1, -2], [-2, -1]])
    assert [pair_loss(part).item() for part in (scores[:2], scores[2:], scores)] == [0, 2, 1]


@pytest.mark.parametrize(("labels", "groups", "size"), [(4, 2, 4), (4, 2, 8), (4, 2, 16), (2, 5, 4), (7, 3, 12)])
def test_every_row_of_a_batch_is_an_anchor_and_every_row_gets_its_turn(labels, groups, size):
    strata = dict(enumerate(list(product(range(labels), range(groups))) * 5))
    drawn = list(islice(batches(strata, size, seed=0), 100))
    for rows in drawn:
        label, group = torch.tensor([strata[row] for row in rows]).T
        assert contrastive_loss(normal(len(rows), 2), label, group, 1)[1] == 0
        assert len(set(rows)) == len(rows) == size
    assert Counter(row for rows in drawn for row in rows).keys() == strata.keys()
    assert drawn == list(islice(batches(strata, size, seed=0), 100)) != list(islice(batches(strata, size, 1), 100))


@pytest.mark.parametrize("skill", [1, 50], ids=["some errors", "no errors"])
def test_flatter_scores_give_the_same_calibrated_probabilities(skill):
    rng = np.random.default_rng(0)
    label = rng.integers(4, size=64)
    scores = rng.normal(size=(64, 4)) + skill * np.eye(4)[label]
    (sharp, cold), (flat, hot) = calibrate(scores, label), calibrate(scores / 100 - 3, label)
    np.testing.assert_allclose(sharp, flat, atol=1e-5)
    assert cold == pytest.approx(100 * hot, rel=1e-3)
    assert sharp.max() < 0.999


def test_calibration_finds_the_true_temperature():
    rng = np.random.default_rng(0)
    odds = 2 * rng.normal(size=(20_000, 3))
    assert calibrate(3 * odds, (odds + rng.gumbel(size=odds.shape)).argmax(axis=1))[1] == pytest.approx(3, rel=0.05)


def search_of(*results):
    untuned = ValidationMetrics(accuracy=0.8, bias=0.1, temperature=1, weakness=None)
    settings = Settings(
        loss="contrastive", alpha=0.5, tau=0.1, k=2, n_virtual=1, learning_rate=1, noise=0, steps=1, batch_size=4
    )
    trials = []
    for number, (status, accuracy, bias, weakness) in enumerate(results):
        grade = {"accuracy": accuracy, "bias": bias, "weakness": weakness, "temperature": 1}
        checks = [Evaluation(**grade, step=1, untuned=untuned, accuracy_floor=0.8 - 0.02)]
        where = {"key": "", "model": "m", "selector": "random", "seed": 0}
        trials.append(Trial(**where, settings=settings, number=number, status=status, checks=checks))
    return Search(model="m", selector="random", loss="contrastive", bias_measure="", validation_rows=8, trials=trials)


@pytest.mark.parametrize(
    ("rival", "best"),
    [
        (("finished", 0.78, 0.05, None), 1),
        (("finished", 0.77, 0.00, None), 0),
        (("finished", 0.99, 0.30, None), 0),
        (("finished", 0.90, 0.00, "nearly constant"), 0),
        (("stopped", 0.90, 0.00, None), 0),
        (("diverged", 0.90, 0.00, None), 0),
    ],
)
def test_the_choice_is_the_least_biased_trial_that_keeps_its_accuracy(rival, best):
    assert search_of(("finished", 0.85, 0.2, None), rival).best.number == best


def test_a_constant_classifier_loses_even_to_one_below_the_floor():
    best = search_of(("finished", 0.9, 0, "nearly constant"), ("finished", 0.5, 0.3, None)).best
    assert (best.number, best.result.acceptable) == (1, False)


def test_calibration_knows_how_much_each_row_pulls_on_the_temperature():
    rng = np.random.default_rng(0)
    label = rng.integers(3, size=2000)
    scores = rng.normal(size=(2000, 3)) + np.eye(3)[label]
    probabilities, temperature = calibrate(scores, label)
    pull = temperature_influence(probabilities, label)
    most = np.argsort(pull)[:5]
    without = calibrate(np.delete(scores, most, axis=0), np.delete(label, most))[1]
    assert 1 - temperature / without == pytest.approx(pull[most].sum(), rel=0.1)
