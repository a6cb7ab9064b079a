"""Run folders that a release stored must open in every later one. Never regenerate those in formats/."""

import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import rebe_core
from rebe_core.config.loading import load_tune_config
from rebe_core.planning.experiment import make_experiment
from rebe_core.planning.planner import Planner
from rebe_core.planning.tuning import plan_tuning
from rebe_core.store.record import ModelRecord
from tests import tiny


def test_format_1(tmp_path):
    """The quick preset, without the files that follow from its predictions."""
    folder = shutil.copytree(Path(__file__).parents[1] / "formats" / "1", tmp_path / "run")
    assert rebe_core.report(folder).is_file()
    rows = pd.read_parquet(folder / "predictions")
    accuracy = (rows.label == rows.prediction).groupby(rows.selector).mean()
    summary = pd.read_csv(folder / "summary.csv").query("attribute == 'gender'").set_index("selector")
    assert summary.accuracy_mean.to_dict() == pytest.approx(accuracy.to_dict())
    assert rebe_core.show(folder, selector="dpp", seed=1).prompt.count("Sentence: ") == 5
    work = rebe_core.dry_run(folder / "config.yaml", overrides={"device": "cpu"}).work
    assert work["cells_stored"].to_pylist() == work["cells"].to_pylist() == [2] * 5


def test_format_2(tmp_path):
    """The quick tuning, without the files that follow from its predictions."""
    folder = shutil.copytree(Path(__file__).parents[1] / "formats" / "2", tmp_path / "run")
    assert "Before and after" in rebe_core.report(folder).read_text()
    rows = pd.read_parquet(folder / "predictions").query("adapter == 'rebe'")
    found = pd.read_csv(folder / "comparisons.csv").query("adapter == 'rebe' and metric == 'accuracy'")
    assert found.after.tolist() == pytest.approx([(rows.label == rows.prediction).mean()] * 6)
    work = rebe_core.dry_run(folder / "config.yaml", overrides={"device": "cpu"}, tuning=True).work
    assert work["trials_stored"].to_pylist() == work["trials"].to_pylist() == [4]
    some = rows.query("seed == 1").head(4)
    classifier = rebe_core.Classifier(folder / "adapters/rebe-random-seed1", device="cpu")
    assert classifier.scores(some.text) == [pytest.approx(scores, abs=1e-3) for scores in some.scores]


def test_longrope_work_that_was_stored_with_no_rotary_switch_is_not_reused(small_tuning, tmp_path):
    def keys(experiment):
        (plan,) = plan_tuning(experiment, Planner(experiment))
        return {one.key for one in (*experiment.cells(), *plan.training_sets.values())}

    model = tiny.save_model("llama", tmp_path, rope_parameters=tiny.longrope(64))
    experiment = make_experiment(load_tune_config(small_tuning | {"models": [model]}), "cpu")
    (resolved,) = experiment.models
    stored = ModelRecord.model_validate(resolved.record.model_dump(exclude={"rotary_switch"}))
    assert keys(experiment).isdisjoint(keys(replace(experiment, models=[replace(resolved, record=stored)])))
