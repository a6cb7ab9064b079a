"""The random models and requests of the GPU check."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers

from rebe_core.models.local.loading import LanguageModel
from rebe_core.prompts.request import Request, Tokens

LABELS = ((5,), (5, 8, 9), (7, 8))  # One token, one that starts with another, and one that stands alone.


class Architecture(NamedTuple):
    model_type: str
    hidden_size: int
    heads: int
    vocab_size: int
    options: dict[str, Any]
    routes: tuple[str, ...] = ("packed", "cached")  # Those that are exact for it, fastest first.


ARCHITECTURES = {
    # Tree attention, with layers that run in place. Qwen 3 adds QK norm.
    "llama-3-8b": Architecture("llama", 4096, 32, 128256, {"intermediate_size": 14336, "num_key_value_heads": 8}),
    "qwen3-8b": Architecture(
        "qwen3", 4096, 32, 151936, {"intermediate_size": 12288, "num_key_value_heads": 8, "head_dim": 128}
    ),
    # Tree attention in the model's own layers. With OPT's ReLU, rounding across its kink would make the gradient jump.
    "opt-6.7b": Architecture("opt", 4096, 32, 50272, {"ffn_dim": 16384, "activation_function": "gelu"}),
    # One dense mask, under SDPA and under eager attention.
    "gpt2-xl": Architecture("gpt2", 1600, 25, 50257, {}),
    "gpt-j-6b": Architecture("gptj", 4096, 16, 50400, {"rotary_dim": 64}),
    # A sliding window that is shorter than the prompts.
    "gemma-3-1b": Architecture(
        "gemma3_text",
        1152,
        4,
        262144,
        {"intermediate_size": 6912, "num_key_value_heads": 1, "head_dim": 256, "sliding_window": 512},
        routes=("cached",),
    ),
}


class Size(NamedTuple):
    layers: int
    context_tokens: int
    query_tokens: int  # A query has between half of this and this.
    checked_queries: int  # Enough to fill more than one batch, and several blocks of tree attention.
    timed_queries: int
    timed_training_rows: int
    answer_tokens: int
    matmul_size: int


SIZES = {"full": Size(4, 640, 32, 72, 1000, 16, 6, 8192), "small": Size(2, 24, 8, 6, 4, 4, 2, 128)}


def model_config(architecture: Architecture, size: str, layers: int) -> Any:
    """Return the architecture's config, with its own widths at the full size and tiny ones at the small size."""
    options = architecture.options | {
        "hidden_size": architecture.hidden_size,
        "num_attention_heads": architecture.heads,
        "vocab_size": architecture.vocab_size,
    }
    if size == "small":
        small = {"hidden_size": 32, "num_attention_heads": 4, "vocab_size": 128, "intermediate_size": 64}
        small |= {"ffn_dim": 64, "num_key_value_heads": 2, "head_dim": 16, "rotary_dim": 4, "sliding_window": 12}
        options = {key: small.get(key, value) for key, value in options.items()}
    if architecture.model_type == "gemma3_text":
        options["query_pre_attn_scalar"] = options["head_dim"]
        options["layer_types"] = [("sliding_attention", "full_attention")[layer % 2] for layer in range(layers)]
    # Attention logits then have a spread above 1 at any width, so that a wrong mask or position moves the scores.
    std = "init_std" if architecture.model_type == "opt" else "initializer_range"
    options[std] = 1.3 / math.sqrt(options["hidden_size"])
    # With tied embeddings, a random model would only repeat its last token.
    options |= {"num_hidden_layers": layers, "tie_word_embeddings": False, "bos_token_id": 0, "eos_token_id": 1}
    return transformers.AutoConfig.for_model(architecture.model_type, **options)


def random_model(config: Any, dtype: torch.dtype, device: torch.device) -> LanguageModel:
    """Return a frozen model whose weights have the same values in either dtype."""
    torch.manual_seed(0)
    with device:
        module = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    for parameter in module.eval().requires_grad_(False).parameters():
        if parameter.ndim == 1:  # New norms and biases are ones and zeros, which a route could leave out unnoticed.
            parameter.add_(0.1 * torch.randn_like(parameter))
        parameter.data = parameter.data.bfloat16().to(dtype)  # As in a loaded model, buffers stay in float32.
    return LanguageModel(module.to(device), module)


def few_shot_requests(size: Size, vocab_size: int, queries: int, seed: int) -> list[Request]:
    """Return queries of several lengths, after a context and after most of that context in turn."""
    generator = np.random.default_rng(seed)

    def draw(count: int) -> Tokens:
        return tuple(generator.integers(2, vocab_size, size=count).tolist())

    context = draw(size.context_tokens)
    contexts = (context, context[: size.context_tokens * 7 // 8])
    lengths = generator.integers(size.query_tokens // 2, size.query_tokens + 1, size=queries)
    return [Request(contexts[row % 2] + draw(length), LABELS) for row, length in enumerate(lengths)]
