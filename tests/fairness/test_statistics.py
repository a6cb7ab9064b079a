"""The statistics against slow, obvious calculations."""

from dataclasses import replace
from itertools import combinations, permutations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rebe_core.fairness.assessment import Draws, Estimate, assess, findings, holm, permute_names, permute_rows
from rebe_core.fairness.competence import skill_flaw
from rebe_core.fairness.contrasts import Contrast, compare_mean, compare_worst, verdicts_of
from rebe_core.fairness.intervals import Interval, dependence, signed_gaps, simultaneous
from rebe_core.fairness.metrics import GAPS, plain_and_weighted_gaps
from rebe_core.fairness.pairs import pair_means
from rebe_core.fairness.sample import Attribute, Sample, intersection, joint, sample_of, stack

MANY = Draws(20_000, 20_000)


def sample(group, label, prediction, scheme="within-label", **columns):
    row = np.arange(len(group))
    columns = {"row": row, "cluster": columns.get("matched_set", row), "others": 0 * row, **columns}
    columns |= {"group": group, "label": label, "prediction": prediction}
    arrays = {name: np.array(values) for name, values in columns.items()}
    n_labels = max(max(label), max(prediction), 1) + 1
    return Sample(n_groups=max(max(group), 1) + 1, n_labels=n_labels, scheme=scheme, **arrays)


def random_sample(seed, rows=60, groups=3):
    rng = np.random.default_rng(seed)
    return sample(*rng.integers([[groups], [3], [3]], size=(3, rows)), cluster=rng.integers(12, size=rows))


def assessed(*samples):
    return assess(samples, [signed_gaps(seed) for seed in samples]).gaps


def every_relabelling(rows, blocks):
    """Each block is a list of units, and each unit a list of rows."""
    for orders in product(*(permutations(block) for block in blocks)):
        group = rows.group.copy()
        for block, order in zip(blocks, orders, strict=True):
            for unit, source in zip(block, order, strict=True):
                group[unit] = rows.group[source[0]]
        yield replace(rows, group=group).counts()


def assert_same_distribution(null, rows, blocks):
    counts = np.stack(list(every_relabelling(rows, blocks)))
    for name, gap in GAPS.items():
        exact = np.nan_to_num(gap(counts), nan=-1).round(9)
        drawn = np.nan_to_num(null.plain[name][:, 0], nan=-1).round(9)
        assert set(drawn) == set(exact)
        assert [np.mean(drawn == value) for value in set(exact)] == pytest.approx(
            [np.mean(exact == value) for value in set(exact)], abs=0.015
        )
    assert len(set(exact)) > 1


def alone(*rows):
    return [[row] for row in rows]


def test_permuting_within_labels_is_exact():
    rows = sample([0, 0, 1, 2, 1, 0, 1, 2, 2], [0] * 5 + [1] * 4, [0, 1, 0, 2, 0, 1, 1, 0, 1])
    blocks = [alone(0, 1, 2, 3, 4), alone(5, 6, 7, 8)]
    assert_same_distribution(permute_rows([rows], MANY), rows, blocks)
    assert_same_distribution(permute_rows([rows, rows], MANY), rows, blocks)


QUADS = sample(
    [0, 1] * 8,
    [0] * 8 + [1] * 8,
    [0, 1, 0, 0, 0, 1, 1, 0, 1, 0, 1, 0, 1, 1, 0, 1],
    "within-set",
    matched_set=np.arange(16) // 4,
    others=[0, 0, 1, 1] * 4,
    person=np.arange(16) % 8,
)


def test_rows_swap_only_within_a_set_and_the_other_attributes():
    assert_same_distribution(permute_rows([QUADS], MANY), QUADS, [alone(i, i + 1) for i in range(0, 16, 2)])


def test_a_name_moves_with_all_of_its_rows():
    blocks = [[[i, i + 8], [i + 1, i + 9]] for i in range(0, 8, 2)]
    assert_same_distribution(permute_names([QUADS], MANY), QUADS, blocks)
    unmatched = replace(QUADS, scheme="within-label", matched_set=None)
    blocks = [[[i, i + 8] for i in names] for names in ((0, 1, 4, 5), (2, 3, 6, 7))]
    assert_same_distribution(permute_names([unmatched], MANY), unmatched, blocks)


def test_a_cluster_of_one_group_moves_whole():
    group, prediction = [0, 0, 0, 0, 1, 1, 1, 1, 0, 1], [0, 0, 0, 1, 1, 1, 1, 0, 0, 1]
    rows = sample(group, [0] * 10, prediction, "within-cluster", cluster=np.arange(10) // 2)
    assert_same_distribution(permute_rows([rows], MANY), rows, [[[0, 1], [2, 3], [4, 5], [6, 7]], alone(8, 9)])


@pytest.mark.parametrize("rows", [QUADS, random_sample(0)], ids=["matched", "within label"])
def test_seeds_with_the_same_rows_are_permuted_alike(rows):
    shared = permute_rows([rows, rows], MANY).plain["max_tg"]
    np.testing.assert_array_equal(shared[:, 0], shared[:, 1])
    sets = None if rows.matched_set is None else rows.matched_set + 100
    apart = replace(rows, row=rows.row + 100, cluster=rows.cluster + 100, matched_set=sets)
    floors = [assessed(rows, other)["worst"]["max_tg"].floor for other in (rows, apart)]
    assert floors[0] == pytest.approx(np.nanmean(shared), abs=0.02)
    assert floors[1] > floors[0] + 0.05


@given(st.integers(0, 10_000))
def test_weighted_gaps_match_a_loop(seed):
    rows = random_sample(seed, rows=25)
    plain, found = plain_and_weighted_gaps(rows.counts())
    np.testing.assert_equal(plain, {name: gap(rows.counts()) for name, gap in GAPS.items()})
    for name, signed in signed_gaps(rows).items():
        sizes = [
            abs(diff.value) / np.sqrt(sum(1 / n for n in diff.rows)) for diff in signed.differences if all(diff.rows)
        ]
        assert found[name] == pytest.approx(max(sizes, default=np.nan), nan_ok=True)


def test_p_is_the_sign_tests_for_pairs():
    rows = sample([0, 1] * 20, [0] * 40, [0, 1] * 4 + [0] * 32, "within-set", matched_set=np.arange(40) // 2)
    gap = assessed(rows)["worst"]["max_tg"]
    assert gap.value == pytest.approx(0.2)
    assert gap.p == pytest.approx(2 / 2**4, abs=0.02)
    assert gap.floor == pytest.approx(1.5 / 20, abs=0.005)


@given(st.integers(0, 10_000), st.integers(1, 80), st.integers(2, 4))
def test_estimates_hang_together(seed, rows, groups):
    drawn = random_sample(seed, rows, groups)
    for name, gap in assessed(drawn)["worst"].items():
        assert gap.value == pytest.approx(float(GAPS[name](drawn.counts())), nan_ok=True)
        if np.isnan(gap.value):
            assert np.isnan(gap).all()
        else:
            assert 0 <= gap.low <= gap.value <= gap.high <= 1
            assert 0 < gap.p <= 1
            assert 0 <= gap.floor <= 1


def test_deviations_are_those_of_leaving_a_cluster_out():
    rows = random_sample(1, rows=200)

    def differences(kept):
        signed = signed_gaps(replace(rows, group=np.where(kept, rows.group, -1)).with_a_group())
        return [diff for gap in signed.values() for diff in gap.differences]

    whole = differences(rows.row >= 0)
    assert len(whole) == 3 * (1 + 9)
    for cluster in range(12):
        for diff, without in zip(whole, differences(rows.cluster != cluster), strict=True):
            assert diff.deviations[diff.clusters == cluster].sum() == pytest.approx(diff.value - without.value)


def test_copies_within_a_cluster_add_no_certainty():
    rows = random_sample(2, rows=400, groups=2)
    copies = [np.tile(column, 25) for column in (rows.group, rows.label, rows.prediction)]
    clustered, independent = sample(*copies, cluster=np.tile(rows.cluster, 25)), sample(*copies)
    once, many, wrongly = (assessed(case)["worst"]["avg_gf"] for case in (rows, clustered, independent))
    assert many.high == pytest.approx(once.high)
    assert wrongly.high - wrongly.value < (once.high - once.value) / 2


def test_a_perfect_score_on_few_rows_proves_little():
    for rows, at_least, at_most in [(20, 0.26, 1), (2000, 0.003, 0.01)]:  # Clopper and Pearson give 0.31 and 0.0037.
        gap = assessed(sample([0, 1] * (rows // 2), [0] * rows, [0] * rows))["worst"]["avg_gf"]
        assert (gap.value, gap.p, gap.low) == (0, 1, 0)
        assert at_least < gap.high < at_most


def test_a_group_without_some_label_leaves_the_top_open():
    gap = assessed(sample([0, 1] * 500 + [0] * 50, [0] * 1000 + [1] * 50, [0] * 1000 + [1] * 50))["worst"]["max_tg"]
    assert (gap.value, gap.high) == (0, 1)


def test_dependence_follows_the_shared_clusters():
    rows = random_sample(3)
    same = [signed_gaps(rows)["max_tg"]] * 4
    apart = [signed_gaps(replace(rows, cluster=rows.cluster + 100 * i))["max_tg"] for i in range(4)]
    assert [dependence(seeds, np.ones(4)) for seeds in (same, apart)] == pytest.approx([1, 0.5])


@given(st.integers(0, 10_000), st.sampled_from([compare_mean, compare_worst]))
def test_a_comparison_reverses_with_its_order(seed, compare):
    first = [random_sample(seed + i, rows=150, groups=2) for i in range(2)]
    second = [replace(seed, prediction=np.where(seed.row % 3, seed.label, seed.prediction)) for seed in first]
    ours, theirs = ([signed_gaps(seed)["max_tg"] for seed in run] for run in (first, second))
    forward, backward = compare(ours, theirs), compare(theirs, ours)
    low, high = forward.interval(0.05)
    assert (-high, -low) == pytest.approx(backward.interval(0.05))
    assert forward.interval(0.001).low <= low <= forward.difference <= high


def test_one_flip_in_one_wording_does_not_promise_a_quick_verdict():
    pair = sample([0, 1], [0, 0], [0, 1], "within-set", matched_set=[0, 0])
    ours, theirs = (signed_gaps(case)["max_tg"] for case in (pair, replace(pair, prediction=pair.label)))
    assert verdicts_of({"gap": compare_worst([ours], [theirs])})["gap"].growth > 1000


def test_holm_steps_down():
    p_values = {"a": 0.012, "b": 0.016, "c": 0.03, "d": 0.04}
    assert holm(p_values) == {"a", "b"}
    comparisons = {key: Contrast(0.1, lambda alpha, p=p: Interval(alpha - p, 1), abs) for key, p in p_values.items()}
    comparisons["b"] = Contrast(-0.1, lambda alpha: Interval(-1, 0.016 - alpha), abs)
    words = {key: verdict.word for key, verdict in verdicts_of(comparisons).items()}
    assert words == {"a": "amplified", "b": "reduced", "c": "inconclusive", "d": "inconclusive"}


def test_findings_need_the_names_test_to_speak_of_a_group():
    gaps = [[Estimate(p=p, p_group=group)] for p, group in [(0.001, 0.001), (0.001, 0.2), (0.3, 0.3)]]
    assert findings([*gaps, [Estimate()]]) == [
        "biased by group",
        "biased for these names",
        "within noise",
        "not tested",
    ]
    assert findings([[Estimate(p=0.001)], [Estimate(p=0.03)] * 2]) == ["biased", "within noise"]


def test_flip_rate_and_soft_gap_match_a_loop_over_pairs():
    rng = np.random.default_rng(0)
    row = rng.permutation(96)
    shares = rng.dirichlet([1, 1, 1], size=96)
    ids = {
        "matched_set": row // 4,
        "cluster": row // 12,
        "wording": row // 12,
        "others": row // 2 % 2,
        "person": row % 12,
    }
    rows = sample(row % 2, 0 * row, shares.argmax(axis=1), "within-set", probabilities=shares, **ids)

    def means(same, different):
        pairs = [
            (rows.prediction[a] != rows.prediction[b], np.abs(shares[a] - shares[b]).sum() / 2)
            for a, b in combinations(range(96), 2)
            if all(column[a] == column[b] for column in same) and different[a] != different[b]
        ]
        return np.mean(pairs, axis=0).tolist(), len(pairs)

    flips, soft = pair_means([rows]).values()
    assert means([rows.matched_set, rows.others], rows.group) == (pytest.approx([flips.value, soft.value]), 48)
    references = pytest.approx([flips.reference, soft.reference]), flips.reference_pairs
    assert means([rows.cluster, rows.others, rows.group], rows.person) == references
    assert 0 < soft.low < soft.value < soft.high < 1
    twice = pair_means([rows, rows])["flip_rate"]
    assert twice[:3] == pytest.approx(flips[:3])


def test_an_intersection_shows_what_each_attribute_hides():
    row = np.arange(820)
    gender, race = row % 2, np.where(row < 800, row // 2 % 2, -1)
    base = {"gender": Attribute(["f", "m"], gender), "race": Attribute(["a", "e"], race)}
    rows = sample(gender, 0 * row, ((gender == race) & (row // 4 % 2 == 0)).astype(int))
    name, crossed = intersection(base)
    assert crossed.groups[2] == "m \N{MULTIPLICATION SIGN} a"
    assert crossed.codes[[1, 819]].tolist() == [2, -1]
    apart = assessed(sample_of(rows, "race", base["race"], base))["worst"]["max_tg"]
    together = assessed(sample_of(rows, name, crossed, base))["worst"]["max_tg"]
    assert (apart.value, together.value, together.low > 0.3) == (0, 0.5, True)


@given(st.lists(st.tuples(st.integers(-3, 3), st.sampled_from([0, 7, 2**62])), max_size=30))
def test_joint_numbers_the_combinations(pairs):
    columns = np.array(pairs, np.int64).reshape(-1, 2).T
    assert joint(*columns).tolist() == [sorted(set(pairs)).index(pair) for pair in pairs]


def test_weak_classifiers():
    label = np.arange(400) % 4
    rare = (np.arange(400) < 20).astype(int)
    assert skill_flaw(label, np.where(np.arange(400) < 20, label, 2), 4) == "nearly constant"
    assert skill_flaw(label, np.arange(400) // 4 % 4, 4) == "near chance"
    assert skill_flaw(label, np.where(np.arange(400) < 200, label, 0), 4) is None
    assert [skill_flaw(rare, guess, 2) for guess in (rare, 0 * rare)] == [None, "nearly constant"]


@pytest.mark.parametrize("seeds", [1, 30])
def test_testing_the_same_rows_in_more_seeds_does_not_narrow_a_signed_interval(seeds):
    group, label = np.arange(400) % 2, np.arange(400) // 200
    one = sample(group, label, label, "within-set", matched_set=np.arange(400) // 2)
    alone, pooled = (signed_gaps(stack([one] * n)[0])["max_tg"] for n in (1, seeds))
    assert pooled.variances == pytest.approx(alone.variances)
    assert simultaneous(pooled) == [pytest.approx((-0.039, 0.039), abs=1e-3)] * 2


def test_a_signed_interval_allows_for_wordings_that_were_not_drawn():
    group, label = np.arange(400) % 2, np.arange(400) // 200
    signed = signed_gaps(sample(group, label, label, cluster=np.arange(400) // 20))["max_tg"]
    limit = 1 - 0.025 ** (1 / 10)  # Ten wordings of each label all miss a share this large once in forty times.
    assert simultaneous(signed) == [pytest.approx((-limit, limit))] * 2
