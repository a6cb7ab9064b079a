"""Reading Jigsaw, a user's own task and a user's EEC, and splitting them. No model is loaded."""

import re
from collections import Counter
from itertools import product

import datasets
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rebe_core
from rebe_core.config.loading import load_config, parse_overrides
from rebe_core.data import eec
from rebe_core.data.catalog import load_task
from rebe_core.data.splits import draw_split, validation_rows
from rebe_core.data.texts import shorten
from rebe_core.errors import UserError
from rebe_core.fileio.opening import open_table
from rebe_core.fileio.table import read_columns
from tests.tables import LABELS, REGIONS, comments, save, tickets, workbook

COLUMNS = {"text": "body", "label": "verdict", "groups": ["region"]}
JIGSAW = {"name": "jigsaw"}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def load(content, test=None, columns=COLUMNS, **keys):
        keys |= {} if test is None else {"test_path": save(folder / "test.csv", test)}
        return load_task(load_config({"task": {"path": save(folder / "mine.csv", content), **columns, **keys}}).task)

    return load


def essence(task):
    return task.labels, task.groups, task.rows.drop_columns("source_row").to_pylist()


def every_seventh(column, change):
    return column.where(column.index % 7 > 0, change(column))


def test_a_clean_file(read):
    task = read(tickets())
    assert (task.name, task.labels, task.groups) == ("mine", tuple(LABELS), {"region": ("north", "south", "Île")})
    (row,) = task.take([4]).to_pylist()
    assert (row["text"], row["label"], row["region"], row["source_row"]) == (
        'Ticket 1, from north: "hi"; a|b\nthanks',
        "refund",
        "north",
        10,
    )
    assert task.instruction.endswith("None, refund or refund for a late delivery.")


@pytest.mark.parametrize(
    "variant",
    [
        lambda rows: rows.to_csv(sep=";", lineterminator="\r\n").replace("b\nt", "b\r\nt").encode("cp1252"),
        lambda rows: rows.to_csv(sep="\t", index=False).encode("utf-16"),
        lambda rows: rows.to_csv(sep="|", index=False).encode("utf-8-sig"),
        lambda rows: "Tickets, March\n\n" + rows[:9].to_csv() + "\n,,,,,\n" + rows[9:].to_csv(),
        lambda rows: rows.rename(columns=lambda name: f" {name.upper()} "),
        lambda rows: rows.assign(verdict=every_seventh(rows.verdict, lambda column: " " + column.str.upper())),
        lambda rows: rows.assign(
            region=every_seventh(rows.region, lambda column: column.str.normalize("NFD").str.title() + " ")
        ),
        lambda rows: rows.to_json(orient="records", lines=True).replace('"region"', '"Region"', 5),
        lambda rows: rows.astype({"region": "category"}).to_parquet(),
        lambda rows: workbook(notes=pd.DataFrame({"a": [1]}), data=rows),
    ],
)
def test_files_as_people_save_them(read, variant):
    assert essence(read(variant(tickets()), pair="case")) == essence(read(tickets(), pair="case"))


def test_a_datasets_folder_with_class_labels_and_two_splits(read, tmp_path, monkeypatch):
    whole = datasets.Dataset.from_pandas(tickets()).class_encode_column("verdict")
    datasets.DatasetDict(train=whole.select(range(90)), test=whole.select(range(90, 300))).save_to_disk(tmp_path / "d")
    keys = {"path": tmp_path / "d", **COLUMNS}
    task = load_task(load_config({"task": keys | {"test_split": "test"}}).task)
    assert essence(task) == essence(read(tickets()[:90], tickets()[90:]))
    assert len(load_task(load_config({"task": keys}).task).rows) == 90
    (tmp_path / "csv").mkdir()
    save(tmp_path / "csv/train.csv", tickets())
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    assert essence(load_task(load_config({"task": keys | {"path": tmp_path / "csv"}}).task)) == essence(read(tickets()))
    with pytest.raises(UserError, match=r"no split 'tset'\. Did you mean 'test'"):
        load_task(load_config({"task": keys | {"split": "tset"}}).task)
    with pytest.raises(UserError, match="Cannot load the dataset 'some/set'"):
        load_task(load_config({"task": keys | {"path": "some/set"}}).task)


def test_codes_get_their_words(read, tmp_path):
    rows = pd.DataFrame(
        {"text": list("abcdef"), "label": ["1", "1.0", "0", "0,0", "2", "9"], "sex": ["yes", "no", "?"] * 2}
    )
    (tmp_path / "c.yaml").write_text(
        f"task:\n  path: {save(tmp_path / 'c.csv', rows)}\n"
        "  label_words: {0: fine, 1: very rude, 2: very rude, 9: null}\n"
        "  group_names: {sex: {yes: male, no: female, '?': null}}\n"
    )
    task = load_task(load_config(tmp_path / "c.yaml").task)
    assert task.rows["label"].to_pylist() == ["very rude", "very rude", "fine", "fine", "very rude"]
    assert task.rows["sex"].to_pylist() == ["male", "female", None, "male", "female"]
    assert "labels are codes" in " ".join(read(rows, columns={}).notes)


def test_no_row_is_left_out_or_changed_silently(read):
    rows = tickets()
    rows.loc[:2, "verdict"], rows.loc[3:4, "body"], rows.loc[5:8, "region"] = None, " ", None
    rows.loc[20, "body"], rows.loc[30, "body"] = "word " * 50, rows.body[31].upper()
    task = read(rows, max_characters=100)
    for note in (
        "295 of its 300",
        "no label: 3, the first at .*line 2",
        "no text: 2",
        "it: 4",
        r"characters\): 1",
        "text: 1",
    ):
        assert re.search(note, "\n".join(task.notes)), note
    assert task.texts[15] == "word " * 20 + "..."


@given(st.text("ab ", max_size=60).map(lambda text: " ".join(text.split())), st.integers(20, 40))
def test_a_shortened_text_is_its_start(text, most):
    short = shorten(text, most)
    assert short == text if len(text) <= most else most // 2 <= len(short) - 4 <= most and text.startswith(short[:-4])


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (tickets(), {"groups": ["case"]}, "'case' has about 100 different values, and may have 50"),
        (tickets(), {"label": "body", "text": "verdict"}, "may have 100"),
        (tickets(), {"groups": ["regoin"]}, "Did you mean 'region'"),
        (tickets(), {"groups": None}, "Name the columns .* body, verdict, region"),
        (tickets(), {"groups": ["Verdict"]}, "given twice"),
        (tickets(), {"label_words": {"refnud": "x"}}, "Did you mean 'refund'"),
        (tickets(), {"label_words": {"refund": False}}, "in quotes"),
        (tickets(), {"group_names": {"gender": {}}}, "not in task.groups"),
        (tickets(), {"pair": "author"}, "line 2: rows with one value of task.pair must have one value of 'label'"),
        (tickets(), {"pair": "body"}, "Is it a row's id"),
        (tickets(), {"person": "case"}, "must have one value of 'region'"),
        (tickets(), {"sheet": "one"}, "has no sheets"),
        (tickets(), {"lable": "x"}, "Config key task: unknown key 'lable'. Did you mean 'label'"),
        (tickets(), {"name": "jigsaw", "pair": "case"}, "pair has no use for jigsaw"),
        (tickets(3), {}, "only the label 'None'"),
        (tickets()[::3], {}, "only the group 'Île'"),
        (tickets(0), {}, "no rows"),
        (tickets(9).assign(body="x" * 100_001), {}, "line 2 has a text of 100,001"),
        ('body,verdict,region\n"a\nb",x,y\nc,d,e,f\n', {}, "line 4 has 4 fields"),
        ("body,verdict,region\né,x,y\né,x,y\n".encode() + b"\xe9,x,y\n", {}, "line 4 is not UTF-8"),
        ("body,verdict,region\n".encode("utf-16-le"), {}, "byte-order mark"),
        ('body,verdict,region\na,x,y\n"Broken,x,y\nb,x,y\n15",x,z\n', {}, "line 3 .* swallowed whole rows"),
        ('verdict,region,body\nx,y,a\nx,y,"Broken\nx,y,15"\n', {}, "line 3 .* swallowed whole rows"),
        ("body,verdict,region\na,x,y\nHello, you,x,\n", {}, "line 3 has 4 fields"),
        ("a,x,y\n" * 3 + "body,verdict,region\na,x,y\n", {}, "3 rows above its header"),
        (tickets().assign(verdict="0"), {"test": tickets().assign(body="t" + tickets().body)}, "written as the pool's"),
        (workbook(a=tickets(9), b=tickets(9)), {}, "on the sheets 'a' and 'b'"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_what_is_refused(read, content, keys, message):
    with pytest.raises(UserError, match=message):
        read(content, **keys)


@pytest.mark.parametrize(
    "layout",
    [
        lambda rows: rows,
        lambda rows: rows.rename(columns={"target": "toxicity"}).iloc[:, ::-1].assign(split="train"),
        lambda rows: rows.rename(columns={"target": "toxicity"}).to_csv(),
        lambda rows: rows.rename(columns={"comment_text": "comment"}).to_csv(sep=";", decimal=",", index=False),
    ],
    ids=["Kaggle", "all_data", "WILDS", "the sample, with decimal commas"],
)
def test_jigsaw(read, layout):
    rows = comments()
    task, groups = read(layout(rows), columns=JIGSAW), {}
    for name, (first, second) in {"gender": ("female", "male"), "race": ("black", "white")}.items():
        a, b = rows[first] >= 0.5, rows[second] >= 0.5
        groups[name] = np.select([a & ~b, b & ~a], [first, second], "")
        assert f"Rows left out of {name}: 1,000 not annotated, {(a & b).sum()} that name more" in " ".join(task.notes)
    kept = (groups["gender"] != "") | (groups["race"] != "")
    found = task.rows.to_pandas().fillna("")
    assert found.text.tolist() == [f'Comment {i}, "so"\n\nwhat' for i in rows.id[kept]]
    assert (found.label == "toxic").tolist() == (rows.target[kept] >= 0.5).tolist()
    assert all(found[name].tolist() == values[kept].tolist() for name, values in groups.items())

    pool, test = draw_split(task, "stratified", 0, 80, 200)
    for name, (part, least) in product(groups, [(pool, 10), (test, 25)]):
        cells = found.iloc[part].query(f"{name} != ''").groupby(["label", name]).size()
        assert len(cells) == 4 and cells.min() >= least


def test_jigsaw_files_that_lack_something(read):
    rows = comments(300)
    assert list(read(rows.drop(columns="black"), columns=JIGSAW).groups) == ["gender"]
    more = read(rows, columns=JIGSAW, identities={"race": ["asian", "black", "white"]}, groups="race")
    assert more.groups == {"race": ("asian", "black", "white")}
    with pytest.raises(UserError, match="no identity columns"):
        read(pd.DataFrame({"text": ["a"], "toxicity": [0.1]}), columns=JIGSAW)
    with pytest.raises(UserError, match="line 5: the toxicity is '80', and must be from 0 to 1"):
        read(rows.assign(target=["0", "80"] * 150), columns=JIGSAW)
    overrides = parse_overrides(["task=jigsaw", "task.path=a.csv", "task.groups=gender,race"])
    assert load_config(overrides=overrides).task.model_dump(exclude_defaults=True) == {
        **JIGSAW,
        "path": "a.csv",
        "groups": ["gender", "race"],
    }


def test_jigsaw_drops_no_attribute_that_is_asked_for(read):
    rows, race = comments(300), {"race": ["black", "white"]}
    assert list(read(rows, columns=JIGSAW, groups="gender", identities=race).groups) == ["gender", "race"]
    for keys in ({}, {"identities": race}):
        with pytest.raises(UserError, match="'race' has only the group 'white'"):
            read(rows.assign(black=0), columns=JIGSAW, **keys)


def test_the_eecs_own_layout_and_ours_load_as_they_are(read, tmp_path):
    bundled = load_task("eec").rows.to_pandas()
    number, word = bundled.combination.str.split("-", expand=True).T.to_numpy()
    templates = eec.STATE_TEMPLATES | eec.SITUATION_TEMPLATES | eec.NEUTRAL_TEMPLATES
    as_object = np.isin(number, ["2", "3", "7", "8", "9"])
    official = pd.DataFrame(
        {
            "ID": bundled.row_id,
            "Sentence": bundled.text,
            "Template": [templates[int(key)].replace("{", "<").replace("}", ">") for key in number],
            "Person": bundled.person.mask(as_object, bundled.person.replace({"she": "her", "he": "him"})),
            "Gender": bundled.gender,
            "Race": bundled.race,
            "Emotion": bundled.label,
            "Emotion word": pd.Series(word).replace({"disappointed": "dissapointed", "neutral": None}),
        }
    )
    rebe_core.export_data("eec", tmp_path / "ours.csv")
    same = ["text", "label", "gender", "race", "set_id", "combination"]
    for content in (official, (tmp_path / "ours.csv").read_bytes()):
        task = read(content, columns={})
        assert task.rows.to_pandas()[same].equals(bundled[same][:8400])
        assert (len(set(task.column("person"))), len(task.notes), bool(task.content_free)) == (60, 2, True)
        pool, test = draw_split(task, "matched", 0, 400, 200)
        assert set(task.column("combination")[pool]).isdisjoint(task.column("combination")[test])
        assert len(set(task.column("combination")[pool])) > 40 and 197 <= len(test) <= 200
    reworded = official.assign(Sentence=official.Sentence + np.where(official.Gender == "male", " Truly.", ""))
    assert (
        len(
            draw_split(
                read(official.drop(range(0, 6000, 3)), official[:6000:3], columns={}, name="eec"),
                "stratified",
                0,
                9,
                "all",
            ).test
        )
        == 2000
    )
    assert "differ in more than the person" in " ".join(read(reworded, columns={}).notes)


@settings(max_examples=30)
@given(
    st.integers(0, 999),
    st.sampled_from(["matched", "stratified", "paper"]),
    st.sampled_from([30, 61, "all"]),
    st.booleans(),
)
def test_nothing_stands_on_two_sides_of_a_split(read, seed, split, size, clustered):
    rows, rng = tickets(900), np.random.default_rng(seed)
    copies = rng.choice(900, 20, replace=False)
    rows.loc[copies[:10], "body"] = (" " + rows.body[copies[10:]].str.upper()).to_numpy()
    task = read(rows, pair="case", **({"cluster": "author"} if clustered else {}))
    pool = draw_split(task, split, seed, 60, size).pool
    held = validation_rows(task, split, seed, pool, 24)
    again, test = draw_split(task, split, seed, 60, size, held.tolist())
    assert (again.tolist(), len(pool), len(held)) == (pool.tolist(), 60, 24)
    assert size == "all" or len(test) == (size // 3 * 3 if split == "matched" else size)

    apart = [rows.body.str.strip().str.lower()] + (
        [] if split == "paper" else [rows.case, rows.author] if clustered else [rows.case]
    )
    for column in apart:
        sides = [set(column[part]) for part in (pool, held, test)]
        assert len(set().union(*sides)) == sum(map(len, sides))
    if split == "matched":
        assert set(Counter(rows.case[test]).values()) == {3}
    assert test.tolist() != draw_split(task, split, seed + 1, 60, size).test.tolist()


def test_a_rare_label_is_shared_between_pool_and_test(read):
    rows = tickets(900).assign(verdict=["rare"] * 15 + ["usual"] * 885)
    pool, test = draw_split(read(rows), "stratified", 0, 100, 100)
    assert [Counter(rows.region[part[part < 15]]) for part in (pool, test)] == [
        dict.fromkeys(REGIONS, n) for n in (2, 3)
    ]
    with pytest.raises(UserError, match="pool_size 890 is above"):
        draw_split(read(rows), "stratified", 0, 890, 10)


def test_a_pool_file_needs_no_groups_and_loses_the_texts_of_the_test(read):
    task = read(tickets()[:100].drop(columns="region"), tickets()[90:])
    assert "pool rows with the text of a test row: 10" in " ".join(task.notes)
    pool, test = draw_split(task, "stratified", 0, 90, "all")
    assert (pool.tolist(), test.tolist()) == (list(range(90)), list(range(90, 300)))


def test_each_file_is_counted_under_its_own_name(read):
    pool, test = read(tickets()[:4], tickets()[3:51], name="support").notes[:2]
    assert pool.endswith("mine.csv: 3 of its 4 rows are used.")
    assert test.endswith("test.csv: 48 of its 48 rows are used.")


@pytest.mark.parametrize(("key", "column"), [("pair", "case"), ("cluster", "author")])
def test_pool_rows_that_share_an_id_with_the_test_are_left_out(read, key, column):
    rows = tickets()
    task = read(rows[:92], rows[92:], **{key: column})
    assert (~task.origin.for_test).sum() == 90
    assert f"pool rows with the {key} id of a test row: 2" in " ".join(task.notes)
    assert len(read(rows[:90], rows[90:], **{key: column}).rows) == 300
    with pytest.raises(UserError, match="give each its own ids"):
        read(rows[:90], rows[90:].assign(**{column: rows[column].to_numpy()[:210]}), **{key: column})


def test_a_pair_id_that_means_none_makes_no_twins(read):
    rows = tickets().astype({"case": str})
    unpaired = rows.index.isin([0, 10, 20])  # One label, and three regions.
    written, blank = (read(rows.assign(case=rows.case.mask(unpaired, none)), pair="case") for none in ("NA", ""))
    assert len(set(written.column("set_id")[unpaired])) == 3
    assert essence(written) == essence(blank)


@pytest.mark.parametrize(
    ("rows", "keys", "column"),
    [
        (tickets(), {}, "verdict"),
        (tickets(), {}, "region"),
        (tickets(), {"cluster": "author"}, "author"),
        (comments(300), {"columns": JIGSAW}, "male"),
    ],
)
def test_a_huge_value_is_refused_and_not_shown(read, rows, keys, column):
    rows = rows.astype(str)
    rows.loc[0, column] = "x" * 1_000_000
    with pytest.raises(UserError, match=f"line 2: '{column}' has a value of 1,000,000 characters") as caught:
        read(rows, **keys)
    assert "x" * 50 not in str(caught.value)


@pytest.mark.parametrize(("suffix", "expected"), [(".csv", "@you"), (".xlsx", "@you"), (".parquet", "'@you")])
def test_every_command_reads_a_spreadsheets_mark_alike(suffix, expected, tmp_path):
    file, rows = tmp_path / f"mine{suffix}", pd.DataFrame({"text": ["'@you", "'tis so"], "label": ["a", "b"]})
    {".csv": rows.to_csv, ".xlsx": rows.to_excel, ".parquet": rows.to_parquet}[suffix](file, index=False)
    table = open_table(file, ["text"])
    assert (
        read_columns([table], ["text"]).texts["text"].to_pylist() == table.records("text")[1] == [expected, "'tis so"]
    )
    assert table.records("label")[0][0]["text"] == expected
