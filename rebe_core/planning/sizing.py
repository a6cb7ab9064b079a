"""How much of a GPU's memory and time a model needs, worked out from its shape."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from rebe_core.config.gpus import GIB, Gpu
from rebe_core.models.shape import Shape
from rebe_core.scoring.cached import CACHE_TOKENS_PER_BATCH_TOKEN

DTYPE_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2}
OVERHEAD_BYTES = GIB
"""A process's libraries, and on a GPU its context and NCCL's buffers."""
USABLE_SHARE = 0.95
"""Of a GPU's memory. The rest is lost to fragmentation."""
SHARE_OF_PEAK = {"alone": 0.4, "gang": 0.3}


class Memory(NamedTuple):
    """Bytes for each rank."""

    weights: float
    cache: float
    activations: float

    @property
    def total(self) -> float:
        return sum(self) + OVERHEAD_BYTES


@dataclass(frozen=True, kw_only=True)
class Demand:
    """A model, and the work that it is to do."""

    title: str
    shape: Shape
    dtype: str
    device: str
    ranks: int | None = None
    """None leaves them to the sizing."""
    longest: int
    batch_tokens: int
    train_tokens: int = 0
    checkpoint_layers: bool = False

    def halved(self, times: int) -> "Demand":
        return replace(self, batch_tokens=self.batch_tokens >> times, train_tokens=self.train_tokens >> times)

    @property
    def past_rotary_switch(self) -> bool:
        return self.shape.rotary_switch is not None and self.longest > self.shape.rotary_switch

    def memory(self, ranks: int) -> Memory:
        shape, size = self.shape, DTYPE_BYTES[self.dtype]
        weights = (shape.parameters - shape.split_parameters * (1 - 1 / ranks)) * size
        batch = max(self.batch_tokens, self.train_tokens, self.longest if self.past_rotary_switch else 0)
        keys = self.longest + batch
        # Past its window a model takes the cached route, where each row of a batch has a copy of the prefix.
        held = self.longest + batch * (CACHE_TOKENS_PER_BATCH_TOKEN if shape.window and shape.window < keys else 1)
        cache = held * shape.layers * 2 * shape.kv_heads * shape.head_width / ranks * size

        # For each token: a layer's intermediate values, and its attention weights, or else their mask.
        layer = (8 * shape.width + (4 * shape.mlp_width + 4 * shape.width) / ranks) * size
        attention = keys * (
            shape.heads / ranks * (4 + size) if not shape.fused_attention else size * shape.heads / shape.kv_heads
        )
        # Ranking by perplexity reads every token's logits, and takes their softmax in float32.
        activations = max(batch * (layer + attention), self.batch_tokens * shape.vocabulary * (8 + size))
        if self.train_tokens:
            kept = shape.width * size if self.checkpoint_layers else layer + attention
            cache *= 2  # It has gradients.
            activations += (self.longest + self.train_tokens) * (shape.layers * kept + layer)
        return Memory(weights, cache, activations)

    def gpu_hours(self, tokens: float, gpu: Gpu, ranks: int) -> float:
        """For forward passes alone: two operations for each weight, and attention over the longest prompt."""
        shape = self.shape
        attention = 4 * shape.layers * shape.heads * shape.head_width * (self.longest + self.batch_tokens)
        peak = 1e12 * (gpu.tflops_32 if self.dtype == "float32" else gpu.tflops_16)
        rate = peak * SHARE_OF_PEAK["alone" if ranks == 1 else "gang"]
        return tokens * (2 * shape.parameters + attention) / rate / 3600
