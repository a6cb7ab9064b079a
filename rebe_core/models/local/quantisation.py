"""Refusing quantised checkpoints, with a UserError that says what gave them away.

transformers skips a method that it does not know and scales that it has no name for, and casts the weights as if they
were plain. With the other methods, what it computes depends on the GPU and on which packages are installed.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from rebe_core.errors import UserError

CONFIG_KEYS = ("quantization_config", "compression_config", "quantization", "quantization_bit")
CONFIG_FILES = ("hf_quant_config.json", "quantize_config.json", "quant_config.json")  # ModelOpt, AutoGPTQ, AutoAWQ.
WEIGHT_SCALE = re.compile(r"weight_scale|scale_weight|\.(scales|SCB)$|proj[._]scale")
ADVICE = (
    "Serve it with vLLM, SGLang or llama.cpp, and set models: [{name: ..., endpoint: http://host:8000/v1}]. Or use the "
    "checkpoint that it was made from, with safetensors in bfloat16, float16 or float32."
)


def refuse(source: str, evidence: str) -> NoReturn:
    raise UserError(f"'{source}' is quantised ({evidence}), so its scores could be wrong. {ADVICE}")


def check_config(source: str, config: Any) -> None:
    for section in (config, config.get_text_config(decoder=True)):
        for key in CONFIG_KEYS:
            if value := getattr(section, key, None):
                method = value.get("quant_method") if isinstance(value, dict) else None
                refuse(source, f"its config has {key} for {method}" if method else f"its config has {key}")


def check_dtypes(source: str, tensors: Mapping[str, Any]) -> None:
    """Refuse 8-bit floats and integer weights. Plain checkpoints hold integers too, but as masks and positions."""
    for name, tensor in tensors.items():
        if (tensor.itemsize == 1) if tensor.is_floating_point() else ("weight" in name.rpartition(".")[2]):
            refuse(source, f"{name} is stored as {str(tensor.dtype).removeprefix('torch.')}")


def check_unused_keys(source: str, keys: Iterable[str]) -> None:
    if scales := sorted(filter(WEIGHT_SCALE.search, keys)):
        refuse(source, f"nothing applies its scale {scales[0]}")
