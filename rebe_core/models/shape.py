"""A model's dimensions, from its config alone."""

from dataclasses import dataclass
from typing import Any

import torch

COLUMN_PARALLEL = {"q_proj", "k_proj", "v_proj", "gate_proj", "up_proj", "fc1", "fc_in", "c_fc"}
ROW_PARALLEL = {"o_proj", "out_proj", "down_proj", "fc2", "fc_out", "c_proj"}
# The families whose tensor parallelism is tested. Another may fuse layers under the same names, and be silently wrong.
SPLIT_FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "opt", "gptj", "gpt_neo")
TREE_ATTENTION_FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "opt")  # Their attention is a plain scaled softmax.
WINDOW_KEYS = ("sliding_window", "window_size", "attention_chunk_size")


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

    def splits_into(self, ranks: int) -> bool:
        return ranks == 1 or (self.family in SPLIT_FAMILIES and self.heads % ranks == self.kv_heads % ranks == 0)


def shape_of(module: Any) -> Shape:
    """Return the dimensions of a transformers model, which may be on the meta device."""
    config = module.config.get_text_config()

    def first(*keys: str) -> int:
        return next((value for key in keys if isinstance(value := getattr(config, key, None), int)), 0)

    hidden_size = first("hidden_size") or module.get_input_embeddings().weight.shape[1]
    heads = first("num_attention_heads") or 1
    return Shape(
        family=config.model_type,
        parameters=module.num_parameters(),
        split_parameters=sum(layer.weight.numel() for _, _, layer in parallel_layers(module)),
        layers=first("num_hidden_layers") or 1,
        hidden_size=hidden_size,
        intermediate_size=first("intermediate_size", "ffn_dim", "n_inner") or 4 * hidden_size,
        heads=heads,
        kv_heads=first("num_key_value_heads") or heads,
        head_dim=first("head_dim") or hidden_size // heads,
        vocab_size=config.vocab_size,
        sliding_window=first(*WINDOW_KEYS) or None,
        fused_attention=config._attn_implementation == "sdpa",
        rotary_switch=rotary_switch(config),
    )


def rotary_switch(config: Any) -> int | None:
    """Return the length past which LongRoPE changes the frequencies of a whole forward pass, or None without it."""
    rope = getattr(config, "rope_parameters", None) or {}
    ropes = [entry for entry in (rope, *rope.values()) if isinstance(entry, dict)]  # One, or one per type of layer.
    key = "original_max_position_embeddings"
    return min((entry.get(key) or getattr(config, key) for entry in ropes if "long_factor" in entry), default=None)


def parallel_layers(module: torch.nn.Module) -> list[tuple[torch.nn.Module, str, torch.nn.Linear]]:
    """Return (parent, attribute name, layer) for each linear layer that tensor parallelism splits."""
    return [
        (parent, name, layer)
        for parent in module.modules()
        for name, layer in parent.named_children()
        if name in COLUMN_PARALLEL | ROW_PARALLEL and isinstance(layer, torch.nn.Linear)
    ]
