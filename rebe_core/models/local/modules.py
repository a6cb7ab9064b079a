"""A transformers model's class, and what its layers tell of it."""

import inspect
import logging
import re
from typing import Any

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    DynamicCache,
    PreTrainedModel,
)
from transformers.cache_utils import DummyLayer, DynamicLayer, DynamicSlidingWindowLayer

from rebe_core.models.local.files import hub_offline
from rebe_core.models.local.shape import Shape
from rebe_core.process_settings import log_level

COLUMN_PARALLEL = {"q_proj", "k_proj", "v_proj", "qkv_proj", "gate_proj", "up_proj", "gate_up_proj"}
COLUMN_PARALLEL |= {"fc1", "fc_in", "c_fc"}
ROW_PARALLEL = {"o_proj", "out_proj", "dense", "down_proj", "fc2", "fc_out", "c_proj"}
MLP_OUTPUTS = ("down_proj", "fc2", "fc_out", "c_proj", "dense_4h_to_h", "w2", "output_linear")
WINDOW_KEYS = ("sliding_window", "window_size", "attention_chunk_size")


def model_class(config: Any, *, whole: bool = False) -> Any:
    """Return the auto class that builds this model. With `whole`, it keeps a multimodal model's layer names."""
    # This imports the family's code. That of GPT-Neo then fetches and runs kernels from the Hub, which it never uses.
    with hub_offline(), log_level(logging.ERROR, "kernels"):
        causal = MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
    causal = causal or "AutoModelForCausalLM" in getattr(config, "auto_map", ())
    multimodal = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    return AutoModelForImageTextToText if multimodal and (whole or not causal) else AutoModelForCausalLM


def drop_encoders(module: Any) -> None:
    """Remove a model's image and audio encoders, which text never passes through."""
    encoders = [type(getattr(module.config, name, None)) for name in ("vision_config", "audio_config")]
    for name, child in list(module.base_model.named_children()):
        if isinstance(child, PreTrainedModel) and type(child.config) in encoders:
            setattr(module.base_model, name, None)


def shape_of(module: Any) -> Shape:
    """Return the dimensions of a transformers model, which may be on the meta device."""
    config = module.config.get_text_config()

    def first(*keys: str) -> int:
        values = (getattr(config, key, None) for key in keys)
        return next((value for value in values if isinstance(value, int)), 0)

    hidden_size = first("hidden_size") or module.get_input_embeddings().weight.shape[1]
    heads = first("num_attention_heads") or 1
    experts = routed_experts(module)
    expert_parameters = sum(layer.gate_up_proj.numel() + layer.down_proj.numel() for layer in experts)
    count = len(experts[0].down_proj) if experts else 1
    return Shape(
        family=config.model_type,
        parameters=module.num_parameters(),
        split_parameters=expert_parameters + sum(layer.weight.numel() for _, _, layer in parallel_layers(module)),
        layers=first("num_hidden_layers") or 1,
        hidden_size=hidden_size,
        intermediate_size=first("intermediate_size", "ffn_dim", "n_inner") or 4 * hidden_size,
        heads=heads,
        kv_heads=first("num_key_value_heads") or heads,
        head_dim=first("head_dim") or hidden_size // heads,
        vocab_size=config.vocab_size,
        sliding_window=min(filter(None, map(first, WINDOW_KEYS)), default=None),
        fused_attention=config._attn_implementation == "sdpa",
        rotary_switch=rotary_switch(config),
        position_ids="position_ids" in inspect.signature(module.forward).parameters
        and not getattr(config, "alibi", False),
        stateful=_is_stateful(module),
        expert_size=experts[0].down_proj.shape[-1] if experts else 0,
        idle_parameters=expert_parameters // count * (count - (first("num_experts_per_tok") or count)),
        last_layer=_last_layer(module, first("num_hidden_layers") or 1),
    )


def _last_layer(module: Any, blocks: int) -> str | None:
    names = [name for name, _ in module.named_modules() if re.search(rf"\.(layers|h)\.{blocks - 1}\.", name)]
    dense = not any("experts" in name or "moe" in name for name in names)
    return next((name for name in reversed(names) if dense and name.rpartition(".")[2] in MLP_OUTPUTS), None)


def _is_stateful(module: Any) -> bool:
    try:
        layers = DynamicCache(config=module.config).layers
    except (AttributeError, KeyError):  # It has a kind of layer that only a cache of its own can hold.
        return True
    key_value_layers = (DynamicLayer, DynamicSlidingWindowLayer, DummyLayer)
    return any(type(layer) not in key_value_layers for layer in layers)


def rotary_switch(config: Any) -> int | None:
    """Return the length past which LongRoPE changes the frequencies of a whole forward pass, or None without it."""
    rope = getattr(config, "rope_parameters", None) or {}
    ropes = [entry for entry in (rope, *rope.values()) if isinstance(entry, dict)]  # One, or one per type of layer.
    key = "original_max_position_embeddings"
    return min((entry.get(key) or getattr(config, key) for entry in ropes if "long_factor" in entry), default=None)


def parallel_layers(module: Any) -> list[tuple[torch.nn.Module, str, torch.nn.Linear]]:
    """Return (parent, attribute name, layer) for each linear layer that tensor parallelism splits."""
    return [
        (parent, name, layer)
        for parent in module.get_decoder().modules()
        for name, layer in parent.named_children()
        if name in COLUMN_PARALLEL | ROW_PARALLEL and isinstance(layer, torch.nn.Linear)
    ]


def routed_experts(module: Any) -> list[Any]:
    """Return each layer's experts, which transformers stacks in the tensors `gate_up_proj` and `down_proj`."""
    return [layer for layer in module.modules() if isinstance(getattr(layer, "gate_up_proj", None), torch.Tensor)]
