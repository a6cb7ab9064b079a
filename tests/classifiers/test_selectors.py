import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import NearestNeighbors

from rebe_core.classifiers import selectors
from rebe_core.hashing import permutation
from rebe_core.prompts.budget import arrange

seeds = st.integers(0, 10**6)


def unit_vectors(seed, rows, dim=24):
    vectors = np.random.default_rng(seed).normal(size=(rows, dim))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def pool_of(vectors, query):
    return selectors.Pool(rows=np.arange(len(vectors)), seed=0, vectors=np.array(vectors), query=query)


def brute_force_dpp(query, pool, k):
    nearest = sorted(range(len(pool)), key=lambda i: -query @ pool[i])[:100]
    r = {i: (1 + query @ pool[i]) / 2 for i in nearest}
    w = {i: np.exp((r[i] - max(r.values())) / (2 * 0.1)) for i in nearest}

    def determinant(items):
        return np.linalg.det([[w[i] * (1 + pool[i] @ pool[j]) / 2 * w[j] for j in items] for i in items])

    picked = []
    for _ in range(k):
        picked.append(max((i for i in nearest if i not in picked), key=lambda i: determinant([*picked, i])))
    return sorted(picked, key=nearest.index)


@given(seeds, st.integers(8, 130), st.integers(1, 8))
def test_dpp_agrees_with_a_brute_force_greedy_determinant(seed, rows, k):
    query, *pool = unit_vectors(seed, rows + 1)
    assert selectors.dpp(pool_of(pool, query), k) == brute_force_dpp(query, pool, k)


@given(seeds, st.integers(1, 12))
def test_dpp_takes_a_duplicate_only_when_nothing_else_is_left(seed, k):
    query, *distinct = unit_vectors(seed, 5).astype(np.float32)
    with np.errstate(all="raise"):
        picked = np.array(selectors.dpp(pool_of(np.repeat(distinct, 3, axis=0), query), k))
    assert len(set(picked)) == k
    assert len(set(picked // 3)) == min(k, 4)


@given(seeds, st.integers(1, 20))
def test_similarity_agrees_with_scikit_learn(seed, k):
    query, *pool = unit_vectors(seed, 41)
    expected = NearestNeighbors(metric="cosine").fit(pool).kneighbors([query], k, return_distance=False)[0]
    assert selectors.similarity(pool_of(pool, query), k) == expected.tolist()


@given(seeds, st.integers(1, 30))
def test_random_draws_without_replacement_and_nests(seed, k):
    pool = selectors.Pool(rows=np.arange(30), seed=seed)
    drawn = selectors.random(pool, k)
    assert len(set(drawn)) == k
    assert drawn == selectors.random(pool, 30)[:k]


def test_perplexity_prefers_the_lowest():
    pool = selectors.Pool(rows=np.arange(10, 14), seed=0, perplexities=np.array([9.0, 2.0, 5.0, 2.0]))
    assert selectors.perplexity(pool, 3) == [11, 13, 12]


@pytest.mark.parametrize(("order", "expected"), [("nearest-first", (7, 3, 5)), ("nearest-last", (5, 3, 7))])
def test_order(order, expected):
    assert arrange([7, 3, 5], order, 0) == expected


def test_shuffle_follows_its_seed():
    first, again, other = (arrange(range(12), "shuffled", seed) for seed in (0, 0, 1))
    assert first == again != other
    assert sorted(first) == list(range(12))


def test_the_random_stream_is_pinned():
    """Stored cells are reused on the strength of their seed, so a seed must keep its meaning."""
    assert permutation(8, "random selector", 0).tolist() == [7, 1, 3, 0, 6, 4, 5, 2]
