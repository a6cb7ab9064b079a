"""The GPUs that ReBE knows by name. The names are Ray's accelerator types."""

from typing import NamedTuple

GIB = 2**30
PINNED_MIN_CAPABILITY = 75
"""The pinned torch wheel is built with CUDA 13, and has no kernels for a GPU of a lower compute capability."""
AMPERE = 80
"""A GPU of a lower compute capability, such as the T4, only emulates bfloat16 and has no flash attention."""


class Gpu(NamedTuple):
    memory_gib: float
    """What a program can have, which is less than the size that it is sold with."""
    tflops_16: float
    tflops_32: float
    """Peak rates without sparsity, from NVIDIA's data sheets."""
    capability: int
    """The compute capability as CUDA's compiler writes it: 75 for 7.5."""


GPUS = {
    "T4": Gpu(14.5, 65, 8.1, 75),
    "V100": Gpu(15.7, 125, 15.7, 70),
    "L4": Gpu(22, 121, 30.3, 89),
    "A10G": Gpu(22, 70, 35, 86),
    "A10": Gpu(22, 125, 31.2, 86),
    "L40S": Gpu(44, 362, 91.6, 89),
    "A100": Gpu(39, 312, 19.5, 80),  # Ray calls both sizes this, unless a cluster's file says more.
    "A100-40G": Gpu(39, 312, 19.5, 80),
    "A100-80G": Gpu(79, 312, 19.5, 80),
    "H100": Gpu(78, 989, 67, 90),
    "H200": Gpu(139, 989, 67, 90),
}
