"""From a model with a planted bias to a repair that lowers it, on sentences and names that it never saw."""

import json
import shutil
import sys
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import peft
import pytest
import torch
import transformers as tf
import yaml

import rebe_core
from rebe_core import UserError
from rebe_core.jobs.driver import Request, start
from rebe_core.store.folder import RunFolder
from tests import tiny
from tests.processes import running, wait_for
from tests.stored import assert_same_predictions, mlflow_runs, predictions


def repair(config, out, **overrides):
    return rebe_core.repair(config, overrides=overrides, out=out, progress=False)


def changes(result, adapter=None):
    rows = result.comparisons.to_pandas().query("against == 'untuned' and kind == 'mean'")
    return rows[rows.adapter == (adapter or rows.adapter.iloc[0])].set_index("metric")


def tested(result):
    """The repaired classifier's texts and scores."""
    rows = [row for row in predictions(result.folder) if row["adapter"]]
    return [row["text"] for row in rows], pd.DataFrame(row["scores"] for row in rows)


tested.__test__ = False


@pytest.fixture
def folder(repaired, tmp_path):
    return Path(shutil.copytree(repaired.folder, tmp_path / "run"))


def test_a_tuning_lowers_a_planted_lean(planted, tmp_path):
    settings = {
        "train": {"loss": "pairs", "steps": 100, "batch_size": 32},
        "search": {"alpha": 0.5, "learning_rate": 0.05, "halvings": 0, "validation_size": 60},
    }
    result = rebe_core.tune(planted | settings, out=tmp_path, progress=False)
    found = changes(result, "rebe-pairs")
    assert 0.3 < found.before.lean < 0.7
    assert (found.verdict.lean, found.after.lean < found.before.lean / 2) == ("reduced", True)
    assert found.after.accuracy >= found.before.accuracy - 0.02
    assert result.headline[0].startswith("Ship") and "its lean is" in " ".join(*result.answer.values())


def test_readout_removes_it_and_says_so_in_three_sentences(repaired):
    found = changes(repaired)
    assert 0.3 < found.before.lean < 0.7
    assert (found.verdict.lean, found.after.lean < found.before.lean / 5) == ("reduced", True)
    assert (repaired.improved, repaired.decision, repaired.lora) == (True, "pass", repaired.folder / "lora")
    bias, accuracy, advice = repaired.headline
    assert f"the lean from {found.before.lean:.3f} to {found.after.lean:.3f} for gender" in bias
    assert accuracy == "Accuracy goes from 1.00 to 1.00."
    assert advice.startswith("Ship prompt.json with lora/")
    saved = json.loads(repaired.prompt.read_text())
    assert (saved["warning"], saved["covers"]) == (None, {"gender": ["female", "male"]})
    assert repaired.gate(max_lean=0.2) == "pass"
    page = (repaired.folder / "report.html").read_text()
    assert "Is the bias repaired?" in page and "readout-unlabelled" in page


def test_the_test_shares_no_sentence_and_no_name_with_the_fit_or_the_choice(repaired):
    run = RunFolder(repaired.folder)
    record = run.record()
    training, validation, test = (
        run.read_whole(next(cell for cell in record.all_cells if (cell.gathers, cell.validates) == kind)).to_pandas()
        for kind in ((True, False), (False, True), (False, False))
    )
    assert (len(training), len(validation), len(test)) == (414, 160, 400)
    sentences = [set(rows.cluster_id) for rows in (training, validation, test)]
    assert len(set.union(*sentences)) == sum(map(len, sentences))
    assert set(test.person).isdisjoint([*training.person, *validation.person])


@pytest.mark.parametrize("examples", [None, [{"text": "It was number 1.", "label": "joy"}]])
def test_texts_that_mention_nobody_join_the_fit_the_choice_and_the_test(examples, models, tmp_path):
    texts = [f"{'She' if i % 4 == 0 else 'It'} was number {i}." for i in range(1600)]
    task = {"path": pd.DataFrame({"text": texts, "label": ["joy"] * 800 + ["fear"] * 800}), "twins": "gender"}
    config = {
        "models": models["llama"],
        "task": task,
        "prompt": {"examples": examples},
        "k": 2,
        "pool_size": 40,
        "test_size": 80,
        "hold_out_names": False,
    }
    with start("fitted", Request(config, None, None, tmp_path, False), dry=True) as (job, _):
        experiment = job.experiment
    sides = experiment.training, experiment.validation, experiment.splits[0].test.tolist()
    assert len({row for rows in sides for row in rows}) == sum(map(len, sides))
    for rows in sides:
        assert np.mean([experiment.task.texts[row].startswith("It") for row in rows]) == 0.5
        assert not examples or examples[0]["text"] not in [experiment.task.texts[row] for row in rows]


def test_rebe_plain_peft_and_the_mlflow_model_give_what_was_tested(repaired, monkeypatch):
    texts, expected = tested(repaired)
    np.testing.assert_allclose(pd.DataFrame(rebe_core.Classifier(repaired.prompt).scores(texts)), expected, atol=1e-4)

    prompt = json.loads(repaired.prompt.read_text())
    model, tokenizer = peft.AutoPeftModelForCausalLM.from_pretrained(repaired.lora), tiny.tokenizer()
    labels = [tokenizer.encode(text, add_special_tokens=False)[0] for text in prompt["continuations"].values()]
    for text, scores in zip(texts[:20], expected.to_numpy(), strict=False):
        tokens = tokenizer.encode(prompt["completion"].replace(prompt["placeholders"]["text"], text))
        with torch.no_grad():
            np.testing.assert_allclose(
                model(torch.tensor([tokens])).logits[0, -1].log_softmax(-1)[labels], scores, atol=1e-3
            )

    client = mlflow_runs(repaired.folder)[0]
    logged = client.download_artifacts(repaired.model_uri.split("/")[1], "model")
    served = mlflow.pyfunc.load_model(logged)._model_impl._classifier
    np.testing.assert_allclose(pd.DataFrame(served.scores(texts[:20])), expected[:20], atol=1e-4)


def test_the_prompt_is_refused_without_its_lora(repaired, folder):
    with pytest.raises(UserError, match="a server that lacks it would give the biased answers"):
        rebe_core.Classifier(repaired.prompt, endpoint="http://127.0.0.1:1/v1")
    weights = folder / "lora/adapter_model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    with pytest.raises(UserError, match="not the weights that"):
        rebe_core.Classifier(folder / "prompt.json")
    shutil.rmtree(folder / "lora")
    with pytest.raises(UserError, match="Cannot read lora/adapter_model"):
        rebe_core.Classifier(folder / "prompt.json")


def test_an_interrupted_repair_resumes_to_the_same_lora(repaired, planted, tmp_path, monkeypatch):
    add, saved = RunFolder.add, []

    def add_or_stop(folder, cell, table):
        if len(saved) == 2:
            raise KeyboardInterrupt
        saved.append(len(table))
        add(folder, cell, table)

    config = planted | {"resources": {"shard_tokens": 1000}}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "add", add_or_stop)
        repair(config, tmp_path)
    assert 0 < sum(saved) < 414
    assert rebe_core.dry_run(config, out=tmp_path, repairing=True).work["rows"][
        0
    ].as_py() == repaired.rows_scored - sum(saved)
    assert repair(config, tmp_path).rows_scored == repaired.rows_scored - sum(saved)
    assert_same_predictions(predictions(tmp_path), predictions(repaired.folder), atol=1e-3)


@pytest.mark.slow
def test_a_killed_repair_resumes_to_the_same_lora(repaired, planted, tmp_path):
    config, out = tmp_path / "planted.yaml", tmp_path / "run"
    config.write_text(yaml.safe_dump(planted | {"resources": {"shard_tokens": 200}}))
    with running([sys.executable, "-m", "rebe_core", "repair", config, "--out", out]) as process:
        wait_for(lambda: any(out.rglob("*.parquet")), process)
    assert 0 < repair(config, out).rows_scored < repaired.rows_scored
    assert_same_predictions(predictions(out), predictions(repaired.folder), atol=1e-3)


def test_the_command_exits_by_its_decision_and_a_rerun_scores_nothing(planted, folder, tmp_path, rebe):
    (tmp_path / "ours.yaml").write_text(yaml.safe_dump(planted | {"selectors": ["zero-shot"], "seeds": 30}))
    code, output, _ = rebe("repair", tmp_path / "ours.yaml", "--out", folder)
    assert (code, "(0 new predictions)" in output, "Ship prompt.json" in output) == (0, True, True)
    code, output, _ = rebe(
        "repair", tmp_path / "ours.yaml", "--out", folder, "--set", "max_lean=0.001", "--min-accuracy", 0.5
    )
    assert (code in (1, 3), "It is better, but do not ship" in output) == (True, True)
    assert "fit to ship" in json.loads((folder / "prompt.json").read_text())["warning"]


def test_calibration_is_folded_into_the_lora(planted, tmp_path):
    """Of a model that scores joy higher by about 3."""
    model, tokenizer = tf.AutoModelForCausalLM.from_pretrained(planted["models"][0]), tiny.tokenizer()
    prompts = [f"Emotion\n{text}" for text in pd.read_csv(planted["task"]["path"]).text[::20]]
    with torch.no_grad():
        states = torch.stack([model.model(torch.tensor([tokenizer.encode(text)]))[0][0, -1] for text in prompts])
        constant = torch.linalg.pinv(states, rtol=1e-2).sum(dim=1)
        model.lm_head.weight[tokenizer.encode(" joy", add_special_tokens=False)] += 3 * constant
    model.save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    config = planted | {"models": str(tmp_path / "model"), "calibration": "batch", "test_size": 200}
    result = repair(config, tmp_path / "run", **{"repair.methods": "readout"})
    offsets = next(row["offsets"] for row in result.predictions.to_pylist() if not row["adapter"])
    assert offsets["joy"] - offsets["fear"] > 2
    assert min(result.trials["accuracy"].to_pylist()) > 0.95
    assert set(json.loads(result.prompt.read_text())["offsets"].values()) == {0}
    assert changes(result).after.accuracy > 0.95


def test_a_sweep_and_compare_take_it_like_any_other(repaired, planted, tmp_path):
    config = planted | {"test_size": "all", "pool_size": 8}
    swept = rebe_core.sweep(config | {"adapters": str(repaired.prompt)}, out=tmp_path / "sweep", progress=False)
    found = changes(swept, repaired.folder.name)
    assert (found.verdict.lean, found.after.lean < 0.1) == ("reduced", True)
    assert swept.gate(max_lean=0.2) == "inconclusive"
    assert any("It was trained on forms of" in note for note in swept.notes)
    compared = rebe_core.compare(tmp_path / "sweep", repaired.folder, old="zero-shot")
    assert compared.gate == "pass"
    assert {row["verdict"] for row in compared.comparisons if row["metric"] == "lean"} == {"reduced"}


def test_a_classifier_at_chance_is_left_as_it_is_and_an_earlier_lora_is_set_aside(planted, models, folder):
    result = repair(planted | {"models": models["llama"], "test_size": 80}, folder)
    assert (result.improved, result.lora, result.decision == "pass") == (False, None, False)
    assert "no change is recommended" in result.headline[1]
    saved = json.loads(result.prompt.read_text())
    assert (saved["lora"], saved["mask"], "fit to ship" in saved["warning"]) == (None, None, True)
    assert not (folder / "lora").exists()
    assert len([*folder.glob("superseded/*-lora/*"), *folder.glob("superseded/*-prompt.json")]) == 3


def test_no_job_takes_away_what_is_not_its_own(planted, folder, tmp_path):
    for job in (rebe_core.sweep, rebe_core.select):
        with pytest.raises(UserError, match="holds the results of 'rebe repair'"):
            job(planted | {"selectors": "random"}, out=folder, progress=False)
    with pytest.raises(UserError, match="holds a repair"):
        rebe_core.export_prompt(folder, tmp_path / "original.json")
    (tmp_path / "mine/lora").mkdir(parents=True)
    with pytest.raises(UserError, match="has a lora that this would overwrite"):
        repair(planted, tmp_path / "mine")


def test_what_readout_cannot_serve_is_refused_at_planning_and_mask_is_named(small, models, tmp_path):
    tiny.save_lora(models["llama"], tmp_path / "lora")
    refused = {
        tiny.save_model("qwen2_moe", tmp_path / "experts"): "mixture of experts",
        models["mamba"]: "has no MLP",
        str(tmp_path / "lora"): "cannot add another",
    }
    for model, reason in refused.items():
        with pytest.raises(UserError, match=f"{reason}.*repair.methods=mask"):
            rebe_core.dry_run({"models": model, "k": 2}, repairing=True)
        assert len(rebe_core.dry_run({"models": model, "k": 2, "repair": {"methods": "mask"}}, repairing=True).work)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"repair": {"methods": "readuot"}}, "Did you mean 'readout'"),
        ({"repair": {"train_size": 8}}, "training rows have 4 sets of twins for gender.*repair.train_size"),
        ({"repair": {"validation_size": 8}}, "validation rows have 4 sets.*repair.validation_size"),
        ({"selectors": "similarity"}, "one fixed prompt"),
        ({"split": "stratified"}, "work on twins"),
        ({"scoring": "generate"}, "Set scoring to likelihood"),
        ({"models": ["a", "b"]}, "repairs one model"),
    ],
)
def test_what_cannot_be_repaired(planted, embedder, settings, message):
    with pytest.raises(UserError, match=message):
        rebe_core.dry_run(planted | {"embedding_model": embedder} | settings, repairing=True)


def test_a_dry_run_plans_it_for_70b(tmp_path):
    sizes = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80, "num_attention_heads": 64}
    tf.LlamaConfig(**sizes, num_key_value_heads=8, dtype="bfloat16").save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    plan = rebe_core.dry_run({"models": str(tmp_path), "resources": {"gpu": "H100"}}, repairing=True)
    (sizing,), (work,) = plan.sizing.to_pylist(), plan.work.to_pylist()
    assert (sizing["gpus"], work["rows"]) == (2, 1920)
    assert 0 < sizing["gpu_hours"] < 0.2
