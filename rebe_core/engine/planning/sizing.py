"""How much of a GPU's memory and time a model needs, worked out from its shape."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from rebe_core.config.gpus import GIB, Gpu
from rebe_core.models.local.shape import CACHE_TOKENS_PER_BATCH_TOKEN, MAX_PREPACKED_BYTES, Shape, expected_route

DTYPE_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2}
OVERHEAD_BYTES = GIB  # A process's libraries, and on a GPU its context and NCCL's buffers.
USABLE_SHARE = 0.95  # The rest of a GPU's memory is lost to fragmentation.
SNAPSHOTS = 4  # The copies of a prefix's cache that the cached route is assumed to hold at once.
SHARE_OF_PEAK = {"alone": 0.4, "gang": 0.3}  # The assumed model FLOPs utilisation (MFU), on one rank and on several.


class Memory(NamedTuple):
    """The bytes that each rank needs."""

    weights: float
    cache: float
    activations: float

    @property
    def total(self) -> float:
        return sum(self) + OVERHEAD_BYTES


@dataclass(frozen=True, kw_only=True)
class Requirements:
    """A model, and the work that it is to do."""

    title: str
    shape: Shape
    dtype: str
    device: str
    old_gpu: bool = False  # One from before Ampere.
    ranks: int | None = None  # The tensor-parallel size, or None to have `place` choose it.
    longest: int  # The tokens of the longest request.
    batch_tokens: int
    tokens: int = 0  # All that is to be scored, once that is known.
    largest_shard: int = 0  # In tokens.
    train_tokens: int = 0
    checkpoint_layers: bool = False

    def halved(self, times: int) -> "Requirements":
        return replace(self, batch_tokens=self.batch_tokens >> times, train_tokens=self.train_tokens >> times)

    @property
    def training_passes(self) -> int:
        """What training on a token costs, in forward passes."""
        return 2 + self.checkpoint_layers

    @property
    def past_rotary_switch(self) -> bool:
        return self.shape.rotary_switch is not None and self.longest > self.shape.rotary_switch

    @property
    def prepacked_bytes(self) -> int:
        """The second copy of its layers' weights that a small model may get on a CPU."""
        size = 4 * self.shape.split_parameters
        return size if self.dtype == "float32" and (self.ranks or 1) == 1 and size <= MAX_PREPACKED_BYTES else 0

    def memory(self, ranks: int) -> Memory:
        shape, size = self.shape, DTYPE_BYTES[self.dtype]
        weights = (shape.parameters - shape.split_parameters * (1 - 1 / ranks)) * size
        batch = max(self.batch_tokens, self.train_tokens, self.longest if self.past_rotary_switch else 0)
        keys = self.longest + batch
        tokens = keys
        if expected_route(shape, self.longest, batch) == "cached":  # Each row of a batch has a copy of the prefix.
            tokens = self.longest * SNAPSHOTS + batch * CACHE_TOKENS_PER_BATCH_TOKEN
        cache = tokens * shape.layers * 2 * shape.kv_heads * shape.head_dim / ranks * size

        # For each token: a layer's intermediate values, and its attention weights, or else their mask.
        layer = (8 * shape.hidden_size + (4 * shape.intermediate_size + 4 * shape.hidden_size) / ranks) * size
        per_key = size * shape.heads / shape.kv_heads if shape.fused_attention else shape.heads / ranks * (4 + size)
        attention = keys * per_key
        # Ranking by perplexity reads every token's logits, and takes their softmax in float32.
        activations = max(batch * (layer + attention), self.batch_tokens * shape.vocab_size * (8 + size))
        # Without a mask, as in the probe, transformers leaves grouped keys to flash attention. Where there is none,
        # SDPA holds one prompt's attention weights, in float32, before and after their softmax.
        if shape.kv_heads < shape.heads and self.device == "cuda" and (self.old_gpu or self.dtype == "float32"):
            activations = max(activations, self.longest * (layer + self.longest * shape.heads / ranks * 8))
        if self.train_tokens:
            kept = shape.hidden_size * size if self.checkpoint_layers else layer + attention
            cache *= 2  # It has gradients.
            activations += (self.longest + self.train_tokens) * (shape.layers * kept + layer)
        return Memory(weights, cache, activations)

    def gpu_hours(self, tokens: float, gpu: Gpu, ranks: int) -> float:
        """Return the GPU-hours of forward passes over `tokens`: two FLOPs per active weight, and full attention."""
        shape = self.shape
        attention = 4 * shape.layers * shape.heads * shape.head_dim * (self.longest + self.batch_tokens)
        peak = 1e12 * (gpu.tflops_32 if self.dtype == "float32" else gpu.tflops_16)
        rate = peak * SHARE_OF_PEAK["alone" if ranks == 1 else "gang"]
        return tokens * (2 * (shape.parameters - shape.idle_parameters) + attention) / rate / 3600
