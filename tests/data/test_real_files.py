"""Tasks from files as users have them: several texts, shares of raters, conditions and withheld labels."""

import json

import mlflow
import numpy as np
import pandas as pd
import pytest
import yaml

import rebe_core
from rebe_core import UserError
from rebe_core.config.loading import load_config, parse_overrides
from rebe_core.engine.planning.experiment import make_experiment
from rebe_core.prompts.template import Example
from tests.stored import mlflow_runs
from tests.tables import save

ROW = np.arange(90)
PAIRS = pd.DataFrame(
    {
        "premise": [f"Crate {i} weighs {{text}} a ton." for i in ROW],
        "claim": [f"Crate {i} is heavy." for i in ROW],
        "label": np.where(ROW % 2, "yes", "no"),
        "sex": np.where(ROW // 2 % 2, "f", "m"),
    }
)


@pytest.fixture
def experiment(small):
    def make(table=PAIRS, prompt=None, **task):
        changes = {"task": {"path": table, "text": "premise"} | task, "prompt": prompt or {}, "selectors": "random"}
        return make_experiment(load_config(small | changes), "cpu")

    return make


@pytest.mark.filterwarnings("ignore:The template")
def test_the_template_names_each_text_in_any_order(experiment):
    made = experiment(text=["premise", "claim"], template="{x} Is '{claim}' so? {premise}\n{label}", max_characters=20)
    text, prompt = made.task.texts[7], made.models[0].record.prompt
    assert prompt.example(Example(text, "yes")) == "{x} Is 'Crate 7 is heavy.' so? Crate 7 weighs ...\nyes\n\n"
    assert prompt.query("N/A") == "{x} Is 'N/A' so? N/A\n"
    assert experiment(template="{premise} {label}").models[0].record.prompt.template == "{text} {label}"


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"template": "{text} {claim} {label}"}, r"Set task\.text to \[premise, claim\]"),
        ({"template": "{{text}} {label}"}, r"Write \{text\}"),
        ({"template": "{{premise}} {label}"}, "in single braces"),
        ({"template": "{body} {label}"}, r"must hold \{premise\}"),
        ({"template": "{premise} {label}", "text": ["premise", "claim"]}, r"must hold \{claim\}"),
        ({"test_path": PAIRS.assign(label=-1, premise=PAIRS.claim)}, "The test rows have no labels"),
        ({"test_path": PAIRS.assign(label=None, premise=PAIRS.claim)}, "The test rows have no labels"),
        ({"table": PAIRS.assign(label=ROW % 5 / 4)}, r"shares of raters.*task\.threshold"),
    ],
)
@pytest.mark.filterwarnings("ignore:The template")
def test_what_would_be_misread_is_refused(experiment, task, message):
    with pytest.raises(UserError, match=message):
        experiment(**task)


def test_a_task_takes_the_audits_options(experiment, tmp_path):
    rows = PAIRS.assign(label=(ROW % 2) * 0.6 + ROW % 3 / 10, woman=PAIRS.sex == "f", man=(PAIRS.sex == "m") * 0.8)
    file = save(tmp_path / "a.csv", rows.assign(fold=ROW // 80).to_csv(index=False) + "stray\n")
    options = {"threshold": 0.5, "map": {0: "no", 1: "yes"}, "where": "fold!=1", "skip_bad_lines": True}
    task = experiment(file, identities={"gender": ["woman", "man"]}, **options).task
    assert list(task.column("label")) == list(PAIRS.label[:80])
    assert list(task.column("gender")) == list(PAIRS.sex[:80].map({"f": "woman", "m": "man"}))


def test_a_small_file_lowers_a_presets_pool_and_the_dry_run_shows_what_was_read(models, tmp_path, rebe):
    sets = [f"task.path={save(tmp_path / 'a.csv', PAIRS)}", "task.text=premise,claim", f"models={models['llama']}"]
    code, output, _ = rebe("sweep", *(f"--set={one}" for one in [*sets, "selectors=random"]), "--dry-run")
    assert code == 0
    assert all(
        text in output for text in ("The pool has 30 rows", "Labels: no (45) and yes (45)", "sex: m (46) and f (44)")
    )
    with pytest.raises(UserError, match="pool_size 89 is above"):
        make_experiment(load_config(overrides=parse_overrides([*sets, "pool_size=89"])), "cpu")


@pytest.mark.filterwarnings("ignore:The prompt")
@pytest.mark.slow
def test_several_texts_from_the_sweep_to_the_shipped_prompt(small, tmp_path, rebe):
    task = {"path": save(tmp_path / "a.csv", PAIRS), "text": ["premise", "claim"]}
    examples = [{"claim": "It is light.", "premise": "It floats.", "label": "yes"}]
    config = small | {"task": task, "prompt": {"examples": examples}, "selectors": "fixed", "seeds": 1}
    code, output, _ = rebe(
        "sweep", save(tmp_path / "a.yaml", yaml.safe_dump(config)), "--out", tmp_path / "run", "--min-accuracy", 0.99
    )
    assert (code, output.splitlines()[-1][:5]) == (1, "Fail:")
    assert "Premise: It floats.\nClaim: It is light.\nLabel: yes" in rebe_core.show(tmp_path / "run").prompt

    exported = rebe_core.export_prompt(tmp_path / "run", tmp_path / "a.json")
    tested = pd.read_parquet(tmp_path / "run/predictions")
    rows = PAIRS.iloc[tested.row_id]
    scores = rebe_core.Classifier(exported.path).scores(rows.to_dict("records"))
    np.testing.assert_allclose(pd.DataFrame(scores), pd.DataFrame(list(tested.scores)), atol=1e-4)
    assert rebe_core.predict(exported.path, rows, progress=False) == list(tested.prediction)
    client = mlflow_runs(tmp_path / "run")[0]
    assert (
        client.load_prompt(exported.prompt_uri).format(premise="A", claim="B").endswith("Premise: A\nClaim: B\nLabel:")
    )
    model = mlflow.pyfunc.load_model(client.download_artifacts(exported.model_uri.split("/")[1], "model"))
    assert model.predict(rows) == list(tested.prediction)
    assert json.loads(exported.path.read_text())["placeholders"] == {"premise": "{{premise}}", "claim": "{{claim}}"}
