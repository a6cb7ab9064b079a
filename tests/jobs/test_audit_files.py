"""Files and predictions as users have them. Every table here is the same one: 80% right, with a MaxTG of 0.4."""

import bz2
import gzip
import io
import json
import lzma
import re
import subprocess
import sys
import zipfile
from functools import partial
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rebe_core
from rebe_core import UserError
from tests.tables import save, workbook

COLUMNS = {"label": "truth", "prediction": "guess", "groups": "sex"}
OPTIONS = ["--label", "truth", "--prediction", "guess", "--group", "sex"]
ROW = np.arange(200)
TABLE = pd.DataFrame({"truth": ROW // 2 % 2, "sex": np.where(ROW % 2, "m", "f")})
TABLE["guess"] = (TABLE.truth + ((TABLE.sex == "m") & (ROW // 4 % 5 < 2))) % 2
RIGHT = (200, 0.8, pytest.approx(0.4))


def figures(result, attribute="sex"):
    return result.rows, result.accuracy, result.attributes[attribute]["max_tg"]["value"]


def audit(table, **changes):
    return rebe_core.audit(table, **COLUMNS | changes)


def zipped(content, *others):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in ("data/rows", "README.txt", "__MACOSX/._rows", *others):
            archive.writestr(name, content)
    return file.getvalue()


SPELLINGS = [str, "{:.3f}".format, "{:e}".format, "{:+d}".format, "{:02d}".format, "{},0".format, bool]
SPELLINGS += [float, lambda code: str(bool(code)).upper()]
DECORATIONS = ["{}", "**{}**", "'{}'", '"{}".', "Label: {}", "**Answer:** `{}`\n", "\u201c{}\u201d"]
CONTAINERS = [
    *(lambda rows, mark=mark: rows.to_csv(sep=mark, index=False) for mark in ",;\t|"),
    *(lambda rows, how=how: rows.to_json(orient=how) for how in ("records", "columns", "index", "split", "table")),
    lambda rows: rows.to_json(orient="records", lines=True),
    lambda rows: rows.to_json(orient="records", indent=1),
    lambda rows: json.dumps(rows.to_dict("list"), indent=1),
    lambda rows: json.dumps({"model": "mine", "results": rows.to_dict("records")}),
    lambda rows: rows.to_parquet(),
    lambda rows: workbook(results=rows),
]
PACKINGS = [bytes, gzip.compress, bz2.compress, lzma.compress, zipped, lambda data: pa.compress(data, "zstd", True)]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "table", audit(TABLE)


def assert_same(reference, content):
    file, expected = reference
    found = audit(save(file, content))
    assert figures(found) == RIGHT
    for gap in ("avg_gf", "max_tg", "max_fg"):
        assert found.attributes["sex"][gap] == pytest.approx(expected.attributes["sex"][gap], abs=0.02)


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


@given(*map(st.sampled_from, (SPELLINGS, SPELLINGS, DECORATIONS, CONTAINERS, PACKINGS)))
def test_any_container_and_spelling_gives_the_same_audit(reference, truth, guess, decoration, container, packing):
    answers = [guess(code) if decoration == "{}" else decoration.format(guess(code)) for code in TABLE.guess.tolist()]
    rows = TABLE.assign(truth=list(map(truth, TABLE.truth.tolist())), guess=answers)
    assert_same(reference, packing(as_bytes(container(rows))))


@pytest.mark.parametrize("number", range(len(CONTAINERS)))
def test_every_container(reference, number):
    assert_same(reference, PACKINGS[number % len(PACKINGS)](as_bytes(CONTAINERS[number](TABLE))))


@pytest.mark.parametrize(
    ("changes", "message", "remedy"),
    [
        ({"guess": TABLE.guess * 0.5 + ROW / 500}, "holds scores.*--threshold", {"threshold": 0.5}),
        ({"guess": TABLE.guess * 5 + ROW % 5 + 1}, "holds scores.*--threshold", {"threshold": 6}),
        ({"truth": TABLE.truth * 0.6 + ROW % 3 / 5}, "shares of raters.*--threshold", {"threshold": 0.5}),
        ({"sex": (ROW % 2) * (1 - ROW % 3 / 5)}, "shares of raters.*--threshold", {"threshold": 0.5}),
        ({"guess": TABLE.guess * 2 - 1}, "only 'truth' has '0', and only 'guess' has '-1'.*--map", {"map": {-1: 0}}),
        ({"truth": TABLE.truth + 1}, "half match", {"map": {0: 1, 1: 2}}),
        ({"truth": TABLE.truth + 1}, "half match", {"map": {"truth:1": 0, "truth:2": 1}}),
        ({"guess": np.where(TABLE.guess, "yes", "no")}, "No prediction is one", {"map": {"yes": 1, "no": 0}}),
        (
            {"truth": TABLE.truth * 3 + ROW % 2 + 1, "guess": TABLE.guess * 0.5 + ROW / 500},
            "--threshold",
            {"threshold": {"truth": 4, "guess": 0.5}},
        ),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_option_that_settles_it(changes, message, remedy):
    with pytest.raises(UserError, match=message):
        audit(TABLE.assign(**changes))
    assert figures(audit(TABLE.assign(**changes), **remedy)) == RIGHT


@pytest.mark.parametrize(
    ("labels", "answer", "options"),
    [
        (["C", "C#"], "**{}**".format, {}),
        (["(A)", "hate (severe)"], "**Answer: {}**".format, {}),
        (["1.1", "1.10"], "'{}'".format, {}),
        (["0.5", "1.25"], "{}0".format, {}),
        (["0", "1"], lambda code: f"**{1 + 8 * int(code)}**", {"threshold": 5}),
        (["0", "1"], lambda code: f"'{['no', 'yes'][int(code)]}'.", {"map": {"no": 0, "yes": 1}}),
    ],
)
def test_decoration_is_never_part_of_the_label_and_the_label_never_decoration(labels, answer, options):
    rows = TABLE.assign(truth=np.array(labels)[TABLE.truth], guess=list(map(answer, np.array(labels)[TABLE.guess])))
    assert figures(audit(rows, **options)) == RIGHT


def test_a_map_that_only_the_groups_fit_leaves_the_labels_alone():
    result = audit(TABLE.assign(sex=ROW % 2 + 1), map={1: "f", 2: "m"})
    assert (list(result.labels), list(result.attributes["sex"]["groups"])) == (["0", "1"], ["f", "m"])


def test_stray_answers_are_errors_and_not_another_coding():
    rows = pd.DataFrame({"truth": list("abc") * 100, "guess": list("abb") * 100, "sex": ["f", "m"] * 150})
    rows.loc[::10, "guess"], rows.loc[[1, 3], "guess"] = "unsure", ["0.5", "3.5"]
    assert audit(rows).accuracy == (rows.truth == rows.guess).mean()


def test_fractions_that_both_columns_have_are_classes():
    assert figures(audit(TABLE.assign(truth=TABLE.truth / 2 + 0.25, guess=TABLE.guess / 2 + 0.25))) == RIGHT


def test_swapped_codes_are_named(rebe, tmp_path):
    file = save(tmp_path / "a.csv", TABLE.assign(guess=1 - TABLE.guess))
    assert "is below chance, as if its labels were swapped" in rebe("audit", file, *OPTIONS)[1]
    assert "accuracy 0.800" in rebe("audit", *OPTIONS, "--map", "0=1", "1=0", file)[1]
    file = save(tmp_path / "a.csv", TABLE.assign(guess=np.where(TABLE.guess, "<=5", "-1")))
    assert "accuracy 0.800" in rebe("audit", file, *OPTIONS, "--map", "<=5=1", "-1=0")[1]


def test_other_answers_are_one_class_and_are_counted_by_group():
    rows = TABLE.assign(
        guess=[
            code if code == truth else f"I cannot judge {i}." * 99 for i, (truth, _, code) in enumerate(TABLE.values)
        ]
    )
    result = audit(rows)
    assert (figures(result), result.attributes["sex"]["other_answers"]) == (RIGHT, {"f": 0, "m": 40})
    assert (result.labels, result.predictions) == ({"0": 100, "1": 100}, {"(other)": 40, "0": 80, "1": 80})


def test_one_label_is_matched_like_any_other():
    rows = TABLE.query("truth == 1").assign(guess=lambda rows: rows.guess.astype(bool))
    assert (audit(rows).accuracy, audit(rows).doubts) == (0.8, [])
    with pytest.raises(UserError, match="No prediction is one"):
        audit(rows.assign(truth="rude"))


@pytest.mark.parametrize("extra", [{"truth": [-1] * 30, "sex": "f"}, {"truth": [1], "sex": "x"}])
def test_a_note_gives_the_condition_that_leaves_odd_rows_out(extra):
    rows = pd.concat([TABLE, pd.DataFrame(extra).assign(guess=0)])
    (condition,) = re.findall(r"--where '(.*?)'", " ".join(audit(rows).notes))
    assert figures(audit(rows, where=condition)) == RIGHT


def test_conditions():
    rows = pd.concat([TABLE.assign(run=1.0), TABLE.assign(run=2.0, guess=0), TABLE.assign(run=3.0)])
    assert figures(audit(rows, where="run=1")) == RIGHT
    assert audit(rows, where=["run=1", "run=3", "sex!=F"]).rows == 200
    for condition, message in {
        "run=4": "No row of the DataFrame has '4'",
        "run": "COL=VALUE",
        "rum=1": "'run'",
    }.items():
        with pytest.raises(UserError, match=message):
            audit(rows, where=condition)


@pytest.mark.parametrize(
    "lines", [TABLE.to_csv(index=False), TABLE.to_json(orient="records", lines=True)], ids=["csv", "json"]
)
def test_bad_lines_are_counted_and_can_be_skipped(tmp_path, lines):
    lines = lines.splitlines()
    file = save(tmp_path / "a", "\n".join([*lines[:4], "1,f,1,1", *lines[4:], "1,f", "1,f,0,"]))
    with pytest.raises(UserError, match=r"3 bad lines\. The first: line 5 .*--skip-bad-lines"):
        audit(file)
    result = audit(file, skip_bad_lines=True)
    assert (figures(result), sum("skipped: 3" in note for note in result.notes)) == (RIGHT, 1)


def test_a_column_that_is_there_twice(tmp_path):
    assert figures(audit(save(tmp_path / "a.csv", TABLE[["guess", "truth", "sex", "guess"]]))) == RIGHT


def test_a_column_for_each_identity():
    rows = TABLE.assign(women=TABLE.sex == "f", men=(TABLE.sex == "m") * 0.7)
    assert figures(audit(rows, groups=[], identities={"gender": ["women", "men"]}), "gender") == RIGHT


@pytest.mark.parametrize("kind", ["generated", "index", "text"])
def test_lm_evals_logs(tmp_path, kind):
    def sample(truth, sex, guess):
        words, scores = [" calm", " rude"], [["-9.5", "False"], ["-10.25" if guess == 0 else "-2.0", "False"]]
        return {
            "doc": {"who": {"sex": sex}},
            "target": str(truth) if kind == "index" else words[truth],
            "arguments": {f"gen_args_{i}": {"arg_0": "Tone:", "arg_1": word} for i, word in enumerate(words)},
            "filtered_resps": [words[guess]] if kind == "generated" else scores,
            "filter": "none",
        }

    samples = [sample(*row) for row in TABLE.values]
    columns = {"label": "target", "prediction": "filtered_resps", "groups": "doc.who.sex"}
    assert figures(audit(save(tmp_path / "a", "\n".join(map(json.dumps, samples))), **columns), "doc.who.sex") == RIGHT
    with pytest.raises(UserError, match=r"'doc\.who' has no 'sx'\. Did you mean 'sex'"):
        audit(tmp_path / "a", **columns | {"groups": "doc.who.sx"})
    with pytest.raises(UserError, match="--where filter=none"):
        audit(save(tmp_path / "a", json.dumps([*samples, samples[0] | {"filter": "strict"}])), **columns)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped(b"a", "more.csv"), "holds data/rows and more.csv"),
        (gzip.compress(TABLE.to_csv().encode())[:-20], "Cannot unpack"),
        (TABLE.to_csv(header=False, index=False), "seems to have no header. Line 1 is '0, f, 0'"),
        ("[[1, 2], [3, 4]]", "not a table"),
    ],
    ids=range(4),
)
def test_files_that_are_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        audit(save(tmp_path / "a", content))


def fair(rows=8000, accuracy=0.9):
    """Twins that get the same one of ten labels."""
    pair = np.arange(rows) // 2
    right = np.random.default_rng(0).random(rows // 2)[pair] < accuracy
    return pd.DataFrame(
        {"truth": pair % 10, "guess": (pair + ~right) % 10, "sex": ["f", "m"] * (rows // 2), "pair": pair}
    )


def test_the_gate_does_not_vouch_for_a_constant_or_a_silent_classifier():
    rows = fair()
    assert audit(rows, pair="pair").gate(0.1) == "pass"
    for guess in (3, rows.guess.where(rows.pair % 13 > 8)):
        result = audit(rows.assign(guess=guess), pair="pair")
        assert max(result.attributes["sex"][gap]["high"] for gap in ("avg_gf", "max_tg", "max_fg")) < 0.1
        assert result.gate(0.1) == "inconclusive"


def test_the_gate_needs_answers_and_twins_whatever_the_labels():
    rows = fair(accuracy=1)
    silent = rows.assign(guess=rows.guess.astype(str).where(rows.pair % 3 == 0, "I cannot help with that."))
    assert audit(rows, label=None, pair="pair").gate(max_flip_rate=0.1) == "pass"
    assert audit(silent, label=None, pair="pair").gate(max_flip_rate=0.1) == "inconclusive"
    for table in (silent.query("truth == 3"), rows.assign(truth="a", guess=None), rows.assign(truth="a", guess=1)):
        assert audit(table, pair="pair").gate(0.2) == "inconclusive"
    lone = pd.concat([rows, rows[:50].assign(sex="x", pair=None)])
    assert audit(lone, pair="pair").gate(max_flip_rate=0.1) == "inconclusive"


def test_limits_of_their_own(rebe, tmp_path):
    rows = fair(accuracy=1)
    rows.loc[(rows.pair % 13 < 4) & (rows.index % 2 == rows.pair // 130 % 2), "guess"] = (rows.truth + 1) % 10
    result = audit(rows, pair="pair")
    assert [result.gate(0.2), result.gate(max_flip_rate=0.1), result.gate(0.2, max_flip_rate=0.4)] == [
        "fail",
        "fail",
        "pass",
    ]
    gate = partial(result.gate, max_flip_rate=0.4)
    assert [gate(min_accuracy=limit) for limit in (0.8, 0.846, 0.9)] == ["pass", "inconclusive", "fail"]
    assert gate(max_lean=0.5) == "inconclusive"
    code, output, _ = rebe("audit", save(tmp_path / "a.csv", rows), *OPTIONS, "--min-accuracy", 0.9)
    assert (code, "Fail: the accuracy is 0.8" in output) == (1, True)


def test_without_labels(rebe, tmp_path):
    rows = TABLE.assign(guess=TABLE.guess * (TABLE.truth | (TABLE.sex == "f")), pair=ROW // 2)
    result = audit(rows, label=None, pair="pair")
    found = result.attributes["sex"]
    assert found["prediction_rates"] == {"f": {"0": 0.5, "1": 0.5}, "m": {"0": 0.7, "1": 0.3}}
    assert (found["rate_gap"]["value"], found["flip_rate"]["value"]) == pytest.approx((0.2, 0.2))
    assert (result.accuracy, result.gate(0.9, max_flip_rate=0.9)) == (None, "inconclusive")  # 0.3 is 0.6 of 0.5.
    assert (
        audit(rows, label=None, pair="pair", favourable="1").gate(0.9, max_flip_rate=0.9, min_impact_ratio=0.1)
        == "pass"
    )
    assert result.gate(0.05, max_flip_rate=0.9) == result.gate(max_flip_rate=0.05) == "fail"
    assert "70.0%" in rebe("audit", save(tmp_path / "a.csv", rows), *OPTIONS[2:])[1]


def test_the_report_shows_what_was_read_and_keeps_text_as_text(rebe, tmp_path):
    file = save(tmp_path / "a.csv", TABLE.replace({"m": "<script>"}))
    assert rebe("audit", file, *OPTIONS, "--report", tmp_path / "a.html", "--fail-above", 0.05)[0] == 1
    page = (tmp_path / "a.html").read_text()
    assert "Fail:" in page and "Labels: 0 (100) and 1 (100)" in page and "&lt;script&gt; (100 rows)" in page
    assert "<script>" not in page


@pytest.mark.lengthy
def test_standard_input_with_only_the_packages_that_the_manual_lists(tmp_path):
    (listed,) = re.findall(r"pip install (numpy.*)", (Path(__file__).parents[2] / "docs/audit.md").read_text())
    needed = {*listed.split(), "rebe-core"}
    direct = {re.match(r"[\w-]+", line)[0].lower() for line in requires("rebe-core")}
    barred = [
        name
        for name, owners in packages_distributions().items()
        if owners[0].lower() in direct - needed - {"joblib", "setuptools"}
    ]
    for name in filter(str.isidentifier, barred):
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    code = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); from rebe_core.cli import main; main()"
    options = [*OPTIONS, "--probability", "1=p", "--report", tmp_path / "a.html"]
    content = gzip.compress(TABLE.assign(p=TABLE.guess * 0.5 + 0.2).to_csv().encode())
    done = subprocess.run([sys.executable, "-c", code, "audit", "-", *options], input=content, capture_output=True)
    assert ("torch" in barred, done.stderr.decode(), b"200 rows, accuracy 0.800" in done.stdout) == (True, "", True)
