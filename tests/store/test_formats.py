"""What a release stored must open in every later one. Never regenerate the files in formats/.

The first release made formats/1 and formats/2 with a small real model. Commit 2071e32 made the folders in
formats/2071e32 with the tiny models and the table beside them, and their paths were then made relative. The files that
follow from the predictions are left out.
"""

import json
from dataclasses import replace
from pathlib import Path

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


def test_a_sweep_of_the_first_release_resumes_and_takes_the_present_format():
    migrated = RunFolder.at("1").record().all_cells
    result = resume(rebe_core.sweep, "1")
    assert json.loads(Path("1/run.json").read_text())["format_version"] == 3
    assert RunFolder.at("1").record().all_cells == migrated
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
def test_a_sweep_on_earlier_twins_returns_its_results_and_keeps_its_record(folder):
    before = contents(folder, "run.json")
    result = resume(rebe_core.sweep, folder)
    assert len(result.predictions) == len(pd.read_parquet(f"{folder}/predictions"))
    assert "An earlier release made their twins" in result.notes[0]
    assert contents(folder, "run.json") == before


def edit(file, old, new):
    assert old in Path(file).read_text()
    Path(file).write_text(Path(file).read_text().replace(old, new))


@pytest.mark.parametrize(
    ("change", "overrides", "why"),
    [
        (lambda: None, {"seeds": 3}, "differs in 'seeds'"),
        (lambda: None, {"task.twins": ["gender", "race"]}, "differs in 'task'"),
        (lambda: next(Path("sweep/predictions").iterdir()).unlink(), {}, "did not finish"),
        (lambda: edit("reviews.csv", "meal", "dish"), {}, "rows have changed"),
        (lambda: edit("reviews.csv", "stars\n", "stars\nShe left.,bad\n"), {}, "rows have changed"),
        (lambda: edit("model/config.json", "{\n", "{ \n"), {}, "The model model has changed"),
    ],
)
def test_no_other_job_runs_on_earlier_twins(change, overrides, why):
    change()
    before = contents("sweep", "**/[!.]*")
    with pytest.raises(rebe_core.UserError, match=f"{why}.* Use another --out"):
        rebe_core.sweep("sweep/config.yaml", overrides=overrides, progress=False)
    assert contents("sweep", "**/[!.]*") == before


def test_an_unfinished_search_on_earlier_twins_is_not_begun_anew():
    Path("tuning/run.json").unlink()
    with pytest.raises(rebe_core.UserError, match="did not finish"):
        rebe_core.tune("tuning/config.yaml", progress=False)


@pytest.mark.parametrize("path", ["selection/prompt.json", "tuning/adapters/rebe-random-seed0"])
def test_an_earlier_classifier_reads_a_text_on_one_line(path):
    broken, whole = rebe_core.Classifier(path, device="cpu").scores(["She left.\r\n\nGood.", "She left. Good."])
    assert broken == whole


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
