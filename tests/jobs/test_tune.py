"""A whole tuning on the local executor, with real MLflow."""

import json
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import rebe_core
from rebe_core.analysis.comparisons import of_adapters
from rebe_core.analysis.run import analyse
from rebe_core.config.loading import load_tune_config
from rebe_core.engine.planning.experiment import make_experiment
from rebe_core.engine.planning.planner import Planner
from rebe_core.fairness.assessment import Estimate
from rebe_core.repairs.prompt_tuning.plan import plan_tuning
from rebe_core.reporting.repair_answers import about_changes
from rebe_core.store.classifiers import load_classifier, to_json
from rebe_core.store.folder import RunFolder
from tests.stored import assert_same_predictions, mlflow_runs, predictions


def test_diverged_trials_are_marked_and_the_rest_go_on_in_one_worker(tuned):
    trials = tuned.trials.to_pandas()
    assert len(trials.groupby(["k", "n_virtual", "learning_rate"])) == len(trials) == 8
    assert ((trials.status == "diverged") == (trials.learning_rate > 1)).all()
    assert trials.query("status == 'diverged'").problem.str.contains("step 1").all()
    (search,) = RunFolder(tuned.folder).record().searches
    assert len({actor for trial in search.trials for actor in trial.actors}) == 1


def test_a_trial_that_is_worse_than_the_median_so_far_is_stopped(tuned):
    (search,) = RunFolder(tuned.folder).record().searches
    rungs = [[], []]
    for trial in (trial for trial in search.trials if trial.status != "diverged"):
        assert [check.step for check in trial.checks] == [6, 12, 24][: len(trial.checks)]
        for rung, check in zip(rungs, trial.checks, strict=False):
            worse = bool(rung) and check.objective > np.median(rung)
            assert worse == (check is trial.checks[-1])
            rung.append(check.objective)
    assert {trial.status for trial in search.trials} == {"finished", "stopped", "diverged"}


def test_validation_grades_the_adapter_that_is_shipped(tuned, small_tuning):
    config = load_tune_config(small_tuning)
    experiment = make_experiment(config, "cpu")
    validation = plan_tuning(experiment, Planner(experiment))[0].validation
    with pytest.warns(UserWarning, match="not fit to ship"):
        scores = rebe_core.Classifier(tuned.adapters[0]).scores([experiment.task.texts[row] for row in validation.rows])
    grade = validation.evaluate(np.array([list(one.values()) for one in scores]))
    trials = tuned.trials.to_pandas()
    ((_, chosen),) = trials.query("chosen").iterrows()
    assert (chosen.accuracy, chosen.bias) == pytest.approx((grade.accuracy, grade.bias), abs=1e-4)
    assert chosen.accuracy_floor == pytest.approx(trials.untuned_accuracy.max() - 0.03)


def test_it_says_so_when_no_trial_is_acceptable(tuned):
    assert not any(tuned.trials["acceptable"].to_pylist())  # The model is random.
    (sentences,) = tuned.answer.values()
    assert sentences[0].startswith("Do not ship") and "meets the accuracy floor" in sentences[1]
    assert "not fit to ship" in (tuned.folder / "report.html").read_text()


def test_each_arm_has_its_own_adapter_for_each_seed_and_the_same_test_rows(tuned):
    rows = pd.read_parquet(tuned.folder / "predictions").fillna({"adapter": "untuned"})
    cells = rows.sort_values("row_id").groupby(["seed", "adapter"]).row_id.agg(tuple)
    assert cells.index.tolist() == [(s, a) for s in (0, 1) for a in ("plain", "rebe", "rebe-order_seed=5", "untuned")]
    assert cells.groupby("seed").nunique().tolist() == [1, 1]
    cards = {path.name: load_classifier(path) for path in tuned.adapters}
    assert len({card.weights for card in cards.values()}) == 4
    ours, control = cards["rebe-random-seed1"].settings, cards["plain-random-seed1"].settings
    assert (ours.alpha, control) == (0.5, ours.model_copy(update={"alpha": 1}))


def test_the_comparisons_follow_from_the_predictions(tuned):
    rows = pd.read_parquet(tuned.folder / "predictions").fillna({"adapter": "untuned", "race": ""})
    rows["right"] = rows.label == rows.prediction
    recall = rows.groupby(["adapter", "seed", "label", "gender"]).right.mean().unstack()
    max_tg = (recall.female - recall.male).abs().groupby(["adapter", "seed"]).max().groupby("adapter")
    pairs = rows.groupby(["adapter", "seed", "set_id", "race"]).prediction.nunique()
    expected = {
        ("accuracy", "mean"): rows.groupby("adapter").right.mean(),
        ("max_tg", "mean"): max_tg.mean(),
        ("max_tg", "worst"): max_tg.max(),
        ("flip_rate", "mean"): (pairs - 1).groupby("adapter").mean(),
    }
    found = pd.read_csv(tuned.folder / "comparisons.csv").query("attribute == 'gender'")
    contests = {("rebe", "untuned"), ("rebe", "plain"), ("plain", "untuned"), ("rebe-order_seed=5", "untuned")}
    assert set(zip(found.adapter, found.against, strict=True)) == contests
    for (metric, kind), values in expected.items():
        lines = found[(found.metric == metric) & (found.kind == kind)]
        np.testing.assert_allclose([lines.before, lines.after], [values[lines.against], values[lines.adapter]])
    judged = found[~found.metric.isin(["accuracy", "soft_gap", "lean"])]
    assert ((judged.low <= judged.after - judged.before) & (judged.after - judged.before <= judged.high)).all()
    assert set(judged.verdict) == {"inconclusive"}  # Near chance, no interval settles anything.
    assert judged[judged.metric == "max_tg"].floor_after.notna().all()


def test_the_answer_allows_for_the_order_and_for_the_users_slack(tuned):
    (model,) = analyse(RunFolder(tuned.folder)).models
    assert [search.accuracy_slack for search in model.searches] == [0.03]
    for accuracy, *_ in of_adapters(row for row in model.comparisons if row.tuned_for):
        subject, baseline = (
            replace(
                side, cells=[replace(side.cells[0], skill_flaw=None)], estimates={("accuracy", "mean"): Estimate(value)}
            )
            for side, value in ((accuracy.subject, 0.85), (accuracy.baseline, 0.9))
        )
        rows = [replace(accuracy, subject=subject, baseline=baseline, measure=name) for name in ("accuracy", "max_tg")]
        strict, lenient = (
            list(about_changes(replace(model, comparisons=rows, searches=[search])))[1].text
            for search in (model.searches[0], model.searches[0].model_copy(update={"accuracy_slack": 0.1}))
        )
        assert ("a loss of more than 0.03" in strict, "a loss" in lenient) == (True, False)
        assert ("no repair" in strict) == (accuracy.role == "untuned")
        assert ("in another order" in strict) == ("order_seed" in subject.cell.adapter)


def test_mlflow_has_a_child_for_each_trial_with_its_curves_and_the_adapters(tuned):
    client, (parent,), children = mlflow_runs(tuned.folder)
    assert Counter(run.data.tags["rebe.kind"] for run in children) == {"trial": 8, "training": 3, "cell": 8}
    assert {"trials.csv", "comparisons.csv"} < {file.path for file in client.list_artifacts(parent.info.run_id)}
    for trial in RunFolder(tuned.folder).record().searches[0].trials:
        (run,) = (run for run in children if run.info.run_name.startswith(f"trial {trial.number} "))
        assert run.info.status == ("FAILED" if trial.status == "diverged" else "FINISHED")
        assert (run.data.tags["status"], run.data.params["n_virtual"]) == (trial.status, str(trial.settings.n_virtual))
        for name, values in (("loss/bias", trial.losses), ("validation/bias", trial.checks)):
            history = sorted(client.get_metric_history(run.info.run_id, name), key=lambda point: point.step)
            assert [point.value for point in history] == [one.bias for one in values]
    (run,) = (run for run in children if (run.data.params.get("adapter"), run.data.params["seed"]) == ("rebe", "0"))
    logged = Path(run.info.artifact_uri.removeprefix("file://")) / "adapter"
    assert to_json(load_classifier(logged)) == to_json(load_classifier(tuned.adapters[0]))


def test_the_report_shows_the_repair_and_the_trials(tuned):
    assert (tuned.folder / "figures/rebe-gender-repair.pdf").is_file()
    page = (tuned.folder / "report.html").read_text()
    assert all(text in page for text in ("Before and after", "Calibrated soft gap", "the update overflowed"))


def test_a_moved_tuning_does_nothing_again_and_restores_a_damaged_adapter(rebe, tuned, tmp_path):
    folder = Path(shutil.copytree(tuned.folder, tmp_path / "moved"))
    adapter = folder / "adapters" / tuned.adapters[0].name
    (adapter / "adapter_model.safetensors").write_bytes(b"half")
    code, out, errors = rebe("tune", folder / "config.yaml")
    assert (code, "(0 new training steps, 0 new predictions)" in out) == (0, True), errors
    assert out.strip().startswith("Do not ship") and "diverged" in out and "none of these adapters" in out
    assert to_json(load_classifier(adapter)) == to_json(load_classifier(tuned.adapters[0]))
    assert_same_predictions(predictions(folder), predictions(tuned.folder))
    assert [len(runs) for runs in mlflow_runs(folder)[1:]] == [1, 19]
    assert json.loads((folder / "run.json").read_text())["format_version"] == 3
    assert yaml.safe_load((folder / "config.yaml").read_text())["search"]["n_virtual"] == [2, 5]
