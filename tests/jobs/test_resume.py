"""Running again: what is reused, what is not, and that nothing is lost or doubled."""

import json

import pytest

import rebe_core
from rebe_core import UserError
from rebe_core.store.folder import RunFolder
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
    files[2].write_bytes(files[2].read_bytes().replace(b"anger", b"angel"))  # A label, and a column's name.
    (copied / "predictions" / f".{'0' * 32}.partial").write_bytes(b"PAR1")
    lost = len(predictions(finished.folder)) - sum(
        len(RunFolder(copied).read(cell) or ()) for cell in RunFolder(copied).record().cells
    )
    result = again(small, copied)
    assert result.rows_scored == lost > 0
    assert sum("was damaged" in note for note in result.notes) == 2
    assert_same_predictions(predictions(copied), predictions(finished.folder))
    assert not list(copied.rglob("*.partial"))
    assert run_ids(copied) == run_ids(finished.folder)


@pytest.mark.slow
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


def test_an_interrupted_mlflow_run_is_finished_and_earlier_versions_stay_on_record(finished, small, copied):
    client, _, children = mlflow_runs(copied)
    client.update_run(children[0].info.run_id, status="RUNNING")
    record = json.loads((copied / "run.json").read_text())
    (copied / "run.json").write_text(json.dumps({**record, "versions": {"torch": "1.0"}, "date": "2020-01-01"}))
    again(small, copied)
    assert run_ids(copied) == run_ids(finished.folder)
    assert client.get_run(children[0].info.run_id).info.status == "FINISHED"
    record = RunFolder(copied).record()
    assert (record.earlier_versions, record.date) == ([{"torch": "1.0"}], "2020-01-01")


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


@pytest.mark.parametrize(("out", "message"), [(".", r"overwrite its metrics\.csv"), ("metrics.csv", "is a file")])
def test_a_dry_run_refuses_a_folder_that_the_sweep_would(small, tmp_path, out, message):
    (tmp_path / "metrics.csv").write_text("mine")
    with pytest.raises(UserError, match=message):
        rebe_core.dry_run(small, out=tmp_path / out)


def test_someone_elses_files_are_not_overwritten(small, tmp_path):
    (tmp_path / "metrics.csv").write_text("mine")
    with pytest.raises(UserError, match=r"overwrite its metrics\.csv"):
        again(small, tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("metrics.csv", "mine")]


def test_a_gpu_run_is_not_superseded_by_resuming_it_on_a_cpu(small, copied, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    (copied / "run.json").write_text((copied / "run.json").read_text().replace('"cpu"', '"cuda"'))
    with pytest.raises(UserError, match=r"computed on cuda .* 'device: auto' gives cpu.* --set device=cpu"):
        again(small, copied, device="auto")
    assert "computed on cuda" in rebe_core.dry_run(small, overrides={"device": "auto"}, out=copied).notes[-2]
    assert '"cuda"' in (copied / "run.json").read_text()


def test_the_report_names_a_part_that_is_cut_short(copied):
    part = min((copied / "predictions").iterdir())
    part.write_bytes(part.read_bytes()[:200])
    with pytest.raises(UserError, match=f"predictions/{part.name} in .* is damaged or cut short"):
        rebe_core.report(copied)
