"""Test rows that all seeds share, and names that are kept for the test."""

import numpy as np
import pandas as pd
import pytest

from rebe_core import UserError
from rebe_core.config.loading import load_config, load_tune_config
from rebe_core.data.catalog import load_task
from rebe_core.data.splits import hold_out_names
from rebe_core.engine.planning.rows import draw_rows, fit_to_task
from tests.tables import save, tickets

SIZES = {"pool_size": 40, "test_size": 48, "seeds": [3, 4, 5], "k": 2, "search": {"validation_size": 16}}


@pytest.fixture(params=["eec", "one file", "two files"])
def source(request, tmp_path):
    """The file pairs its names at random, so that most of them are linked through some set."""
    if request.param == "eec":
        return "eec"
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"text": f"Text {i}.", "label": "ab"[i // 4 % 2], "gender": "fm"[i % 2], "pair": i // 2, "topic": i // 4}
        | {"name": f"{'fm'[i % 2]}{rng.integers(20)}"}
        for i in range(2400)
    )
    task = {"pair": "pair", "cluster": "topic", "person": "name"}
    if request.param == "one file":
        return task | {"path": save(tmp_path / "all.csv", rows)}
    return task | {"path": save(tmp_path / "a.csv", rows[:1200]), "test_path": save(tmp_path / "b.csv", rows[1200:])}


def drawn(source, **changes):
    config = load_tune_config(SIZES | {"task": source}, None, changes)
    task = load_task(config.task)
    task = hold_out_names(task) if config.hold_out_names else task
    return task, *draw_rows(fit_to_task(config, task)[0], task, config.test_size)


@pytest.mark.parametrize("split", ["matched", "paper"])
def test_seeds_share_the_test_rows_and_differ_in_their_pools(source, split):
    task, splits, validation = drawn(source, split=split, test_seed=3)
    _, alone, _ = drawn(source, split=split, seeds=[3])
    sentence = task.column("row_id" if split == "paper" else "combination")
    assert splits[3].pool.tolist() == alone[3].pool.tolist()
    assert len({tuple(pool) for pool, _ in splits.values()}) == 3
    for pool, test in splits.values():
        assert (test.tolist(), len(pool)) == (alone[3].test.tolist(), 40)
        assert set(sentence[pool]).isdisjoint(sentence[[*test, *validation]])


@pytest.mark.parametrize(("split", "test_seed"), [("matched", None), ("matched", 9), ("paper", None), ("paper", 3)])
def test_no_tested_name_is_in_any_pool_or_validation_set(source, split, test_seed):
    task, splits, validation = drawn(source, split=split, test_seed=test_seed, hold_out_names=True)
    met = np.concatenate([validation, *(pool for pool, _ in splits.values())])
    met = np.isin(task.column("set_id"), task.column("set_id")[met])  # Twins of pool rows are trained on too.
    for _, test in splits.values():
        assert len(test) == 48
        assert set(task.column("person")[met]).isdisjoint(task.column("person")[test])
        assert all(set(groups) <= set(task.column(name)[test]) for name, groups in task.groups.items())


def test_what_cannot_be_held_out_is_refused(tmp_path):
    task = {"path": save(tmp_path / "a.csv", tickets()), "text": "body", "label": "verdict", "groups": "region"}
    with pytest.raises(UserError, match=r"Set task\.person"):
        hold_out_names(load_task(load_config({"task": task}).task))
    save(tmp_path / "a.csv", tickets().assign(name=lambda rows: rows.region))
    with pytest.raises(UserError, match="too few names"):
        hold_out_names(load_task(load_config({"task": task | {"pair": "case", "person": "name"}}).task))


@pytest.mark.parametrize("names", [2, 4, 5])
def test_each_group_has_names_on_both_sides_without_pairs(names, tmp_path):
    rows = pd.DataFrame(
        {"text": f"Text {i}.", "label": "ab"[i // 20 % 2], "gender": "fm"[i % 2], "name": f"n{i % (2 * names)}"}
        for i in range(200)
    )
    task = hold_out_names(
        load_task(load_config({"task": {"path": save(tmp_path / "a.csv", rows), "person": "name"}}).task)
    )
    for side, expected in zip(task.sides, (names // 2, names - names // 2), strict=True):
        assert rows[side].groupby("gender").name.nunique().tolist() == [expected] * 2


def test_seeds_that_would_repeat_one_classifier_are_refused():
    settings = {"split": "paper", "test_size": "all", "test_seed": 3}
    assert len(drawn("eec", **settings)[1]) == 3
    with pytest.raises(UserError, match="nearly the same pool, so similarity"):
        drawn("eec", **settings, selectors=["random", "similarity"])
