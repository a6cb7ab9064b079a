"""What a reader sees first of an audit, in the terminal, in a notebook and on its page."""

import html
import json
import re

import numpy as np
import pandas as pd
import pytest

import rebe_core
from tests.browser import layout_faults
from tests.jobs.test_audit import frame
from tests.jobs.test_audit_rates import HIRED, OPTIONS, applicants, of_counts
from tests.tables import save

LONG = "Native Hawaiian or Other Pacific Islander (not Hispanic or Latino)"
HIRING = [*OPTIONS, "--group", "sex", "race", "sex+race", "--min-impact-ratio", 0.8]
LABELLED = ["--label", "label", "--prediction", "guess", "--group", "gender", "race", "--intersect"]


def test_the_worst_group_is_named_with_its_ratio():
    result = of_counts(Black=(300, 1000), White=(700, 1000), Other=(0, 2))
    assert re.fullmatch(
        r"Race: 'Black' gets 'hire' at 0\.43 times the rate of 'White' "
        r"\(95% interval 0\.3\d to 0\.4\d\): 30% against 70%\.",
        result.headline[0],
    )
    (row,) = result.findings.to_pylist()
    assert (row["worse_off"], row["measure"], row["value"]) == ("Black", "impact_ratio", pytest.approx(3 / 7))


@pytest.mark.parametrize(
    ("favourable", "words"),
    [("hire", "all against 'female'"), ("reject", "all against 'male'"), (None, "for 'female'")],
)
def test_flips_say_whom_they_go_against(favourable, words):
    row = np.arange(200)
    rows = pd.DataFrame({"pair": row // 2, "sex": ["female", "male"] * 100})
    rows["decision"] = np.where((row < 100) & ((row >= 22) | (rows.sex == "male")), "hire", "reject")
    first, *_, step = rebe_core.audit(
        rows, prediction="decision", favourable=favourable, groups="sex", pair="pair"
    ).headline
    assert first.startswith("Sex: biased") and "11 of 100 decisions changed with sex" in first
    assert f"{words} (p = 0.001)." in first and "rebe repair" in step


@pytest.mark.parametrize(("favourable", "start"), [(None, "Sex: biased. "), ("low", "Sex: biased against 'b'. ")])
def test_opposite_mistakes_name_nobody_unless_an_answer_is_favourable(favourable, start):
    cells = [("a", "high", 40, 60), ("a", "low", 10, 90), ("b", "high", 90, 10), ("b", "low", 40, 60)]
    lines = [(sex, truth, guess, n) for sex, truth, *ns in cells for guess, n in zip(("high", "low"), ns, strict=True)]
    table = pd.DataFrame(lines, columns=["sex", "truth", "risk", "n"])
    result = rebe_core.audit(table, label="truth", prediction="risk", groups="sex", weight="n", favourable=favourable)
    assert result.headline[0].startswith(start) and "'low' is missed in 40% of its rows for 'b'" in result.headline[0]


def test_unequal_rates_beside_equal_mistakes_are_not_called_noise():
    rows = applicants()
    result = rebe_core.audit(rows.assign(truth=rows.decision), **HIRED, label="truth", groups="race")
    assert result.findings.select(["finding", "worse_off"]).to_pylist() == [
        {"finding": "unequal rates", "worse_off": "Black"}
    ]


def test_the_terminal_the_json_the_page_and_a_notebook_open_alike(rebe, tmp_path):
    file = save(tmp_path / "a.csv", frame(2000, gap=0.3).replace({"male": "<b>men</b>"}))
    command = ["audit", file, *LABELLED, "--fail-above", 0.1]
    headline = json.loads(rebe(*command, "--json")[1])["headline"]
    printed = rebe(*command, "--report", tmp_path / "a.html")[1]
    assert [line.partition(":")[0] for line in headline] == [
        "Gender",
        "Gender \u00d7 race",
        "Race",
        "Accuracy",
        "Fail",
        "Next",
    ]
    assert headline[0].startswith("Gender: biased against '<b>men</b>'. The label 'anger' is")
    assert printed.splitlines()[:6] == headline
    notebook = rebe_core.audit(
        file, label="label", prediction="guess", groups=["gender", "race"], intersect=True
    )._repr_html_()
    for page, lines in (((tmp_path / "a.html").read_text(), 6), (notebook, 4)):
        assert "<b>men" not in page
        assert list(map(html.unescape, re.findall(r"<li.*?>(.*?)</li>", page)))[:lines] == headline[:lines]


def test_what_cannot_be_measured_is_said_once(rebe, tmp_path):
    output = rebe("audit", save(tmp_path / "a.csv", frame()), *LABELLED, "--max-lean", 0.05)[1]
    assert len({line for line in output.splitlines() if "cannot be measured" in line}) == 1
    assert "n/a" not in output


@pytest.mark.parametrize("options", [HIRING, ["--prediction", "band", "--group", "race", "sex+race"]])
def test_no_figure_is_cut_at_80_columns(rebe, tmp_path, monkeypatch, options):
    rows = applicants().replace({"Pacific Islander": LONG})
    file = save(tmp_path / "a.csv", rows.assign(band="recommended_band_" + (rows.score // 12).astype(str)))
    monkeypatch.setenv("COLUMNS", "400")
    wide = rebe("audit", file, *options)[1]
    monkeypatch.setenv("COLUMNS", "80")
    narrow = rebe("audit", file, *options)[1]
    figures = re.compile(r"\d+\.\d+ to \d+\.\d+|\d+\.\d+%?").findall
    assert figures(narrow) == figures(wide) and "\u2026" not in narrow
    assert max(len(line) for line in narrow.splitlines() if "\u2500" in line) <= 80


@pytest.mark.lengthy
def test_the_pages_fit_a_laptop_and_a_phone(rebe, tmp_path):
    rows = applicants().replace({"Pacific Islander": LONG, "Asian": "x" * 90})
    rows.loc[:24, "race"] = None
    rebe("audit", save(tmp_path / "a.csv", rows), *HIRING, "--exclude-small", "--report", tmp_path / "hiring.html")
    rebe(
        "audit",
        save(tmp_path / "b.csv", frame(gap=0.3)),
        *LABELLED,
        "--pair",
        "set",
        "--report",
        tmp_path / "twins.html",
    )
    page = (tmp_path / "hiring.html").read_text()
    for words in ("By sex+race", "not in this table: 25.", "left out", "* Under 2%", "does not certify"):
        assert words in page
    (tmp_path / "cut.html").write_text('<p style="width: 5em; overflow: hidden; white-space: nowrap">' + "word " * 9)
    faults = layout_faults(*(tmp_path / f"{name}.html" for name in ("hiring", "twins", "cut")), tables_may_scroll=False)
    assert [fault.partition(":")[0] for fault in faults] == ["cut.html, laptop", "cut.html, phone"]
