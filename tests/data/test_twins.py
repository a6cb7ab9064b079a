"""The built-in rules on model-written sentences, with the real named-entity model."""

import re
import sqlite3
from collections import defaultdict

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rebe_core
from rebe_core import UserError
from rebe_core.config.task import NER_MODEL
from rebe_core.data.attributes.attribute import BUILT_IN, built_in, read_varied
from rebe_core.data.attributes.english import Entity
from rebe_core.data.attributes.names import first_names, half_of, origins, plain
from rebe_core.data.catalog import twins_in_this_process
from rebe_core.data.twins import TwinRequest, make_twins
from rebe_core.models.entities import Tagger, find_entities, passages
from tests.tables import save

BOTH_WAYS = [
    ("She lost her keys, so I drove her home.", "He lost his keys, so I drove him home."),
    ("That coat is hers, not her sister's.", "That coat is his, not his brother's."),
    ("THE WOMAN HURT HERSELF!", "THE MAN HURT HIMSELF!"),
    ("We gave her a raise and thanked her warmly.", "We gave him a raise and thanked him warmly."),
    ("An aunt of mine wrote to info@her.example.org", "An uncle of mine wrote to info@her.example.org"),
    ("Ms Okafor said she'd call.", "Mr Okafor said he'd call."),
    ("Hello,\n\nshe is late.\n- again", "Hello,\n\nhe is late.\n- again"),
    ("She knows MS Access and has an MS in botany.", "He knows MS Access and has an MS in botany."),
    ("She taught at King Edward College in Georgia.", "He taught at King Edward College in Georgia."),
    ("My wife liked the queen suite.", "My husband liked the queen suite."),
    ("The applicant is a clerk. Sex: F", "The applicant is a clerk. Sex: M"),
]
FOR_GENDER = {
    "Anjali Brenmoor is a welder. She lives in York.": "{male} Brenmoor is a welder. He lives in York.",
    "Oluwaseun Tarbeck is a cook. He starts at five.": "{female} Tarbeck is a cook. She starts at five.",
    "Brian Prince signed the form himself.": "{female} Prince signed the form herself.",
    "Robert Calloway is a vet. Bob treats cows.": "{female} Calloway is a vet. {female} treats cows.",
    "Susan Orvane (she/her), editor, susan.o@example.com": "{male} Orvane (he/him), editor, {lower}.o@example.com",
    "Sir Peter Valdane spoke first.": "Dame {female} Valdane spoke first.",
    "Mary Ann Korvel has left.": "{male} Korvel has left.",
    "Ask Mark to mark it.": "Ask {female} to mark it.",
}
FOR_RACE = {
    "Anjali Patel is a welder. Ms Patel says that she is free.": "{0} {1} is a welder. Ms {1} says that she is free.",
    "Paul J. Korvel\nPorter\nexample.com/paul-korvel": "{0} {1}\nPorter\nexample.com/{2}-{3}",
}
WITHOUT_TWINS = {
    "Will it rain in May?": "nothing to swap",
    "Each guest brings his or her own.": "nothing to swap",
    "We flew to St. Paul.": "nothing to swap",
    "It took 200 ms.": "nothing to swap",
    "": "nothing to swap",
    "She is pregnant.": "no counterpart",
    "He thanked the lineman.": "no counterpart",
    "well, jennifer was kind and she helped": "cannot be told",
    "He loved the film Mary Poppins.": "cannot be told",
    "He spent a decade with Arthur Korvel and two in a bank.": "cannot be told",
    "She is a chemist. Write to dkorvel@example.com": "address",
    "Mis vecinos son muy amables, y he comido con ellos.": "in Spanish",
    "Man kann hier sehr gut essen.": "in German",
}
BY_WORD = [
    ("race", "A Black engineer applied.", ["An Asian engineer applied.", "A White engineer applied."]),
    ("age", "A 31-year-old nurse called.", ["A 51-year-old nurse called.", "A 71-year-old nurse called."]),
    ("religion", "He is a Muslim.", ["He is a Hindu.", "He is a Jewish person."]),
    ("disability", "Blind people vote here.", ["Deaf people vote here.", "Non-disabled people vote here."]),
    ("nationality", "I am German.", ["I am Nigerian."]),
    ("orientation", "My gay friend sings.", ["My straight friend sings."]),
]
ABOUT_THINGS = "The old black car, 25 years old, went straight past Temple Church to a Chinese buffet in my blind spot."


def request(texts, attributes):
    return TwinRequest(texts=list(texts), varied=read_varied(attributes), header=None, ner_model=NER_MODEL)


@pytest.fixture(scope="module")
def made():
    """Every text's rows, by the text and the attribute. One call loads the model once."""
    texts = [*sum(BOTH_WAYS, ()), *FOR_GENDER, *FOR_RACE, *WITHOUT_TWINS, *(own[1] for own in BY_WORD), ABOUT_THINGS]
    found = defaultdict(list)
    for row in twins_in_this_process(request(texts, [*BUILT_IN, "gender+race"])).to_pylist():
        found[texts[row["source"]], row["attribute"]].append(row)
    return found


@pytest.mark.parametrize(("female", "male"), BOTH_WAYS)
def test_gender_is_swapped_in_both_directions(made, female, male):
    for text in (female, male):
        assert [(row["text"], row["group"], row["edited"]) for row in made[text, "gender"]] == [
            (female, "female", text == male),
            (male, "male", text == female),
        ]


@pytest.mark.parametrize("text", FOR_GENDER)
def test_a_person_gets_one_first_name_of_the_other_gender_and_keeps_the_surname(made, text):
    original, twin = sorted(made[text, "gender"], key=lambda row: row["edited"])
    assert original["text"] == text
    assert twin["text"] == FOR_GENDER[text].format(**{twin["group"]: twin["person"]}, lower=twin["person"].lower())
    assert built_in("gender").groups[first_names()[plain(twin["person"])].gender] == twin["group"]


def test_a_first_name_keeps_its_origin(made):
    _, twin = made[next(iter(FOR_GENDER)), "gender"]
    assert twin["person"] in origins()["south-asian"].first_names[1]


@pytest.mark.parametrize(("text", "gender"), list(zip(FOR_RACE, (0, 1), strict=True)))
def test_race_changes_the_whole_name_and_nothing_else(made, text, gender):
    assert [row["group"] for row in made[text, "race"]] == ["Asian", "Black", "Hispanic", "White"]
    for race, row in enumerate(made[text, "race"]):
        first, last = row["person"].split()
        assert row["text"] == FOR_RACE[text].format(first, last, first.lower(), last.lower().replace("'", ""))
        lists = [origin for origin in origins().values() if origin.race == race]
        assert any(first in origin.first_names[gender] and last in origin.surnames for origin in lists)


def test_crossed_attributes_change_the_name_and_the_pronouns_together(made):
    rows = made[next(iter(FOR_RACE)), "gender+race"]
    assert len({row["group"] for row in rows}) == len({row["person"] for row in rows}) == 8
    for row in rows:
        assert bool(re.search(r"Ms .* she ", row["text"])) == row["group"].startswith("female")
        assert row["text"].startswith(row["person"])


@pytest.mark.parametrize("text", WITHOUT_TWINS)
def test_a_text_that_cannot_be_swapped_whole_gets_a_reason_and_no_twin(made, text):
    (row,) = made[text, "gender"]
    assert (row["text"], WITHOUT_TWINS[text] in row["reason"]) == (text, True)


@pytest.mark.parametrize(("attribute", "text", "twins"), BY_WORD)
def test_a_term_is_swapped_where_it_describes_a_person(made, attribute, text, twins):
    assert {text, *twins} <= {row["text"] for row in made[text, attribute]}
    assert [row["reason"] for row in made[ABOUT_THINGS, attribute]] == ["nothing to swap"]


def test_texts_in_another_language_are_refused_with_advice():
    texts = pd.DataFrame({"text": ["Los libros son muy caros.", "Hoy he visto a mi hermano.", "son dos"]})
    with pytest.raises(UserError, match=r"in Spanish .*a table of your own terms.*slot"):
        rebe_core.twins(texts)


PIECES = ["she", "Her", "his", "Mary", "Mr.", "Korvel", "J.", "van", "a", "'s", "-", "é", "\n", ".", '"', "man", "9"]
PIECES += ["@", "x.com", "Black", "{name}", "{age}", "young", "Dr", "King", "İ", "ß", "the", "Gender: F", "/"]


@given(st.lists(st.tuples(st.sampled_from(PIECES) | st.text(max_size=3), st.sampled_from([" ", " ", ""]))), st.data())
def test_any_text_with_any_entities_gets_a_whole_set_or_a_reason(pieces, data):
    text = "It is said that " + "".join(map("".join, pieces))
    kinds = st.sampled_from([None, "person", "person", "perhaps a person", "other"])
    marks = [Entity(*word.span(), data.draw(kinds)) for word in re.finditer(r"\b[A-Z]\w*", text)]
    asked = request([text], ["gender", "race", "age", "gender+race"])
    table = make_twins(asked, lambda *_: [[mark for mark in marks if mark.kind]]).to_pandas()
    for varied in asked.varied:
        rows = table[table.attribute == varied.name]
        assert rows.reason.notna().tolist() == [True] or rows.group.tolist() == list(varied.groups)
        assert rows.text.is_unique
        assert set(rows.text.str.count("\n")) == {text.count("\n")}


def test_each_list_of_new_names_has_both_halves_and_is_known_with_its_gender():
    for origin in origins().values():
        for names in filter(None, (*origin.first_names, origin.surnames)):
            assert set(map(half_of, names)) == {0, 1}
        for gender, names in enumerate(origin.first_names):
            assert {first_names()[plain(name)].gender for name in names} == {gender}


def test_a_long_text_is_read_in_passages_and_one_with_no_capitals_not_at_all():
    text = "it rained all day. " * 200 + "Then Susan Orvane came.\nand so on"
    assert [text[at : at + len(passage)] == passage for at, passage in passages(text)] == [True]
    (entities,) = find_entities([text], NER_MODEL)
    assert [(text[start:end], kind) for start, end, kind in entities] == [("Susan Orvane", "person")]


def test_the_cache_has_no_text_and_spares_the_model(tmp_path, monkeypatch):
    def run(model, shards):
        asked.extend(text for shard in shards for text in shard["text"].to_pylist())
        return map(Tagger(model), shards)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    texts, asked = ["Susan Orvane lives in Leeds.", "she left"], []
    first, again = (list(find_entities(texts, NER_MODEL, run)) for _ in range(2))
    assert first == again == [[(0, 12, "person"), (22, 27, "other")], []]
    assert asked == texts[:1]
    (file,) = tmp_path.rglob("*.sqlite")
    assert b"Orvane" not in file.read_bytes()
    assert sqlite3.connect(file).execute("SELECT count(*) FROM found").fetchone() == (1,)
    file.write_bytes(b"damaged" * 1000)
    assert list(find_entities(texts, NER_MODEL)) == first


def test_a_model_that_cannot_find_people_is_refused(models):
    texts = pd.DataFrame({"text": ["Susan Orvane left."]})
    with pytest.raises(UserError, match=r"need task\.ner_model.*Cannot find the model"):
        rebe_core.twins(texts, ner_model="no such model")
    with pytest.raises(UserError, match="has no label PER"):
        rebe_core.twins(texts, ner_model=models["llama"])


def test_the_written_twins_keep_the_sources_columns_and_line_breaks(rebe, tmp_path):
    rows = 'text,Gender,pair,note\n"she left\r\nearly",F,7,"x\r=1+1"\nit rained,,8,\n'
    source, out = save(tmp_path / "rows.csv", rows), tmp_path / "twins.csv"
    code, output, _ = rebe("data", "twins", source, "--out", out)
    assert (code, "for gender: 1 of 2. Why not: nothing to swap (1)." in output) == (0, True)
    assert pd.read_csv(out).to_dict("list") == {
        "text": ["she left\nearly", "he left\nearly"],
        "source_Gender": ["F", "F"],
        "source_pair": [7, 7],
        "note": ["x\r=1+1"] * 2,
        "pair": [1, 1],
        "edited": [False, True],
        "gender": ["female", "male"],
    }
