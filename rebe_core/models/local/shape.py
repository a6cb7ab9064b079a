"""A model's dimensions, and the routes and batches that they allow. Planning uses these without importing torch."""

from dataclasses import dataclass

# The families whose tensor parallelism is tested. Another may fuse layers under the same names, and be silently wrong.
SPLIT_FAMILIES = (
    *("llama", "mistral", "qwen2", "qwen3", "qwen3_vl_text", "smollm3", "granite", "opt", "gptj", "gpt_neo"),
    *("gemma", "gemma2", "gemma3_text", "phi", "phi3", "mixtral", "qwen2_moe", "qwen3_moe"),
)
TREE_ATTENTION_FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "opt")  # Their attention is a plain scaled softmax.
CPU_BATCH_TOKENS = 1024
CACHE_TOKENS_PER_BATCH_TOKEN = 16  # Bounds memory, since each row of a batch has a copy of the prefix's cache.
MAX_PREPACKED_BYTES = 2**32
"""The layers of a model up to this size get a second copy of their weights, in the layout that oneDNN computes in."""
EXPERT_ALIGNMENT = 8  # torch's grouped matrix product needs rows of a multiple of 16 bytes.
# The stateful families that are tested to resume from their cache with several tokens at once. Mamba 1 starts its state
# afresh there, and Bamba its positions. In 16 bits the probe could miss that.
RESUMABLE_FAMILIES = (
    *("qwen3_5_text", "qwen3_5_moe_text", "qwen3_next", "lfm2"),
    *("falcon_h1", "granitemoehybrid", "nemotron_h", "mamba2"),
)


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


def usual_batch_tokens(device: str, family: str) -> int:
    """Return the default tokens per forward pass. On a CPU, attention under one dense mask wants a small batch."""
    return 2048 if device == "cuda" else CPU_BATCH_TOKENS if family in TREE_ATTENTION_FAMILIES else 256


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
