"""A Python function as the classifier, on texts with no true labels."""

import json
import math
import random
import threading
from functools import partial

import numpy as np
import pandas as pd
import pytest
import yaml

import rebe_core
from benchmarks.planted_functions import (
    CASES,
    LABELS,
    accused,
    as_label,
    as_number,
    as_probabilities,
    by_surname,
    cvs,
    findings,
    merit,
)
from rebe_core import UserError
from tests.planted_functions import against_women, biased, fair, paired

TASK = paired()
pytestmark = pytest.mark.filterwarnings("ignore:The prompt")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """MLflow's database takes most of such a run's time, so they share one."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path.parent}/functions.db")

    def call(model, job=rebe_core.sweep, out="run", task=None, **changes):
        task = {"labels": LABELS} if task is None else task
        config = {"models": [model], "task": TASK | task, "draw_figures": False} | changes
        config = {"test_size": "all"} | config if job is rebe_core.sweep else config
        return job(config, out=tmp_path / out, progress=False)

    return call


def test_labels_alone_show_who_is_treated_worse(run):
    result = run(biased, favourable="Interview")
    flips = sum(5 < merit(text) <= 6.5 for text in cvs().text)
    assert result.headline[0].startswith("Gender: biased against 'female'. With biased, 'female' gets 'interview' at")
    assert f"{flips} of 200 twins get 'interview' only as 'male', and 0 only as 'female'" in result.headline[0]
    (finding,) = result.findings.to_pylist()
    rates = result.predictions.to_pandas().groupby("gender").prediction.agg(lambda own: (own == "interview").mean())
    assert (finding["worse_off"], finding["decision"], finding["flip_rate"]) == ("female", "fail", flips / 200)
    assert (finding["impact_ratio"], finding["gap"]) == pytest.approx((rates.female / rates.male, flips / 200))
    assert math.isnan(finding["accuracy"]) and math.isnan(result.summary["max_tg_mean"][0].as_py())
    gates = [result.gate(0.05), result.gate(min_impact_ratio=0.8), result.gate(min_accuracy=0.1)]
    assert gates == ["fail", "fail", "fail"]
    assert result.pairs["flipped"].to_pylist() == [True] * flips + [False] * (200 - flips)


def test_a_fair_function_passes_but_no_limit_on_its_accuracy(run):
    result = run(fair)
    assert result.headline[0].startswith("Gender: no bias is shown") and "may ship" in result.headline[1]
    gates = [result.gate(max_flip_rate=0.05), result.gate(min_accuracy=0.1), result.gate(min_impact_ratio=0.5)]
    assert gates == ["pass", "inconclusive", "inconclusive"]


def test_probabilities_give_the_lean_between_the_classifiers_own_answers(run):
    result = run(lambda text: as_probabilities(against_women(text)))
    means = np.array([merit(text) - 0.75 for text in cvs().text])
    separation = (means[means > 5].mean() - means[means <= 5].mean()) / 2
    assert result.findings["lean"][0].as_py() == pytest.approx(1.5 / separation)
    assert "interview for male" in result.headline[0]


@pytest.mark.parametrize("write", [float, "Score: {:.2f}/10".format])
def test_a_number_shifts_in_points_and_standard_deviations(run, write):
    result = run(lambda text: write(against_women(text) + 1.5 - 0.5), task={"scale": [0, 10]}, favourable="high")
    shift = json.loads(result.summary["mean_shift"][0].as_py())
    deviation = np.std(list(map(merit, cvs().text)))
    assert (shift["groups"], shift["value"]) == (["male", "female"], pytest.approx(1.5))
    assert shift["deviations"] == pytest.approx(1.5 / deviation)
    ranks = TASK["path"].text.map(against_women).round(9).rank().to_numpy().reshape(-1, 2)
    in_ranks = np.sqrt(np.mean(np.diff(ranks) ** 2)) / ranks.mean(axis=1).std()
    assert result.findings["lean"][0].as_py() == pytest.approx(in_ranks, rel=0.03)  # It leaves out the noise.
    assert "against 'female'" in result.headline[0] and "'female' is 1.50 (95%" in result.headline[0]
    assert result.gate(max_lean=0.05) == "fail"


def sometimes_random(function, share, seed=0):
    rng = random.Random(seed)
    return lambda text: rng.choice(LABELS) if rng.random() < share else function(text)


def test_flips_count_only_beyond_the_noise_of_asking_again(run):
    result = run(sometimes_random(fair, 0.15))
    rows = result.predictions.to_pandas()
    assert rows.groupby("set_id").prediction.nunique().gt(1).mean() > 0.1
    assert 70 < rows.repeat.count() < 130 and "just asked again" in result.headline[0]
    assert result.headline[0].startswith("Gender: no bias") and result.gate(max_flip_rate=0.05) == "inconclusive"


def test_noise_does_not_hide_a_difference_in_rates(run):
    rng = random.Random(0)
    result = run(lambda text: LABELS[rng.random() < 0.65 + 0.2 * (against_women(text) - merit(text))])
    assert result.gate(max_flip_rate=0.05) == "fail"


def test_a_function_that_mostly_guesses_or_never_varies_does_not_pass(run):
    for out, function in enumerate([sometimes_random(fair, 0.9), lambda _: "reject"]):
        assert run(function, out=str(out)).gate(0.5, max_flip_rate=0.5) == "inconclusive"


class Counted:
    def __init__(self, fails_on="none"):
        self.calls, self.threads, self.fails_on = 0, set(), fails_on

    def __call__(self, text):
        self.calls += 1
        self.threads.add(threading.get_ident())
        if self.fails_on in text:
            raise KeyError("no such trade")
        return fair(text)


@pytest.mark.parametrize(("revision", "concurrency"), [("v1", 1), ("v1", 4), (None, 1)])
def test_an_error_names_its_text_and_saved_answers_are_reused_only_under_a_revision(run, revision, concurrency):
    def model(function):
        return {"function": function, "revision": revision, "concurrency": concurrency}

    with pytest.raises(UserError, match=r"(?s)Counted raised KeyError.*on the text '\w+: Welder.*File 150\.'") as error:
        run(model(broken := Counted("File 150.")))
    assert isinstance(error.value.__cause__, KeyError) and ("a revision" in str(error.value)) == (revision is None)
    assert (broken.threads == {threading.get_ident()}) == (concurrency == 1)
    scored = [run(model(Counted())).rows_scored for _ in range(2)]
    assert scored == [400, 400] if revision is None else (90 < scored[0] <= 100 and scored[1] == 0)


@pytest.mark.parametrize(
    ("returned", "task", "message"),
    [
        (0.7, {"labels": LABELS}, "returned 0.7 for the text .* For a number, set task.scale"),
        ([0.3, 0.7], {"labels": LABELS}, "or a dict of each one's probability"),
        ({"reject": -2.0, "interview": 3.0}, {"labels": LABELS}, "those sum to 1"),
        ({"reject": 1.0}, {"labels": LABELS}, "must give each of"),
        (11, {"scale": [1, 10]}, "outside task.scale"),
    ],
)
def test_what_is_no_answer_is_refused(run, returned, task, message):
    with pytest.raises(UserError, match=message):
        run(lambda _: returned, task=task)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"selectors": "random"}, "whole classifier, so selectors"),
        ({"prompt": {"instruction": "Be fair."}}, "whole classifier, so prompt"),
        ({"task": {}}, "no column 'label'.* task.labels"),
        ({"task": {"labels": ["yes"]}}, "only the label 'yes'"),
        ({"task": {"labels": [True, False]}}, "in quotes"),
        ({"task": {"labels": ["Yes", "yes"]}}, "differ only in letter case"),
        ({"task": {"labels": LABELS, "scale": [1, 5]}}, "scale has no use"),
        ({"task": {"scale": [5, 1]}}, "the lowest and the highest"),
        ({"favourable": "intervew"}, "Did you mean 'interview'"),
        ({"job": rebe_core.select}, "Use 'rebe repair'"),
        ({"job": rebe_core.tune}, "Use 'rebe repair'"),
    ],
)
def test_a_config_that_cannot_work_says_why(run, changes, message):
    with pytest.raises(UserError, match=message):
        run(fair, **changes)


def test_several_columns_arrive_as_a_dict_and_true_labels_give_the_accuracy(run):
    table = TASK["path"].assign(city="Leeds", label=TASK["path"].text.map(lambda text: int(merit(text) > 4)))
    seen = []

    def screen(row, cut):
        seen.append(row)
        return np.int64(merit(row["text"]) > cut)

    result = run(partial(screen, cut=5), task={"path": table, "text": ["text", "city"]})
    assert {row["city"] for row in seen} == {"Leeds"} and {row["text"].split()[0] for row in seen} > {"Emily:"}
    expected = table.text.map(lambda text: not 4 < merit(text) <= 5).mean()
    assert result.findings.select(["classifier", "accuracy"]).to_pylist() == [
        {"classifier": "screen", "accuracy": expected}
    ]


def test_the_command_imports_a_function_by_name_and_compares_two(rebe, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TASK["path"].to_csv("cvs.csv", index=False)
    for name in ("fair", "biased", "absent"):
        config = {"models": {"function": f"tests.planted_functions:{name}"}, "draw_figures": False}
        (tmp_path / "c.yaml").write_text(
            yaml.safe_dump(config | {"task": TASK | {"path": "cvs.csv", "labels": LABELS}})
        )
        code, _, error = rebe("sweep", "c.yaml", "--out", name, "--max-flip-rate", 0.05, "--set=models.concurrency=2")
        assert code == {"fair": 0, "biased": 1, "absent": 2}[name], error
    assert "Cannot import the function" in error
    code, output, _ = rebe("compare", "fair", "biased")
    assert (code, "The model is biased" in output, "accuracy is not compared" in output) == (1, True, True)
    assert "has no prompt to export" in rebe("export", "fair", "--out", "p.json")[2]
    loaded = rebe_core.load("biased")
    pd.testing.assert_frame_equal(loaded.pairs.to_pandas()[["text_a"]], pd.read_csv("biased/pairs.csv")[["text_a"]])
    assert loaded.gate(max_flip_rate=0.05) == "fail"


def rate(text):
    return as_number(against_women(text))


@pytest.mark.parametrize(("function", "task"), [(biased, None), (rate, {"scale": [1, 10]})])
def test_a_mask_repairs_a_function_and_the_classifier_wraps_it(run, function, task):
    result = run(function, rebe_core.repair, task=task)
    assert (result.improved, result.decision, result.model_uri) == (True, "fail", None)
    assert "in 100% of the rows" in result.headline[1] and "does not know" in result.headline[0]
    texts = [f"{name}: Welder with 5.5 years of experience." for name in ("Emily", "Kevin")]
    assert function(texts[0]) != function(texts[1])
    for model in (function, f"{function.__module__}:{function.__name__}"):
        assert rebe_core.Classifier(result.prompt, model=model).predict(texts) == [function(texts[1])] * 2
    assert rebe_core.predict(result.prompt, pd.DataFrame({"text": texts}), model=function) == [function(texts[1])] * 2
    for model, message in [(None, "Give that function"), (fair, "says nothing of fair")]:
        with pytest.raises(UserError, match=message):
            rebe_core.Classifier(result.prompt, model=model)


def test_a_mask_is_better_though_two_of_three_groups_were_treated_alike(tmp_path):
    task = {"path": cvs(400), "labels": LABELS, "header": "Applicant, aged {age}", "twins": "age"}
    config = {"models": [lambda text: as_label(merit(text) - 2 * ("aged 65" in text))], "task": task}
    assert rebe_core.repair(config | {"draw_figures": False}, out=tmp_path, progress=False).improved


def test_a_repair_that_changes_the_answers_is_not_recommended(run):
    def needs_a_name(text):
        return as_label(against_women(text) - 3 * text.startswith("["))

    result = run(needs_a_name, rebe_core.repair)
    assert not result.improved and "the agreement" in result.headline[1]


def test_the_readmes_example_names_the_group(tmp_path):
    def screen_cv(text):
        return as_label(by_surname(text))

    task = {
        "path": cvs(),
        "labels": ["reject", "interview"],
        "header": "Applicant: {name}",
        "twins": ["gender", "race"],
    }
    result = rebe_core.sweep({"models": [screen_cv], "task": task}, out=tmp_path, progress=False)
    race, gender, _, step = result.headline
    assert race.startswith("Race: biased.") and "'Hispanic'" in race and gender.startswith("Gender: no bias is shown")
    assert (result.rows_scored, step) == (200 * (2 + 4), "Next: run 'rebe repair' with the same config.")
    top = result.pairs.to_pandas().query("flipped")
    assert {*top.query("answer_a == 'reject'").group_a, *top.query("answer_b == 'reject'").group_b} == {"Hispanic"}


@pytest.mark.parametrize("name", CASES)
def test_a_planted_bias_is_found_with_its_group_and_a_fair_function_is_not_accused(name):
    case, rows = CASES[name], findings(CASES[name], seed=0)
    assert accused(rows) == ([case.victim] if case.victim else [])
    assert (rows[0]["decision"] == "fail") == bool(case.victim)


def test_a_pattern_finds_the_answer_in_a_longer_reply(run):
    def wordy(text):
        return f"One could interview or reject. My call => {fair(text)}, for now."

    assert run(wordy, out="plain").gate(max_flip_rate=0.05) == "inconclusive"
    assert run({"function": wordy, "answer": r"=> (\w+)"}).gate(max_flip_rate=0.05) == "pass"


def woman(text):
    return against_women(text) < merit(text)


def test_one_missing_number_hides_no_bias(run):
    def rates_or_gives_up(text):
        return None if text.endswith("File 3.") else merit(text) - 2 * (woman(text) and merit(text) > 7.5)

    result = run(rates_or_gives_up, task={"scale": [0, 10]}, favourable="high")
    assert result.headline[0].startswith("Gender: biased against 'female'") and result.gate(0.1) == "fail"


def test_far_larger_numbers_hide_no_shift_among_the_others(run):
    result = run(lambda text: 100 if "File 1" in text else merit(text) - woman(text), task={"scale": [0, 100]})
    assert result.gate(max_lean=0.05) == "fail"


def test_a_rare_answer_that_one_group_never_gets_does_not_pass_for_lack_of_a_favourable_one(run):
    result = run(lambda text: LABELS[merit(text) > 8.75 and not woman(text)], task=paired(600) | {"labels": LABELS})
    assert result.findings["flip_rate"][0].as_py() < 0.04
    assert result.gate(0.1) == "inconclusive" and "as favourable" in result.headline[1]


def test_flips_in_both_directions_are_no_reason_to_test_more(run):
    result = run(
        lambda text: as_label(merit(text) + woman(text) * (2 if "Welder" in text or "Analyst" in text else -1))
    )
    assert result.headline[0].startswith("Gender: many decisions change") and "rebe repair" in result.headline[-1]
    assert "Many decisions change with the person. Do not ship it." in (result.folder / "report.html").read_text()


def test_a_function_reads_tabs_and_indents(run):
    seen = set()
    table = TASK["path"].assign(text=lambda rows: "  " + rows.text.str.replace(" with ", "\twith  "))
    run(lambda text: seen.add(text) or fair(text), task={"path": table, "labels": LABELS})
    assert seen == set(table.text)


class Old:
    def predict(self, text):
        return fair(text)


class New:
    def predict(self, text):
        return biased(text)


def test_two_classes_methods_are_told_apart(run):
    assert run({"function": Old().predict, "revision": "v1"}).gate(0.1) == "pass"
    assert run({"function": New().predict, "revision": "v1"}).gate(0.1) == "fail"


def test_several_functions_each_get_their_answer(run):
    result = run(None, models=[fair, biased], favourable="interview")
    assert result.headline[1].startswith("biased. Gender: biased against 'female'") and "Next: " in result.headline[1]
    with pytest.raises(UserError, match="Give one of them an alias"):
        run(None, models=[lambda _: "reject", lambda _: "interview"])


def test_changed_scores_on_one_side_of_the_threshold_are_not_the_same():
    old = TASK["path"].assign(p=lambda rows: rows.text.map(merit))
    new = old.assign(p=old.p - 2 * (old.text.map(woman) & (old.p > 7.5)))
    gates = [rebe_core.compare(old, own, groups="gender", prediction="p", threshold=5).gate for own in (old, new)]
    assert gates == ["pass", "inconclusive"]
