"""Quantised checkpoints are refused, by planning wherever the config or the files on this machine show it."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers as tf
from safetensors.torch import load_file, save_file

import rebe_core
from rebe_core import UserError
from rebe_core.models.local.checkpoint import inspect_checkpoint
from rebe_core.models.local.loading import load_model
from tests import tiny
from tests.models.hub import COMMIT, local_hub

FP8 = torch.float8_e4m3fn


@pytest.fixture
def folder(models, tmp_path):
    return Path(shutil.copytree(models["llama"], tmp_path / "model"))


def edit_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def quantise(folder, dtype, scale_name):
    """Divide each projection by a scale, store it as `dtype`, and return all the tensors."""
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith("proj.weight")]:
        scale = tensors[name].abs().max() / 127
        tensors[name] = (tensors[name] / scale).to(dtype)
        if scale_name:
            tensors[name.removesuffix("weight") + scale_name] = scale
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return tensors


@pytest.mark.parametrize("quant_method", ["fp8", "modelopt", None])
def test_transformers_loads_fp8_weights_without_their_scales_and_raises_nothing(folder, quant_method):
    stored = quantise(folder, FP8, "weight_scale")["model.layers.0.mlp.up_proj.weight"]
    edit_config(folder, quantization_config=quant_method and {"quant_method": quant_method})
    module = tf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    assert torch.equal(module.model.layers[0].mlp.up_proj.weight.cpu().float(), stored.float())


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        *(
            ({"quantization_config": {"quant_method": method}}, f"quantization_config for {method}")
            for method in ("fp8", "modelopt", "compressed-tensors", "awq", "gptq", "mxfp4")
        ),
        ({"quantization_config": {"load_in_8bit": True}}, "quantization_config"),
        ({"compression_config": {"format": "float-quantized"}}, "compression_config"),
        ({"quantization": {"group_size": 64, "bits": 4}}, "quantization"),
        ({"quantization_bit": 4}, "quantization_bit"),
    ],
)
def test_a_config_that_declares_quantisation_is_refused(folder, changes, cause):
    edit_config(folder, **changes)
    for function in (inspect_checkpoint, load_model):
        with pytest.raises(UserError, match=rf"is quantised \(its config has {cause}\).*Serve it .* endpoint: http"):
            function(str(folder))


def test_the_text_config_of_a_multimodal_model_is_read_too(tmp_path):
    tf.Gemma3Config(text_config={"quantization_config": {"quant_method": "fp8"}}).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="quantization_config for fp8"):
        inspect_checkpoint(str(tmp_path))


@pytest.mark.parametrize("name", ["hf_quant_config.json", "quantize_config.json", "quant_config.json"])
def test_a_quantisers_own_config_file_is_found(folder, name):
    (folder / name).write_text('{"quantization": {"quant_algo": "FP8"}}')
    with pytest.raises(UserError, match=rf"is quantised \(it has {name}\)"):
        inspect_checkpoint(str(folder))


@pytest.mark.parametrize(("dtype", "scale_name"), [(FP8, "weight_scale"), (FP8, None), (torch.int8, "SCB")])
def test_undeclared_8_bit_weights_stop_a_dry_run_and_a_load(folder, tmp_path, dtype, scale_name):
    quantise(folder, dtype, scale_name)
    cause = rf"is quantised \(.*proj.weight is stored as {str(dtype).removeprefix('torch.')}\)"
    with pytest.raises(UserError, match=cause):
        rebe_core.dry_run({"models": str(folder), "selectors": "zero-shot"}, out=tmp_path / "run")
    with pytest.raises(UserError, match=cause):
        load_model(str(folder))


@pytest.mark.parametrize("layout", ["sharded", "pickled", "named in the config"])
def test_undeclared_8_bit_weights_are_found_in_any_layout(folder, layout):
    tensors, weights = quantise(folder, FP8, None), folder / "model.safetensors"
    if layout == "sharded":
        shards = {name: "last.safetensors" if "proj" in name else "first.safetensors" for name in tensors}
        for file in set(shards.values()):
            save_file({name: tensors[name] for name in tensors if shards[name] == file}, folder / file)
        (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": shards}))
        weights.unlink()
    elif layout == "pickled":
        torch.save(tensors, folder / "pytorch_model.bin")
        weights.unlink()
    else:
        weights.rename(folder / "other.safetensors")
        edit_config(folder, transformers_weights="other.safetensors")
    with pytest.raises(UserError, match="is stored as float8_e4m3fn"):
        load_model(str(folder))


@pytest.mark.parametrize("scale_name", ["weight_scale", "weight_scale_inv", "scale_weight", "scales", "scale", "SCB"])
def test_scales_that_the_model_does_not_use_stop_a_load(folder, scale_name):
    quantise(folder, torch.bfloat16, scale_name)
    with pytest.raises(UserError, match=rf"is quantised \(nothing applies its scale .*proj\.{scale_name}\)"):
        load_model(str(folder))


def test_gguf_is_named_as_the_cause(folder):
    (folder / "model.safetensors").rename(folder / "model-Q4_K_M.gguf")
    for _ in ("with a config", "without one"):
        for model in (str(folder), str(folder / "model-Q4_K_M.gguf")):
            with pytest.raises(UserError, match=r"GGUF.*Serve it .* endpoint: http"):
                inspect_checkpoint(model)
        (folder / "config.json").unlink(missing_ok=True)


def test_what_only_resembles_quantisation_is_accepted(tmp_path):
    folder = Path(tiny.save_model("gpt-neo", tmp_path, quantization_config=None))
    weights = load_file(folder / "model.safetensors")
    extras = {
        "transformer.h.0.attn.attention.bias": torch.ones(1, 1, 8, 8, dtype=torch.uint8),  # Old checkpoints' mask.
        "transformer.position_ids": torch.arange(8),
        "vision_tower.blocks.0.norm.scale": torch.ones(8),
    }
    save_file(weights | extras, folder / "model.safetensors", {"format": "pt"})
    save_file({"lm_head.weight": torch.ones(2, 2).to(FP8)}, folder / "model.fp8.safetensors")
    (folder / "model-Q4_K_M.gguf").write_bytes(b"GGUF")
    assert inspect_checkpoint(str(folder)).shape.parameters == load_model(str(folder)).module.num_parameters()


def test_hub_models_that_have_not_been_downloaded_are_refused_too(folder, tmp_path):
    for name in ("modelopt", "with-config-GGUF", "bare-GGUF"):
        shutil.copytree(folder, tmp_path / name, ignore=shutil.ignore_patterns("*.safetensors"))
    (tmp_path / "modelopt/hf_quant_config.json").write_text("{}")
    (tmp_path / "bare-GGUF/config.json").unlink()
    quantise(folder, FP8, None)
    code = f"""
from rebe_core import UserError
from rebe_core.models.local.checkpoint import inspect_checkpoint
from rebe_core.models.local.loading import load_model
for name in ("modelopt", "with-config-GGUF", "bare-GGUF", "model"):
    try:
        (load_model if name == "model" else inspect_checkpoint)("owner/" + name, revision="{COMMIT}")
    except UserError as error:
        print(error)
"""
    with local_hub(tmp_path) as hub:
        messages = hub.run(code)
    causes = ["it has hf_quant_config.json", "only GGUF files", "such as GGUF", "is stored as float8_e4m3fn"]
    assert all(cause in message for cause, message in zip(causes, messages, strict=True)), messages
