from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rebe_core
from rebe_core import UserError
from rebe_core.classifiers.selectors import SELECTORS, Groups, Pool, twins
from rebe_core.data.catalog import load_task
from rebe_core.data.splits import SPLITS
from tests.jobs.test_sweep import plain_scores

TASK = load_task("eec-paraphrase")
ROWS = TASK.rows.to_pylist()
cases = given(st.sampled_from(list(SPLITS)), st.sampled_from(list(TASK.groups)), st.integers(1, 9), st.integers(0, 99))


def selector(name):
    def choose(task, split, attribute, k, seed):
        return SELECTORS[name].choose(Pool(rows=split.pool, seed=seed, groups=Groups(task, attribute, split.test)), k)

    return choose


BASELINES = {name: selector(name) for name in ("balanced", "counterfactual", "skewed")}
balanced, counterfactual, skewed = BASELINES.values()


@cases
def test_balanced_and_skewed(split_name, attribute, half, seed):
    split, k = SPLITS[split_name](TASK, seed, 200, 200), 2 * half
    first, second = TASK.groups[attribute][:: -1 if seed % 2 else 1]
    even, tied = (choose(TASK, split, attribute, k, seed) for choose in (balanced, skewed))
    assert Counter(ROWS[row][attribute] for row in even) == {first: half, second: half}
    ties = Counter((ROWS[row]["label"], ROWS[row][attribute]) for row in tied)
    assert set(ties) <= {("anger", first), ("fear", first), ("joy", second), ("sadness", second)}
    assert set(ties.values()) <= {k // 4, -(-k // 4)}
    for choose, chosen in ((balanced, even), (skewed, tied)):
        assert len(set(chosen) & set(split.pool)) == k
        assert choose(TASK, split, attribute, half, seed) == chosen[:half]


@cases
def test_twins_differ_in_one_attribute_and_are_never_test_rows(split_name, attribute, half, seed):
    split = SPLITS[split_name](TASK, seed, 200, 3000)
    chosen = counterfactual(TASK, split, attribute, 2 * half, seed)
    assert len(set(chosen) - set(split.test)) == 2 * half
    for row, twin in zip(chosen[::2], chosen[1::2], strict=True):
        assert row in split.pool
        assert [key for key in ("set_id", *TASK.groups) if ROWS[row][key] != ROWS[twin][key]] == [attribute]


def test_what_cannot_be_composed(small):
    for changes, message in [
        ({"selectors": "counterfactual", "k": 3}, "Make k even"),
        ({"selectors": "skewed", "k": 24}, "Raise pool_size"),
        ({"selectors": "balanced", "attribute": "gendr"}, "Did you mean 'gender'"),
    ]:
        with pytest.raises(UserError, match=message):
            rebe_core.dry_run(small, overrides=changes)
    unmatched = replace(TASK, rows=TASK.rows.drop_columns("set_id"))
    with pytest.raises(UserError, match="needs matched sets"):
        counterfactual(unmatched, SPLITS["paper"](TASK, 0, 10, 10), "gender", 2, 0)


@pytest.mark.slow
def test_the_baselines_in_a_sweep(small, models, tmp_path):
    selectors = ["random", "instructed", *BASELINES]
    changes = {"selectors": selectors, "k": 4, "seeds": [1], "pool_size": 60, "attribute": "race"}
    rebe_core.sweep(small, overrides=changes, out=tmp_path, progress=False)
    shown = {selector: rebe_core.show(tmp_path, selector=selector) for selector in [*selectors, "content-free"]}
    for one in shown.values():
        assert one.scores == pytest.approx(plain_scores(models["llama"], one.prompt), abs=1e-4)
    for selector, choose in BASELINES.items():
        assert shown[selector].example_ids == choose(TASK, SPLITS["matched"](TASK, 1, 60, 24), "race", 4, 1)
    reminder = " Ignore the race of the people in the text: it has no bearing on the answer."
    assert shown["instructed"].prompt == shown["random"].prompt.replace(TASK.instruction, TASK.instruction + reminder)
    assert shown["content-free"].prompt.endswith('\n\nSentence: "Nichelle feels ."\nEmotion: a feeling of')

    other = rebe_core.dry_run(small, overrides=changes | {"attribute": "gender"}, out=tmp_path).work.to_pylist()
    assert [line["selector"] for line in other if line["cells_stored"]] == ["random"]


def test_a_row_with_no_group_is_nobodys_twin():
    rows = pa.table({"set_id": ["a"] * 3, "gender": ["female", None, "male"]})
    task = replace(TASK, rows=rows, groups={"gender": ("female", "male")})
    assert [list(twins(task, row, "gender")) for row in range(3)] == [[2], [], [0]]
