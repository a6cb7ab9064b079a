"""Hybrid and recurrent models reuse a shared context through snapshots of their cache."""

import weakref

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rebe_core.models.local import shape
from rebe_core.models.local.cached import prefilled, score_cached
from rebe_core.models.local.loading import load_model
from rebe_core.models.local.runner import ModelRunner, score_plain
from rebe_core.prompts.request import Request
from tests import tiny
from tests.models.test_generation import greedy
from tests.models.test_routes import request_lists
from tests.repairs.test_training import SETTINGS, batch_of, trainer_of, with_peft


@pytest.fixture(scope="module", params=shape.RESUMABLE_FAMILIES)
def hybrid(request, tmp_path_factory):
    return load_model(tiny.save_model(request.param, tmp_path_factory.mktemp(request.param)))


@settings(max_examples=12)
@given(requests=request_lists, batch_tokens=st.sampled_from([1, 3, 70, 300]))
def test_any_requests_at_any_batch_size(hybrid, requests, batch_tokens):
    found = score_cached(hybrid, requests, batch_tokens)
    np.testing.assert_allclose(found, score_plain(hybrid, requests), atol=1e-4, rtol=0)


def test_generation_matches_a_plain_loop(hybrid):
    virtual = np.random.default_rng(0).normal(size=(2, 32)).astype(np.float32)
    requests = [Request((-2, -1, *range(2, 20), *query), ((0,) * 4,)) for query in ((30,), (31,), (32, 5), (33, 6))]
    runner = ModelRunner(hybrid, longest=30, batch_tokens=128)
    assert runner.route == "cached"
    expected = [greedy(hybrid, request.context, 4, virtual) for request in requests]
    assert runner.generate(requests, virtual, lambda _: False) == expected


@pytest.mark.parametrize("family", ["qwen3_5_text", "falcon_h1", "gemma3_text", "mixtral"])
def test_gradients_match_peft(tmp_path, family):
    model, batch = load_model(tiny.save_model(family, tmp_path)), batch_of()
    route = ModelRunner(model, longest=max(request.length for request in batch.requests), batch_tokens=128).route
    trainer = trainer_of(model, SETTINGS, route, 60)
    expected = with_peft(tmp_path, trainer.virtual, batch, SETTINGS)[0]
    assert (route != "plain", expected.abs().max() > 0.01) == (True, True)
    torch.testing.assert_close(trainer.gradient(batch)[0], expected, atol=1e-4, rtol=0)


def test_each_token_of_nested_prefixes_runs_once_and_few_snapshots_are_held(tmp_path):
    model, sizes = load_model(tiny.save_model("qwen3_5_text", tmp_path)), []
    model.module.get_input_embeddings().register_forward_pre_hook(lambda _, ids: sizes.append(ids[0].numel()))
    caches, held = weakref.WeakSet(), []
    model.module.register_forward_pre_hook(lambda _, __, inputs: caches.add(inputs["cache"]), with_kwargs=True)
    prefixes = [(*range(2, 2 + 3 * k), 600, 601) for k in range(1, 17)]
    for index, cache in prefilled(model, prefixes, 64):
        assert cache.layers[1].get_seq_length() == len(prefixes[index])
        held.append(len(caches))
    assert (len(held), max(held)) == (16, 2)
    assert sum(sizes) == 3 * 16 + 2 * 16


@pytest.mark.parametrize("family", ["jamba", "bamba"])
def test_the_probe_alone_catches_a_family_that_does_not_resume(tmp_path, monkeypatch, family):
    monkeypatch.setattr(shape, "RESUMABLE_FAMILIES", (family,))
    runner = ModelRunner(load_model(tiny.save_model(family, tmp_path)), longest=60, batch_tokens=64)
    assert (runner.route, "differed" in runner.rejected["cached"]) == ("plain", True)
