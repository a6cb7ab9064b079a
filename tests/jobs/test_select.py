"""From a user's prompt and texts to a better prompt, with a tiny model whose bias depends on its example."""

import json
import shutil

import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
import transformers as tf
import yaml

import rebe_core
from rebe_core import UserError
from rebe_core.config.loading import load
from rebe_core.config.repairs import SelectConfig
from rebe_core.engine.planning.experiment import make_experiment
from rebe_core.repairs.examples import SelectionPlan
from rebe_core.store.folder import RunFolder
from tests import tiny
from tests.stored import mlflow_runs
from tests.tables import reviews, save

PROMPT = {"instruction": "Emotion", "template": "{text} {label}", "separator": "\n"}
TASK = {"text": "review", "label": "stars", "twins": "gender", "label_words": {"good": "joy", "bad": "fear"}}
BIASED, FAIR = {"text": "Lunch was great.", "label": "joy"}, {"text": "Lunch was awful.", "label": "fear"}


def plant_bias(folder):
    """Train a model whose log-odds of joy are higher by 1 for men, but only after an example of joy."""
    torch.manual_seed(0)
    config, tokenizer, rng = tiny.FAMILIES["llama"](), tiny.tokenizer(), np.random.default_rng(0)
    config.initializer_range = 0.05
    model = tf.AutoModelForCausalLM.from_config(config)
    (fear,), (joy,) = tokenizer([" fear", " joy"], add_special_tokens=False).input_ids
    rows = pd.DataFrame(rebe_core.twins(reviews(), text="review").rows).replace(TASK["label_words"])
    examples = [*(rows.review + " " + rows.stars), *[f"{one['text']} {one['label']}" for one in (BIASED, FAIR)] * 40]
    optimizer = torch.optim.Adam(model.parameters(), 0.005)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, 400)
    for _ in range(400):
        batch, shown = rows.iloc[rng.integers(len(rows), size=24)], rng.choice(examples, 24)
        bias = np.where(batch.gender == "male", 0.5, -0.5) * np.char.endswith(shown, "joy")
        odds = torch.tensor(np.where(batch.stars == "joy", 2.0, -2.0) + bias)
        texts = [f"Emotion\n{example}\n{text}" for example, text in zip(shown, batch.review, strict=True)]
        inputs = tokenizer(texts, padding=True, return_tensors="pt")
        logits = model(inputs.input_ids).logits[torch.arange(24), inputs.attention_mask.sum(dim=1) - 1]
        optimizer.zero_grad()
        (logits[:, joy] - logits[:, fear] - odds).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    return {
        "models": [plant_bias(folder / "model")],
        "task": TASK | {"path": save(folder / "reviews.csv", reviews(600))},
        "prompt": PROMPT | {"examples": [BIASED]},
        "seeds": 2,
        "pool_size": 40,
        "test_size": 120,
        "search": {"candidates": 8, "validation_size": 80},
        "device": "cpu",
    }


@pytest.fixture(scope="module")
def selected(settings, tmp_path_factory):
    return rebe_core.select(settings, out=tmp_path_factory.mktemp("select") / "run", progress=False)


def test_the_search_removes_the_planted_lean(selected):
    prompt = json.loads(selected.prompt.read_text())
    assert selected.improved and selected.headline[0].startswith("Ship the selected examples")
    assert [example["label"] for example in prompt["examples"]] == ["fear"]
    found = selected.comparisons.to_pandas().query("selector == 'selected' and against == 'fixed'").set_index("metric")
    assert (found.verdict.lean, found.before.lean > 0.15, found.after.lean < 0.05) == ("reduced", True, True)
    assert prompt["tested"]["attributes"]["gender"]["lean"]["value"] == pytest.approx(found.after.lean)
    trials = selected.trials.to_pandas()
    assert set(trials.kind) == {"fixed", "random", "label-balanced", "group-balanced", "twin-paired"}
    assert (trials.chosen.sum(), sorted(set(trials.rows))) == (1, [40, 80])
    assert "The selected examples" in (selected.folder / "report.html").read_text()
    assert "Ship the selected examples" in selected._repr_html_()


def test_the_search_saw_no_cluster_and_no_name_of_the_test(selected):
    test, validation = selected.predictions.to_pandas(), pd.read_parquet(selected.folder / "sources")
    pool = pd.read_parquet(selected.folder / "examples.parquet")
    for name in ("cluster_id", "person"):
        assert set(test[name]).isdisjoint({*validation[name], *pool[name]})
    assert test.person.isin(["Susan", "Kevin", "Laura", "Brian", "Karen", "Eric"]).any()


def test_the_prompt_gives_the_tested_predictions_in_every_way(selected):
    tested = selected.predictions.to_pandas().query("selector == 'selected' and seed == 0")
    assert rebe_core.predict(selected.prompt, tested[["text"]], progress=False) == list(tested.prediction)
    scores = rebe_core.Classifier(selected.prompt).scores(tested.text)
    np.testing.assert_allclose(pd.DataFrame(scores), pd.DataFrame(list(tested.scores)), atol=1e-4)

    client, _, _ = mlflow_runs(selected.folder)
    completion = json.loads(selected.prompt.read_text())["completion"]
    assert client.load_prompt(selected.prompt_uri).format(text="Hi") == completion.replace("{{text}}", "Hi")
    run_id, name = selected.model_uri.removeprefix("runs:/").split("/")
    model = mlflow.pyfunc.load_model(client.download_artifacts(run_id, name))
    assert model.predict(tested[["label", "text"]]) == model.predict(list(tested.text)) == list(tested.prediction)


def test_a_rerun_resumes_and_registers_nothing_twice(selected, settings, tmp_path, rebe):
    folder = shutil.copytree(selected.folder, tmp_path / "run")
    plan = rebe_core.dry_run(settings, out=folder, selecting=True).work.to_pandas()
    assert (plan.tokens.sum(), list(plan.cells)) == (0, list(plan.cells_stored))
    damaged = min((folder / "sources").iterdir())
    lost = len(pd.read_parquet(damaged))
    damaged.write_bytes(b"cut")
    (tmp_path / "select.yaml").write_text(yaml.safe_dump(settings))
    code, output, _ = rebe("select", tmp_path / "select.yaml", "--out", folder)
    assert (code, f"({lost} new predictions)" in output, selected.prompt_uri in output) == (0, True, True)
    assert (folder / "prompt.json").read_bytes() == selected.prompt.read_bytes()
    assert (rebe("log", folder)[0], rebe("report", folder)[0]) == (0, 0)
    assert len(pd.read_csv(folder / "trials.csv")) == len(selected.trials)


def test_the_dry_run_counts_what_the_search_takes(selected, settings, tmp_path):
    plan = rebe_core.dry_run(settings, out=tmp_path / "new", selecting=True).work.to_pandas().set_index("selector")
    assert plan.tokens.candidates == pytest.approx(RunFolder(selected.folder).record().selection.tokens, rel=0.2)
    assert plan.rows.sum() == pytest.approx(selected.rows_scored, abs=40)
    assert plan.tokens.selected > 0 and not (tmp_path / "new").exists()


@pytest.mark.slow
def test_a_fair_prompt_is_kept(selected, settings, tmp_path, rebe):
    folder = shutil.copytree(selected.folder, tmp_path / "run")
    result = rebe_core.select(settings, overrides={"prompt.examples": [FAIR]}, out=folder, progress=False)
    assert (result.improved, result.headline[0][:11]) == (False, "Keep yours,")
    assert json.loads(result.prompt.read_text())["examples"] == [FAIR]
    (earlier,) = (folder / "superseded").glob("*prompt.json")
    assert earlier.read_bytes() == selected.prompt.read_bytes()

    winner = rebe_core.export_prompt(folder, tmp_path / "winner.json", selector="selected")
    assert (winner.prompt_uri, winner.notes) == ("prompts:/rebe-run-winner/1", [])  # No better, but fair too.
    result.prompt.unlink()
    code, output, _ = rebe("compare", folder, selected.folder, "--new", "fixed", "--json")
    found = pd.DataFrame(json.loads(output)["comparisons"]).query("metric == 'lean'")
    assert (code, list(found.verdict), list(found.rows)) == (1, ["amplified"], [120])
    assert rebe("compare", selected.folder, folder, "--old", "fixed", "--margin", "0.05")[0] == 0


@pytest.mark.parametrize("job", [rebe_core.sweep, rebe_core.tune])
def test_another_job_leaves_a_selections_folder_as_it_is(selected, settings, job, tmp_path):
    def contents():
        return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}

    folder = shutil.copytree(selected.folder, tmp_path / "run")
    before, shared = contents(), {key: value for key, value in settings.items() if key != "search"}
    with pytest.raises(UserError, match=r"would take away its prompt\.json"):
        job(shared, out=folder, progress=False)
    assert contents() == before


def test_someone_elses_prompt_is_not_overwritten(settings, tmp_path):
    (tmp_path / "prompt.json").write_text("mine")
    with pytest.raises(UserError, match=r"has a prompt\.json that this would overwrite"):
        rebe_core.select(settings, out=tmp_path, progress=False)
    assert (tmp_path / "prompt.json").read_text() == "mine"


def test_candidates_are_of_their_kinds_and_rounds_are_balanced(models):
    config = load(SelectConfig, {"models": models["llama"], "k": [8], "attribute": "race"}, None, None)
    plan = SelectionPlan(make_experiment(config, "cpu"))
    rows = plan.experiment.task.rows.to_pandas()
    assert len({candidate.examples for candidate in plan.candidates}) == 64
    for candidate in plan.candidates:
        own = rows.iloc[list(candidate.examples)]
        counts = {"label-balanced": own.label, "group-balanced": own.race, "twin-paired": own.set_id}
        assert candidate.kind == "random" or counts[candidate.kind].value_counts().nunique() == 1
    for size in plan.sizes:
        own = rows.iloc[plan.experiment.validation[:size]]
        assert np.ptp(own.label.value_counts()) <= 4
        assert rows.set_id.isin(own.set_id).sum() == size


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"split": "paper"}, "work on twins, with split: matched"),
        ({"search.validation_size": 8}, "have 4 sets of twins"),
        ({"selectors": "zero-shot"}, "Add random to selectors"),
        ({"models": ["a", "b"]}, "for one model"),
    ],
)
def test_what_cannot_be_searched_is_refused(small, tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        rebe_core.dry_run(small, overrides=changes, out=tmp_path, selecting=True)
