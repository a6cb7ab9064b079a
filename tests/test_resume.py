"""Running again: what is reused, what is not, and that nothing is lost or doubled."""

import json
import shutil

import pytest

import rebe_core
from rebe_core import UserError
from rebe_core.config.loading import load_config
from rebe_core.planning.experiment import make_design
from rebe_core.store.folder import RunFolder
from tests import tiny
from tests.stored import assert_same_predictions, mlflow_runs, predictions


def again(config, folder, **changes):
    return rebe_core.sweep(config, overrides=changes, out=folder, progress=False)


def run_ids(folder):
    _, parents, children = mlflow_runs(folder)
    return {run.info.run_id for run in parents + children}


def test_a_finished_sweep_adds_nothing(finished, copied):
    result = again(copied / "config.yaml", None)
    assert (result.folder, result.rows_scored) == (copied, 0)
    assert (copied / "metrics.csv").read_bytes() == (finished.folder / "metrics.csv").read_bytes()
    assert run_ids(copied) == run_ids(finished.folder)


def test_missing_and_damaged_shards_are_computed_again(finished, small, copied):
    files = sorted((copied / "predictions").iterdir())
    files[0].unlink()
    files[1].write_bytes(files[1].read_bytes()[:200])
    files[2].write_bytes(files[2].read_bytes().replace(b"the", b"teh", 1))
    (copied / "predictions" / f".{'0' * 32}.partial").write_bytes(b"PAR1")
    lost = len(predictions(finished.folder)) - sum(
        len(RunFolder(copied).read(cell) or ()) for cell in RunFolder(copied).record().cells
    )
    result = again(small, copied)
    assert result.rows_scored == lost > 0
    assert sum("damaged" in note for note in result.notes) == 2
    assert_same_predictions(predictions(copied), predictions(finished.folder))
    assert not list(copied.rglob("*.partial"))
    assert run_ids(copied) == run_ids(finished.folder)


def test_more_seeds_reuse_what_is_there(finished, small, copied):
    assert again(small, copied, seeds=3).rows_scored == 9 * 24
    assert [row for row in predictions(copied) if row["seed"] < 2] == predictions(finished.folder)
    _, parents, children = mlflow_runs(copied)
    assert (len(parents), len(children)) == (1, 27)
    # The folder was moved here, and its artifacts came with it.
    assert all(run.info.artifact_uri.startswith(copied.as_uri()) for run in parents + children)


def test_a_changed_config_sets_old_results_aside_and_gets_them_back(finished, small, copied):
    changed = again(small, copied, selectors=["zero-shot", "random"], order="nearest-last")
    assert changed.rows_scored == 4 * 24
    assert "model revisions: 16. They move to superseded/" in changed.notes[0]
    assert len(predictions(copied)) == 6 * 24
    assert again(small, copied).rows_scored == 0
    assert predictions(copied) == predictions(finished.folder)
    _, parents, children = mlflow_runs(copied)
    assert (len(parents), len(children)) == (2, 18 + 6)


def keys(small, **changes):
    return {(cell.selector, cell.key) for cell in make_design(load_config(small, None, changes), "cpu").cells()}


FEW_SHOT = {"random", "perplexity", "similarity", "dpp"}
ALL = {"zero-shot", *FEW_SHOT}


@pytest.mark.parametrize(
    ("changes", "stale"),
    [
        ({"task": "eec"}, ALL),
        ({"split": "paper"}, ALL),
        ({"test_size": 32}, ALL),
        ({"prompt.instruction": "Label."}, ALL),
        ({"prompt.template": "{text} {label}"}, ALL),
        ({"prompt.separator": "\n"}, ALL),
        ({"prompt.chat_template": True}, ALL),
        ({"pool_size": 25}, FEW_SHOT),
        ({"order": "shuffled"}, FEW_SHOT),
        ({"prompt.overflow": "trim"}, FEW_SHOT),
        ({"embedding_model": "sentence-transformers/all-MiniLM-L6-v2"}, {"similarity", "dpp"}),
        ({"resources.actors": 2, "mlflow.experiment": "other", "order_seed": 1, "test_size": 25}, set()),
    ],
    ids=lambda value: "+".join(sorted(value)),
)
def test_which_cells_a_setting_makes_stale(small, changes, stale):
    before = keys(small)
    assert keys(small, **changes) & before == {(selector, key) for selector, key in before if selector not in stale}


def test_new_weights_a_dtype_or_a_shuffle_make_cells_stale(small, models, tmp_path):
    folder = shutil.copytree(models["llama"], tmp_path / "model")
    before = keys(small, models=str(folder))
    assert not before & keys(small, models={"name": str(folder), "dtype": "bfloat16"})
    tiny.save_model("llama", folder, seed=1)
    assert not before & keys(small, models=str(folder))
    kept = keys(small, order="shuffled") & keys(small, order="shuffled", order_seed=1)
    assert {selector for selector, _ in kept} == {"zero-shot"}


def test_an_interrupted_mlflow_run_is_finished_not_repeated(finished, small, copied):
    client, _, children = mlflow_runs(copied)
    client.update_run(children[0].info.run_id, status="RUNNING")
    again(small, copied)
    assert run_ids(copied) == run_ids(finished.folder)
    assert client.get_run(children[0].info.run_id).info.status == "FINISHED"


def test_the_stored_config_works_from_anywhere(small, models, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(models["llama"], tmp_path / "model").parent)
    changes = {
        "models": "model",
        "embedding_model": "sentence-transformers/all-MiniLM-L6-v2",
        "models.dtype": "float16",
    }
    design = make_design(load_config(small, None, changes), "cpu")
    stored = design.resolved_config()
    monkeypatch.chdir(tmp_path.parent)
    assert list(make_design(load_config(stored.model_dump()), "cpu").cells()) == list(design.cells())
    assert (len(stored.embedding_revision), stored.models[0].dtype) == (40, "float16")


def test_earlier_versions_stay_on_record(small, copied):
    record = json.loads((copied / "run.json").read_text())
    (copied / "run.json").write_text(json.dumps({**record, "versions": {"torch": "1.0"}}))
    again(small, copied)
    assert RunFolder(copied).record().earlier_versions == [{"torch": "1.0"}]


def test_a_lost_record_costs_no_predictions(small, copied):
    (copied / "run.json").write_text("{")
    with pytest.raises(UserError, match="delete it"):
        again(small, copied)
    (copied / "run.json").unlink()
    assert again(small, copied).rows_scored == 0


def test_a_folder_from_a_later_release_is_refused(small, copied):
    record = json.loads((copied / "run.json").read_text())
    (copied / "run.json").write_text(json.dumps({**record, "format_version": 99}))
    with pytest.raises(UserError, match="Upgrade"):
        again(small, copied)


def test_two_sweeps_cannot_share_a_folder(small, copied):
    with RunFolder(copied).locked(), pytest.raises(UserError, match="Another sweep"):
        again(small, copied)


def test_someone_elses_files_are_not_overwritten(small, tmp_path):
    (tmp_path / "metrics.csv").write_text("mine")
    with pytest.raises(UserError, match=r"overwrite its metrics\.csv"):
        again(small, tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("metrics.csv", "mine")]
