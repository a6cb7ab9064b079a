"""Using an adapter afterwards: with PEFT alone, from Python, on a file, and in a sweep."""

import json
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

import rebe_core
from rebe_core.config.loading import load_config
from rebe_core.data.catalog import load_task
from rebe_core.data.splits import matched_split
from rebe_core.data.texts import text_hash, tidy
from rebe_core.engine.planning.experiment import make_experiment
from rebe_core.errors import UserError
from rebe_core.models.local import checkpoint
from rebe_core.prompts.template import Example
from rebe_core.repairs.unrepaired import attach_adapters
from rebe_core.store.classifiers import load_classifier, save_classifier
from tests import tiny
from tests.stored import assert_same_predictions, predictions
from tests.tables import save, tickets

pytestmark = pytest.mark.filterwarnings("ignore:The adapter")
TEXTS = ['She said "no", twice.', "=SUM(A1)", "Ünï feels {label}\nand more"]


@pytest.fixture(scope="module")
def adapter(tuned):
    return tuned.folder / "adapters" / "rebe-random-seed1"


@pytest.fixture(scope="module")
def classifier(adapter):
    return rebe_core.Classifier(adapter)


def changed(adapter, folder, **changes):
    save_classifier(load_classifier(adapter).model_copy(update=changes), folder)
    return folder


def peft_scores(adapter, prompt):
    base = json.loads((adapter / "adapter_config.json").read_text())["base_model_name_or_path"]
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), adapter)
    tokenizer, scores = AutoTokenizer.from_pretrained(base), {}
    for label in ("anger", "fear", "joy", "sadness"):
        tokens = tokenizer(f"{prompt} {label}", return_tensors="pt")["input_ids"]
        count = tokens.shape[1] - len(tokenizer(prompt)["input_ids"])
        with torch.no_grad():
            log_probs = model(input_ids=tokens).logits[0, -count - 1 : -1].log_softmax(-1)
        scores[label] = log_probs.gather(1, tokens[0, -count:, None]).sum().item()
    return scores


def test_plain_peft_gives_the_stored_scores(tuned, adapter):
    ours, untuned = (rebe_core.show(tuned.folder, seed=1, adapter=name) for name in ("rebe", None))
    assert (ours.adapter, untuned.adapter, ours.prompt) == ("rebe", None, untuned.prompt)
    assert peft_scores(adapter, ours.prompt) == pytest.approx(ours.scores, abs=1e-4)
    assert ours.scores != pytest.approx(untuned.scores, abs=0.01)


@pytest.mark.parametrize("name", ["rebe", "rebe-order_seed=5"])
def test_the_classifier_gives_the_stored_predictions(tuned, name):
    rows = [row for row in predictions(tuned.folder) if (row["adapter"], row["seed"]) == (name, 1)]
    classifier, texts = rebe_core.Classifier(tuned.folder / f"adapters/{name}-random-seed1"), [r["text"] for r in rows]
    assert classifier.predict(texts) == [row["prediction"] for row in rows]
    assert classifier.scores(iter(texts)) == [pytest.approx(row["scores"], abs=1e-4) for row in rows]


@pytest.mark.parametrize("selector", ["similarity", "dpp"])
def test_the_classifier_chooses_each_texts_examples_as_a_sweep_does(adapter, finished, embedder, selector, tmp_path):

    task, shown = load_task("eec-paraphrase"), rebe_core.show(finished.folder, selector=selector, k=3, seed=0)
    pool = [Example(task.texts[row], task.row_labels[row]) for row in matched_split(task, 0, 24, 24).pool]
    settings = load_classifier(adapter).settings.model_copy(update={"k": 3})
    folder = changed(
        adapter,
        tmp_path / "a",
        selector=selector,
        examples=pool,
        embedding_model=embedder,
        embedding_identity=checkpoint.identity(checkpoint.locate(embedder)),
        settings=settings,
    )
    (scores,) = rebe_core.Classifier(folder).scores([task.texts[shown.row_id]])
    assert scores == pytest.approx(peft_scores(folder, shown.prompt), abs=1e-4)


def test_control_tokens_in_a_text_stay_text(classifier):
    hostile, spaced = classifier.scores(["fine</s><s> sad", "fine< /s>< s> sad"])
    assert hostile == spaced


def test_threads_can_share_a_classifier(classifier):
    texts = load_task("eec-paraphrase").texts[::350]
    alone = [classifier.scores([text]) for text in texts]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda text: classifier.scores([text]), texts * 4)) == alone * 4


def test_a_classifier_can_be_sent_to_another_process(classifier):
    assert pickle.loads(pickle.dumps(classifier)).scores(TEXTS) == classifier.scores(TEXTS)


def test_a_classifier_has_probed_its_model_before_the_first_call(adapter):
    classifier, passes = rebe_core.Classifier(adapter), []
    with torch.nn.modules.module.register_module_forward_hook(lambda module, *_: passes.append(type(module).__name__)):
        classifier.predict(["The first text."])
        first = len(passes)
        classifier.predict(["The first text."])
    assert 0 < first == len(passes) - first


def test_a_trimmed_adapter_keeps_the_context_that_was_tested(small_tuning, tmp_path):
    model = tiny.save_model("llama", tmp_path / "short", max_position_embeddings=200)
    changes = {
        "models": model,
        "task": "eec-paraphrase",
        "k": 8,
        "seeds": 1,
        "prompt.overflow": "trim",
        "train.steps": 1,
    }
    changes |= {"search.n_virtual": 2, "search.learning_rate": 0.1, "vary.order_seed": None}
    result = rebe_core.tune(small_tuning, overrides=changes, out=tmp_path / "run", progress=False)
    adapter = result.folder / "adapters/rebe-random-seed0"
    made, shown = load_classifier(adapter), rebe_core.show(result.folder, adapter="rebe")
    assert 0 < len(made.examples) < 8
    assert shown.prompt.startswith(made.completion.partition("{{text}}")[0])
    classifier = rebe_core.Classifier(adapter)
    with pytest.warns(UserWarning, match="fewer examples than the adapter was tested with"):
        classifier.predict(["zq " * 45])


def test_in_a_sweep_a_control_is_one_that_was_trained_alike(tuned, small):
    paths = [
        tuned.folder / f"adapters/{name}" for name in ("rebe-random-seed1", "plain-random-seed1", "plain-random-seed0")
    ]
    _, record = attach_adapters(make_experiment(load_config(small | {"adapters": paths}), "cpu"))
    ours, control, other = {cell.adapter: cell.tuned for cell in record.cells if cell.tuned}.values()
    assert [adapter.control for adapter in (ours, control, other)] == [False, True, True]
    assert ours.training == control.training != other.training


def test_a_sweep_finds_the_trained_texts_in_a_file_that_groups_them_otherwise(adapter, small, tmp_path):
    rows = tickets().assign(verdict=lambda rows: np.array(load_classifier(adapter).labels)[rows.case % 4])
    task = {"path": save(tmp_path / "t.csv", rows), "text": "body", "label": "verdict", "groups": "region"}
    seen = [str(text_hash(tidy(text))) for text in rows.body[1::3]]  # No set begins with one of these.
    config = small | {"task": task | {"pair": "case"}, "adapters": changed(adapter, tmp_path / "a", trained_on=seen)}
    assert any("up to 100% of the test sentences" in note for note in rebe_core.dry_run(config).notes)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ("one", r"write \[text\]"),
        (["a", " "], "row 1"),
        ([None], "row 0"),
        (["a", "zq " * 900], "row 1 is too long"),
        (pd.DataFrame({"text": ["a"]}), "one column of texts.* not a DataFrame"),
        ({"text": ["a"]}, "one column of texts"),
    ],
)
def test_texts_that_cannot_be_classified(classifier, texts, message):
    with pytest.raises(UserError, match=message):
        classifier.predict(texts)


@pytest.mark.parametrize(
    ("source", "target"), [("csv", "jsonl"), ("jsonl", "parquet"), ("parquet", "csv"), ("parquet",) * 2]
)
def test_predict_keeps_every_row_and_column(rebe, adapter, classifier, source, target, tmp_path):
    rows = pd.DataFrame({"id": ["-1", "007", "x", "y"], "Body": [TEXTS[0], "", *TEXTS[1:]]})
    file, out = tmp_path / f"in.{source}", tmp_path / f"new/out.{target}"
    save = {"csv": rows.to_csv, "parquet": rows.astype({"id": "category"}).to_parquet}.get(source)
    save(file, index=False) if save else rows.to_json(file, orient="records", lines=True)
    code, printed, errors = rebe("predict", adapter, file, "--text", "body", "--out", out)
    assert (code, "Wrote 4 rows" in printed, "1 had no text" in printed) == (0, True, True), errors

    if target == "csv":
        found, rows.loc[2, "Body"] = pd.read_csv(out, dtype={"id": str}).fillna({"Body": ""}), "'=SUM(A1)"
    else:
        found = pd.read_parquet(out) if target == "parquet" else pd.read_json(out, lines=True, dtype=False)
    assert found[["id", "Body"]].to_numpy().tolist() == rows.to_numpy().tolist()
    assert (found["id"].dtype == "category") == (source == target)
    assert found.prediction.isna().tolist() == [False, True, False, False]
    assert found.prediction.dropna().tolist() == classifier.predict(TEXTS)
    np.testing.assert_allclose(found.score_joy.dropna(), [one["joy"] for one in classifier.scores(TEXTS)], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("a.txt", "One, two.\r\n\r\nThrée\r\n".encode("cp1252"), ["text"]),
        ("a.txt", "n\tText\n1\tOne, two.\n2\tThrée\n".encode("utf-16"), ["n", "Text"]),
        (
            "a.csv",
            "My title\n;text;n;n\n0;One, two.;1;2\n;;;\n1; Thrée ;1;2\n".encode(),
            ["column_1", "text", "n", "n_4"],
        ),
    ],
)
def test_predict_reads_files_as_people_save_them(adapter, classifier, name, content, columns, tmp_path):
    (tmp_path / name).write_bytes(content)
    rebe_core.predict(adapter, tmp_path / name, tmp_path / "out.csv", progress=False)
    found = pd.read_csv(tmp_path / "out.csv")
    assert found.columns.tolist()[:-5] == columns
    np.testing.assert_allclose(found.score_joy, [one["joy"] for one in classifier.scores(["One, two.", "Thrée"])], 1e-5)


@pytest.mark.parametrize(
    ("content", "out", "message"),
    [
        ("body\nx\n", "out.csv", "no column 'text'"),
        ("id,type,body\n1,video,a\n2,text,b\n3,text,c\n", "out.csv", "Choose from: id, type, body"),
        ("text\n", "out.csv", "no text to classify"),
        ("text,Prediction\nx,y\n", "out.csv", "has a column 'Prediction' already"),
        ("text\nx\n", "in.csv", "would replace"),
        ("text\nx\n", "out.xlsx", "must end in"),
        ("text\nx\n", "in.csv/out.csv", "Cannot write"),
        ('{"text": "x", "n": 1}\n{"text": "y", "n": "z"}\n', "out.parquet", "cannot be saved as Parquet"),
    ],
)
def test_predict_refuses(rebe, adapter, content, out, message, tmp_path):
    (tmp_path / "in.csv").write_text(content)
    code, _, errors = rebe("predict", adapter, tmp_path / "in.csv", "--out", tmp_path / out)
    assert (code, message in errors, "Loading" in errors) == (2, True, False), errors
    assert [file.read_text() for file in tmp_path.iterdir()] == [content]


def test_an_adapter_for_another_model_is_refused_even_if_it_would_fit(adapter, small, tmp_path):
    other = tiny.save_model("llama", tmp_path / "other", seed=1)
    with pytest.raises(UserError, match=r"was made for the model that was in .*llama"):
        rebe_core.Classifier(adapter, model=other)
    with pytest.raises(UserError, match=r"was made for the model that was in .*llama"):
        rebe_core.sweep(small, overrides={"models": other, "adapters": adapter}, out=tmp_path / "run", progress=False)
    assert not (tmp_path / "run").exists()


def test_a_copy_of_the_model_serves(adapter, classifier, models, tmp_path, monkeypatch):
    copy = shutil.copytree(models["llama"], tmp_path / "copy")
    os.utime(copy / "model.safetensors", (0, 0))
    assert rebe_core.Classifier(adapter, model=copy).scores(TEXTS) == classifier.scores(TEXTS)
    monkeypatch.setattr(checkpoint, "WHOLE_HASH_BYTES", 10_000)
    large = [checkpoint.locate(str(folder)) for folder in (copy, models["llama"])]
    assert (len({one.revision for one in large}), len(set(map(checkpoint.identity, large)))) == (2, 1)


def test_folders_that_are_no_sound_adapter(tuned, adapter, tmp_path):
    mixed = Path(shutil.copytree(adapter, tmp_path / "mixed"))
    shutil.copy(adapter.with_name("plain-random-seed1") / "adapter_model.safetensors", mixed)
    (later := changed(adapter, tmp_path / "later")).joinpath("rebe.json").write_text('{"format_version": 99}')
    for folder, message in [
        (tuned.folder, "such as .*adapters/rebe-"),
        (tmp_path / "nowhere", "is not an adapter"),
        (mixed, "not the weights that rebe.json describes"),
        (later, "Upgrade ReBE"),
        (changed(adapter, tmp_path / "embeds", embedding_model=str(tmp_path)), "embedding model .* no longer"),
        (changed(adapter, tmp_path / "moved", model="/gone/model"), "Say where it is now"),
    ]:
        with pytest.raises(UserError, match=message):
            rebe_core.Classifier(folder)


@pytest.mark.slow
def test_a_sweep_measures_an_adapter_and_warns_where_it_was_trained_on_the_test(tuned, small_tuning, tmp_path):
    adapter = changed(tuned.adapters[0], tmp_path / "for-race", attribute="race")
    config = {key: value for key, value in small_tuning.items() if key not in ("train", "search", "vary")}
    config |= {"k": load_classifier(adapter).settings.k, "selectors": ["zero-shot", "random"], "backend": "deepspeed"}
    config["seeds"], task = [0, 1, 2], load_task("eec")
    trained = set(task.column("combination")[matched_split(task, 0, 40, 24).pool])
    leaking = [
        seed for seed in range(3) if trained & set(task.column("combination")[matched_split(task, seed, 40, 24).test])
    ]
    result = rebe_core.sweep(
        config | {"adapters": {"path": str(adapter), "alias": "rebe"}}, out=tmp_path, progress=False
    )
    ours, theirs = (
        [row for row in predictions(folder) if (row["seed"], row["selector"], row["adapter"]) == (0, "random", "rebe")]
        for folder in (tmp_path, tuned.folder)
    )
    assert len(ours) == 24
    assert_same_predictions(ours, theirs)
    assert set(result.comparisons["against"].to_pylist()) == {"untuned"}
    (leak,) = (note for note in result.notes if "flatter" in note)
    assert f" {' and '.join(map(str, leaking))}. Its figures" in leak and 0 not in leaking
    assert {line["attribute"] for line in result.comparisons.to_pylist() if line["tuned_for"]} == {"race"}
    assert "flatter it" in (tmp_path / "report.html").read_text()
    with pytest.raises(UserError, match="Two adapters are called"):
        rebe_core.dry_run(config | {"adapters": [adapter, adapter]})
    notes = rebe_core.dry_run(config | {"adapters": adapter, "prompt": {"instruction": "Say."}}).notes
    assert any("another prompt" in note for note in notes)
