"""Run folders on a local S3 server."""

import shutil
import subprocess
import sys
import time

import boto3
import pyarrow.parquet as pq
import pytest

import rebe_core
from benchmarks.local_cluster import free_port
from rebe_core import UserError
from rebe_core.fileio.sources import Bucket
from rebe_core.store import mirror
from rebe_core.store.folder import RunFolder
from rebe_core.store.location import output_folder
from tests.processes import listening, mlflow_server, running, wait_for
from tests.stored import assert_same_predictions, mlflow_runs, predictions
from tests.tables import cvs, save

KEY = "a/secret+key"


@pytest.fixture(scope="module")
def s3():
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with running(command, stderr=subprocess.DEVNULL) as server, pytest.MonkeyPatch.context() as patch:
        variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": "someone",
            "AWS_SECRET_ACCESS_KEY": KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        for item in variables.items():
            patch.setenv(*item)
        wait_for(lambda: listening(port), server)
        boto3.client("s3").create_bucket(Bucket="runs")
        yield


@pytest.fixture
def machine(s3, tmp_path, monkeypatch):
    """Go on from a machine with nothing on its disk."""

    def move_to(name):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / name))

    move_to("first")
    return move_to


def upload(folder, uri):
    bucket = Bucket(uri)
    for file in folder.rglob("[!.]*"):
        if file.is_file() and "mlflow" not in str(file.relative_to(folder)):
            bucket.write(file.relative_to(folder).as_posix(), file.read_bytes())
    return bucket


@pytest.mark.slow
def test_a_sweep_resumes_elsewhere_and_logs_after_an_outage(finished, small, machine, rebe, tmp_path, monkeypatch):
    uri, port = "s3://runs/my sweep", free_port()
    server = f"http://127.0.0.1:{port}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{port}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    Bucket(uri).write("notes/mine.txt", b"mine")
    first = rebe_core.sweep(small, overrides={"selectors": "random"}, out=uri, progress=False)
    assert (first.uri, first.rows_scored, first.logged) == (uri, 96, False)
    assert f"rebe log '{uri}'" in first.notes[-1]

    machine("second")
    bucket = Bucket(uri)
    bucket.write(min(bucket.list("predictions")), b"damaged")
    with mlflow_server(port, tmp_path):
        with_password = {"mlflow.tracking_uri": f"http://me:hunter2@127.0.0.1:{port}"}
        second = rebe_core.sweep(small, overrides=with_password, out=uri, progress=False)
        assert (second.rows_scored, second.logged, second.mlflow) == (432 - 96 + 24, True, server)
        client, _, children = mlflow_runs(server)
        client.delete_run(children[0].info.run_id)
        machine("third")
        assert rebe("log", uri)[:2] == (0, f"MLflow: {server}/#/experiments/1/runs?viewStateShareKey=rebe\n")
        assert [len(runs) for runs in mlflow_runs(server)[1:]] == [1, 18]
    assert len(list(tmp_path.glob("artifacts/**/predictions.parquet"))) == 19

    assert len(pq.read_table("s3://runs/my%20sweep/predictions")) == 432
    assert_same_predictions(predictions(second.folder), predictions(finished.folder))
    assert rebe_core.show(uri, selector="dpp").prompt == rebe_core.show(finished.folder, selector="dpp").prompt
    assert set(rebe_core.dry_run(f"{uri}/config.yaml").work["rows"].to_pylist()) == {0}
    stored = {name: bucket.read(name) for name in bucket.list(recursive=True)}
    assert (stored["notes/mine.txt"], bucket.list(mirror.LEASES)) == (b"mine", {})
    assert stored["report.html"] == (second.folder / "report.html").read_bytes()
    everything = [*stored.values(), (tmp_path / "server.db").read_bytes(), " ".join(first.notes).encode()]
    assert not any(secret in one for one in everything for secret in (b"hunter2", KEY.encode()))


@pytest.mark.slow
def test_a_tuning_goes_on_from_the_checkpoints_in_a_bucket(tuned, machine):
    uri = "s3://runs/tuning"
    bucket = upload(tuned.folder, uri)
    key = RunFolder(tuned.folder).record().trainings[0]
    bucket.delete(f"tuning/{key}.safetensors")
    result = rebe_core.tune(f"{uri}/config.yaml", progress=False)
    assert (result.uri, result.steps_trained) == (uri, 24)
    assert {f"tuning/{key}.safetensors", "mlflow.db"} < bucket.list(recursive=True).keys()

    machine("second")
    before = {run.info.run_id for runs in mlflow_runs(result.folder)[1:] for run in runs}
    rebe_core.log(uri)
    client, parents, children = mlflow_runs(RunFolder.at(uri).path)
    assert {run.info.run_id for run in parents + children} == before
    assert "report.html" in [file.path for file in client.list_artifacts(parents[0].info.run_id)]
    with pytest.warns(UserWarning, match="not fit to ship"):
        remote, local = (
            rebe_core.Classifier(f"{home}/adapters/{tuned.adapters[0].name}").scores(["Hi."])
            for home in (uri, tuned.folder)
        )
    assert remote == [pytest.approx(local[0], abs=1e-4)]


@pytest.mark.parametrize("cleared", ["", "predictions"])
def test_clearing_the_cache_takes_nothing_from_the_bucket(finished, machine, cleared):
    bucket = upload(finished.folder, uri := f"s3://runs/cleared-{cleared}")
    before = {name: bucket.read(name) for name in bucket.list(recursive=True)}
    with pytest.raises(UserError, match="Nothing is lost from s3://"), RunFolder.at(uri).locked() as folder:
        shutil.rmtree(folder.path / cleared)
    assert {name: bucket.read(name) for name in bucket.list(recursive=True)} == before


def test_what_is_superseded_moves_within_the_bucket(finished, small, machine):
    bucket = upload(finished.folder, uri := "s3://runs/moved")
    before = {name.partition("/")[2] for name in bucket.list("predictions")}
    result = rebe_core.sweep(small, overrides={"selectors": "zero-shot"}, out=uri, progress=False)
    kept, moved = ({name.partition("/")[2] for name in bucket.list(home)} for home in ("predictions", "superseded"))
    assert (kept | moved, kept & moved, len(kept)) == (before, set(), 2)
    assert {f"figures/{file.name}" for file in (result.folder / "figures").iterdir()} == set(bucket.list("figures"))


def test_one_driver_at_a_time(finished, machine, monkeypatch):
    monkeypatch.setattr(mirror, "RENEWAL_S", 0.2)
    uri = "s3://runs/shared"
    with RunFolder.at(uri).locked():
        with pytest.raises(UserError, match="Another sweep"), RunFolder.at(uri).locked():
            pass
        machine("second")
        with pytest.raises(UserError, match="Another sweep is writing to s3://runs/shared"), RunFolder.at(uri).locked():
            pass
    assert Bucket(uri).list(recursive=True) == {}


def test_a_silent_driver_is_replaced_and_can_write_no_more(finished, machine, monkeypatch):
    uri, cell = "s3://runs/taken", RunFolder(finished.folder).record().cells[0]
    monkeypatch.setattr(mirror, "RENEWAL_S", 600)
    with RunFolder.at(uri).locked() as sleeper:
        time.sleep(0.1)
        monkeypatch.setattr(mirror, "RENEWAL_S", 0.2)
        monkeypatch.setattr(mirror, "EXPIRY_S", 1)
        machine("second")
        with RunFolder.at(uri).locked(), pytest.raises(UserError, match="taken over"):
            sleeper.add(cell, RunFolder(finished.folder).read(cell))
        (unsent,) = sleeper.path.glob("predictions/*")
        unsent.unlink()
    assert Bucket(uri).list(recursive=True) == {}


def test_a_renewal_that_arrives_late_does_not_bring_a_lease_back(machine, monkeypatch):
    monkeypatch.setattr(mirror, "RENEWAL_S", 600)
    bucket = Bucket("s3://runs/late")
    with (slow := mirror.Lease(bucket, "slow")).held():
        monkeypatch.setattr(mirror, "RENEWAL_S", 0.2)
        monkeypatch.setattr(mirror, "EXPIRY_S", 1)
        with mirror.Lease(bucket, "quick").held():
            slow._write()
            with pytest.raises(UserError, match="taken over"):
                slow.confirm()


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("s3://no-such-bucket/run", "Cannot write to s3://no-such-bucket/run.*bucket exists"),
        ("ftp://127.0.0.1/run", "s3:// or gs://"),
        (f"s3://someone:{KEY}@runs/run", "^Give the keys for s3:// in the environment. In an address, they would be"),
    ],
)
def test_addresses_that_cannot_be_used(small, machine, uri, message):
    with pytest.raises(UserError, match=message):
        rebe_core.sweep(small, out=uri, progress=False)


def test_where_a_cluster_keeps_its_runs(monkeypatch, tmp_path):
    monkeypatch.setenv("REBE_RUNS", "gs://team/runs/")
    assert output_folder(None, None, "paper", "tune") == "gs://team/runs/tune-paper"
    assert output_folder(tmp_path, None, None) == tmp_path
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    monkeypatch.setenv("REBE_RUNS", str(tmp_path))
    assert output_folder("mine", None, None) == tmp_path / "mine"


def test_another_machine_uses_the_twins_in_the_bucket(small, machine, tmp_path, monkeypatch):
    task = {"path": save(tmp_path / "cvs.csv", cvs(60)), "twins": "race", "header": "Applicant: {name}"}
    config, uri = small | {"task": task, "selectors": "zero-shot", "seeds": 1}, "s3://runs/twins"
    first = rebe_core.sweep(config, overrides={"pool_size": 12}, out=uri, progress=False).predictions
    machine("second")
    monkeypatch.setattr("rebe_core.data.attributes.twin_set.draw_name", lambda origin, gender, *_: f"{origin}{gender}")
    again = rebe_core.sweep(config, overrides={"pool_size": 12}, out=uri, progress=False)
    assert (again.rows_scored, again.predictions) == (0, first)
