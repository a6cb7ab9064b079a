"""Choosing a model's class. A multimodal model runs its own forward pass, without its image and audio encoders."""

import logging
from typing import Any

from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedModel,
)

from rebe_core.models.files import hub_offline
from rebe_core.process_settings import log_level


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
