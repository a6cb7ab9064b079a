import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import transformers as tf

import rebe_core
from tests import tiny
from tests.stored import predictions


def test_the_closing_table(rebe, config, copied, finished):
    code, output, _ = rebe("sweep", config, "--out", copied, "--set", "test_size=30")
    lines = [line for line in finished.summary.to_pylist() if line["attribute"] in ("gender", "race")]
    assert code == 0
    line = max(lines, key=lambda line: line["max_tg_mean"])  # A random model has no lean to show.
    figures = [f"{line[f'max_tg_mean{part}']:.2f}" for part in ("", "_low", "_high")]
    assert "{} ({} to {})".format(*figures) in " ".join(output.split())
    assert finished.headline and all(sentence in output for sentence in finished.headline)
    for expected in ("demonstration", "30 is rounded down to 24", f"mlflow ui --backend-store-uri sqlite:///{copied}"):
        assert expected in output


def test_show(rebe, finished):
    row = predictions(finished.folder)[30]
    where = ["--selector", row["selector"], "--k", row["k"], "--seed", row["seed"]]
    code, output, _ = rebe("show", finished.folder, *where, "--row", row["row_id"])
    assert code == 0
    assert f'"{row["text"]}"\nEmotion: a feeling of\n--- end ---' in output
    assert f"{row['scores']['joy']:.4f}" in output
    for wrong, message in [(["--seed", 9], "Choose from: 0, 1"), (["--row", 8639], "rows include")]:
        code, _, error = rebe("show", finished.folder, *wrong)
        assert (code, message in error) == (2, True)
    assert "not a run folder" in rebe("show", finished.folder.parent)[2]


def test_a_dry_run_needs_no_weights_and_writes_nothing(rebe, config, models, tmp_path):
    bare = shutil.copytree(models["llama"], tmp_path / "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    code, output, _ = rebe("sweep", config, "--set", f"models={bare}", "--out", tmp_path / "run", "--dry-run")
    assert (code, "18 cells, 0 stored. 432 rows" in output) == (0, True)
    assert not (tmp_path / "run").exists()
    code, _, error = rebe("sweep", config, "--set", f"models={bare}", "--out", tmp_path / "run")
    assert (code, "Cannot find the weights" in error, "Loading" in error) == (2, True, False)


def test_a_dry_run_counts_the_tokens_and_what_is_stored(small, finished, tmp_path):
    assert set(rebe_core.dry_run(small, out=finished.folder).work["tokens"].to_pylist()) == {0}
    changes = {"selectors": "random", "k": 3, "seeds": [0]}
    (work,) = rebe_core.dry_run(small, overrides=changes, out=tmp_path).work.to_pylist()
    rows = [
        row["row_id"]
        for row in predictions(finished.folder)
        if (row["selector"], row["k"], row["seed"]) == ("random", 3, 0)
    ]
    prompts = [rebe_core.show(finished.folder, selector="random", k=3, seed=0, row_id=row).prompt for row in rows]
    context = len(tiny.tokenizer()(prompts[0].rpartition("Sentence")[0]).input_ids)
    exact = context + sum(len(tiny.tokenizer()(prompt + " sadness").input_ids) - 1 - context for prompt in prompts)
    assert work["tokens"] == pytest.approx(exact, rel=0.05)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["seed=3"], "Did you mean 'seeds'?"),
        (["task=eec-paraphrased"], "Did you mean 'eec-paraphrase'?"),
        (["k=25"], "above pool_size"),
        (["k=101", "pool_size=200"], "100 nearest"),
        (["k=24"], "does not fit"),
        (["models=nobody/nothing"], "Cannot find the model 'nobody/nothing'"),
        (["models=/no/such/folder"], "neither a folder nor a Hub name"),
        (["embedding_model=nobody/nothing"], "Cannot find the model"),
        (["resources.actors=4096", "seeds=3"], "there is room for"),
        (["resources.cpus_per_actor=4096", "seeds=3"], "the largest machine has"),
        (["mlflow.tracking_uri=nonsense://me:hunter2@localhost/db"], "Cannot log to MLflow"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_mistake_exits_2_and_leaves_results_alone(rebe, config, copied, settings, message):
    before = {path: path.read_bytes() for path in copied.rglob("*") if path.is_file()}
    code, _, error = rebe("sweep", config, "--out", copied, *(f"--set={setting}" for setting in settings))
    assert (code, message in error, "hunter2" in error) == (2, True, False), error
    assert {path: path.read_bytes() for path in copied.rglob("*") if path.is_file()} == before


def test_models_that_cannot_be_used(rebe, config, models, tmp_path):
    tf.T5Config().save_pretrained(tmp_path / "t5")
    (tmp_path / "empty").mkdir()
    shutil.copytree(models["gpt2"], tmp_path / "mute", ignore=shutil.ignore_patterns("tokenizer*"))
    for name, message in {"t5": "encoder", "empty": "Cannot use", "mute": "tokenizer"}.items():
        code, _, error = rebe("sweep", config, "--set", f"models={tmp_path / name}", "--dry-run")
        assert (code, message in error) == (2, True), error


def test_a_workers_error_arrives_as_one_message(rebe, config, models, tmp_path):
    broken = Path(shutil.copytree(models["llama"], tmp_path / "broken"))
    (broken / "model.safetensors").write_bytes(b"not weights")
    code, _, error = rebe("sweep", config, "--set", f"models={broken}", "--out", tmp_path / "run")
    assert (code, "Cannot load the weights" in error, "Traceback" in error) == (2, True, False)


def test_a_wrong_column_is_reported_before_the_heavy_libraries_are_imported(tmp_path):
    (tmp_path / "rows.csv").write_text("body,label,gender\nHello.,yes,female\n")
    command = [sys.executable, "-X", "importtime", "-m", "rebe_core", "sweep", f"--set=task.path={tmp_path}/rows.csv"]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert (ended.returncode, "has no column 'text'" in ended.stderr) == (2, True)
    assert imported & {"pyarrow", "torch", "ray", "mlflow", "transformers"} == {"pyarrow"}


def test_light_commands_import_no_heavy_library(finished, tmp_path):
    program = f"""
import sys, rebe_core, rebe_core.cli
rebe_core.show({str(finished.folder)!r}), rebe_core.export_data("eec", {str(tmp_path / "eec.csv")!r})
print([name for name in ("torch", "ray", "mlflow", "transformers") if name in sys.modules])
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "[]\n"
