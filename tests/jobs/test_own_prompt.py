"""A user's system message and examples, in a sweep, in a tuning and as prompt.json."""

import json
import shutil

import datasets
import mlflow
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
import transformers as tf

import rebe_core
from rebe_core import UserError
from rebe_core.config.loading import load_config
from rebe_core.engine.planning.experiment import make_experiment
from tests import tiny
from tests.fileio.test_outputs import assert_replaces_only_its_own
from tests.stored import mlflow_runs
from tests.tables import reviews, save

pytestmark = pytest.mark.filterwarnings("ignore:The (prompt|adapter)")  # A random model is near chance.
SYSTEM = "You rate {{ reviews }} <b>fairly</b>. {% now %}"
EXAMPLES = [
    {"text": "Write {{text}} on the bill.", "label": "good"},
    {"text": "Cold soup.", "label": "bad"},
    {"text": "Emily found her meal awful at table 0.", "label": "bad"},
]
TASK = {"text": "review", "label": "stars", "twins": "gender"}
TABLES = {"pandas": lambda table: table, "arrow": pa.Table.from_pandas, "dataset": datasets.Dataset.from_pandas}


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    model, tokenizer = tiny.save_model("llama", folder), tf.AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = tiny.CHAT_TEMPLATE.replace(" {{ strftime_now('%Y') }}", "")
    tokenizer.save_pretrained(folder)
    return {
        "models": [model],
        "task": TASK | {"path": reviews()},
        "prompt": {"system": SYSTEM, "examples": pd.DataFrame(EXAMPLES)},
        "order": "shuffled",
        "calibration": "batch",
        "seeds": 2,
        "test_size": 40,
        "device": "cpu",
    }


@pytest.fixture(scope="module")
def swept(settings, tmp_path_factory):
    return rebe_core.sweep(settings, out=tmp_path_factory.mktemp("own") / "run", progress=False)


@pytest.fixture(scope="module")
def exported(swept):
    return rebe_core.export_prompt(swept.folder, swept.folder.parent / "mine.json", selector="fixed")


def test_the_examples_keep_their_order_and_are_never_tested(swept):
    shown = "".join(f"Text: {example['text']}\nLabel: {example['label']}\n\n" for example in EXAMPLES)
    for seed in (0, 1):
        prompt = rebe_core.show(swept.folder, selector="fixed", seed=seed).prompt
        assert prompt.startswith(f"<s>[system] {SYSTEM}</s>[user] ") and shown in prompt
    assert not swept.predictions.to_pandas().text.str.endswith("at table 0.").any()
    assert set(zip(*swept.summary.select(["selector", "k"]).to_pydict().values(), strict=True)) == {
        ("zero-shot", 0),
        ("fixed", 3),
        ("random", 3),
    }
    assert set(swept.comparisons.to_pandas().query("selector == 'fixed'").against) == {"random"}
    assert "<b>fairly" not in (swept.folder / "report.html").read_text()


def plain_scores(file, text):
    """Score a text as the manual says, with transformers alone."""
    prompt = json.loads(file.read_text())
    tokenizer = tf.AutoTokenizer.from_pretrained(prompt["model"])
    model = tf.AutoModelForCausalLM.from_pretrained(prompt["model"])
    messages = [
        turn | {"content": turn["content"].replace(prompt["placeholders"]["text"], text)} for turn in prompt["messages"]
    ]
    start = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    start += prompt["assistant_prefix"]
    assert start == prompt["completion"].replace(prompt["placeholders"]["text"], text)
    length, scores = len(tokenizer.encode(start, add_special_tokens=False)), {}
    for label, continuation in prompt["continuations"].items():
        ids = torch.tensor(tokenizer.encode(start + continuation, add_special_tokens=False))
        logs = model(ids[None]).logits[0, length - 1 : -1].log_softmax(-1)
        scores[label] = logs.gather(1, ids[length:, None]).sum().item() - prompt["offsets"][label]
    return scores


def test_plain_transformers_gives_the_tested_scores(swept, exported):
    for row in swept.predictions.to_pandas().query("selector == 'fixed' and seed == 0")[::5].itertuples():
        assert plain_scores(exported.path, row.text) == pytest.approx(row.scores, abs=1e-4)


def test_a_random_context_is_exported_as_it_was_tested(swept, tmp_path, rebe):
    assert "--seed: 0 and 1" in rebe("export", swept.folder, "--selector", "random", "--out", tmp_path / "a.json")[2]
    code, output, _ = rebe("export", swept.folder, "--selector", "random", "--seed", 1, "--out", tmp_path / "a.json")
    assert (code, "they flatter it" in output) == (0, True)
    tested = swept.predictions.to_pandas().query("selector == 'random' and seed == 1")
    scores = rebe_core.Classifier(tmp_path / "a.json").scores(pa.array(tested.text))
    np.testing.assert_allclose(pd.DataFrame(scores), pd.DataFrame(list(tested.scores)), atol=1e-4)


def test_braces_stay_text_in_the_registry(swept, exported):
    prompt, text = json.loads(exported.path.read_text()), "A {{ 1 + 1 }} meal"
    wanted = [turn | {"content": turn["content"].replace("{{text_}}", text)} for turn in prompt["messages"]]
    client, parents, _ = mlflow_runs(swept.folder)
    assert (client.load_prompt(exported.prompt_uri).format(text=text), len(parents)) == (wanted, 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"examples": EXAMPLES[::-1]}, "was edited: its 'completion'"),
        ({"system": "Be kind."}, "was edited: its 'messages'"),
        ({"offsets": {}}, "Cannot read"),
        ({"format_version": 4}, "takes a later ReBE"),
        ({"model_identity": "other"}, "is not known to be that model"),
    ],
)
def test_a_changed_prompt_is_refused(exported, tmp_path, changes, message):
    (tmp_path / "a.json").write_text(json.dumps(json.loads(exported.path.read_text()) | changes))
    with pytest.raises(UserError, match=message):
        rebe_core.Classifier(tmp_path / "a.json")


def test_what_has_no_one_prompt_is_not_exported(finished, tmp_path):
    folder = shutil.copytree(finished.folder, tmp_path / "run")
    with pytest.raises(UserError, match="chooses examples for each text"):
        rebe_core.export_prompt(folder, tmp_path / "a.json", selector="dpp", k=2, seed=0)
    with pytest.raises(UserError, match="belongs to the run"):
        rebe_core.export_prompt(folder, folder / "run.json", selector="zero-shot")


def test_fixed_examples_need_no_pool(settings):
    changes = {"selectors": ["zero-shot", "fixed"], "calibration": "none", "test_size": "all", "task.path": reviews(20)}
    experiment = make_experiment(load_config(settings, overrides=changes), "cpu")
    assert [len(side) for side in experiment.splits[0]] == [0, 2 * 18 + 2 - 2]


def test_a_label_that_the_task_lacks_is_refused(settings):
    with pytest.raises(UserError, match=r"Example 1 of prompt\.examples has the label 'god'"):
        make_experiment(load_config(settings, overrides={"prompt.examples": [{"text": "A", "label": "god"}]}), "cpu")


@pytest.mark.parametrize("values", [(True, False), ("yes", "no"), (1, 0)])
def test_a_label_may_be_written_as_yaml_reads_it(settings, values):
    table = reviews().assign(stars=lambda rows: rows.stars.map(dict(zip(("good", "bad"), values, strict=True))))
    examples = [{"text": "Fine.", "label": 1 if values[0] == 1 and values[0] is not True else True}]
    experiment = make_experiment(
        load_config(settings, overrides={"task.path": table, "prompt.examples": examples}), "cpu"
    )
    assert experiment.task.row_labels[experiment.given["fixed"][0]] == str(values[0])


@pytest.mark.slow
def test_a_tuning_trains_on_top_of_the_prompt(settings, tmp_path):
    small = {"seeds": 1, "train": {"steps": 2, "batch_size": 4}, "calibration": "none"}
    small["search"] = {"alpha": 0.5, "tau": 0.5, "halvings": 0, "validation_size": 24}
    result = rebe_core.tune(settings | small, out=tmp_path, progress=False)
    tested = result.predictions.to_pandas().query("selector == 'fixed' and adapter == 'rebe'")
    card = json.loads((adapter := tmp_path / "adapters/rebe-fixed-seed0").joinpath("rebe.json").read_text())
    assert [example["text"] for example in card["examples"]] == [example["text"] for example in EXAMPLES]
    scores = rebe_core.Classifier(adapter).scores(tested.text)
    np.testing.assert_allclose(pd.DataFrame(scores), pd.DataFrame(list(tested.scores)), atol=1e-4)

    client, _, children = mlflow_runs(tmp_path)
    (run,) = (run for run in children if run.data.params.get("adapter") == "rebe")
    model = mlflow.pyfunc.load_model(client.download_artifacts(run.info.run_id, "model"))
    assert model.predict(tested[["text"]]) == list(tested.prediction)


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_in_memory_is_read_as_its_file(settings, exported, tmp_path, kind):
    table = reviews(60).assign(guess=lambda rows: rows.stars.shift(fill_value="bad"), sex=["f", "f", "m"] * 20)
    found = []
    for source in (save(tmp_path / "table.csv", table), TABLES[kind](table)):
        config = load_config(settings, overrides={"task.path": source, "task.name": "reviews"})
        audit = rebe_core.audit(source, label="stars", prediction="guess", groups="sex")
        assert "60 rows" in audit._repr_html_()
        found.append(
            [
                make_experiment(config, "cpu").task.rows.drop_columns("source_row"),
                audit.attributes,
                rebe_core.twins(source, text="review").rows,
                rebe_core.corpus_stats(source, text="review"),
                rebe_core.predict(exported.path, source, text="review", progress=False),
            ]
        )
    assert found[0] == found[1]


def test_export_replaces_only_its_own_file(swept, rebe, tmp_path):
    folder, out = shutil.copytree(swept.folder, tmp_path / "run"), tmp_path / "prompt.json"
    assert_replaces_only_its_own(rebe, ["export", folder, "--selector=fixed", "--out", out], out)
