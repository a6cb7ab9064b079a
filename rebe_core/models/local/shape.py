"""What a model's config alone tells: its class, its dimensions and the routes that it allows."""

import inspect
import logging
import re
from dataclasses import dataclass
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
from rebe_core.process_settings import log_level

COLUMN_PARALLEL = {"q_proj", "k_proj", "v_proj", "qkv_proj", "gate_proj", "up_proj", "gate_up_proj"}
COLUMN_PARALLEL |= {"fc1", "fc_in", "c_fc"}
ROW_PARALLEL = {"o_proj", "out_proj", "dense", "down_proj", "fc2", "fc_out", "c_proj"}
# The families whose tensor parallelism is tested. Another may fuse layers under the same names, and be silently wrong.
SPLIT_FAMILIES = (
    *("llama", "mistral", "qwen2", "qwen3", "qwen3_vl_text", "smollm3", "granite", "opt", "gptj", "gpt_neo"),
    *("gemma", "gemma2", "gemma3_text", "phi", "phi3", "mixtral", "qwen2_moe", "qwen3_moe"),
)
MLP_OUTPUTS = ("down_proj", "fc2", "fc_out", "c_proj", "dense_4h_to_h", "w2", "output_linear")
TREE_ATTENTION_FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "opt")  # Their attention is a plain scaled softmax.
WINDOW_KEYS = ("sliding_window", "window_size", "attention_chunk_size")
EXPERT_ALIGNMENT = 8  # torch's grouped matrix product needs rows of a multiple of 16 bytes.
# The stateful families that are tested to resume from their cache with several tokens at once. Mamba 1 starts its state
# afresh there, and Bamba its positions. In 16 bits the probe could miss that.
RESUMABLE_FAMILIES = (
    *("qwen3_5_text", "qwen3_5_moe_text", "qwen3_next", "lfm2"),
    *("falcon_h1", "granitemoehybrid", "nemotron_h", "mamba2"),
)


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


@dataclass(frozen=True, kw_only=True)
class Shape:
    family: str
    parameters: int
    split_parameters: int  # Those of the parallel layers. Every rank holds the embeddings, LM head and norms whole.
    layers: int
    hidden_size: int
    intermediate_size: int
    heads: int
    kv_heads: int
    head_dim: int
    vocab_size: int
    sliding_window: int | None
    fused_attention: bool  # Whether it uses SDPA, which never materialises the attention weights.
    rotary_switch: int | None
    position_ids: bool  # Whether it takes its tokens' positions as an input. ALiBi counts them itself.
    stateful: bool  # Whether its cache holds more than keys and values, as that of a recurrent or hybrid model does.
    expert_size: int  # The intermediate size of a routed expert, or 0 in a dense model.
    idle_parameters: int  # Those of the experts that a token is not routed to.
    last_layer: str | None  # The name of the linear layer that ends its last block, if that has a dense MLP.

    def splits_into(self, ranks: int) -> bool:
        even = self.heads % ranks == self.kv_heads % ranks == self.expert_size % (ranks * EXPERT_ALIGNMENT) == 0
        return ranks == 1 or (self.family in SPLIT_FAMILIES and even)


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


def expected_route(shape: Shape, longest: int, batch_tokens: int) -> str:
    """Return "packed", "cached" or "plain" for requests of up to `longest` tokens. It needs no weights.

    The probe that runs when the model loads has the last word, and can choose a slower route for an untested family.
    """
    excluded = excluded_routes(shape, longest, batch_tokens)
    return next(route for route in ("packed", "cached", "plain") if route not in excluded)


def excluded_routes(shape: Shape, longest: int, batch_tokens: int) -> dict[str, str]:
    """Return the routes that the shape rules out, each with the reason. In 16 bits a probe could miss their error."""
    if shape.rotary_switch is not None and longest > shape.rotary_switch:
        # Long prompts would change the short ones beside them, and the probe has only one length.
        return dict.fromkeys(("packed", "cached"), f"its rotary frequencies change past {shape.rotary_switch:,} tokens")
    if shape.stateful:
        untested = {} if shape.family in RESUMABLE_FAMILIES else {"cached": "it is not known to resume from that state"}
        return {"packed": "the model carries a state from token to token"} | untested
    if not shape.position_ids:
        return {"packed": "the model takes no position ids"}
    if shape.sliding_window and shape.sliding_window < longest + batch_tokens:
        return {"packed": f"the model attends within a window of {shape.sliding_window} tokens"}
    return {}
