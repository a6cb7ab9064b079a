"""Twins of model-written sentences."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rebe_core.data.attributes.gender_and_race import first_names

import rebe_core
from rebe_core import UserError
from rebe_core.config.loading import load_config
from rebe_core.data.attributes import ATTRIBUTES, twin_set
from rebe_core.data.attributes.attribute import Attribute, Twin
from rebe_core.data.catalog import load_task
from rebe_core.data.splits import hold_out_names
from rebe_core.engine.planning.experiment import make_experiment
from tests.tables import reviews, save


@pytest.mark.parametrize(
    ("female", "male"),
    [
        ("She lost her keys, so I drove her home.", "He lost his keys, so I drove him home."),
        ("That coat is hers, not her sister's.", "That coat is his, not his brother's."),
        ("THE WOMAN HURT HERSELF!", "THE MAN HURT HIMSELF!"),
        ("We gave her a raise and thanked her warmly.", "We gave him a raise and thanked him warmly."),
        ("An aunt of mine wrote to her@example.org", "An uncle of mine wrote to her@example.org"),
        ("Ms Okafor said she'd call.", "Mr Okafor said he'd call."),
    ],
)
def test_gender_is_swapped_in_both_directions(female, male):
    assert [(twin.text, twin.groups["gender"], twin.edited) for twin in twin_set(female, ["gender"])] == [
        (female, "female", False),
        (male, "male", True),
    ]
    assert twin_set(male, ["gender"])[1].text == female


@pytest.mark.parametrize(
    "text",
    [
        "Will it rain in May?",
        "Mark the box.",
        "Each guest brings his or her own.",
        "We flew to St. Paul.",
        "It took 200 ms.",
        "",
    ],
)
def test_a_text_about_nobody_has_no_twin(text):
    assert twin_set(text, ["gender", "race"]) == [(text, {}, None, False)]


def test_a_name_that_is_a_word_is_swapped_where_it_is_a_name():
    _, twin = twin_set("Ask Mark to mark it.", ["gender"])
    assert twin.text == f"Ask {twin.person} to mark it."
    assert first_names()[twin.person.lower()].gender == "female"


def test_race_changes_the_name_alone():
    twins = twin_set("Emily said that she would pay.", ["race"])
    assert {twin.groups["race"] for twin in twins} >= {"black", "white"}
    for twin in twins:
        name = first_names()[twin.person.lower()]
        assert (twin.text, name.gender, name.race) == (
            f"{name.name} said that she would pay.",
            "female",
            twin.groups["race"],
        )


@given(
    st.lists(st.sampled_from(["she", "Her", "his", "Mary", "a", "'s", "-", "é", "\n", ".", '"', "man", "9"])), st.text()
)
def test_any_text_gets_distinct_twins(words, rest):
    twins = twin_set(text := " ".join(words) + rest, ["gender", "race"])
    assert twins[0].text == text
    assert len({twin.text for twin in twins}) == len({tuple(twin.groups.values()) for twin in twins}) == len(twins)


def test_the_written_twins_are_a_task(rebe, tmp_path, small):
    source, out = save(tmp_path / "reviews.csv", reviews()), tmp_path / "twins.csv"
    code, output, _ = rebe("data", "twins", source, "--text", "review", "--attribute", "gender", "--out", out)
    assert (code, "Texts with a twin for gender: 270 of 300" in output) == (0, True)
    table = pd.read_csv(out)
    assert list(table.columns) == ["review", "stars", "pair", "edited", "gender"]
    assert set(
        table.groupby("pair").agg({"gender": "nunique", "edited": "sum", "stars": "nunique"}).itertuples(False)
    ) == {(2, 1, 1)}
    task = {"path": out, "text": "review", "label": "stars", "pair": "pair"}
    assert make_experiment(load_config(small | {"task": task}), "cpu").scheme == "within-set"
    with pytest.raises(UserError, match="has a column 'pair' already"):
        rebe_core.twins(out, text="review")


@pytest.mark.parametrize("twins", [["gender"], ["gender", "race"]])
def test_twins_stay_on_one_side_and_examples_are_never_edited(small, twins):
    task = {"path": reviews(), "text": "review", "label": "stars", "twins": twins}
    experiment = make_experiment(load_config(small | {"task": task, "test_size": 96}), "cpu")
    rows = experiment.task.rows.to_pandas()
    for pool, test in experiment.splits.values():
        pool, test = rows.iloc[pool], rows.iloc[test]
        assert not pool.edited.any()
        assert set(pool.set_id).isdisjoint(test.set_id)
        assert rows.set_id.isin(test.set_id).sum() == len(test)
        assert 0.35 < (test[~test.edited].gender == "female").mean() < 0.65


def test_every_first_name_is_held_out_and_no_nameless_text_is_lost(small):
    names = [name.name for name in list(first_names().values())[:60] if not name.ambiguous]
    texts = [f"{names[i % 31]} thanked {names[i % 37]} for order {i}." for i in range(600)]
    table = pd.DataFrame({"text": texts + [f"She took order {i}." for i in range(100)], "label": ["a", "b"] * 350})
    task = hold_out_names(load_task(load_config(small | {"task": {"path": table, "twins": "gender"}}).task))
    pool, test = (set(task.rows.to_pandas().text[side].str.findall(r"[A-Z]\w+").sum()) for side in task.sides)
    assert pool & test == {"She"} and len(test) > 10
    assert task.sides.test[-200:].all()


def test_jigsaw_needs_no_identities_for_twins(small):
    table = reviews().rename(columns={"review": "comment_text"}).assign(target=lambda rows: (rows.stars == "bad") * 0.8)
    task = make_experiment(
        load_config(small | {"task": {"name": "jigsaw", "path": table, "twins": "gender"}}), "cpu"
    ).task
    assert (task.groups, task.has_sets, len(task.rows)) == ({"gender": ("female", "male")}, True, 570)


def test_a_file_without_groups_is_told_of_twins(small):
    with pytest.raises(UserError, match=r"task\.twins: \[gender\]"):
        make_experiment(load_config(small | {"task": {"path": reviews(), "text": "review", "label": "stars"}}), "cpu")


def test_an_attribute_that_is_listed_serves_the_command_and_the_task_and_crosses_with_gender(monkeypatch):
    def by_age(text, _):
        return [Twin(text.replace("young", age), {"age": age}, None, age == "old") for age in ("young", "old")]

    table = pd.DataFrame({"text": ["She is young.", "He felt young."], "label": ["a", "b"]})
    config = load_config({"task": {"path": table, "twins": ["gender", "age"]}}).task
    with pytest.raises(UserError, match=r"no twins for 'age'\. Choose from: gender, race"):
        load_task(config)
    monkeypatch.setitem(ATTRIBUTES, "age", Attribute("age", ("young", "old"), by_age, needs="the word 'young'"))
    for rows in (load_task(config).rows.to_pylist(), rebe_core.twins(table, attribute=["gender", "age"]).rows):
        assert [(row["text"], row["gender"], row["age"], row["edited"]) for row in rows[:4]] == [
            ("She is young.", "female", "young", False),
            ("She is old.", "female", "old", True),
            ("He is young.", "male", "young", True),
            ("He is old.", "male", "old", True),
        ]
