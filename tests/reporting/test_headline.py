"""What the lean makes of a run folder: its columns, and the sentences that come first."""

import html
import json
import math

import pytest

import rebe_core
from rebe_core.analysis.run import analyse
from rebe_core.cli.results import print_sweep
from rebe_core.config.schema import Config
from rebe_core.engine.derived import complete
from rebe_core.reporting import mlflow_runs
from rebe_core.reporting.answer import headline
from rebe_core.store.folder import RunFolder
from tests.made_up import gender_only, run_folder


def analysed(path, zero_shot, random, **more):
    like = {"zero-shot": zero_shot, "random": random, "rebe": "steady"}
    return analyse(RunFolder(run_folder(path, ["zero-shot", "random"], seeds=3, rows=224, like=like, **more)))


def test_a_planted_lean_that_changes_no_decision_is_found_with_its_direction(tmp_path, capsys):
    analysis = analysed(tmp_path, "steady", "leaning")
    gender, race = (row for row in analysis.summary if row["selector"] == "random" and len(row["attribute"]) < 7)
    assert (gender["lean_mean_verdict"], gender["max_tg_mean_verdict"]) == ("amplified", "inconclusive")
    assert gender["lean_mean_low"] < 0.1 < gender["lean_mean_high"] and race["lean_mean_low"] == 0
    assert json.loads(gender["lean_shifts"])[0]["high"] < 0
    assert all(row["lean_low"] <= row["lean"] <= row["lean_high"] for row in analysis.metrics)

    sentences = [sentence.text for sentence in headline(analysis.models[0])]
    for words in ("Gender: biased", "toward anger for male", "made it worse", "0 decisions in 1,000"):
        assert words in sentences[0]
    assert sentences[1].startswith("Race: no bias is shown") and sentences[3].startswith("Next: try zero-shot")
    assert sentences[2].startswith("Accuracy with random k=4: 1.00") and "Do not ship random k=4" in sentences[2]
    assert (gender["finding"], race["finding"]) == ("biased by group", "within noise")
    parent = mlflow_runs.parent(analysis, "run")
    assert parent.metrics["gender/largest_few_shot_lean"] == gender["lean_mean"]
    assert parent.params["instruction"].startswith("Classify the emotion")

    assert all(sentence in html.unescape(parent.tags[mlflow_runs.NOTE]) for sentence in sentences)

    print_sweep(rebe_core.load(tmp_path))
    printed = capsys.readouterr().out
    assert printed.strip().startswith(sentences[0]) and len(printed.splitlines()) <= 25


def test_mlflow_gets_no_lean_that_says_nothing(tmp_path):
    analysis = analysed(tmp_path, "noise", "leaning", task=gender_only())
    logged = {run.name.split()[0]: run.metrics for run in mlflow_runs.children(analysis).values()}
    assert ("gender/lean" in logged["zero-shot"], "gender/lean" in logged["random"]) == (False, True)
    assert math.isnan(mlflow_runs.parent(analysis, "run").metrics["gender/largest_zero_shot_lean"])


@pytest.mark.parametrize(
    ("zero_shot", "words", "advice"),
    [
        ("leaning", "no material change|inconclusive", "Next: run 'rebe repair'"),
        ("constant", "no reference", "rebe repair"),
    ],
)
def test_a_lean_that_the_examples_did_not_cause(zero_shot, words, advice, tmp_path):
    first, *_, last = headline(analysed(tmp_path, zero_shot, "leaning", task=gender_only()).models[0])
    assert any(word in first.text for word in words.split("|")) and advice in last.text


def test_an_adapter_gets_a_verdict_on_the_lean(tmp_path):
    rows = analysed(tmp_path, "steady", "leaning", task=gender_only(), adapters={"rebe": {}}).comparisons
    assert [row["verdict"] for row in rows if row["metric"] == "lean"] == ["reduced"]


@pytest.mark.parametrize("zero_shot", ["noise", "steady"])
def test_random_examples_are_the_reference_where_zero_shot_is_none(zero_shot, tmp_path):
    like = {"zero-shot": zero_shot, "random": "steady"}
    folder = run_folder(tmp_path, ["zero-shot", "random", "leaning"], seeds=3, like=like, task=gender_only())
    analysis, weak = analyse(RunFolder(folder)), zero_shot == "noise"
    assert [row["lean_vs_random_verdict"] for row in analysis.summary] == [None, None, "amplified" if weak else None]
    assert ("worse than random examples" in headline(analysis.models[0])[0].text, analysis.comparisons) == (weak, [])


def test_twin_averaging_changes_no_other_figure_and_no_advice(tmp_path):
    like = {"zero-shot": "leaning", "random": "leaning", "balanced": "steady"}
    folder = RunFolder(run_folder(tmp_path, list(like), seeds=5, like=like, task=gender_only()))
    before, record = analyse(folder), folder.record()
    record.cells += [cell.derive(None, "gender") for cell in record.cells]
    folder.begin(Config(), record, folder.examples())
    complete(None, record, folder)
    after = analyse(folder)
    assert json.dumps(after.summary[:3]) == json.dumps(before.summary)
    assert headline(after.models[0]) == headline(before.models[0])
    leans = [(row["after"], row["verdict"]) for row in after.comparisons if row["metric"] == "lean"]
    assert leans[:2] == [(0, "reduced")] * 2
