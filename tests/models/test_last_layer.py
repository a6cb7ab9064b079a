"""Reading the last layer and adding a LoRA to it, in every family of docs/models.md, against plain passes and PEFT."""

import numpy as np
import peft
import pytest
import torch

from rebe_core.models.local.last_layer import attached, logit_slopes
from rebe_core.models.local.loading import LanguageModel
from rebe_core.models.local.modules import shape_of
from rebe_core.models.local.runner import ModelRunner, score_plain
from rebe_core.prompts.request import Request
from rebe_core.store.classifiers import lora_files
from tests import tiny
from tests.loaders import random_lora
from tests.models.test_families import ROWS

EXPERTS = {"mixtral", "gpt_oss", "qwen3_next", "granitemoehybrid", "jamba"}
NO_MLP = {"mamba", "mamba2", "falcon_mamba"}
DENSE = [row.family for row in ROWS if "moe" not in row.family and row.family not in EXPERTS | NO_MLP]
LABELS = ((5,), (6, 7, 8), (6, 9))
REQUESTS = [Request((*range(20, 40), *range(50, 50 + length)), LABELS) for length in (3, 4, 9)]


def runner_of(family):
    module = tiny.build_model(family).requires_grad_(False)
    return ModelRunner(LanguageModel(module, module), longest=32, batch_tokens=16)


@pytest.mark.parametrize("family", sorted({row.family for row in ROWS} - {*DENSE}))
def test_a_last_block_of_experts_or_with_no_mlp_has_no_such_layer(family):
    with torch.device("meta"):
        assert shape_of(tiny.build_model(family)).last_layer is None


@pytest.mark.parametrize("family", DENSE)
def test_activations_and_slopes_predict_a_loras_effect_and_peft_gives_the_same(family, tmp_path):
    runner = runner_of(family)
    model, request = runner.model, REQUESTS[0]
    scores, activations = runner.gather(REQUESTS)
    np.testing.assert_allclose(scores.ravel(), score_plain(model, REQUESTS), atol=1e-4)
    slopes = logit_slopes(model, request.context, request.forking_tokens)
    lora = random_lora(model.shape.last_layer, activations.shape[-1], slopes.shape[-1])

    def logits(size):
        with attached(model, lora._replace(b=size * lora.b)), torch.no_grad():
            return model.run(torch.tensor([request.context]))[0, -1, request.forking_tokens].numpy()

    expected = activations[0, 0] @ lora.a.T @ lora.b.T @ slopes.T
    np.testing.assert_allclose((logits(0.05) - logits(-0.05)) / 0.1, expected, atol=0.02 * np.abs(expected).max())

    with attached(model, lora):
        repaired = runner.score(REQUESTS)
    assert np.abs(repaired - scores).max() > 1e-3
    for name, content in lora_files(lora, "base", None).items():
        (tmp_path / name).write_bytes(content)
    tuned = peft.PeftModel.from_pretrained(model.module, tmp_path)
    assert len([name for name, _ in tuned.named_parameters() if "lora_" in name]) == 2
    np.testing.assert_allclose(repaired.ravel(), score_plain(model, REQUESTS), atol=1e-4)


@pytest.mark.parametrize("route", ["packed", "cached", "plain"])
@pytest.mark.parametrize("family", ["llama", "opt"])
def test_every_route_reads_the_layers_input_over_the_final_norms_scale(family, route):
    runner = runner_of(family)
    runner.route, module, seen = route, runner.model.module, []
    found = runner.gather(REQUESTS)[1]
    decoder = module.get_decoder()
    for layer in (
        module.get_submodule(runner.model.shape.last_layer),
        decoder.norm if family == "llama" else decoder.final_layer_norm,
    ):
        layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].flatten(0, -2)[-1].numpy()))
    for request, own in zip(REQUESTS, found, strict=True):
        assert request.read_at == [(), (6,), (6, 7)]
        for start, activations in zip(request.read_at, own, strict=True):
            module(torch.tensor([request.context + start]))
            inputs, states = seen[-2:]
            scale = np.sqrt(np.mean(states**2)) if family == "llama" else states.std()
            np.testing.assert_allclose(activations, inputs / scale, atol=1e-4)
