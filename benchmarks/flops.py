"""The least arithmetic that scoring takes, by which the benchmarks give their share of the matrix rate."""

import numpy as np

from rebe_core.models.local.shape import Shape
from rebe_core.models.local.trie import Trie


def useful_flop(shape: Shape, layer_weights: int, trie: Trie) -> float:
    """Return the FLOPs of computing each distinct prefix once, attending to its ancestors alone.

    `layer_weights` counts the weights of all layers. Where no score is read, the last layer counts only for its keys
    and values, and the head not at all.
    """
    read = np.unique(trie.targets[:, 0])
    layer = 2 * layer_weights / shape.layers + 4 * shape.heads * shape.head_dim * (trie.depth + 1.0)
    keys_and_values = 4 * shape.hidden_size * shape.kv_heads * shape.head_dim
    last = layer[read].sum() + keys_and_values * (len(layer) - len(read))
    return float((shape.layers - 1) * layer.sum() + last + 2 * shape.hidden_size * shape.vocab_size * len(read))
