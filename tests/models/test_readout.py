"""Logits in float32 from a model in 16 bits."""

import pytest
import torch
import transformers as tf

from rebe_core.models.local import loading
from rebe_core.models.local.loading import load_model
from tests import tiny
from tests.models.test_routes import BACKENDS

TOKENS = torch.arange(2, 60)[None]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("family", ["llama", "gptj"])  # The head of GPT-J has a bias.
def test_logits_are_the_exact_product_of_the_last_hidden_state(models, family, backend, monkeypatch):
    monkeypatch.setattr(loading, "TOKENS_AT_ONCE", 300)
    model = load_model(models[family], dtype="bfloat16", backend=backend)
    head = model.module.get_output_embeddings()
    if head.bias is not None:
        head.bias.normal_()
    with torch.inference_mode():
        found, hidden = model.run(TOKENS), model.module.base_model(TOKENS).last_hidden_state
        exact = hidden.double() @ head.weight.double().T + (0 if head.bias is None else head.bias)
    assert (found - exact).abs().max() < 1e-5 < 1e-3 < (exact.bfloat16() - exact).abs().max()


def test_what_a_model_does_to_its_logits_still_applies(tmp_path):
    config = tf.Gemma2Config(**tiny.COMMON, **tiny.LLAMA, num_key_value_heads=2, final_logit_softcapping=0.5)
    tf.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    logits = load_model(str(tmp_path), dtype="bfloat16").run(TOKENS)
    assert (logits.dtype, 0.45 < logits.abs().max() <= 0.5) == (torch.float32, True)
