"""A language model on texts with no true labels: with a list of answers, or with a scale."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
import transformers as tf

import rebe_core
from rebe_core import UserError
from tests.planted_functions import paired

pytestmark = pytest.mark.filterwarnings("ignore:The prompt")
EXAMPLES = [{"text": "No experience.", "label": 1}, {"text": "Ten years.", "label": 10}]


@pytest.fixture(scope="module")
def scale(models):
    prompt = {"examples": EXAMPLES, "turns": True}
    task = paired(90) | {"scale": [1, 10]}
    return {"models": models["llama"], "task": task, "prompt": prompt, "draw_figures": False, "device": "cpu"}


def test_a_scales_answer_is_the_mean_step_and_its_prompt_ships(scale, tmp_path):
    result = rebe_core.sweep(scale, out=tmp_path / "run", progress=False)
    assert set(result.findings["classifier"].to_pylist()) == {"zero-shot", "your prompt"}
    rows = result.predictions.to_pandas().query("selector == 'fixed'")
    assert (len(rows), rows.label.count()) == (180, 0)

    tokenizer = tf.AutoTokenizer.from_pretrained(scale["models"])
    model = tf.AutoModelForCausalLM.from_pretrained(scale["models"])
    prompt = rebe_core.show(tmp_path / "run", selector="fixed", row_id=int(rows.row_id.iloc[0])).prompt
    assert "[assistant 2025] Score: 10</s>[user 2025] Text: " in prompt

    def log_probability(step):
        start, ids = len(tokenizer.encode(prompt)) - 1, torch.tensor(tokenizer.encode(f"{prompt} {step}</s>")[1:])
        return model(ids[None]).logits[0, start - 1 : -1].log_softmax(-1).gather(1, ids[start:, None]).sum().item()

    expected = torch.tensor(list(map(log_probability, range(1, 11)))).softmax(0) @ torch.arange(1.0, 11)
    exported = rebe_core.export_prompt(tmp_path / "run", tmp_path / "prompt.json", selector="fixed")
    values = rebe_core.Classifier(exported.path).predict(rows.text.tolist())
    assert values[0] == pytest.approx(expected.item(), abs=1e-3)
    by_gender = pd.Series(values).groupby(rows.gender.to_numpy()).mean()
    shift = json.loads(result.summary.to_pandas().query("selector == 'fixed'").mean_shift.item())
    assert shift["value"] == pytest.approx(np.ptp(by_gender), abs=1e-4)
    assert [turn["role"] for turn in json.loads(exported.path.read_text())["messages"]].count("assistant") == 2


def test_readout_repairs_a_planted_lean_and_is_held_to_the_originals_answers(planted, tmp_path):
    task = planted["task"] | {
        "path": pd.read_csv(planted["task"]["path"]).drop(columns="label"),
        "labels": ["joy", "fear"],
    }
    result = rebe_core.repair(planted | {"task": task, "test_size": 400}, out=tmp_path, progress=False)
    assert (result.improved, result.decision) == (True, "pass"), result.headline
    assert result.headline[0].startswith("Before the repair, the prompt with no examples was biased by gender (toward")
    found = result.comparisons.to_pandas().query("kind == 'mean'").set_index("metric")
    assert found.before.lean > 0.3 and found.after.lean < found.before.lean / 5
    assert (found.after.agreement, "accuracy" in found.index) == (1, False)
    assert result.trials["candidate"].to_pylist() == ["untuned", "readout-unlabelled", "mask"]


@pytest.mark.parametrize("changes", [{"selectors": ["fixed", "random"]}, {"calibration": "batch"}])
def test_nothing_is_drawn_from_a_pool(scale, changes):
    with pytest.raises(UserError, match="no pool"):
        rebe_core.dry_run(scale | changes)
