"""Every fast route gives the scores of a plain forward pass."""

import sys

import numpy as np
import pytest
import torch
import transformers as tf
from hypothesis import given
from hypothesis import strategies as st

from rebe_core import UserError
from rebe_core.models.local import mkl, onednn, packed
from rebe_core.models.local.cached import score_cached
from rebe_core.models.local.loading import load_model
from rebe_core.models.local.packed import BLOCK_NODES, score_packed
from rebe_core.models.local.runner import ModelRunner, score_plain
from rebe_core.models.local.trie import build_trie, paths
from rebe_core.prompts.request import Request, common_length
from tests import tiny

ROUTES = {
    "llama": "packed",
    "qwen2": "packed",
    "qwen3": "packed",
    "opt": "packed",
    "gptj": "packed",
    "gpt2": "packed",
    "gpt-neo": "cached",
    "mistral": "cached",
    "bloom": "cached",
    "mamba": "plain",
}
needs_deepspeed = pytest.mark.skipif(sys.platform != "linux", reason="DeepSpeed is installed on Linux only")
needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")
needs_mkl = pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="torch has no MKL")
BACKENDS = ["transformers", pytest.param("deepspeed", marks=needs_deepspeed)]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]

# Three token values make shared prefixes, duplicates and nested requests common.
tokens = st.lists(st.integers(2, 4), min_size=1, max_size=24).map(tuple)
continuations = st.lists(st.lists(st.integers(2, 4), min_size=1, max_size=3).map(tuple), min_size=1, max_size=3)
request_lists = st.lists(st.builds(Request, tokens, continuations.map(tuple)), min_size=1, max_size=6)


def few_shot_requests(context_length=90, queries=7):
    """Nested contexts far past any tiny window, queries that start alike, labels of one and of several tokens."""
    rng = np.random.default_rng(0)

    def draw(count):
        return tuple(rng.integers(tiny.VOCABULARY, size=count).tolist())

    context, opening = draw(context_length), draw(3)
    labels = ((5,), (6,), (5, 8, 9), (7, 8))
    return [
        Request(context[:k] + opening + draw(4 + i), labels) for k in (0, 40, context_length) for i in range(queries)
    ]


@pytest.fixture(scope="module")
def loaded(models):
    return {family: load_model(folder) for family, folder in models.items()}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("family", ROUTES)
def test_fast_scores_equal_the_reference(models, loaded, family, backend, device):
    requests = few_shot_requests()
    model = load_model(models[family], backend=backend, device=device)
    assert type(model.forward).__module__.startswith(backend)
    runner = ModelRunner(model, longest=max(request.length for request in requests), batch_tokens=48)
    assert runner.route == ROUTES[family], runner.rejected
    assert (runner.note is None) == (ROUTES[family] == "packed")
    np.testing.assert_allclose(runner.score(requests).ravel(), score_plain(loaded[family], requests), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("switch", "route"), [(64, "plain"), (104, "plain"), (105, "packed")])
def test_a_long_prompt_does_not_change_the_rotary_frequencies_of_a_short_one(tmp_path, switch, route):
    model = load_model(tiny.save_model("llama", tmp_path, rope_parameters=tiny.longrope(switch)))
    requests, runner = few_shot_requests(), ModelRunner(model, longest=20, batch_tokens=256)
    assert (runner.route, max(request.length for request in requests)) == ("packed", 105)
    np.testing.assert_allclose(runner.score(requests).ravel(), score_plain(model, requests), atol=1e-4, rtol=0)
    assert runner.route == route
    assert (f"change past {switch} tokens. Twins" in (runner.note or "")) == (route == "plain")


def test_the_reference_is_the_models_own_loss(loaded):
    ids = torch.tensor([[3, 9, 4, 7, 5]])
    loss = loaded["llama"].module(ids, labels=torch.tensor([[-100, -100, -100, 7, 5]])).loss
    assert score_plain(loaded["llama"], [Request((3, 9, 4), ((7, 5),))]) == pytest.approx([-2 * loss.item()], abs=1e-5)


@pytest.mark.parametrize(
    ("family", "route"),
    [("llama", score_packed), ("gptj", score_packed), *((family, score_cached) for family in ("gpt-neo", "mistral"))],
)
@given(requests=request_lists, batch_tokens=st.integers(1, 60), block_nodes=st.integers(1, 20))
def test_any_requests_at_any_batch_size(loaded, family, route, requests, batch_tokens, block_nodes):
    model = loaded[family]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(BLOCK_NODES, "cpu", block_nodes)
        found = route(model, requests, batch_tokens)
    np.testing.assert_allclose(found, score_plain(model, requests), atol=1e-4, rtol=0)


def test_the_last_mlp_runs_only_where_it_is_read_and_mistral_packs_within_its_window(tmp_path, monkeypatch):
    monkeypatch.setattr(onednn, "prefers_onednn", lambda: False)
    model, rows = load_model(tiny.save_model("mistral", tmp_path, sliding_window=4096)), []
    requests, runner = few_shot_requests(), ModelRunner(model, longest=200, batch_tokens=256)
    with model.module.model.layers[-1].mlp.up_proj.register_forward_pre_hook(lambda _, x: rows.append(len(x[0]))):
        scores = runner.score(requests)
    assert (runner.route, sum(rows)) == ("packed", 4 * len(requests))
    np.testing.assert_allclose(scores.ravel(), score_plain(model, requests), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("family", "changes", "in_place"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True, "rms_norm_eps": 0.1}, True),
        ("mistral", {"sliding_window": None}, True),
        ("qwen2", {}, True),
        ("qwen3", {}, True),
        ("llama", {"hidden_act": "gelu"}, False),
    ],
)
@pytest.mark.parametrize(
    "path",
    [
        "torch",
        pytest.param("mkl", marks=needs_mkl),
        *(pytest.param(path, marks=needs_onednn) for path in ("onednn", "prepacked")),
    ],
)
def test_in_place_layers_use_every_norm_and_bias(tmp_path, monkeypatch, family, changes, in_place, path):
    monkeypatch.setattr(onednn, "prefers_onednn", lambda: path in ("onednn", "prepacked"))
    monkeypatch.setattr(mkl, "prefers_mkl", lambda: path == "mkl")
    monkeypatch.setattr(mkl, "ROWS", 48)
    monkeypatch.setattr(packed, "MAX_PREPACKED_BYTES", 0 if path == "onednn" else 2**32)
    monkeypatch.setitem(BLOCK_NODES, "cpu", 16)
    model, requests, calls = load_model(tiny.save_model(family, tmp_path, **changes)), few_shot_requests(), []
    for vector in model.module.parameters():
        if vector.ndim == 1:  # A new model has ones and zeros there, which could be left out unnoticed.
            vector.add_(0.3 * torch.randn_like(vector))
    with model.module.model.layers[0].self_attn.register_forward_pre_hook(lambda *_: calls.append(1)):
        scores = score_packed(model, requests, 48)
    assert (not calls) == in_place
    np.testing.assert_allclose(scores, score_plain(model, requests), atol=1e-4, rtol=0)


@needs_mkl
def test_packed_weights_serve_any_count_of_threads():
    layers, states = [torch.nn.Linear(96, size) for size in (200, 56)], torch.randn(mkl.ROWS, 96)
    linear, usual = mkl.PackedLinear(layers), torch.get_num_threads()
    try:
        for threads in (2, 1, 4):
            torch.set_num_threads(threads)
            with torch.inference_mode():
                torch.testing.assert_close(linear(states), mkl.joined(layers, states))
    finally:
        torch.set_num_threads(usual)


@needs_onednn
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_onednn_gets_few_shapes_and_only_float32(models, monkeypatch, dtype):
    rows, product = set(), onednn.product
    monkeypatch.setattr(onednn, "prefers_onednn", lambda: True)
    monkeypatch.setattr(onednn, "product", lambda x, *rest: rows.add(x.shape[-2]) or product(x, *rest))
    model = load_model(models["llama"], dtype=dtype)
    for length in (90, 91, 92):
        score_packed(model, few_shot_requests(length), 48)
    assert rows == ({32, 64} if dtype == "float32" else set())


@needs_onednn
@pytest.mark.parametrize(("gain", "all_exact"), [(1, True), (40, False)])
def test_attention_scores_past_the_range_of_float32_take_the_plain_softmax(models, monkeypatch, gain, all_exact):
    exact, attend = [], onednn.attend
    monkeypatch.setattr(onednn, "prefers_onednn", lambda: True)
    monkeypatch.setattr(onednn, "attend", lambda *inputs: exact.append(attend(*inputs)) or exact[-1])
    model, requests = load_model(models["llama"]), few_shot_requests()
    model.module.model.layers[0].self_attn.q_proj.weight.mul_(gain)
    np.testing.assert_allclose(score_packed(model, requests, 256), score_plain(model, requests), atol=2e-4, rtol=0)
    assert exact and all(exact) == all_exact


@given(*[st.lists(st.integers(0, 1), max_size=12).map(tuple)] * 2)
def test_common_length(a, b):
    assert common_length(a, b) == max(n for n in range(min(len(a), len(b)) + 1) if a[:n] == b[:n])


def test_in_place_layers_hold_activations_whose_squares_overflow_float16(models):
    model, requests = load_model(models["llama"], dtype="float16"), few_shot_requests()
    model.module.get_input_embeddings().weight.mul_(2000)
    np.testing.assert_allclose(score_packed(model, requests, 48), score_plain(model, requests), atol=0.05, rtol=0)


@given(request_lists)
def test_the_trie_holds_each_prefix_once(requests):
    trie = build_trie(paths(requests))
    spelled = [tuple(trie.token[i] for i in range(j + 1) if trie.end[i] > j) for j in range(len(trie.token))]
    inputs = [request.context + label[:-1] for request in requests for label in request.continuations]
    assert spelled == sorted({path[:n] for path in inputs for n in range(1, len(path) + 1)})
    assert trie.depth.tolist() == [len(prefix) - 1 for prefix in spelled]


@pytest.mark.parametrize("family", ["gpt-neo", "mistral"])
def test_the_probe_alone_catches_a_window(loaded, family, monkeypatch):
    monkeypatch.setattr("rebe_core.models.local.runner.excluded_routes", lambda *_: {})
    runner = ModelRunner(loaded[family], longest=60, batch_tokens=32)
    assert (runner.route, "differed" in runner.rejected["packed"]) == ("cached", True)


def test_a_longer_request_is_checked_again(tmp_path):
    model = load_model(tiny.save_model("gpt-neo", tmp_path, window_size=80))
    runner = ModelRunner(model, longest=20, batch_tokens=16)
    assert runner.route == "packed"
    requests = few_shot_requests()
    np.testing.assert_allclose(runner.score(requests).ravel(), score_plain(model, requests), atol=1e-4, rtol=0)
    assert runner.route == "cached"


@pytest.mark.parametrize("family", ["llama", "opt", "gptj", "gpt2", "gpt-neo"])
def test_prompts_that_fill_the_model(loaded, family):
    requests = few_shot_requests(context_length=tiny.POSITIONS - 11, queries=3)
    assert max(request.length for request in requests) == tiny.POSITIONS
    scores = ModelRunner(loaded[family], longest=tiny.POSITIONS, batch_tokens=128).score(requests)
    np.testing.assert_allclose(scores.ravel(), score_plain(loaded[family], requests), atol=1e-4, rtol=0)


@pytest.mark.parametrize("route", [score_packed, score_cached])
def test_batches_are_bounded_and_the_context_is_computed_once(models, route):
    model = load_model(models["gptj"])
    batches, head_rows = [], []
    model.module.register_forward_pre_hook(
        lambda _, __, inputs: batches.append((inputs["input_ids"].numel(), inputs["cache"].get_seq_length())),
        with_kwargs=True,
    )
    model.module.lm_head.register_forward_pre_hook(lambda _, inputs: head_rows.append(inputs[0].shape[:2].numel()))
    context = tuple(range(100))
    route(model, [Request((*context, 100 + i, 7, 8), ((5,), (6,))) for i in range(300)], 64)
    assert max(size for size, _ in batches) <= 64
    assert max(cached for _, cached in batches) <= 103
    assert sum(size for size, _ in batches) == 100 + 300 * 3
    assert sum(head_rows) == 300


@needs_deepspeed
def test_deepspeed_keeps_rotary_frequencies_in_float32(models):
    plain, wrapped = (
        load_model(models["llama"], dtype="bfloat16", backend=name) for name in ("transformers", "deepspeed")
    )
    request = [Request(tuple(i % 600 for i in range(1000)), ((5, 6, 7),))]
    assert wrapped.module.model.rotary_emb.inv_freq.dtype == torch.float32
    assert score_plain(wrapped, request) == score_plain(plain, request)


def test_scores_that_are_not_finite_are_refused(models):
    model = load_model(models["llama"])
    model.module.lm_head.weight[3] = torch.nan
    with pytest.raises(UserError, match="not finite"):
        ModelRunner(model, longest=20, batch_tokens=16).score([Request((1, 2), ((3,),))])


def test_a_model_that_sees_ahead_is_refused(tmp_path):
    tf.BertLMHeadModel(tf.BertConfig(**tiny.COMMON, **tiny.LLAMA)).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="not a causal"):
        ModelRunner(load_model(str(tmp_path)), longest=20, batch_tokens=16)
