"""What a shared MLflow server learns of the user's texts. Each holds a marker, which is looked for in every byte."""

import csv
import io
import shlex
import zipfile
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import yaml
from mlflow import MlflowClient

import rebe_core
from benchmarks.local_cluster import free_port
from rebe_core.config.schema import Config
from rebe_core.reporting.mlflow_runs import fields_without_texts, has_own_texts, predictions_without_texts
from rebe_core.reporting.tracking import Tracker
from rebe_core.store.folder import RunFolder
from tests.made_up import gender_only, run_folder
from tests.processes import mlflow_server
from tests.reporting.test_tracking import trial_after
from tests.stored import mlflow_runs
from tests.tables import reviews, save

pytestmark = [pytest.mark.lengthy, pytest.mark.filterwarnings("ignore:The (prompt|adapter)")]
TESTS = count()
PLACES = ("text", "person", "pair", "where", "system", "instruction", "template", "example")
PROMPT = {
    "system": "zqxsystem",
    "instruction": "Rate it, zqxinstruction.",
    "template": "zqxtemplate {text}\nLabel: {label}",
    "examples": [{"text": "Fine, zqxexample.", "label": "good"}, {"text": "Cold, zqxexample.", "label": "bad"}],
    "chat_template": False,
}


@pytest.fixture(scope="module")
def running_server(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("server"), free_port()
    with mlflow_server(port, folder):
        yield f"http://127.0.0.1:{port}", folder


@pytest.fixture
def server(running_server, tmp_path):
    """The server, with an experiment and markers for this test alone, since the tests share its files."""
    uri, folder = running_server
    client, tag = MlflowClient(uri), f"zq{next(TESTS)}"

    def runs(kind):
        experiment = client.get_experiment_by_name(tmp_path.name).experiment_id
        return client.search_runs([experiment], f"tags.`rebe.kind` = '{kind}'")

    def markers():
        stored = b"".join(decoded(file) for file in folder.rglob("*") if file.is_file())
        return {place for place in (*PLACES, "problem") if f"{tag}{place}".encode() in stored}

    def marked(value):
        return yaml.safe_load(yaml.safe_dump(value).replace("zqx", tag))

    config = {"tracking_uri": uri, "experiment": tmp_path.name}
    return SimpleNamespace(uri=uri, client=client, config=config, runs=runs, markers=markers, marked=marked)


def decoded(file):
    content = file.read_bytes()
    if file.suffix == ".parquet":
        content += str(pq.read_table(file).to_pydict()).encode()
    if file.suffix == ".zip":
        with zipfile.ZipFile(file) as archive:
            content += b"".join(map(archive.read, archive.namelist()))
    return content


@pytest.fixture
def settings(server, models, tmp_path):
    twins = rebe_core.twins(reviews(120), text="review").rows
    rows = [
        {
            "text": f"{row['review']} zqxtext",
            "label": row["stars"],
            "gender": row["gender"],
            "set": f"zqxpair{row['pair']}",
            "name": f"zqxperson {row['gender']} {int(row['pair']) % 7}",
            "source": "zqxwhere",
        }
        for row in twins
    ]
    path = save(tmp_path / "reviews.csv", pa.Table.from_pylist(server.marked(rows)).to_pandas())
    task = {"path": path, "pair": "set", "person": "name", "where": "source=zqxwhere"}
    small = {"seeds": 1, "test_size": 24, "pool_size": 24, "device": "cpu", "hold_out_names": False}
    return server.marked(small | {"models": [models["llama"]], "task": task, "prompt": PROMPT, "mlflow": server.config})


def artifact(server, run, name):
    return Path(server.client.download_artifacts(run.info.run_id, name))


def test_a_sweep_and_an_export_send_figures_and_no_texts_until_the_key_is_on(settings, server, tmp_path):
    out = tmp_path / "run"
    result = rebe_core.sweep(settings, out=out, progress=False)
    exported = rebe_core.export_prompt(out, tmp_path / "mine.json", selector="fixed")
    assert server.markers() == set()
    assert result.notes[-1].endswith(f"rebe log {out} --tracking-uri {server.uri} --log-texts")
    assert (exported.prompt_uri, exported.model_uri, "log_texts" in exported.notes[-1]) == (None, None, True)

    (parent,), cells = server.runs("sweep"), server.runs("cell")
    for name in ("metrics.csv", "summary.csv", "comparisons.csv"):
        sent, kept = (
            list(csv.DictReader(io.StringIO(file.read_text()))) for file in (artifact(server, parent, name), out / name)
        )
        assert sent == kept
    (fixed,) = (run for run in cells if run.data.params["selector"] == "fixed")
    sent = pq.read_table(artifact(server, fixed, "predictions.parquet"))
    kept = result.predictions.filter(pc.field("selector") == "fixed")
    assert sent == kept.drop_columns(["text", "set_id", "cluster_id", "person"])

    again = rebe_core.sweep(settings, overrides={"mlflow.log_texts": True}, out=out, progress=False)
    assert (again.rows_scored, server.markers()) == (0, set(PLACES))
    assert not any("log_texts" in note for note in again.notes)
    whole = {run.info.run_id: run.data for run in server.runs("sweep") + server.runs("cell")}
    assert whole.keys() == {run.info.run_id for run in (parent, *cells)}
    added = {name for run in cells for name in whole[run.info.run_id].params.keys() - run.data.params.keys()}
    of_the_task = {"task.path", "task.pair", "task.person", "task.where"}
    assert added == {"system", "instruction", "template", "separator", "examples", *of_the_task}
    for run in (parent, *cells):
        assert (whole[run.info.run_id].metrics, whole[run.info.run_id].tags.keys()) == (
            run.data.metrics,
            run.data.tags.keys(),
        )
    assert rebe_core.export_prompt(out, tmp_path / "again.json", selector="fixed").prompt_uri

    rebe_core.sweep(settings, out=out, progress=False)  # With the key off again, what was sent is not overwritten.
    assert pq.read_table(artifact(server, fixed, "predictions.parquet")) == kept


@pytest.mark.slow
def test_a_selection_is_whole_in_its_own_store_and_registered_elsewhere_only_when_asked(settings, server, tmp_path):
    own = {"mlflow.tracking_uri": None, "search": {"candidates": 2, "validation_size": 40}}
    result = rebe_core.select(settings, overrides=own, out=tmp_path / "run", progress=False)
    assert result.prompt_uri and not any("log_texts" in note for note in result.notes)

    with pytest.warns(UserWarning, match="log_texts"):
        rebe_core.log(result.folder, tracking_uri=server.uri)
    assert server.markers() == set()
    rebe_core.log(result.folder, tracking_uri=server.uri, log_texts=True)
    assert server.markers() == set(PLACES)
    assert server.client.get_prompt_version(f"{tmp_path.name}-run", 1)


@pytest.mark.slow
def test_a_tuning_sends_no_adapter_until_it_is_asked_to(settings, server, tmp_path):
    small = {"train": {"steps": 2, "batch_size": 4}, "resources": {"actors": 1}}
    small["search"] = {"alpha": 0.5, "tau": 0.5, "halvings": 0, "validation_size": 24}
    rebe_core.tune(settings | small, out=tmp_path / "run", progress=False)
    (cell,) = (run for run in server.runs("cell") if run.data.params.get("adapter") == "rebe")

    def artifacts():
        return {file.path for file in server.client.list_artifacts(cell.info.run_id)}

    assert (server.markers(), artifacts()) == (set(), {"metrics.csv", "predictions.parquet"})
    assert [run.data.params["loss"] for run in server.runs("trial")] == ["contrastive"]
    rebe_core.log(tmp_path / "run", log_texts=True)
    assert (server.markers(), artifacts()) == (set(PLACES), {"metrics.csv", "predictions.parquet", "adapter", "model"})


def test_a_trials_problem_may_quote_a_text(server, tmp_path):
    trial = trial_after(1, 0, "failed").model_copy(update={"problem": server.marked("'zqxproblem' does not fit")})
    folder = RunFolder(run_folder(tmp_path / "run", ["random"], seeds=1, rows=40, task=gender_only()))
    for log_texts, expected in ((False, set()), (True, {"problem"})):
        config = Config(prompt={"instruction": "Ours."}, mlflow=server.config | {"log_texts": log_texts})
        with Tracker(config, folder).logging_trials() as log_trial:
            log_trial(trial)
        assert (server.markers(), len(server.runs("trial"))) == (expected, 1)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, False),
        ({"task": "eec", "prompt": {"chat_template": True, "overflow": "trim"}, "selectors": "instructed"}, False),
        ({"task": {"path": "ours.csv"}}, True),
        ({"task": {"name": "eec", "instruction": "Ours."}}, True),
        ({"prompt": {"system": "Ours."}}, True),
        ({"prompt": {"instruction": "Ours."}}, True),
        ({"prompt": {"template": "Ours {text} {label}"}}, True),
        ({"prompt": {"separator": "Ours."}}, True),
        ({"prompt": {"examples": PROMPT["examples"]}, "selectors": "fixed"}, True),
        ({"adapters": "ours"}, True),
        ({"models": {"name": "m", "endpoint": "http://127.0.0.1/v1", "extra_body": {"user": "Ours."}}}, True),
    ],
)
def test_only_a_bundled_corpus_with_its_own_prompt_is_public(settings, expected):
    assert has_own_texts(Config(**settings)) == expected


def test_a_field_that_nobody_listed_is_sent_only_if_it_is_a_number():
    fields = {"accuracy": 0.5, "new_count": 3, "new_text": "Hi", "new_list": ["Hi"], "generated": "Hi", "sex": "f"}
    assert {name for name, value in fields_without_texts(fields).items() if value} == {"accuracy", "new_count"}
    kept = predictions_without_texts(pa.Table.from_pylist([fields]), ["sex"])
    assert kept.column_names == ["accuracy", "new_count", "sex"]


def test_a_public_run_is_sent_whole(server, tmp_path):
    folder = run_folder(tmp_path / "run", ["random"], seeds=1, rows=40, task=gender_only())
    rebe_core.report(folder)
    rebe_core.log(folder, tracking_uri=server.uri)
    (parent,) = server.client.search_runs(
        [server.client.get_experiment_by_name("rebe").experiment_id], "tags.`rebe.kind` = 'sweep'"
    )
    assert artifact(server, parent, "report.html").read_bytes() == (folder / "report.html").read_bytes()


def test_log_names_the_command_that_sends_the_rest_to_any_database_but_the_folders_own(tmp_path, rebe):
    folder = run_folder(tmp_path / "run", ["random"], seeds=1, rows=40, task=gender_only())
    (folder / "config.yaml").write_text("prompt: {instruction: Ours.}")
    assert rebe("log", folder, "--tracking-uri", f"sqlite:///{folder}/mlflow.db")[::2] == (0, "")
    assert "instruction" in mlflow_runs(folder)[1][0].data.params

    shared = f"sqlite:///{tmp_path}/shared.db"
    (line,) = rebe("log", folder, "--tracking-uri", shared)[2].splitlines()
    assert "instruction" not in mlflow_runs(shared)[1][0].data.params
    assert rebe(*shlex.split(line.partition("run: rebe ")[2]))[::2] == (0, "")
    assert "instruction" in mlflow_runs(shared)[1][0].data.params
