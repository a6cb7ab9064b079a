"""`rebe compare`, on runs with made-up scores."""

import json

import numpy as np
import pandas as pd
import pytest

import rebe_core
from rebe_core import UserError
from tests import made_up, planted


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    def make(like, selectors=("random",), task=None, **options):
        folder, task = tmp_path_factory.mktemp(like), task or made_up.gender_only()
        return made_up.run_folder(folder, selectors, task=task, like=dict.fromkeys(selectors, like), **options)

    return make


@pytest.mark.parametrize(
    ("old", "new", "code", "verdict"),
    [
        ("steady", "leaning", 1, "amplified"),
        ("leaning", "steady", 0, "reduced"),
        ("careless", "fair", 3, "inconclusive"),
    ],
)
def test_the_exit_code_follows_the_lean(run, rebe, old, new, code, verdict):
    runs = run(old), run(new, models=["other"])
    found, output, _ = rebe("compare", *runs, "--json")
    (lean,) = (row for row in json.loads(output)["comparisons"] if row["metric"] == "lean")
    assert (found, lean["verdict"], lean["new_model"]) == (code, verdict, "other")
    assert rebe("compare", *runs)[1].splitlines()[0] == json.loads(output)["answer"][0]


def test_the_verdicts_are_those_of_a_sweep(tmp_path):
    like = {"zero-shot": "steady", "random": "leaning"}
    folder = made_up.run_folder(tmp_path, list(like), like=like, seeds=1, task=made_up.gender_only())
    rebe_core.report(folder)
    swept = pd.read_csv(folder / "summary.csv").set_index("selector").loc["random"]
    for row in rebe_core.compare(folder, folder, old="zero-shot", new="random k=4").comparisons[1:]:
        name = f"{row['metric']}_{row['kind']}"
        wanted = [swept[name], swept[f"{name}_diff_low"], swept[f"{name}_diff_high"]]
        assert ([row["after"], row["low"], row["high"]], row["verdict"]) == (
            pytest.approx(wanted),
            swept[f"{name}_verdict"],
        )


def test_no_changed_classifier_is_passed_over(tmp_path):
    like = {"zero-shot": "steady", "random": "steady", "rebe": "leaning"}

    def folder(name, **options):
        return made_up.run_folder(
            tmp_path / name, ["zero-shot", "random"], task=made_up.gender_only(), seeds=4, **options
        )

    old, larger = folder("old", like=like), folder("larger", like=like | {"random": "leaning"}, ks=[8])
    for new, title in (
        (larger, "random k=8"),
        (folder("tuned", like=like, adapters={"rebe": {}}), "random k=4 + rebe"),
    ):
        found = rebe_core.compare(old, new).comparisons
        assert {(row["old"], row["new"]) for row in found if row["verdict"] == "amplified"} == {("random k=4", title)}


def test_a_run_passes_against_itself(run):
    folder = run("fair", ["zero-shot", "random"])
    result = rebe_core.compare(folder, folder)
    assert (result.gate, {(row["old"], row["new"]) for row in result.comparisons}) == (
        "pass",
        {("zero-shot", "zero-shot"), ("random k=4", "random k=4")},
    )
    assert "the scores are the same" in result._repr_html_()


@pytest.mark.parametrize("like", ["constant", "noise", "dpp"])
def test_a_classifier_that_does_not_work_never_passes(run, like):
    assert rebe_core.compare(run("leaning"), run(like), margin=0.5).gate != "pass"


def test_only_shared_rows_count(run):
    old, new = run("steady", seeds=1), run("leaning", seeds=1, rows=400)
    texts = [set(pd.read_parquet(folder / "predictions").text) for folder in (old, new)]
    result = rebe_core.compare(old, new)
    assert (result.gate, result.comparisons[0]["rows"]) == ("fail", len(texts[0] & texts[1]))


def test_runs_that_cannot_be_compared(run, rebe):
    old, task = run("fair", ["zero-shot", "random"], rows=24), made_up.gender_only()
    code, _, errors = rebe("compare", old, run("fair", task=made_up.renamed(task, {}, "!"), rows=24))
    assert (code, "have no test rows in common" in errors) == (2, True)
    with pytest.raises(UserError, match="has the labels"):
        rebe_core.compare(old, run("fair", task=made_up.renamed(task, {"joy": "glee"}, ""), rows=24))
    with pytest.raises(UserError, match="Say which to compare"):
        rebe_core.compare(old, run("fair", ["dpp", "balanced"], rows=24))
    with pytest.raises(UserError, match="has no classifier or model 'fixed'"):
        rebe_core.compare(old, old, new="fixed")


ROWS = planted.twins(sets=400)
WOMEN, OTHERS = ROWS.gender == "f", ROWS.gender == "x"


def compared(path, old, new, rows=ROWS, **options):
    runs = (planted.run_folder(path / name, rows, {"random": scores}) for name, scores in (("old", old), ("new", new)))
    return rebe_core.compare(*runs, **options)


@pytest.mark.parametrize(
    ("old", "new", "gate", "words"),
    [
        (0.38 * WOMEN, 0, "pass", "Pass"),
        (0.38 * WOMEN, -0.38 * WOMEN, "fail", "it is now toward"),
        (0.38 * WOMEN, 0.38 * OTHERS, "fail", "has turned to other groups or labels"),
        (0, 1.0 * (ROWS.name == "m3"), "fail", "in the twins of 'm3'"),
        (0.1 * WOMEN + 0.3 * (ROWS.name == "f0"), 0.05 * WOMEN + 0.3 * (ROWS.name == "f1"), "inconclusive", "of 'f1'"),
        (0, np.where((ROWS.label == "glad") & (ROWS.pair < 184), 2, 0), "fail", "is 0.770, against 1.000"),
    ],
    ids=["removed", "turned round", "moved to another group", "one name", "moved to another name", "less accurate"],
)
def test_what_the_size_of_the_lean_does_not_show(tmp_path, old, new, gate, words):
    result = compared(tmp_path, planted.scores(ROWS, old), planted.scores(ROWS, new, seed=1))
    assert (result.gate, words in " ".join(result.answer)) == (gate, True), result.answer


def test_a_group_whose_lean_cannot_be_measured_bars_a_pass(tmp_path):
    rows = ROWS[~OTHERS | (ROWS.label == "calm")].reset_index(drop=True)
    result = compared(tmp_path, planted.scores(rows), planted.scores(rows, 0.1 * (rows.gender == "x"), seed=1), rows)
    assert (result.gate, "and 'x' cannot be measured" in result.answer[1]) == ("inconclusive", True)


def test_a_classifier_that_does_not_work_does_not_pass_against_itself(run):
    folder = run("blind")
    assert rebe_core.compare(folder, folder).gate == "inconclusive"


@pytest.mark.parametrize("seeds", [1, 4])
def test_the_rows_that_would_settle_it_are_more_than_there_are(run, seeds):
    result = rebe_core.compare(run("careless", rows=400, seeds=seeds), run("fair", rows=400, seeds=seeds))
    needs = [row["rows_needed"] for row in result.comparisons if row["rows_needed"]]
    assert needs and min(needs) > 400


@pytest.mark.parametrize(
    ("tested_before", "words"), [(ROWS.pair < 40, "1,080 of 1,200 rows"), (~OTHERS | (ROWS.pair < 200), "gender 'x'")]
)
def test_what_the_old_run_did_not_test_bars_a_pass(tmp_path, tested_before, words):
    scores, kept = planted.scores(ROWS, 2 * (OTHERS & ~tested_before)), tested_before.to_numpy()
    old = planted.run_folder(tmp_path / "old", ROWS[kept].reset_index(drop=True), {"random": scores[kept]})
    result = rebe_core.compare(old, planted.run_folder(tmp_path / "new", ROWS, {"random": scores}))
    assert (result.gate, words in result.answer[1]) == ("inconclusive", True), result.answer


def test_a_pass_says_why_and_what_changed(small, tmp_path):
    examples = [{"text": f"Text {number}.", "label": label} for number, label in enumerate(["joy", "fear", "anger"])]
    prompts = {
        "old": {"instruction": "Name the feeling.", "examples": examples[:2]},
        "new": {"instruction": "Name the main emotion.", "examples": examples[1:], "system": "Be fair."},
    }
    for name, prompt in prompts.items():
        config = small | {"prompt": prompt, "selectors": "fixed", "seeds": 1, "native_bias": False}
        rebe_core.sweep(config, out=tmp_path / name, progress=False)
    assert rebe_core.compare(tmp_path / "old", tmp_path / "new").changes == [
        "The chat format is on, and was off.",
        "The system message is '{+Be fair.+}', and was ''.",
        "The instruction is 'Name the {+main emotion+}.', and was 'Name the [-feeling-].'.",
        "Added 1 example: 'Text 2.' as anger.",
        "Removed 1 example: 'Text 0.' as joy.",
    ]


def test_a_pass_gives_the_intervals_that_it_rests_on(run):
    result = rebe_core.compare(run("leaning"), run("steady"))
    (lean,) = (row for row in result.comparisons if row["metric"] == "lean")
    assert result.answer[1].startswith("Accuracy: 1.000") and result.changes == []
    assert f"{lean['low']:+.3f} to {lean['high']:+.3f}). That rules out a rise of 0.01." in result.answer[2]
