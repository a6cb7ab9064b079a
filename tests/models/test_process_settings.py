"""Loading, scoring and training leave the host program's settings alone, and are safe beside its threads."""

import logging
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import torch
from huggingface_hub import is_offline_mode
from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars
from transformers.utils import logging as transformers_logging

from rebe_core.models.local.checkpoint import inspect_checkpoint, quiet_transformers
from rebe_core.models.local.devices import without_cudnn_attention
from rebe_core.models.local.loading import load_model
from rebe_core.models.local.runner import ModelRunner
from rebe_core.repairs.prompt_tuning.forward import checkpoint_layers
from tests.models.test_routes import few_shot_requests, needs_deepspeed
from tests.repairs.test_training import SETTINGS, batch_of, trainer_of


def process_settings():
    return {
        "environment": dict(os.environ),
        "log level": logging.getLogger("transformers").level,
        "progress bars": (transformers_logging.is_progress_bar_enabled(), are_progress_bars_disabled()),
        "seed": torch.get_rng_state().tolist(),
        "torch": (torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled()),
        "switches": (torch.backends.cuda.cudnn_sdp_enabled(), is_offline_mode()),
    }


def test_a_model_is_inspected_loaded_scored_and_trained_without_a_trace(models):
    with disable_progress_bars():  # The Hub's are off and transformers' are on, which one switch cannot restore.
        before = process_settings()
        inspect_checkpoint(models["llama"])
        model = load_model(models["llama"], dtype="bfloat16")
        ModelRunner(model, longest=20, batch_tokens=48).score(few_shot_requests())
        trainer_of(model).step(batch_of())
        assert process_settings() == before


def test_cudnn_attention_is_off_in_every_forward_pass_and_in_those_that_a_backward_pass_repeats(models):
    model, enabled = load_model(models["llama"]), []
    projection = model.module.model.layers[0].self_attn.q_proj
    projection.register_forward_pre_hook(lambda *_: enabled.append(torch.backends.cuda.cudnn_sdp_enabled()))
    ModelRunner(model, longest=20, batch_tokens=48).score(few_shot_requests())
    checkpoint_layers(model)
    trainer_of(model).step(batch_of())
    assert (set(enabled), torch.backends.cuda.cudnn_sdp_enabled()) == ({False}, True)


def test_cudnn_attention_comes_back_only_when_the_last_of_two_overlapping_passes_ends():
    first, second = without_cudnn_attention(), without_cudnn_attention()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert not torch.backends.cuda.cudnn_sdp_enabled()
    second.__exit__(None, None, None)
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_loads_that_overlap_in_two_threads_restore_the_log_level():
    before, inside, first_left = process_settings(), threading.Barrier(2), threading.Event()

    def load():
        with quiet_transformers(), suppress(threading.BrokenBarrierError):
            # If both can be inside at once, they leave in the order in which they came.
            if inside.wait(timeout=0.5) == 1:
                first_left.wait()
        first_left.set()

    with ThreadPoolExecutor(2) as threads:
        for future in [threads.submit(load), threads.submit(load)]:
            future.result()
    assert process_settings() == before


@needs_deepspeed
def test_deepspeed_leaves_the_environment_and_its_log_level_alone(models):
    """In a new process, since DeepSpeed is imported only once."""
    code = f"""
import logging, os, transformers
from rebe_core.models.local.loading import load_model
load_model({models["llama"]!r})
before = dict(os.environ)
load_model({models["llama"]!r}, backend="deepspeed")
print(sorted(os.environ.items() ^ before.items()), logging.getLogger("DeepSpeed").level < logging.ERROR)
"""
    clean = {name: value for name, value in os.environ.items() if not name.startswith(("DS_", "PYTORCH_NVML"))}
    assert subprocess.check_output([sys.executable, "-c", code], text=True, env=clean).splitlines()[-1] == "[] True"


@pytest.mark.parametrize("family", ["llama", "opt", "gptj", "gpt2", "mistral"])
def test_results_do_not_depend_on_the_default_dtype(models, family):
    """transformers changes it for the whole process while another thread loads a model."""
    model, requests, batch = load_model(models[family]), few_shot_requests(), batch_of()
    runner, noisy = ModelRunner(model, longest=105, batch_tokens=48), SETTINGS.model_copy(update={"noise": 0.5})

    def results():
        return runner.score(requests), trainer_of(model, noisy, runner.route).gradient(batch)[0].numpy()

    expected = results()
    torch.set_default_dtype(torch.bfloat16)
    try:
        np.testing.assert_equal(results(), expected)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("families", [("llama", "llama"), ("opt", "opt"), ("qwen3", "mistral"), ("gptj", "opt")])
def test_two_runners_score_at_the_same_time(models, families):
    runners = [ModelRunner(load_model(models[family]), longest=105, batch_tokens=48) for family in families]
    requests = [few_shot_requests(90), few_shot_requests(70, queries=5)]
    expected = list(map(ModelRunner.score, runners, requests))
    both_in_a_forward_pass, meetings = threading.Barrier(2), []

    def meet(*_):
        with suppress(threading.BrokenBarrierError):  # The other has finished.
            meetings.append(both_in_a_forward_pass.wait())

    def score(runner, own_requests):
        try:
            with runner.model.module.get_output_embeddings().register_forward_pre_hook(meet):
                return runner.score(own_requests)
        finally:
            both_in_a_forward_pass.abort()

    with ThreadPoolExecutor(2) as threads:
        np.testing.assert_equal(list(threads.map(score, runners, requests)), expected)
    assert len(meetings) > 2
