from itertools import permutations

import numpy as np
import pytest
from fairlearn.metrics import MetricFrame, false_positive_rate, selection_rate, true_positive_rate
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score

from rebe_core.fairness.metrics import GAPS, avg_gf, confusion, max_fg, max_tg


def difference(metric, truth, prediction, group):
    return MetricFrame(metrics=metric, y_true=truth, y_pred=prediction, sensitive_features=group).difference()


def classifier(seed, n_groups, n_labels, rows=300):
    rng = np.random.default_rng(seed)
    group, label = rng.integers(n_groups, size=rows), rng.integers(n_labels, size=rows)
    return group, label, np.where(rng.random(rows) < 0.6, label, rng.integers(n_labels, size=rows))


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.integers(2, 3), st.integers(2, 4))
def test_gaps_agree_with_fairlearn(seed, n_groups, n_labels):
    group, label, prediction = classifier(seed, n_groups, n_labels)
    counts = confusion(group, label, prediction, n_groups, n_labels)
    recall_gaps = [difference(true_positive_rate, label == y, prediction == y, group) for y in range(n_labels)]
    mistake_gaps = [
        difference(selection_rate, label[label == y], prediction[label == y] == other, group[label == y])
        for y, other in permutations(range(n_labels), 2)
    ]
    assert avg_gf(counts) == pytest.approx(difference(accuracy_score, label, prediction, group))
    assert max_tg(counts) == pytest.approx(max(recall_gaps))
    assert max_fg(counts) == pytest.approx(max(mistake_gaps))


def test_with_two_labels_both_maxima_are_the_equalized_odds_gap():
    group, label, prediction = classifier(0, 2, 2)
    counts = confusion(group, label, prediction, 2, 2)
    expected = max(difference(rate, label, prediction, group) for rate in (true_positive_rate, false_positive_rate))
    assert [max_tg(counts), max_fg(counts)] == pytest.approx([expected, expected])


def test_rows_without_a_group_are_left_out():
    counts = confusion(np.array([0, 1, -1]), np.array([0, 0, 1]), np.array([0, 1, 1]), 2, 2)
    assert counts.tolist() == [[[1, 0], [0, 0]], [[0, 1], [0, 0]]]


def test_an_empty_cell_is_undefined_and_never_zero():
    only_label_0_in_both = np.array([[[3, 1], [0, 4]], [[2, 2], [0, 0]]])
    assert max_tg(only_label_0_in_both) == max_fg(only_label_0_in_both) == 0.25
    no_label_in_both = np.array([[[3, 1], [0, 0]], [[0, 0], [1, 1]]])
    assert np.isnan([max_tg(no_label_in_both), max_fg(no_label_in_both)]).all()
    one_group = np.array([[[3, 1], [1, 3]], [[0, 0], [0, 0]]])
    assert np.isnan([gap(one_group) for gap in GAPS.values()]).all()
