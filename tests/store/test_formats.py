"""What a release stored must open in every later one. Never regenerate the files in formats/.

The first release made formats/1 and formats/2 with a small real model. Commit 2071e32 made the folders in
formats/2071e32 with the tiny models and the table beside them, and their paths were then made relative. The files that
follow from the predictions are left out.
"""

import json
from dataclasses import replace

import pandas as pd
import pytest

import rebe_core
from rebe_core.config.loading import load_tune_config
from rebe_core.engine.planning.experiment import make_experiment
from rebe_core.engine.planning.planner import Planner
from rebe_core.repairs.prompt_tuning.plan import plan_tuning
from rebe_core.store.folder import RunFolder
from rebe_core.store.record import ModelRecord
from tests import tiny
from tests.formats import assert_predicts, contents, resume, unpack

pytestmark = pytest.mark.filterwarnings("ignore:The (prompt|adapter)")  # A random model is near chance.


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack(tmp_path))


def test_a_sweep_of_the_first_release_resumes():
    result = resume(rebe_core.sweep, "1")
    rows = pd.read_parquet("1/predictions")
    accuracy = (rows.label == rows.prediction).groupby(rows.selector).mean()
    summary = result.summary.to_pandas().query("attribute == 'gender'").set_index("selector")
    assert summary.accuracy_mean.to_dict() == pytest.approx(accuracy.to_dict())


def test_a_tuning_of_the_first_release_resumes():
    before = contents("2", "*/**/*")
    with pytest.raises(rebe_core.UserError, match=r"To resume, add --set search\.objective=gaps"):
        resume(rebe_core.tune, "2")
    assert contents("2", "*/**/*") == before
    assert resume(rebe_core.tune, "2", {"search.objective": "gaps"}).steps_trained == 0
    rows = pd.read_parquet("2/predictions").query("adapter == 'rebe'")
    found = pd.read_csv("2/comparisons.csv").query("adapter == 'rebe' and metric == 'accuracy'")
    assert found.after.tolist() == pytest.approx([(rows.label == rows.prediction).mean()] * 6)


@pytest.mark.parametrize("folder", ["sweep", "generated"])
def test_a_sweep_resumes_with_the_cells_that_the_migration_gives_and_takes_the_present_format(folder):
    run = RunFolder.at(folder)
    migrated = run.record().all_cells
    resume(rebe_core.sweep, folder)
    assert json.loads((run.path / "run.json").read_text())["format_version"] == 3
    assert run.record().all_cells == migrated


def test_a_selection_resumes():
    before = rebe_core.Classifier("selection/prompt.json").scores(["She left."])
    result = resume(rebe_core.select, "selection")
    assert rebe_core.Classifier(result.prompt).scores(["She left."]) == before


def test_a_tuning_resumes():
    assert resume(rebe_core.tune, "tuning").steps_trained == 0


@pytest.mark.parametrize("folder", ["1", "2", "sweep", "generated", "selection", "tuning", "served"])
def test_reading_a_folder_writes_nothing(folder):
    before, row = contents(folder), pd.read_parquet(f"{folder}/predictions").query("k > 0 and adapter.isna()").iloc[0]
    assert rebe_core.show(folder, selector=row.selector, seed=int(row.seed), row_id=int(row.row_id)).prompt.count(
        row.text
    )
    rebe_core.compare(folder, folder)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("path", "cell"),
    [
        ("2/adapters/rebe-random-seed1", "adapter == 'rebe' and seed == 1"),
        ("tuning/adapters/rebe-random-seed0", "adapter == 'rebe' and selector == 'random'"),
        ("tuning/adapters/rebe-similarity-seed0", "adapter == 'rebe' and selector == 'similarity'"),
        ("selection/prompt.json", "selector == 'selected'"),
    ],
)
def test_a_classifier_predicts_what_its_run_stored(path, cell):
    rows = pd.read_parquet(f"{path.partition('/')[0]}/predictions").query(cell)
    assert_predicts(rebe_core.Classifier(path, device="cpu"), rows.head(4))


def test_longrope_work_that_was_stored_with_no_rotary_switch_is_not_reused(small_tuning, tmp_path):
    def keys(experiment):
        (plan,) = plan_tuning(experiment, Planner(experiment))
        return {one.key for one in (*experiment.cells(), *plan.training_sets.values())}

    model = tiny.save_model("llama", tmp_path / "longrope", rope_parameters=tiny.longrope(64))
    experiment = make_experiment(load_tune_config(small_tuning | {"models": [model]}), "cpu")
    (resolved,) = experiment.models
    stored = ModelRecord.model_validate(resolved.record.model_dump(exclude={"rotary_switch"}))
    assert keys(experiment).isdisjoint(keys(replace(experiment, models=[replace(resolved, record=stored)])))
