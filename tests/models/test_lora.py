"""A LoRA adapter as a model, against PEFT's own forward pass without a merge."""

import copy
import json
import shutil
from pathlib import Path

import peft
import pytest
import torch
import transformers as tf
from safetensors.torch import load_file, save_file

import rebe_core
from rebe_core import UserError
from rebe_core.models.local.checkpoint import check_weights, identity, inspect_checkpoint, locate
from rebe_core.models.local.loading import load_model
from tests import tiny
from tests.models.test_quantisation import edit_config
from tests.models.test_routes import BACKENDS
from tests.stored import assert_same_predictions, predictions

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")
TIED, MORE_TOKENS = {"tie_word_embeddings": True}, tiny.VOCABULARY + 5
WHOLE = {"auto_class": tf.AutoModelForImageTextToText}


def edit_adapter(folder, **changes):
    file = folder / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def edit_weights(folder, edit):
    file = folder / "adapter_model.safetensors"
    save_file(edit({name: tensor.clone() for name, tensor in load_file(file).items()}), file)


def assert_same_logits(folder, tuned, **options):
    checkpoint = inspect_checkpoint(str(folder))
    check_weights(where := checkpoint.location)
    model = load_model(where.source, **where.options, **options)
    size = tuned.config.get_text_config().vocab_size
    tokens = torch.arange(size - 40, size)[None]
    torch.testing.assert_close(model.run(tokens), tuned(input_ids=tokens).logits, atol=1e-4, rtol=0)
    assert checkpoint.shape.vocab_size == model.shape.vocab_size == size


@pytest.fixture
def base(models, tmp_path):
    return Path(shutil.copytree(models["llama"], tmp_path / "base"))


@pytest.fixture
def adapter(base, tmp_path):
    tiny.save_lora(str(base), tmp_path / "lora")
    return tmp_path / "lora"


@pytest.mark.parametrize(
    ("family", "changes", "settings"),
    [
        ("llama", {}, {"use_rslora": True, "rank_pattern": {"q_proj": 4}}),
        ("llama", {}, {"use_dora": True}),
        ("llama", {}, {"init_lora_weights": "pissa"}),
        ("llama", {}, {"modules_to_save": ["lm_head", "norm"]}),
        ("llama", {}, {"tokens": MORE_TOKENS}),
        ("llama", {}, {"tokens": tiny.VOCABULARY - 5, "trainable_token_indices": [690]}),
        ("llama", {}, {"tokens": MORE_TOKENS, "modules_to_save": ["embed_tokens", "lm_head"]}),
        ("llama", TIED, {"tokens": MORE_TOKENS}),
        ("llama", TIED, {"modules_to_save": ["embed_tokens"]}),
        ("llama", TIED, {"target_modules": ["lm_head"]}),
        ("llama", TIED, {"tokens": MORE_TOKENS, "target_modules": ["embed_tokens", "v_proj"]}),
        ("llama", TIED, {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
        ("llama", TIED, {"trainable_token_indices": [690]}),
        ("gpt2", {}, {}),
        ("gemma3_text", {}, {"target_modules": ["embed_tokens", "q_proj"]}),
        ("qwen3_moe", {}, {"target_modules": ["q_proj"], "target_parameters": ["experts.gate_up_proj"]}),
        ("mistral3", {}, WHOLE),
        ("qwen3_5", {}, WHOLE),
        ("qwen3_5", {}, {}),
    ],
    ids=str,
)
def test_a_merged_adapter_gives_the_logits_of_peft(tmp_path, family, changes, settings):
    base = tiny.save_model(family, tmp_path / "base", **changes)
    before = identity(locate(base))
    assert_same_logits(tmp_path / "lora", tiny.save_lora(base, tmp_path / "lora", **settings))
    assert identity(locate(base)) == before  # Its files are memory-mapped, and the merge is in place.


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_adapter_that_unties_the_head_of_its_base(tmp_path, backend):
    untied = tiny.save_model("llama", tmp_path / "untied")
    tuned = tiny.save_lora(untied, tmp_path / "lora", MORE_TOKENS)
    edit_adapter(tmp_path / "lora", base_model_name_or_path=str(shutil.copytree(untied, tmp_path / "tied")))
    edit_config(tmp_path / "tied", **TIED)
    assert_same_logits(tmp_path / "lora", tuned, backend=backend)


def test_an_adapter_with_the_layer_names_that_gemma_3_had_in_transformers_4(tmp_path):
    base = tiny.save_model("gemma3", tmp_path / "base")
    tuned = tiny.save_lora(base, tmp_path / "lora", target_modules=["gate_proj"], **WHOLE)
    new, old = "base_model.model.model.language_model.", "base_model.model.language_model.model."
    edit_weights(tmp_path / "lora", lambda tensors: {old + name.removeprefix(new): tensors[name] for name in tensors})
    assert_same_logits(tmp_path / "lora", tuned)


def test_an_adapter_for_each_expert_as_transformers_4_had_them(tmp_path):
    base = tiny.save_model("qwen3_moe", tmp_path / "base")
    merged, weights = shutil.copytree(base, tmp_path / "merged"), load_file(Path(base, "model.safetensors"))
    factors = {}
    for name in (name.removesuffix(".weight") for name in weights if ".experts." in name):
        down, up = 0.2 * torch.randn(2, 32), 0.2 * torch.randn(32, 2)
        factors |= {f"base_model.model.{name}.lora_A.weight": down, f"base_model.model.{name}.lora_B.weight": up}
        weights[f"{name}.weight"] = weights[f"{name}.weight"] + 3 * up @ down
    assert len(factors) == 2 * 4 * 3 * 2
    save_file(weights, merged / "model.safetensors", {"format": "pt"})
    targets = ["gate_proj", "up_proj", "down_proj"]
    peft.LoraConfig(base_model_name_or_path=base, r=2, lora_alpha=6, target_modules=targets).save_pretrained(
        tmp_path / "lora"
    )
    save_file(factors, tmp_path / "lora/adapter_model.safetensors")
    assert_same_logits(tmp_path / "lora", tf.AutoModelForCausalLM.from_pretrained(merged))


@pytest.mark.slow
def test_a_sweep_of_an_adapter_gives_the_scores_of_its_merged_model(small, base, tmp_path):
    tiny.save_lora(str(base), tmp_path / "lora").merge_and_unload().save_pretrained(tmp_path / "merged")
    tiny.tokenizer().save_pretrained(tmp_path / "merged")
    found = []
    for name in ("lora", "merged"):
        settings = {"models": [{"name": str(tmp_path / name), "alias": "m"}], "selectors": "random", "k": 2, "seeds": 1}
        found.append(
            predictions(rebe_core.sweep(small | settings, out=tmp_path / f"{name}-run", progress=False).folder)
        )
    assert_same_predictions(*found)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {}),
        ("gpt2", {}),
        ("llama", {"target_modules": ["embed_tokens"]}),
        ("qwen3_moe", {"target_modules": [], "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}),
    ],
    ids=str,
)
def test_an_update_that_16_bits_would_round_away_is_refused(tmp_path, family, settings, dtype):
    adapter = tmp_path / "lora"
    tiny.save_lora(tiny.save_model(family, tmp_path / "base"), adapter, **settings)
    load_model(str(adapter), dtype=dtype)
    edit_adapter(adapter, lora_alpha=1e-4)
    with pytest.raises(UserError, match=rf"in {dtype} would round away \d+% .* dtype to float32"):
        load_model(str(adapter), dtype=dtype)
    load_model(str(adapter), dtype="float32")


def test_an_update_whose_loss_cannot_be_measured_is_refused_in_16_bits(base, tmp_path):
    tiny.save_lora(str(base), tmp_path / "lora", init_lora_weights="pissa")
    with pytest.raises(UserError, match="round away an unknown share"):
        load_model(str(tmp_path / "lora"), dtype="bfloat16")


def test_loading_an_adapter_leaves_the_random_state_alone(adapter):
    before = torch.get_rng_state()
    load_model(str(adapter))
    assert torch.equal(torch.get_rng_state(), before)


def test_the_revision_and_the_identity_change_with_the_adapter_and_with_its_base(adapter, base):
    seen = [locate(str(adapter))]
    identities = [identity(seen[0])]
    for change in (lambda: edit_adapter(adapter, lora_alpha=3), lambda: tiny.save_model("llama", base, seed=1)):
        change()
        seen.append(locate(str(adapter)))
        identities.append(identity(seen[-1]))
    assert len({where.revision for where in seen}) == len(set(identities)) == 3
    assert identity(locate(str(shutil.copytree(adapter, adapter.with_name("copy"))))) == identities[-1]


def test_unknown_options_that_are_turned_off_do_no_harm(base, tmp_path):
    tuned = tiny.save_lora(str(base), tmp_path / "lora")
    edit_adapter(tmp_path / "lora", enable_lora=None, merge_weights=False, later_pattern={})
    assert_same_logits(tmp_path / "lora", tuned)


def test_the_tokenizer_is_the_adapters_if_it_has_one(adapter, base):
    assert inspect_checkpoint(str(adapter)).tokenizer.name_or_path == str(base)
    tokenizer = copy.deepcopy(tiny.tokenizer())
    tokenizer.add_tokens(["<new>"])
    tokenizer.save_pretrained(adapter)
    with pytest.raises(UserError, match="701 tokens, but the model has embeddings for 700"):
        inspect_checkpoint(str(adapter))
    tiny.save_lora(str(base), adapter, MORE_TOKENS)
    assert inspect_checkpoint(str(adapter)).tokenizer.tokenize("<new>") == ["<new>"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"base_model_name_or_path": "/no/such/folder"},
            "base of the adapter.*Cannot find the model '/no/such/folder'",
        ),
        ({"base_model_name_or_path": None}, "names no base model"),
        ({"task_type": "SEQ_CLS"}, "trained for SEQ_CLS"),
        ({"alora_invocation_tokens": [3]}, "cannot be merged"),
        ({"init_lora_weights": "loftq"}, "trained on a changed base"),
        ({"target_modules": ["query"]}, "does not fit its base.*not found"),
        ({"target_modules": ["q_proj"]}, "does not fit its base.*match no layer"),
        ({"r": 3}, "does not fit its base"),
        ({"use_later_scaling": True, "later_scale": 0, "off": None}, "sets use_later_scaling.*later_scale, which"),
    ],
)
def test_an_adapter_that_cannot_be_right_is_refused_when_planning_and_when_loading(adapter, changes, message):
    edit_adapter(adapter, **changes)
    for function in (inspect_checkpoint, load_model):
        with pytest.raises(UserError, match=message):
            function(str(adapter))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda tensors: {name.replace("layers", "h"): tensor for name, tensor in tensors.items()}, "it lacks weights"),
        (lambda tensors: tensors | {"base_model.model.score.weight": torch.ones(2, 32)}, "match no layer"),
    ],
)
def test_weights_that_match_no_layer_are_refused(adapter, edit, message):
    edit_weights(adapter, edit)
    for function in (inspect_checkpoint, load_model):
        with pytest.raises(UserError, match=message):
            function(str(adapter))


def test_added_tokens_without_their_rows_of_the_head_are_refused(adapter, base):
    tiny.save_lora(str(base), adapter, MORE_TOKENS)
    edit_weights(adapter, lambda tensors: {name: tensor for name, tensor in tensors.items() if "lm_head" not in name})
    with pytest.raises(UserError, match="adds tokens, but lacks their rows"):
        load_model(str(adapter))


def test_a_base_that_is_quantised_or_has_no_weights_or_is_an_adapter_is_refused(adapter, base):
    (base / "model.safetensors").unlink()
    with pytest.raises(UserError, match=r"base of the adapter.*Cannot find the weights"):
        check_weights(locate(str(adapter)))
    edit_config(base, quantization_config={"quant_method": "bitsandbytes"})
    for function in (inspect_checkpoint, load_model):
        with pytest.raises(UserError, match=r"is quantised.*Serve it"):
            function(str(adapter))
    edit_adapter(adapter, base_model_name_or_path=str(adapter))
    with pytest.raises(UserError, match="holds an adapter too"):
        inspect_checkpoint(str(adapter))


def test_a_soft_prompt_is_not_a_model(base, tmp_path):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    peft.get_peft_model(tf.AutoModelForCausalLM.from_pretrained(base), config).save_pretrained(tmp_path / "prompt")
    with pytest.raises(UserError, match=r"its kind is PROMPT_TUNING.*under 'adapters'"):
        inspect_checkpoint(str(tmp_path / "prompt"))
