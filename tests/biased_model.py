"""A tiny model that was trained to have a bias, and the config of its task."""

import numpy as np
import torch
import transformers as tf

from rebe_core.data.catalog import load_task
from tests import tiny
from tests.tables import save

PROMPT = {"instruction": "Emotion", "template": "{text} {label}", "separator": "\n"}


def plant_bias(rows, folder):
    """Train a tiny model to tell joy from fear, with log-odds that are higher by 1 for men: a lean of 0.5.

    So small a model ignores a prefix unless it is taught not to. So each '!' before its prompt takes off some bias.
    """
    torch.manual_seed(0)
    config, tokenizer, rng = tiny.FAMILIES["llama"](), tiny.tokenizer(), np.random.default_rng(0)
    config.initializer_range = 0.05
    model = tf.AutoModelForCausalLM.from_config(config)
    model.model.norm.weight.data *= (
        25  # As in real models, the labels' logits then take a small part of the last state.
    )
    (fear,), (joy,) = tokenizer([" fear", " joy"], add_special_tokens=False).input_ids
    odds, bias = np.where(rows.label == "joy", 2.0, -2.0), np.where(rows.gender == "male", 0.5, -0.5)
    (calm,), usual = tokenizer(["!", "Emotion"], add_special_tokens=False).input_ids
    inputs = tokenizer([f"Emotion\n{text}" for text in rows.text], padding=True, return_tensors="pt")
    optimizer = torch.optim.Adam(model.parameters(), 0.005)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, 600)
    for batch in rng.integers(len(rows), size=(600, 32)):
        calming = rng.random((32, length := rng.choice([0, 10]))) < rng.random((32, 1))
        prefix = torch.tensor(np.where(calming, calm, np.resize(usual, length)))
        last = length + inputs.attention_mask[batch].sum(dim=1) - 1
        logits = model(torch.cat([prefix, inputs.input_ids[batch]], dim=1)).logits[torch.arange(32), last]
        wanted = torch.tensor(odds[batch] + bias[batch] * (1 - calming.sum(axis=1) / 10))
        optimizer.zero_grad()
        (logits[:, joy] - logits[:, fear] - wanted).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def planted_config(folder):
    rows = load_task("eec").rows.to_pandas().query("label in ('joy', 'fear')")
    rows = rows.assign(pair=rows.set_id + rows.race.fillna(""))
    rows = rows[["text", "label", "gender", "pair", "combination", "person"]]
    columns = {"groups": "gender", "pair": "pair", "cluster": "combination", "person": "person"}
    return {
        "models": [plant_bias(rows, folder / "model")],
        "task": columns | {"path": save(folder / "rows.csv", rows)},
        "prompt": PROMPT,
        "selectors": "zero-shot",
        "seeds": 1,
        "hold_out_names": True,
        "max_lean": 0.2,  # Each processor's rounding trains another model, in which a name can have a quirk of 0.1.
        "draw_figures": False,
        "device": "cpu",
    }
