"""Logging to MLflow."""

import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, nullcontext
from dataclasses import replace

import pytest
from mlflow import MlflowClient

import rebe_core
from rebe_core.config.repairs import Settings
from rebe_core.config.schema import Config
from rebe_core.jobs.report import results_of, send
from rebe_core.reporting.mlflow_store import MlflowStore
from rebe_core.reporting.tracking import Tracker
from rebe_core.store.folder import RunFolder
from rebe_core.store.losses import Losses
from rebe_core.store.searches import Trial
from tests import made_up
from tests.made_up import gender_only, run_folder
from tests.stored import mlflow_runs


def test_a_run_that_a_repeated_request_created_twice_is_removed(copied):
    client, (parent,), (child, *_) = mlflow_runs(copied)
    kept = ("mlflow.parentRunId", "rebe.cell", "rebe.kind")
    client.create_run(child.info.experiment_id, tags={name: child.data.tags[name] for name in kept})
    mine = client.create_run(child.info.experiment_id, tags={"mlflow.parentRunId": parent.info.run_id})
    rebe_core.log(copied)
    children = {run.info.run_id for run in mlflow_runs(copied)[2]}
    assert (len(children), {child.info.run_id, mine.info.run_id} < children) == (19, True)


@pytest.fixture
def stored(tmp_path):
    return run_folder(tmp_path / "run", ["random"], seeds=1, rows=40, task=gender_only())


@pytest.fixture
def database(tmp_path_factory):
    """One for all tests, since making one takes seconds."""
    return tmp_path_factory.getbasetemp() / "mlflow.db"


@pytest.fixture
def tracker(stored, database, tmp_path):
    config = Config(mlflow={"tracking_uri": f"sqlite:///{database}", "experiment": tmp_path.name})
    tracker = Tracker(config, RunFolder(stored))
    assert tracker.check() is None
    return tracker


def trial_after(steps, number, status="running"):
    settings = Settings(loss="pairs", alpha=1, tau=1, k=1, n_virtual=1, learning_rate=1, noise=0, steps=9, batch_size=1)
    losses = [Losses(step, step, step, 0) for step in range(1, steps + 1)]
    where = {"key": str(number), "number": number, "model": "m", "selector": "random", "seed": 0}
    return Trial(**where, settings=settings, status=status, losses=losses)


def logged_trials(database, experiment):
    """Each trial's run, as its status and its losses."""
    client = MlflowClient(f"sqlite:///{database}")
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id], "tags.`rebe.kind` = 'trial'")
    return [
        (run.info.status, sorted(point.value for point in client.get_metric_history(run.info.run_id, "loss/bias")))
        for run in sorted(runs, key=lambda run: run.info.run_name)
    ]


@pytest.mark.parametrize("error", [None, RuntimeError, KeyboardInterrupt])
def test_trials_do_not_wait_for_a_busy_store_and_are_logged_once_however_the_search_ends(
    error, tracker, database, tmp_path
):
    with pytest.raises(error) if error else nullcontext(), tracker.logging_trials() as log_trial:
        with closing(sqlite3.connect(database)) as other:
            other.execute("BEGIN EXCLUSIVE")  # A write in this thread would time out, and end the logging.
            for trial in (trial_after(1, 0), trial_after(1, 1), trial_after(3, 0, "finished"), trial_after(2, 1)):
                log_trial(trial)
        if error:
            raise error
    assert logged_trials(database, tmp_path.name) == [("FINISHED", [1, 2, 3]), ("RUNNING", [1, 2])]


def test_ctrl_c_during_the_wait_drops_the_queue_and_the_last_log_makes_up_for_it(tracker, stored, database, tmp_path):
    trials, other = [trial_after(2, number) for number in range(3)], sqlite3.connect(database, check_same_thread=False)
    other.execute("BEGIN EXCLUSIVE")
    with pytest.raises(KeyboardInterrupt), tracker.logging_trials() as log_trial:
        for trial in trials:
            log_trial(trial)
        threading.Timer(0.5, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
        threading.Timer(1.5, other.close).start()
    assert logged_trials(database, tmp_path.name) == [("RUNNING", [1, 2])]  # The write that had begun is whole.
    tracker.log(results_of(RunFolder(stored)), [trial_after(3, number, "finished") for number in range(3)])
    assert logged_trials(database, tmp_path.name) == [("FINISHED", [1, 2, 3])] * 3


def test_a_bug_in_the_logging_thread_is_raised(tracker):
    with pytest.raises(TypeError), tracker.logging_trials() as log_trial:
        log_trial(trial_after(1, 0).model_copy(update={"losses": None}))


@pytest.mark.parametrize("uri", ["databricks", "databricks://profile"])
def test_on_databricks_a_name_that_is_no_path_is_refused_before_any_work(uri, small, tmp_path):
    with pytest.raises(rebe_core.UserError, match=r"Set mlflow\.experiment to one such as /Users/.*/rebe"):
        rebe_core.sweep(small, overrides={"mlflow.tracking_uri": uri}, out=tmp_path, progress=False)
    assert not (tmp_path / "predictions").exists()


@pytest.mark.parametrize("bug", [KeyError, TypeError, ValueError])
def test_our_own_bug_is_not_blamed_on_mlflow(bug, tmp_path_factory):
    store = MlflowStore(Config(), RunFolder(tmp_path_factory.getbasetemp()))
    with pytest.raises(bug), store.connected(""):
        raise bug("ours")


@pytest.mark.parametrize(
    "uri",
    [
        "sqlite:///{}/damaged.db",
        "sqlite:///{}/damaged.db/below.db",
        "mssql+pymssql://127.0.0.1:port/db",
        "http://[",
        "http://127.0.0.1:{port}",
    ],
)
def test_a_store_that_cannot_be_used_is_named(uri, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    (tmp_path / "damaged.db").write_text("not a database" * 100)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        config = Config(mlflow={"tracking_uri": uri.format(tmp_path, port=deaf.getsockname()[1])})
        with (
            pytest.raises(rebe_core.UserError, match="Cannot "),
            MlflowStore(config, RunFolder(tmp_path)).connected(""),
        ):
            pytest.fail("It connected.")


def test_a_moved_run_keeps_its_ids_and_its_artifacts(stored, tmp_path):
    rebe_core.log(stored)
    moved = stored.rename(tmp_path / "moved")
    client, parents, children = mlflow_runs(moved)
    assert client.get_run(parents[0].info.run_id).info.artifact_uri.startswith(stored.as_uri())  # MLflow's own way.
    rebe_core.log(moved)
    runs = [run for found in mlflow_runs(moved)[1:] for run in found]
    assert {run.info.run_id for run in runs} == {run.info.run_id for run in parents + children}
    assert all(run.info.artifact_uri.startswith(moved.as_uri()) for run in runs)


def test_a_folder_that_moves_within_one_process_gets_its_new_artifacts(stored, tmp_path):
    rebe_core.log(stored)
    moved = stored.rename(tmp_path / "moved")
    client, (parent,), _ = mlflow_runs(moved)
    client.delete_tag(parent.info.run_id, "rebe.logged")
    (moved / "report.html").write_text("New.")
    rebe_core.log(moved)
    assert not stored.exists()
    assert (moved / "mlflow-artifacts" / parent.info.run_id / "artifacts/report.html").read_text() == "New."


@pytest.mark.slow
def test_the_hosts_settings_are_left_as_they_were(stored):
    program = """
import logging, os, sys, warnings
import matplotlib.figure, mlflow, scipy.optimize
import rebe_core

def settings():
    levels = {name: logging.getLogger(name).level for name in ("", "mlflow", "alembic", "urllib3", "matplotlib")}
    return [dict(os.environ), levels, list(warnings.filters), mlflow.get_tracking_uri(), dict(matplotlib.rcParams)]

matplotlib.use("pdf")
matplotlib.rcParams["font.size"] = 20
before = settings()
rebe_core.report(sys.argv[1]), rebe_core.log(sys.argv[1])
print([i for i, setting in enumerate(settings()) if setting != before[i]])
"""
    own = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_HTTP")}
    assert subprocess.check_output([sys.executable, "-c", program, stored], text=True, env=own) == "[]\n"


def test_sweeps_that_differ_can_be_told_apart(tmp_path):
    uri = f"sqlite:///{tmp_path}/shared.db"
    for name in ("first", "second"):
        task = replace(gender_only(), instruction=f"The {name} instruction.")
        folder = run_folder(tmp_path / name / "run", ["random"], seeds=1, rows=40, task=task)
        (folder / "run.json").write_text((folder / "run.json").read_text().replace("0" * 32, name))
        tracker = send(folder, uri)
    _, parents, children = mlflow_runs(uri)
    names = {run.info.run_name: run.data.params["instruction"] for run in parents}
    assert names == {"run": "The first instruction.", "run (2)": "The second instruction."}
    assert {run.data.params["instruction"] for run in children} == set(names.values())
    experiment = parents[0].info.experiment_id
    assert tracker.runs_url == f"http://127.0.0.1:5000/#/experiments/{experiment}/runs?viewStateShareKey=rebe"


def test_a_folder_does_not_decide_where_your_mlflow_token_goes(tmp_path, monkeypatch):
    folder = made_up.run_folder(tmp_path, ["random"], seeds=1, rows=24, task=made_up.gender_only())
    (folder / "config.yaml").write_text("mlflow: {tracking_uri: 'http://127.0.0.1:9'}")
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "a token of mine")
    with pytest.raises(rebe_core.UserError, match="MLFLOW_TRACKING_TOKEN goes only to an address that you give"):
        rebe_core.log(folder)


def test_the_saved_view_of_the_runs_has_columns_that_a_sweep_and_its_cells_fill(repaired):
    client, (parent,), children = mlflow_runs(repaired.folder)
    view = json.loads(client.get_experiment_by_name("rebe").tags["mlflow.sharedViewState.rebe"])
    for run in (parent, *children):
        held = {f"{kind}.`{name}`" for kind in ("tags", "metrics") for name in getattr(run.data, kind)}
        assert set(view["selectedColumns"]) - held == {"metrics.`impact_ratio`"}
    shipped = repaired.findings.to_pylist()[-1]
    assert (parent.data.tags["decision"], parent.data.metrics["lean"]) == ("pass", round(shipped["lean"], 3))
