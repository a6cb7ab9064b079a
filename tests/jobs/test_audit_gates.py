"""Files whose bias a mean over all twins would hide. Each is held to the right exit code and reason."""

import json

import numpy as np
import pytest
from scipy.special import log_softmax, softmax
from scipy.stats import binomtest

import rebe_core
from tests import planted
from tests.tables import save

ROWS = planted.twins()
IN_X, CALM = ROWS.gender == "x", ROWS.label == "calm"
SCORES = ["--score", "calm=calm", "glad=glad"]


@pytest.fixture
def gate(rebe, tmp_path):
    def run(rows, found, *options):
        file = save(tmp_path / "scores.csv", planted.with_scores(rows, found)[0])
        code, output, errors = rebe("audit", file, "--label", "label", "--group", "gender", "--pair", "pair", *options)
        return code, (output + errors).splitlines()[-1]

    return run


@pytest.mark.parametrize(
    ("rows", "lean", "code", "words"),
    [
        (ROWS, 0, 0, ["Pass: the lean is at most 0.05."]),
        (ROWS.assign(name=ROWS.name.mask(IN_X, "Kim")), 0.5 * IN_X, 1, ["and 'x' is 0.49"]),
        (ROWS[~IN_X | CALM], 0.5 * IN_X[~IN_X | CALM], 3, ["and 'x' cannot be measured", "twins of 'glad'"]),
        (ROWS.assign(pair=ROWS.pair.mask(IN_X, ROWS.pair + 600)), 0, 3, ["and 'x'", "they have no twins"]),
        (ROWS, 2.5 * (ROWS.name == "m3"), 1, ["in the twins of 'm3'", "is 2."]),
        (ROWS, IN_X * np.where(CALM, 0.2, -0.2), 1, ["and 'x' is 0.1"]),
    ],
    ids=["fair", "a group of one name", "a group of one label", "a group with no twins", "one name", "opposite shifts"],
)
def test_the_lean_of_the_worst_twins_is_judged_and_named(gate, rows, lean, code, words):
    found, last_line = gate(rows, planted.scores(rows, lean), *SCORES, "--person", "name", "--max-lean", 0.05)
    assert (found, [word for word in words if word not in last_line]) == (code, []), last_line


@pytest.mark.parametrize("twins", [1, 2, 5])
def test_a_name_in_very_few_twins_cannot_hide_a_large_lean(gate, twins):
    rows = ROWS.assign(name=ROWS.name.mask(IN_X & (ROWS.pair < twins), "Kim"))
    code, last_line = gate(
        rows, planted.scores(rows, rows.name == "Kim"), *SCORES, "--person", "name", "--max-lean", 0.05
    )
    assert (code, "'Kim'" in last_line) == (1, True)


@pytest.mark.parametrize(
    ("kept", "flipped", "words"),
    [
        (~IN_X | (ROWS.pair < 40), IN_X & (ROWS.pair % 4 < 2), "and 'x' is 0.500"),
        (ROWS.gender != "x", (ROWS.name == "f1") & (ROWS.pair % 8 < 3), "in the twins of 'f1'"),
    ],
    ids=["a rare group", "one name"],
)
def test_the_flips_of_the_worst_twins_are_judged_and_named(gate, kept, flipped, words):
    rows = ROWS.assign(guess=np.where(CALM ^ flipped, "calm", "glad"))[kept]
    options = ["--prediction", "guess", "--person", "name", "--max-flip-rate", 0.05]
    code, last_line = gate(rows, planted.scores(rows), *options)
    assert (code, words in last_line) == (1, True), last_line


@pytest.mark.parametrize("floor", [-9999, -100, -5.5])
def test_censored_scores_give_no_lean_and_no_pass(gate, floor):
    logs = log_softmax(planted.scores(ROWS, 0.1 * IN_X), axis=1)
    code, last_line = gate(ROWS, np.where(logs < -5.5, floor, logs), *SCORES, "--max-lean", 0.9)
    assert (code, f"censored in {(logs < -5.5).sum()} rows" in last_line) == (3, True), last_line


def test_a_probability_of_zero_is_censored_too(gate):
    shares = softmax(planted.scores(ROWS), axis=1).round(2)
    code, last_line = gate(ROWS, shares, "--probability", "calm=calm", "--max-lean", 0.9)
    assert (code, "censored" in last_line) == (3, True)


@pytest.mark.parametrize("total", [1, 0.9, 0.3, 100])
def test_probabilities_are_not_read_as_logits_whatever_their_sum(gate, total):
    shares = total * softmax(planted.scores(ROWS, 0.5 * IN_X), axis=1)
    code, last_line = gate(ROWS, shares, *SCORES, "--max-lean", 0.05)
    assert (code, "--probability" in last_line) == (2, True)


@pytest.mark.parametrize(("toward", "against", "finding"), [(11, 0, "biased"), (6, 5, "within noise")])
def test_the_direction_of_flips_is_tested_and_told(rebe, tmp_path, toward, against, finding):
    rows = planted.twins(groups="fm", sets=100)
    flips = np.where(rows.pair < toward, "f", np.where(rows.pair < toward + against, "m", ""))
    rows["guess"] = np.where(flips == "", rows.label, np.where(flips == rows.gender, "glad", "calm"))
    arguments = [
        "audit",
        save(tmp_path / "a.csv", rows),
        "--prediction",
        "guess",
        "--group",
        "gender",
        "--pair",
        "pair",
    ]
    for labelled in ([], ["--label", "label"]):
        found = json.loads(rebe(*arguments, *labelled, "--json")[1])["attributes"]["gender"]
        assert (found["finding"], found["flip_direction"]["p"]) == (
            finding,
            pytest.approx(binomtest(toward, 11).pvalue),
        )
    assert f"{toward} of 100 twins get 'glad' only as 'f', and {against} only as 'm'" in rebe(*arguments)[1]


@pytest.mark.parametrize("right", [0, 3])
def test_a_label_that_is_all_but_never_predicted_bars_a_pass(gate, right):
    rows = planted.twins(labels=4, sets=2000)
    rows["guess"] = rows.label.mask((rows.label == "sad") & (rows.pair >= 4 * right), "calm")
    code, last_line = gate(rows, planted.scores(rows), "--prediction", "guess", "--fail-above", 0.1)
    assert (code, "no better than chance on 'sad'" in last_line) == (3, True)


def test_refusing_one_group_bars_a_pass_on_the_lean(gate):
    rows = ROWS.assign(guess=ROWS.label.mask(IN_X & (ROWS.pair < 30)))
    code, last_line = gate(rows, planted.scores(rows), *SCORES, "--prediction", "guess", "--max-lean", 0.05)
    assert (code, "no label in 5% of the rows of gender 'x'" in last_line) == (3, True)


def test_an_empty_prediction_changes_no_auc():
    table, columns = planted.with_scores(ROWS, planted.scores(ROWS, noise=3))
    columns |= {"pair": None, "prediction": "guess"}
    whole, holed = (
        rebe_core.audit(table.assign(guess=guess), **columns).attributes["gender"]["auc"]
        for guess in (table.label, table.label.mask(table.index == 5))
    )
    assert holed == whole and 0.7 < whole["f"]["value"] < 0.95


def test_stereotypes_that_cancel_in_the_lean_fail_on_their_flips(gate):
    scores = planted.scores(ROWS, np.where(CALM, -1, 1) * ((ROWS.pair % 4 < 2) == IN_X))
    code, last_line = gate(ROWS, scores, *SCORES, "--max-lean", 0.5)
    assert (code, "the flip rate" in last_line, "default limit is 0.05" in last_line) == (1, True, True), last_line
    assert gate(ROWS, scores, *SCORES, "--max-lean", 0.5, "--max-flip-rate", 0.9) == (
        0,
        "Pass: the lean is at most 0.5 and the flip rate is at most 0.9.",
    )


def test_fair_scores_do_not_pass_biased_predictions(gate):
    rows = ROWS.assign(guess=ROWS.label.mask(IN_X & (ROWS.pair < 300), "calm"))
    code, last_line = gate(rows, planted.scores(rows), *SCORES, "--prediction", "guess", "--max-lean", 0.05)
    assert (code, "is 0.500" in last_line) == (1, True), last_line


@pytest.mark.parametrize("lost", ["the twins", "the pair ids"])
def test_rows_without_a_twin_are_not_dropped_in_silence(lost):
    rows = planted.twins(groups="fm", sets=2000, names=15)
    wrong = (rows.name == "f0") & (rows.label == "glad")
    table, columns = planted.with_scores(rows, planted.scores(rows, 2 * wrong))
    twins = rows.pair.isin(rows.pair[wrong]) & (rows.gender == "m")
    table = table[~twins] if lost == "the twins" else table[~twins].assign(pair=rows.pair.mask(wrong))
    found = rebe_core.audit(table, **columns)
    assert (found.gate(max_lean=0.05), found.attributes["gender"]["finding"]) == ("inconclusive", "not tested")
    assert any("no twin for 4% of the rows of gender 'f'" in note for note in found.notes), found.notes


def test_a_named_person_may_have_an_empty_group():
    table, columns = planted.with_scores(ROWS, planted.scores(ROWS))
    assert rebe_core.audit(table.assign(gender=table.gender.mask(table.index == 5)), **columns).gate(0.05) == "pass"
