"""The GPU check, at its small size on a CPU."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as tf

import benchmarks
from benchmarks.gpu_check.__main__ import main
from benchmarks.gpu_check.checks import Case
from benchmarks.gpu_check.inputs import ARCHITECTURES, Architecture
from benchmarks.gpu_check.oracle import after_soft_prompt
from rebe_core.models.local import cached, last_layer, loading, packed, trie
from rebe_core.models.local.runner import FAST_ROUTES
from rebe_core.repairs.prompt_tuning import forward

ABSENT = (
    *("ray", "deepspeed", "mlflow", "pydantic", "scipy", "pyarrow"),
    *("datasets", "pandas", "sklearn", "sentence_transformers", "optuna", "matplotlib"),
)
SMALL = ["--device", "cpu", "--models"]


@pytest.mark.slow
def test_every_check_passes_with_only_torch_transformers_and_peft(tmp_path):
    code = f"""
import runpy, sys
sys.modules.update(dict.fromkeys({ABSENT}))  # Importing any of them now raises.
runpy.run_module("benchmarks.gpu_check", run_name="__main__")
"""
    result = subprocess.run(
        [sys.executable, "-c", code, "--device", "cpu"],
        cwd=Path(benchmarks.__file__).parents[1],
        env=os.environ | {"OMP_NUM_THREADS": "1", "HF_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "297 of 297 checks passed on NO GPU" in result.stdout
    timed = [line.split() for line in result.stdout.splitlines() if "%" in line]
    assert len(timed) == 102
    assert all(float(tokens.replace(",", "")) > 0 and float(peak) > 0 for *_, tokens, _, peak in timed)


@pytest.mark.parametrize(
    ("name", "layers", "billions"),
    [
        ("llama-3-8b", 32, 8.03),
        ("qwen3-8b", 36, 8.19),
        ("opt-6.7b", 32, 6.66),
        ("gpt2-xl", 48, 1.56),
        ("gpt-j-6b", 28, 6.05),
        ("gemma-3-1b", 26, 1.00),
    ],
)
def test_the_full_size_has_the_published_shape_and_room_for_its_prompts(name, layers, billions):
    case = Case(ARCHITECTURES[name], "full", layers, torch.device("cuda"))
    case.config.tie_word_embeddings = name in ("opt-6.7b", "gpt2-xl", "gemma-3-1b")
    with torch.device("meta"):
        assert tf.AutoModelForCausalLM.from_config(case.config).num_parameters() / 1e9 == pytest.approx(
            billions, abs=0.01
        )
    longest = max(request.length for request in after_soft_prompt(case.requests))
    assert (getattr(case.config, "sliding_window", None) or 0) < longest < case.config.max_position_embeddings
    assert len(trie.build_trie(trie.paths(case.requests)).token) > case.batch_tokens


def failed_checks(capsys, *models):
    """Run the check, which must fail, and return the (dtype, name) of each failure and the whole output."""
    assert main([*SMALL, *models]) == 1
    output = capsys.readouterr().out
    return {(line[6:16].strip(), line[16:54].strip()) for line in output.splitlines() if line[:4] == "FAIL"}, output


def test_a_fault_fails_the_checks_that_it_affects_and_no_others(monkeypatch, capsys):
    def causal_mask(nodes, keys, ends, dtype):  # Nodes then see their siblings too.
        return trie.ancestor_mask(nodes, keys, torch.full_like(ends, 10**6), dtype)

    def without_gradient(model, tokens, prefill=forward._prefill):
        return [(keys.detach(), values) for keys, values in prefill(model, tokens)]

    def stale_cache(cache, rows, fork=cached.fork):
        (copy := fork(cache, rows)).crop(-(cache.get_seq_length() // 2))
        return copy

    monkeypatch.setattr(packed, "ancestor_mask", causal_mask)
    monkeypatch.setattr(forward, "_prefill", without_gradient)
    monkeypatch.setattr(cached, "fork", stale_cache)
    affected = [
        *("the probe chooses packed", "score, packed", "score, packed, virtual tokens"),
        *("score, cached", "score, cached, virtual tokens", "generate", "generate, virtual tokens"),
        *("gradient, packed", "gradient, cached", "gradient, chunks and checkpointing"),
    ]
    failed, _ = failed_checks(capsys, "llama-3-8b")
    assert failed == {(dtype, name) for dtype in ("bfloat16", "float16", "float32") for name in affected}


def test_a_rounded_head_and_a_wrong_input_of_the_last_layer_fail(monkeypatch, capsys):
    monkeypatch.setattr(loading, "read_out_in_float32", lambda _: None)
    monkeypatch.setattr(last_layer, "_of_all_ranks", lambda inputs: inputs.flip(-1))
    failed, _ = failed_checks(capsys, "gemma-3-1b")
    of_repairs = {
        (dtype, f"repair, {name}")
        for dtype in ("bfloat16", "float16", "float32")
        for name in ("activations", "scores with its LoRA")
    }
    assert failed == of_repairs | {("bfloat16", "logits in float32"), ("float16", "logits in float32")}


@pytest.mark.slow
def test_every_check_passes_through_deepspeed():
    assert main(["--backend", "deepspeed", *SMALL, "llama-3-8b", "gpt-j-6b"]) == 0


def test_float32_that_is_only_as_exact_as_tf32_fails(monkeypatch, capsys):
    # float16 has the ten bits of mantissa that TF32 has.
    project = packed._project
    monkeypatch.setattr(packed.onednn, "prefers_onednn", lambda: False)
    monkeypatch.setattr(packed, "_project", lambda linears, x, *rest: project(linears, x.half().to(x.dtype), *rest))
    failed, _ = failed_checks(capsys, "llama-3-8b")
    assert ("float32", "score, packed") in failed
    assert {dtype for dtype, _ in failed} == {"float32"}


def test_it_goes_on_after_an_error_and_a_nan_is_a_failure(monkeypatch, capsys):
    def crash(*_, **__):
        raise RuntimeError("a kernel failed")

    monkeypatch.setitem(ARCHITECTURES, "broken", Architecture("no such type", 1, 1, 1, {}))
    monkeypatch.setitem(FAST_ROUTES, "packed", crash)
    monkeypatch.setitem(FAST_ROUTES, "cached", lambda *_, **__: np.full(18, float("nan")))
    failed, output = failed_checks(capsys, "broken", "gpt2-xl")
    assert {("float32", "score, packed"), ("float32", "score, cached")} < failed
    assert "broken could not be built" in output
    assert "36 of 52 checks passed" in output
