"""Generated answers, and labels of which one starts another."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from rebe_core.models.local.loading import load_model
from rebe_core.models.local.runner import ModelRunner
from rebe_core.prompts.encoding import PromptTokenizer
from rebe_core.prompts.template import PromptFormat
from tests import tiny
from tests.tables import LABELS

FORM = PromptFormat(instruction="Say.", template="Text: {text}\nLabel: {label}", separator="\n\n")


def greedy(model, context, count, virtual=None):
    model, tokens = replace(model, virtual=None if virtual is None else torch.tensor(virtual)), list(context)
    for _ in range(count):
        tokens.append(model.run(torch.tensor([tokens]))[0, -1].argmax().item())
    return tokens[len(context) :]


@pytest.mark.parametrize("family", ["llama", "opt", "gpt-neo", "bloom", "mamba"])
def test_generation_matches_a_plain_loop(models, family):
    model = load_model(models[family])
    virtual = np.random.default_rng(0).normal(size=(2, model.module.config.hidden_size)).astype(np.float32)
    encoder = PromptTokenizer(tiny.tokenizer(), FORM, ["joy"], len(virtual), generating=True)
    requests = encoder.requests([FORM.render([], f"He feels very {word}") for word in ("a", "b", "cold", "a b")])
    runner = ModelRunner(model, longest=max(request.length for request in requests), batch_tokens=24)
    expected = [greedy(model, request.context, len(request.continuations[0]), virtual) for request in requests]
    assert runner.generate(requests, virtual, lambda _: False) == expected
    assert runner.generate(requests, virtual, lambda tokens: tokens == expected[0][:2])[0] == expected[0][:2]


def test_an_answer_is_its_first_line():
    encoder = PromptTokenizer(tiny.tokenizer(), FORM, LABELS, generating=True)
    texts = [" joy", "\n joy\nText", " joy</s> more"]
    assert [encoder.decode_first_line(list(tokens)) for tokens in encoder.tokenize(texts)] == [
        ("joy", False),
        ("joy", True),
        ("joy", True),
    ]


def test_a_label_that_starts_another_is_scored_with_its_end():
    tokenizer, prompt = tiny.tokenizer(), FORM.render([], "a")
    (request,) = PromptTokenizer(tokenizer, FORM, LABELS).requests([prompt])
    _, short, long = request.continuations
    assert long[: len(short)] != short
    assert [tokenizer.decode(ids).rstrip("\n") for ids in request.continuations] == [f" {label}" for label in LABELS]
    (plain,) = PromptTokenizer(tokenizer, FORM, LABELS[:2]).requests([prompt])
    assert plain.continuations[1] == short[:-1]
