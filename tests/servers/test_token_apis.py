"""vLLM's and SGLang's routes and fields, as their sources read. Neither server is run."""

import numpy as np
import pytest
import torch

from rebe_core.config.models import ModelConfig
from rebe_core.models.served.backend import ServedModel
from tests.servers.test_chat_api import chatting

LOGITS = torch.tensor(np.random.default_rng(0).normal(10, 3, (2, 256)), dtype=torch.float32)
BASE, TUNED = LOGITS.log_softmax(1).tolist()


def cards(owner):
    lora = {"id": "fair", "root": "/loras/fair", "parent": "base", "max_model_len": None}
    return 200, {"data": [card | {"owned_by": owner} for card in ({"id": "base", "max_model_len": 512}, lora)]}


def serving(proxy, owner, name, base=BASE):
    def answer(path, body):
        if path == "/v1/models":
            return cards(owner)
        if path == "/tokenize":
            return 200, {"tokens": list(body["prompt"].encode())}
        if path == "/v1/score":  # It ignores `model`.
            return 200, {"scores": [np.exp(base)[body["label_token_ids"]].tolist()]}
        if path == "/generate":
            found = TUNED if body.get("lora_path") == "fair" else base
            entries = [[found[token], token, None] for token in body["token_ids_logprob"]]
            return 200, {"meta_info": {"output_token_ids_logprobs": [entries]}}
        found = TUNED if body["model"] == {"vllm": "fair", "sglang": "base:fair"}[owner] else base
        top = {f"token_id:{token}": found[token] for token in body.get("logprob_token_ids", ())}
        return 200, {"choices": [{"text": body["model"], "logprobs": {"top_logprobs": [top]}}]}

    proxy.before = answer
    return ServedModel(ModelConfig(name=name, endpoint=proxy.endpoint), 0)


@pytest.mark.parametrize(
    ("owner", "name", "expected", "generates_as", "max_tokens"),
    [
        ("sglang", "base", BASE, "base", 506),
        ("sglang", "fair", TUNED, "base:fair", 506),
        ("sglang", "base:fair", TUNED, "base:fair", 506),
        ("vllm", "fair", TUNED, "fair", 510),
    ],
)
def test_a_lora_answers_and_has_its_base_models_window(proxy, owner, name, expected, generates_as, max_tokens):
    server = serving(proxy, owner, name)
    assert server.api.log_probs([1, 2], [5, 3]) == pytest.approx([expected[5], expected[3]])
    assert (server.api.generate([1], 1), server.max_tokens) == (generates_as, max_tokens)
    assert "/v1/score" not in {seen.path for seen in proxy.seen}  # --enable-mis changes its meaning.


def test_sglangs_chat_api_is_asked_for_a_lora_by_both_names(proxy):
    chatting(proxy)
    answer = proxy.before
    proxy.before = lambda path, body: answer(path, body) if body else cards("sglang")
    ServedModel(ModelConfig(name="fair", endpoint=proxy.endpoint, api="openai"), 0)
    assert proxy.seen[-1].body["model"] == "base:fair"


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("owner", "option"), [("vllm", "head_dtype"), ("sglang", "--enable-fp32-lm-head")])
def test_rounded_logits_are_noticed(proxy, dtype, owner, option):
    assert serving(proxy, owner, "base").notes == []
    rounded = LOGITS[0].to(dtype).float().log_softmax(0).tolist()
    assert option in serving(proxy, owner, "base", rounded).notes[0]
