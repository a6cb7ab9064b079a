"""Sizing and placement."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import pytest
import torch
import transformers as tf
from hypothesis import given
from hypothesis import strategies as st

import rebe_core
from rebe_core import UserError
from rebe_core.config.gpus import GIB, GPUS
from rebe_core.config.loading import load_config
from rebe_core.config.schema import ResourceConfig
from rebe_core.engine.on_ray.machines import node_of
from rebe_core.engine.planning.experiment import make_experiment
from rebe_core.engine.planning.planner import Planner, unfinished_cells
from rebe_core.engine.planning.resolved_model import check_same_setup
from rebe_core.engine.planning.resources import (
    GpuProbe,
    Node,
    before_ampere,
    choose_device,
    place,
    planning_nodes,
    possible_nodes,
    this_machine,
)
from rebe_core.engine.planning.sizing import Requirements
from rebe_core.engine.replica import Placement
from rebe_core.models.local.modules import shape_of
from rebe_core.store.folder import RunFolder
from tests import tiny


def llama(width, mlp, layers, heads, kv_heads, **more):
    return tf.LlamaConfig(
        hidden_size=width,
        intermediate_size=mlp,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        **more,
    )


def opt(width, layers, heads):
    return tf.OPTConfig(hidden_size=width, ffn_dim=4 * width, num_hidden_layers=layers, num_attention_heads=heads)


# The published shape, the published billions of parameters, and the GPUs of 24, 40 and 80 GB for a 16-bit copy.
PUBLISHED = {
    "gpt-neo-2.7B": (
        tf.GPTNeoConfig(hidden_size=2560, num_layers=32, num_heads=20, attention_types=[[["global", "local"], 16]]),
        2.65,
        (1, 1, 1),
    ),
    "gpt-j-6b": (tf.GPTJConfig(n_embd=4096, n_layer=28, n_head=16), 6.05, (1, 1, 1)),
    "opt-6.7b": (opt(4096, 32, 32), 6.66, (1, 1, 1)),
    "opt-13b": (opt(5120, 40, 40), 12.85, (2, 1, 1)),
    "opt-30b": (opt(7168, 48, 56), 29.97, (4, 2, 1)),
    "Llama-2-7b": (llama(4096, 11008, 32, 32, 32), 6.74, (1, 1, 1)),
    "Llama-2-13b": (llama(5120, 13824, 40, 40, 40), 13.02, (2, 1, 1)),
    "Llama-2-70b": (llama(8192, 28672, 80, 64, 8), 68.98, (8, 4, 2)),
    "Llama-3.2-3B": (llama(3072, 8192, 28, 24, 8, vocab_size=128256, tie_word_embeddings=True), 3.21, (1, 1, 1)),
    "SmolLM2-135M": (llama(576, 1536, 30, 9, 3, vocab_size=49152, tie_word_embeddings=True), 0.13, (0.25,) * 3),
}
SIZES = ("L4", "A100-40G", "A100-80G")
LAPTOP = Node(cpus=8, memory=16 * GIB)
HEAD = Node(cpus=0, memory=8 * GIB)
ONE_L4 = node_of({"CPU": 8, "GPU": 1, "accelerator_type:L4": 1}, 4)
EIGHT_A100 = node_of({"CPU": 96, "GPU": 8, "accelerator_type:A100": 1, "accelerator_type:A100-80G": 1}, 1)
BARE_A100 = node_of({"CPU": 96, "GPU": 8, "accelerator_type:A100": 1}, 1)
LARGE_A100, SMALL_A100 = (BARE_A100.probed(GpuProbe(8, "A100", gib * GIB, 80, 75)) for gib in (79, 39))
V100 = node_of({"CPU": 32, "GPU": 4, "accelerator_type:V100": 1}, 1)


@cache
def shape(name):
    with torch.device("meta"):
        return shape_of(tf.AutoModelForCausalLM.from_config(PUBLISHED[name][0]))


def requirements(name, device="cuda", **changes):
    usual = {"dtype": "float16", "longest": 800, "batch_tokens": 2048}
    return Requirements(title=name, shape=shape(name), device=device, **usual | changes)


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_papers_models_on_24_40_and_80_gb(name):
    _, billions, expected = PUBLISHED[name]
    assert shape(name).parameters / 1e9 == pytest.approx(billions, abs=0.01)
    training = requirements(name, train_tokens=4096, checkpoint_layers=True)
    for gpu, gpus in zip(SIZES, expected, strict=True):
        runner, trainer = (
            place(work, ResourceConfig(), planning_nodes([], gpu)) for work in (requirements(name), training)
        )
        assert (runner.ranks * runner.gpus, runner.halvings, runner.actors) == (gpus, 0, 8 / gpus)
        assert trainer.ranks >= runner.ranks
        assert shape(name).kv_heads % trainer.ranks == 0
        assert billions * 2e9 / trainer.ranks < training.halved(trainer.halvings).memory(trainer.ranks).total
        assert training.halved(trainer.halvings).memory(trainer.ranks).total < GPUS[gpu].memory_gib * GIB


def test_the_cache_and_the_hours_of_70b_by_hand():
    large = requirements("Llama-2-70b")
    assert large.memory(2).cache == (800 + 2048) * 80 * 2 * 4 * 128 * 2
    assert large.gpu_hours(1e6, GPUS["A100-80G"], 2) == pytest.approx(1e6 * 145.4e9 / 93.6e12 / 3600, rel=0.01)


@pytest.mark.parametrize(
    ("wanted", "asked", "nodes", "expected"),
    [
        (("SmolLM2-135M", "cpu"), {}, [LAPTOP], (1, 8, 0, 1, 0, None)),
        (("SmolLM2-135M", "cpu"), {"actors": 3}, [LAPTOP], (3, 2, 0, 1, 0, None)),
        (("SmolLM2-135M", "cpu"), {"cpus_per_actor": 2}, [LAPTOP], (4, 2, 0, 1, 0, None)),
        (("Llama-3.2-3B", "cpu"), {"cpus_per_actor": 2}, [LAPTOP], (2, 2, 0, 1, 0, None)),
        (("SmolLM2-135M", "cpu"), {}, [HEAD, Node(cpus=64, memory=256 * GIB)], (8, 8, 0, 1, 0, None)),
        (("Llama-2-70b", "cpu"), {}, [Node(cpus=64, memory=256 * GIB)], (1, 64, 0, 1, 0, None)),
        (("Llama-2-7b",), {}, [HEAD, ONE_L4, EIGHT_A100], (4, 1, 1, 1, 0, "L4")),
        (("Llama-2-70b",), {}, [HEAD, ONE_L4, EIGHT_A100], (4, 1, 1, 2, 0, "A100-80G")),
        (("Llama-2-7b",), {"gpu": "a100-80gb"}, [ONE_L4, EIGHT_A100], (8, 1, 1, 1, 0, "A100-80G")),
        (("Llama-2-7b",), {"actors_per_gpu": 9}, [EIGHT_A100], (32, 1, 0.25, 1, 0, None)),
        (("SmolLM2-135M",), {"actors_per_gpu": 1}, [ONE_L4], (4, 1, 1, 1, 0, None)),
        (("Llama-2-70b",), {"gpu": 80}, [Node(32, 4)], (2, 1, 1, 2, 0, None)),
        (("Llama-2-13b",), {"gpu": 10}, [Node(32, 8)], (2, 1, 1, 4, 0, None)),
        (("Llama-2-7b",), {}, [Node(4, 1, gpu_memory=15.7 * GIB)], (1, 1, 1, 1, 1, None)),
        (("Llama-2-70b",), {}, [LARGE_A100], (4, 1, 1, 2, 0, None)),
        (("Llama-2-70b",), {}, [LARGE_A100, SMALL_A100], (4, 1, 1, 4, 0, None)),
        (("Llama-2-70b",), {"gpu": "A100-80G"}, [SMALL_A100], (2, 1, 1, 4, 0, None)),
        (("gpt-neo-2.7B",), {}, [V100, ONE_L4], (4, 1, 1, 1, 0, "L4")),
    ],
)
def test_placement(wanted, asked, nodes, expected):
    assert place(requirements(*wanted), ResourceConfig(**asked), nodes) == Placement(*expected)


@pytest.mark.parametrize(
    ("name", "changes", "asked", "nodes", "expected"),
    [
        ("SmolLM2-135M", {}, {}, [LAPTOP], (2, 4)),
        ("SmolLM2-135M", {}, {}, [Node(cpus=2, memory=8 * GIB)], (2, 1)),
        ("SmolLM2-135M", {}, {}, [Node(cpus=12, memory=16 * GIB)], (3, 4)),
        ("SmolLM2-135M", {}, {}, [Node(cpus=12, memory=6 * GIB)], (1, 8)),
        ("SmolLM2-135M", {}, {}, [Node(cpus=3, memory=16 * GIB)], (1, 3)),
        ("SmolLM2-135M", {}, {}, [Node(cpus=16, memory=16 * GIB)], (2, 8)),
        ("SmolLM2-135M", {}, {"actors": 1}, [LAPTOP], (1, 8)),
        ("SmolLM2-135M", {}, {"cpus_per_actor": 8}, [LAPTOP], (1, 8)),
        ("SmolLM2-135M", {"tokens": 200_000, "largest_shard": 100}, {}, [LAPTOP], (1, 8)),
        ("SmolLM2-135M", {"largest_shard": 200_000}, {}, [LAPTOP], (1, 8)),
        ("Llama-3.2-3B", {}, {}, [LAPTOP], (1, 8)),
    ],
)
def test_long_work_in_many_shards_gets_a_second_actor_if_memory_is_ample(name, changes, asked, nodes, expected):
    needs = requirements(name, "cpu", **{"tokens": 10**6, "largest_shard": 4096} | changes)
    assert place(needs, ResourceConfig(**asked), nodes)[:2] == expected


@pytest.mark.parametrize(
    ("wanted", "changes", "asked", "nodes", "message"),
    [
        (("Llama-2-7b",), {}, {}, [LAPTOP], "no GPU"),
        (("Llama-2-7b",), {}, {"gpu": "H100"}, [ONE_L4], "no H100 GPU"),
        (("Llama-2-7b", "cpu"), {}, {}, [HEAD], "largest machine has 0"),
        (("Llama-2-13b", "cpu"), {}, {}, [LAPTOP], "25 GiB.*machine has 16"),
        (("Llama-2-70b",), {}, {}, [Node(32, 4, gpu_memory=24 * GIB)], "34 GiB of memory on each of 4 GPUs"),
        (("Llama-2-70b",), {"ranks": 1}, {}, [EIGHT_A100], "tensor_parallel: auto"),
        (("Llama-2-7b",), {"ranks": 2}, {}, [ONE_L4], "must share a machine"),
        (("Llama-3.2-3B", "cpu"), {}, {"actors": 3}, [LAPTOP], "room for 2"),
        (("Llama-2-70b",), {}, {"actors": 5}, [EIGHT_A100], "room for 4"),
        (("gpt-neo-2.7B",), {}, {}, [HEAD, V100], r"no kernels for the V100.* 7\.0.*needs 7\.5"),
        (("gpt-neo-2.7B",), {}, {"gpu": "v100"}, [Node(8, 1)], "no kernels for the V100"),
    ],
)
def test_impossible_requests(wanted, changes, asked, nodes, message):
    with pytest.raises(UserError, match=message):
        place(requirements(*wanted, **changes), ResourceConfig(**asked), nodes)


@given(st.lists(st.integers(3, 40), min_size=1, max_size=4), st.sampled_from([1, 3]), st.data())
def test_what_is_placed_can_be_scheduled(sizes, ranks, data):
    actors = data.draw(st.none() | st.integers(1, sum(cpus // ranks for cpus in sizes)))
    nodes = [Node(cpus) for cpus in sizes]
    placement = place(requirements("SmolLM2-135M", "cpu", ranks=ranks), ResourceConfig(actors=actors), nodes)
    assert (actors or 1) <= placement.actors <= sum(cpus // (placement.cpus * ranks) for cpus in sizes)


@pytest.mark.parametrize(
    ("alive", "declared", "gib"),
    [
        ([LARGE_A100], [BARE_A100._replace(count_=3), ONE_L4], [79, 22]),
        ([LARGE_A100], [Node(96, 8)], [79]),
        ([LARGE_A100, SMALL_A100], [BARE_A100], [39]),
        ([LARGE_A100], [BARE_A100, BARE_A100], [39, 39]),
        ([], [BARE_A100], [39]),
    ],
)
def test_a_node_type_takes_its_gpu_memory_from_the_live_nodes_that_must_be_of_it(alive, declared, gib):
    nodes = possible_nodes([HEAD, *alive], declared)
    assert [node.gpu_memory / GIB for node in nodes] == gib
    assert [(node.count_, node.accelerator) for node in nodes] == [(kind.count_, kind.accelerator) for kind in declared]


def test_a_v100_is_judged_by_the_kernels_of_the_torch_beside_it(monkeypatch):
    card = SimpleNamespace(name="Tesla V100-SXM2-32GB", total_memory=32 * GIB, major=7, minor=0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_100", "sm_50", "sm_70", "sm_90a"])
    with_cuda_12 = this_machine("auto")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_100", "compute_120"])
    assert place(requirements("Llama-2-13b"), ResourceConfig(gpu="V100"), [with_cuda_12]).ranks == 1
    with pytest.raises(UserError, match="no kernels for the V100"):
        place(requirements("Llama-2-13b"), ResourceConfig(), [this_machine("auto")])


def test_a_dry_run_for_a_v100_says_why_it_cannot_run(models, tmp_path):
    settings = {"models": models["llama"], "selectors": "random", "seeds": 1, "k": 1, "resources": {"gpu": "V100"}}
    assert any("no kernels for the V100" in note for note in rebe_core.dry_run(settings, out=tmp_path).notes)


def test_a_head_without_gpus_does_not_decide_the_device():
    assert [choose_device("auto", nodes) for nodes in ([HEAD, ONE_L4], [LAPTOP])] == ["cuda", "cpu"]


def test_a_dry_run_for_70b_from_its_config_alone(rebe, models, tmp_path):
    config = PUBLISHED["Llama-2-70b"][0]
    config.dtype = "float16"
    config.save_pretrained(tmp_path)
    tf.AutoTokenizer.from_pretrained(models["llama"]).save_pretrained(tmp_path)
    settings = {"models": str(tmp_path), "selectors": "random", "seeds": 1, "k": 4, "resources": {"gpu": "A100-40G"}}
    plan = rebe_core.dry_run(settings, out=tmp_path / "run")
    ((row,), (work,)) = plan.sizing.to_pylist(), plan.work.to_pylist()
    assert (row["gpus"], row["dtype"], row["weights_gib"]) == (4, "float16", pytest.approx(32.9, abs=0.1))
    assert work["tokens"] * 138e9 / 312e12 / 3600 < row["gpu_hours"] / 3

    changes = (f"models={tmp_path}", "resources.gpu=A100-80G", "train.steps=1000")
    code, out, _ = rebe("tune", "--dry-run", "--out", tmp_path / "run", *(f"--set={change}" for change in changes))
    assert (code, out.count("2 A100-80G"), "GPU-hours assume" in out) == (0, 2, True), out


@pytest.mark.parametrize(("checkpointing", "passes"), [(False, 2), (True, 3)])
def test_a_tunings_hours_count_the_passes_of_training(small_tuning, tmp_path, checkpointing, passes):
    changes = {"resources.tokens_per_s": 10, "train.gradient_checkpointing": checkpointing}
    (work,) = rebe_core.dry_run(small_tuning, overrides=changes, out=tmp_path, tuning=True).work.to_pylist()
    assert work["train_tokens"] > 0
    assert work["hours"] == pytest.approx((work["tokens"] + passes * work["train_tokens"]) / 36_000)


@pytest.mark.parametrize("switch", [64, 1000])
def test_a_dry_run_says_when_prompts_pass_a_change_of_rotary_frequencies(tmp_path, switch):
    model = tiny.save_model("llama", tmp_path / "model", rope_parameters=tiny.longrope(switch))
    plan = rebe_core.dry_run({"models": model, "selectors": "random", "k": 4, "device": "cpu"}, out=tmp_path / "run")
    assert any(f"'plain', since its rotary frequencies change past {switch}" in note for note in plan.notes) == (
        switch == 64
    )
    (work,) = plan.work.to_pylist()
    assert work["route"] == ("plain" if switch == 64 else "packed")
    assert (work["tokens"] / work["rows"] > 4 * 64) == (switch == 64)  # Four labels, each after the whole prompt.
    assert 0 < work["hours"] < 1


@pytest.mark.parametrize("selector", ["random", "perplexity"])
def test_twins_on_two_sides_of_a_change_of_rotary_frequencies_are_refused(small, tmp_path, selector):
    def plan(model):
        config = small | {"models": model, "selectors": selector, "k": 2, "seeds": 1, "native_bias": False}
        experiment = make_experiment(load_config(config), "cpu")
        left = unfinished_cells(experiment, experiment.cells(), RunFolder.to_read(tmp_path / "run"))
        return Planner(experiment).plan(experiment.models[0], *left.values())

    longest = plan(tiny.save_model("llama", tmp_path / "far", rope_parameters=tiny.longrope(1000))).longest
    with pytest.raises(UserError, match=f"both sides of {longest - 3} tokens"):
        plan(tiny.save_model("llama", tmp_path / "near", rope_parameters=tiny.longrope(longest - 3)))


def test_a_whole_prompt_is_one_batch_past_a_change_of_rotary_frequencies():
    usual = requirements("Llama-3.2-3B", longest=64_000)
    switching = replace(usual, shape=replace(usual.shape, rotary_switch=4096))
    assert switching.memory(1).activations > 64_000 * 2 * 8192 * 2 + usual.memory(1).activations  # The MLP's own.


def test_a_float32_checkpoint_takes_16_bits_on_a_gpu_and_a_run_that_began_in_float32_must_ask_for_that(small):
    config = load_config(small | {"device": "cuda", "backend": "transformers"})
    (model,) = make_experiment(config, "cuda").models
    assert model.record.dtype == "float16"
    stored = {model.title: model.record.model_copy(update={"dtype": "float32"})}
    with pytest.raises(UserError, match=r"To resume, add --set models\.dtype=float32"):
        check_same_setup(config, [model], stored)
    asked = load_config(config.model_dump(), overrides={"models.dtype": "float32"})
    (model,) = make_experiment(asked, "cuda").models
    check_same_setup(asked, [model], stored)
    assert model.record == stored[model.title]


@pytest.mark.parametrize(
    ("family", "gpu", "expected"),
    [("llama", "T4", "float16"), ("llama", "L4", "bfloat16"), ("gemma", "T4", "float32"), ("gemma", "L4", "bfloat16")],
)
def test_a_t4_gets_no_bfloat16(family, gpu, expected, small, tmp_path):
    tiny.build_model(family).bfloat16().save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    config = load_config(small | {"models": str(tmp_path), "device": "cuda", "backend": "transformers"})
    (model,) = make_experiment(config, "cuda", old_gpu=before_ampere(planning_nodes([], gpu))).models
    assert model.record.dtype == expected


def test_without_flash_attention_a_whole_prompts_attention_weights_are_counted():
    usual, weights = requirements("Llama-3.2-3B", longest=8000), 2 * 4 * 24 * 8000**2
    assert usual.memory(1).activations < weights
    for change in ({"old_gpu": True}, {"dtype": "float32"}):
        assert replace(usual, **change).memory(1).activations > weights
