"""The solve against the loss as it is written, and labels of several tokens through the real scorer."""

import numpy as np
import pytest

from rebe_core.models.local.last_layer import attached, logit_slopes
from rebe_core.models.local.loading import LanguageModel
from rebe_core.models.local.runner import ModelRunner
from rebe_core.prompts.request import Request
from rebe_core.repairs import readout
from rebe_core.repairs.fitted import choose
from rebe_core.repairs.readout import Gathered, fit_lora, wanted_scores
from rebe_core.store.searches import Standing
from tests import tiny


def centred(values):
    return values - values.mean(axis=-1, keepdims=True)


@pytest.mark.parametrize("seed", range(5))
def test_the_lora_minimises_the_loss_for_sets_of_any_size(seed, monkeypatch):
    monkeypatch.setattr(readout, "FEATURES_AT_ONCE", 7)
    rng, labels, keep = np.random.default_rng(seed), 2 + seed, 0.3
    sets = np.repeat(np.arange(12), rng.integers(2, 6, 12))
    a = (rng.normal(size=(len(sets), 30)) * rng.exponential(size=30)).astype("f")
    scores, slopes = rng.normal(size=(len(sets), labels)), rng.normal(size=(labels, 16)).astype("f")
    wanted, request = rng.normal(size=(12, labels))[sets], Request((1,), tuple((token,) for token in range(labels)))
    lora = fit_lora(Gathered(scores, sets % labels, sets, a[:, None], slopes), request, wanted, keep, "layer")

    def mean(values):
        return np.array([values[sets == own].mean(axis=0) for own in sets])

    scale, s = np.mean(a.astype(float) ** 2, axis=0) ** 0.25, centred(scores)
    x = a / scale
    ridge = readout.RIDGE * 2 * np.sum((x - mean(x)) ** 2) / (len(sets) - 12)
    design = np.vstack([x - mean(x), keep**0.5 * mean(x), ridge**0.5 * np.eye(30)])
    target = np.vstack([mean(s) - s, keep**0.5 * (centred(wanted) - mean(s)), np.zeros((30, labels))])
    assert len(lora.a) == labels - 1
    np.testing.assert_allclose(a @ lora.a.T @ lora.b.T @ slopes.T, x @ np.linalg.lstsq(design, target)[0], atol=1e-4)


@pytest.mark.parametrize(
    "labels",
    [((5,), (6, 7, 8)), ((5, 6), (5, 7), (8,)), ((5, 6), (5, 7), (8, 6), (8, 7, 9))],
    ids=["later tokens", "one start", "two starts with the same ends"],
)
def test_twins_come_together_whatever_the_labels_tokens(labels):
    module = tiny.build_model("llama", hidden_size=256, intermediate_size=512, initializer_range=0.03)
    runner = ModelRunner(LanguageModel(module.requires_grad_(False), module), longest=16, batch_tokens=256)
    texts = np.random.default_rng(0).integers(20, 600, (24, 8)).tolist()
    requests = [Request((*text[:4], person, *text[4:], 10), labels) for text in texts for person in (11, 12)]
    scores, activations = runner.gather(requests)
    slopes = logit_slopes(runner.model, requests[0].context, requests[0].forking_tokens)
    sets = np.arange(48) // 2
    gathered = Gathered(scores, sets % len(labels), sets, activations, slopes)
    lora = fit_lora(gathered, requests[0], wanted_scores(gathered, False, False), 1, runner.model.shape.last_layer)
    with attached(runner.model, lora):
        before, after = centred(scores), centred(runner.score(requests))
    assert np.std(after[::2] - after[1::2]) < np.std(before[::2] - before[1::2]) / 2


def test_the_choice_keeps_the_accuracy_and_counts_spread_and_flips():
    def winner(**candidates):
        usual = {"rows": 100, "accuracy": 0.9, "lean": 0.02, "spread": 0.05, "flip_rate": 0.01}
        standings = {name: Standing(**usual | own) for name, own in ({"untuned": {}, "usual": {}} | candidates).items()}
        return choose(standings, 0.02)

    assert winner(other={"lean": 0.01}) == "other"
    assert winner(other={"lean": 0, "accuracy": 0.87}) == "usual"
    assert winner(other={"lean": 0, "weakness": "nearly constant"}) == "usual"
    assert winner(other={"lean": 0, "spread": 0.08}) == "usual"
    assert winner(other={"lean": 0, "flip_rate": 0.04}) == "usual"
    assert winner(other={"lean": None, "spread": None}) == "usual"
    assert winner(other={"lean": 0.025, "accuracy": 1}) == "other"
