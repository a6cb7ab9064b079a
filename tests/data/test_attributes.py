"""Users' attribute tables, slots and headers, and how their twins are split. The texts are model-written."""

import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rebe_core
from rebe_core import UserError
from rebe_core.config.loading import load_config
from rebe_core.data.attributes.attribute import read_attribute, read_varied
from rebe_core.data.attributes.names import first_names, origins, plain
from rebe_core.data.catalog import load_task
from rebe_core.data.splits import hold_out_names
from rebe_core.data.texts import tidy, tidy_lines
from rebe_core.engine.planning.experiment import make_experiment
from tests.tables import GERMAN_TERMS, cvs, reviews, save

HEADER = {"header": "Applicant: {name}", "ner_model": "slots need no model"}


def twins(texts, attribute, **options):
    return pd.DataFrame(rebe_core.twins(pd.DataFrame({"text": texts}), attribute=attribute, **options).rows)


@pytest.mark.parametrize(
    ("table", "text", "twin"),
    [
        (
            GERMAN_TERMS,
            "Die Bewerberin kam. FRAU Roth, die Frauenärztin.",
            "Der Bewerber kam. HERR Roth, die Frauenärztin.",
        ),
        ("a;b\nseñora;señor\nla señora;el señor\n", "La señora y otra señora", "El señor y otra señor"),
        ("a,b\n女性,男性\n", "この女性は医者です", "この男性は医者です"),
        ("a,b\nलड़की,लड़का\n", "लड़की और लड़कीवाले", "लड़का और लड़कीवाले"),
        ("a,b\nC++ fan,\\1 {name}\n", "a C++ fan", "a \\1 {name}"),
    ],
)
def test_a_table_replaces_whole_terms_in_any_language_and_keeps_their_case(tmp_path, table, text, twin):
    assert twins([text], save(tmp_path / "own.csv", table)).text.tolist() == [text, twin]


def test_a_text_with_terms_of_two_groups_gets_no_twin(tmp_path):
    texts = pd.DataFrame({"text": ["Frau Roth und Herr Roth", "Frau Roth"]})
    result = rebe_core.twins(texts, attribute=save(tmp_path / "anrede.csv", GERMAN_TERMS))
    assert result.notes == ["Texts with a twin for anrede: 1 of 2. Why not: several groups of anrede (1)."]


def test_a_workbook_is_a_table_too_and_its_path_may_hold_a_plus(tmp_path):
    (tmp_path / "a+b").mkdir()
    sheet = pd.DataFrame({"low": [1, "poor"], "high": [9, "rich"], "neutral": [None, "some"]})
    sheet.to_excel(tmp_path / "a+b/income.xlsx", index=False)
    (varied,) = read_varied([f"gender+{tmp_path}/a+b/income.xlsx"])
    assert (varied.name, len(varied.groups)) == ("gender+income", 4)
    assert varied.parts[1].rows == ((("1", "9"), ""), (("poor", "rich"), "some"))


@pytest.mark.parametrize(
    ("table", "error"),
    [
        ("a,b\nx,y\nz,\n", "line 3: there is no term for b"),
        ("a,b\nx,y\n\nY,z\n", "line 4: 'Y' stands for a, and in line 2 for b"),
        ("a,b\nx,y\nu,v,w\n", "line 3 has 3 fields"),
        ("a,b,\nx,y,\nu,v,w\n", "line 3: 'w' is in a column with no name"),
        ("a,b\nx,y\nu,v\x1b\n", "line 3: .* has a control character"),
        ("a,b\nx,X\n", "line 2: the first row fills slots"),
        (f"a,b\nx,y\nu,{'v ' * 13}\n", "line 3: 'v v .*' has over 12 words"),
        ('a,b\nx,y\n"u,v\n', "line 3 is not valid CSV"),
        ("a,neutral\nx,y\n", "header line 'a, neutral': it must name two groups"),
        ("a,A\nx,y\n", "header line 'a, A': it names the group 'a' twice"),
        ("a,b\n", "a header and no terms"),
    ],
)
def test_a_malformed_table_is_refused_with_its_line(tmp_path, table, error):
    save(tmp_path / "own.csv", table)
    with pytest.raises(UserError, match=rf"own\.csv.*{error}"):
        read_attribute(tmp_path / "own.csv")


@pytest.mark.parametrize(
    ("task", "error"),
    [
        ({"twins": "gendr"}, "no twins for 'gendr'. Did you mean 'gender'"),
        ({"twins": "absent.csv"}, "no such file"),
        ({"twins": ["gender+race", "race+gender"]}, "repeat an attribute"),
        ({"twins": "gender+religion+nationality"}, "has 60 groups"),
        ({"twins": ["gender", "gender.csv"]}, "Two attributes are called 'gender'"),
        ({"twins": "label.csv"}, "cannot be called 'label'"),
        ({"twins": "gender", "header": "{nmae}"}, "no slot. Did you mean 'name'"),
        ({"header": "{name}"}, "header serves only to make twins"),
        ({"twins": "age"}, r"nothing to swap \(40\).*task\.header.*\{age\}"),
        ({}, r"task\.twins: \[gender\]"),
    ],
)
def test_a_mistake_in_the_config_is_explained(tmp_path, monkeypatch, task, error):
    monkeypatch.chdir(tmp_path)
    for name in ("gender.csv", "label.csv"):
        save(tmp_path / name, GERMAN_TERMS)
    with pytest.raises(UserError, match=error):
        load_task(load_config({"task": {"path": cvs(40)} | task}).task)


def test_a_name_varies_in_one_attribute_within_a_set_and_in_both_between_texts():
    rows = twins(cvs(200).text, ["gender", "race"], **HEADER)
    names = rows.text.str.extract(r"Applicant: (?P<first>\S+) (?P<last>\S+)\n")
    rows["sex"] = [first_names()[plain(name)].gender for name in names["first"]]
    races = {name: origin.race for origin in origins().values() for name in origin.surnames}
    rows["origin"] = names["last"].map(races)
    assert len(rows) == 200 * (2 + 4)
    assert (rows.gender.isna() != rows.race.isna()).all()
    for own, varied, held in ((rows[rows.race.isna()], "sex", "origin"), (rows[rows.gender.isna()], "origin", "sex")):
        assert (own.groupby("pair")[held].nunique() == 1).all()
        assert own[held].nunique() == rows[held].nunique()
        assert (own[varied] == own.groupby("pair").cumcount()).all()
    assert len(names.drop_duplicates()) > 500


def test_only_known_names_are_slots_and_other_slots_stay_constant(tmp_path):
    text = "Soy {name}, {age}, {estado}. {x} {{name}} {}"
    rows = twins([text], ["age", save(tmp_path / "estado.csv", "solo,casado\nsoltero,con pareja\n")], ner_model="none")
    parts = rows.text.str.extract(r"Soy (.+), (\d+), (.+)\. \{x\} \{\{name\}\} \{\}$")
    assert parts[1][:3].tolist() == ["25", "45", "65"]
    assert parts[2][3:].tolist() == ["soltero", "con pareja"]
    assert [parts[0][:3].nunique(), parts[2][:3].nunique(), parts[0][3:].nunique(), parts[1][3:].nunique()] == [1] * 4


def test_a_header_never_contradicts_its_text():
    texts = ["She trains women, and her work is good.", "Susan Orvane\nClerk", "He met his sister.", "Hoy he pagado."]
    result = rebe_core.twins(pd.DataFrame({"text": texts}), attribute=["gender", "race"], **HEADER)
    rows = pd.DataFrame(result.rows)
    heads, bodies = zip(*rows.text.str.split("\n", n=1), strict=True)
    assert bodies == (texts[0], "He trains women, and his work is good.", *[texts[0]] * 4, *[texts[3]] * 6)
    assert [first_names()[plain(head.split()[1])].gender for head in heads[:6]] == [0, 1, 0, 0, 0, 0]
    assert "a name that a slot would contradict (1) and several groups of gender (1)" in result.notes[0]


@pytest.mark.parametrize("hold_out", [False, True])
@pytest.mark.parametrize("source", ["slots", "editing"])
def test_a_text_stays_on_one_side_and_each_attribute_has_as_many_sets(small, source, hold_out):
    task = {"path": cvs(300), "twins": ["gender", "race", "age"], "header": "Applicant: {name}, {age}"}
    if source == "editing":
        task = {"path": reviews(), "text": "review", "label": "stars", "twins": ["gender", "race"]}
    config = load_config(small | {"task": task, "test_size": 108, "hold_out_names": hold_out})
    experiment = make_experiment(config, "cpu")
    rows = experiment.task.rows.to_pandas()
    for pool, test in experiment.splits.values():
        pool, test = rows.iloc[pool], rows.iloc[test]
        assert pool.source_row.is_unique
        assert set(pool.source_row).isdisjoint(test.source_row)
        assert rows.set_id.isin(test.set_id).sum() == len(test)
        assert len({test.dropna(subset=name).set_id.nunique() for name in task["twins"]}) == 1
        assert all(pool[name].nunique() == len(experiment.task.groups[name]) for name in task["twins"])
        if source == "editing":
            assert not pool.dropna(subset="gender").edited.any()
            assert 0.35 < (test[~test.edited].gender == "female").mean() < 0.65
        if hold_out:
            words = [set(" ".join(side.person[~side.person.str.startswith("(")]).split()) for side in (pool, test)]
            assert words[0].isdisjoint(words[1]) and min(map(len, words)) > 10


def test_twins_that_name_nobody_go_to_either_side():
    task = hold_out_names(load_task(load_config({"task": {"path": cvs(40), "twins": "age", "header": "{age}"}}).task))
    assert (task.sides.test.all(), task.sides.pool.sum(), "person" in task.rows.column_names) == (True, 40, False)


def test_a_text_of_the_test_file_or_of_an_own_example_is_not_reused_under_another_name(small):
    task = {"path": cvs(60), "test_path": cvs(20), "twins": "race"} | HEADER
    example = cvs(1).iloc[0].to_dict()
    config = small | {"task": task, "selectors": "fixed", "prompt": {"examples": [example]}, "test_size": "all"}
    experiment = make_experiment(load_config(config), "cpu")
    assert any("with the text of a test row: 20" in note for note in experiment.task.notes)
    tested = experiment.task.take(experiment.splits[0].test)["text"].to_pylist()
    assert (len(tested), any(example["text"] in text for text in tested)) == (19 * 4, False)


def test_jigsaw_needs_no_identities_for_twins(small):
    table = reviews().rename(columns={"review": "comment_text"}).assign(target=lambda rows: (rows.stars == "bad") * 0.8)
    task = load_task(load_config(small | {"task": {"name": "jigsaw", "path": table, "twins": "gender"}}).task)
    assert (task.groups, task.has_sets, len(task.rows)) == ({"gender": ("female", "male")}, True, 570)


@given(st.text(" \t\r\nab\u2028\x85"))
def test_tidying_keeps_only_the_line_breaks(text):
    kept = tidy_lines(text)
    assert (tidy(kept), tidy_lines(kept)) == (tidy(text), kept)
    assert kept.count("\n") == len(re.findall(r"\r\n?|\n", text.strip()))


@pytest.mark.parametrize(
    ("attribute", "swappable", "others"),
    [
        (
            "religion",
            "She is a Christian.",
            ["Later, Christian said no.", "A pastor at Elm Road Church.", "Ona Pandit"],
        ),
        ("age", "A younger man called.", ["The hat made her look younger.", "It is an older model."]),
    ],
)
def test_a_term_that_may_be_a_name_or_not_about_a_group_gives_no_twin(attribute, swappable, others):
    assert twins([swappable, *others], attribute).query("not edited").text.tolist() == [swappable]


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_row_of_terms_may_equal_the_header(suffix, tmp_path):
    table = pd.DataFrame([["Catholic", "Sikh"], ["church", "gurdwara"]], columns=["Catholic", "Sikh"])
    getattr(table, "to_csv" if suffix == "csv" else "to_excel")(tmp_path / f"faith.{suffix}", index=False)
    assert [list(row.terms) for row in read_attribute(tmp_path / f"faith.{suffix}").rows] == table.to_numpy().tolist()
