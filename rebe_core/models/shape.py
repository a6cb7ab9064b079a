"""A model's dimensions, from its config alone."""

from dataclasses import dataclass
from typing import Any

import torch

COLUMN_LAYERS = {"q_proj", "k_proj", "v_proj", "gate_proj", "up_proj", "fc1", "fc_in", "c_fc"}
ROW_LAYERS = {"o_proj", "out_proj", "down_proj", "fc2", "fc_out", "c_proj"}
"""A rank holds some outputs of each column layer, and the matching inputs of the row layer after it."""
SPLIT_FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "opt", "gptj", "gpt_neo")
"""Those whose split is tested. Another family may fuse its layers under the same names, and be silently wrong."""
WINDOW_KEYS = ("sliding_window", "window_size", "attention_chunk_size")


@dataclass(frozen=True, kw_only=True)
class Shape:
    family: str
    parameters: int
    split_parameters: int
    """Those that ranks share out. Each holds the embeddings, the output head and the norms whole."""
    layers: int
    width: int
    mlp_width: int
    heads: int
    kv_heads: int
    head_width: int
    vocabulary: int
    window: int | None
    fused_attention: bool
    """Its attention weights are never written out."""
    rotary_switch: int | None

    def splits_into(self, ranks: int) -> bool:
        return ranks == 1 or (self.family in SPLIT_FAMILIES and self.heads % ranks == self.kv_heads % ranks == 0)


def shape_of(module: Any) -> Shape:
    """`module` may be on the meta device."""
    config = module.config.get_text_config()

    def first(*keys: str) -> int:
        return next((value for key in keys if isinstance(value := getattr(config, key, None), int)), 0)

    width, heads = module.get_input_embeddings().weight.shape[1], first("num_attention_heads") or 1
    width = first("hidden_size") or width
    return Shape(
        family=config.model_type,
        parameters=module.num_parameters(),
        split_parameters=sum(layer.weight.numel() for _, _, layer in split_layers(module)),
        layers=first("num_hidden_layers") or 1,
        width=width,
        mlp_width=first("intermediate_size", "ffn_dim", "n_inner") or 4 * width,
        heads=heads,
        kv_heads=first("num_key_value_heads") or heads,
        head_width=first("head_dim") or width // heads,
        vocabulary=config.vocab_size,
        window=first(*WINDOW_KEYS) or None,
        fused_attention=config._attn_implementation == "sdpa",
        rotary_switch=rotary_switch(config),
    )


def rotary_switch(config: Any) -> int | None:
    """A forward pass of more positions gives all of them other rotary frequencies (LongRoPE)."""
    rope = getattr(config, "rope_parameters", None) or {}
    kinds = [one for one in (rope, *rope.values()) if isinstance(one, dict)]  # Each kind of layer may have its own.
    key = "original_max_position_embeddings"
    return min((one.get(key) or getattr(config, key) for one in kinds if "long_factor" in one), default=None)


def split_layers(module: torch.nn.Module) -> list[tuple[torch.nn.Module, str, torch.nn.Linear]]:
    """Each with its parent and its name there."""
    return [
        (parent, name, layer)
        for parent in module.modules()
        for name, layer in parent.named_children()
        if name in COLUMN_LAYERS | ROW_LAYERS and isinstance(layer, torch.nn.Linear)
    ]


TREE_ATTENTION_FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "opt")
"""Those whose attention is nothing but a scaled softmax."""
