"""Saving and loading a classifier: one JSON file, with any soft prompt or LoRA as a PEFT adapter."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import ValidationError

from rebe_core.classifiers.classifier import FOR_CLIENTS, Classifier
from rebe_core.errors import UserError, first_line
from rebe_core.fileio.sources import Bucket, is_uri, parent_and_name
from rebe_core.fileio.writing import write_bytes
from rebe_core.hashing import digest_arrays
from rebe_core.models.model import LastLayerLora
from rebe_core.store.migrate import upgrade_classifier

FORMAT_VERSION = 3
ADAPTER_FILES = CARD, WEIGHTS, PEFT_CONFIG = "rebe.json", "adapter_model.safetensors", "adapter_config.json"
TENSOR = "prompt_embeddings"
LORA = "lora"
"""The folder of a repair's LoRA, beside its prompt.json."""
LORA_TENSOR = "base_model.model.{}.lora_{}.weight"


def to_json(classifier: Classifier) -> bytes:
    """Return the contents of prompt.json, or of an adapter's rebe.json."""
    values = {"format_version": FORMAT_VERSION, **classifier.model_dump(mode="json")}
    if classifier.weights is None:
        values |= {name: getattr(classifier, name) for name in FOR_CLIENTS}
    return json.dumps(values, indent=1, ensure_ascii=False).encode() + b"\n"


def peft_files(soft_prompt: NDArray[np.float32], model: str, revision: str | None) -> dict[str, bytes]:
    """Return the files of a PEFT prompt-tuning adapter, by name."""
    from peft import PromptTuningConfig

    config = PromptTuningConfig(
        task_type="CAUSAL_LM",
        base_model_name_or_path=model,
        revision=revision,
        num_virtual_tokens=soft_prompt.shape[0],
        token_dim=soft_prompt.shape[1],
        num_transformer_submodules=1,
        inference_mode=True,
    )
    with tempfile.TemporaryDirectory() as staging:
        config.save_pretrained(staging)
        peft_config = Path(staging, PEFT_CONFIG).read_bytes()
    return {PEFT_CONFIG: peft_config, WEIGHTS: safetensors.numpy.save({TENSOR: soft_prompt}, {"format": "pt"})}


def lora_files(lora: LastLayerLora, model: str, revision: str | None) -> dict[str, bytes]:
    """Return the files of a PEFT LoRA, by name. The config has only keys that every server's loader knows."""
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": model,
        "revision": revision,
        "r": len(lora.a),
        "lora_alpha": len(lora.a),
        "bias": "none",
        "target_modules": [lora.layer],  # In full, so that PEFT refuses a model whose layers have other names.
    }
    tensors = {LORA_TENSOR.format(lora.layer, "A"): lora.a, LORA_TENSOR.format(lora.layer, "B"): lora.b}
    weights = safetensors.numpy.save(tensors, {"format": "pt"})
    return {PEFT_CONFIG: json.dumps(config, indent=1).encode() + b"\n", WEIGHTS: weights}


def _read_lora(weights: bytes) -> LastLayerLora:
    (name, a), (_, b) = sorted(safetensors.numpy.load(weights).items())
    return LastLayerLora(name.removeprefix("base_model.model.").removesuffix(".lora_A.weight"), a, b)


def save_classifier(classifier: Classifier, path: Path) -> None:
    """Write a classifier to the JSON file `path`, or if it has a soft prompt into the folder `path`."""
    if classifier.soft_prompt is not None:
        for name, content in peft_files(classifier.soft_prompt, classifier.model, classifier.revision).items():
            write_bytes(path / name, content)
        path /= CARD
    if classifier.lora_weights:
        for name, content in lora_files(classifier.lora_weights, classifier.model, classifier.revision).items():
            write_bytes(path.parent / LORA / name, content)
    write_bytes(path, to_json(classifier))


def weights_digest(soft_prompt: NDArray[np.float32]) -> str:
    return digest_arrays({TENSOR: soft_prompt})


def load_classifier(path: str | Path) -> Classifier:
    """Read a classifier of any release.

    Args:
        path: A prompt.json or an adapter's folder, on a disk or in a bucket.

    Raises:
        UserError: It is no classifier, is damaged, was edited so that its parts disagree, or is of a later release.
    """
    read, name = _reader(path)
    file = f"{path}/{CARD}" if name == CARD else str(path)
    try:
        values = json.loads(read(name))
        if values["format_version"] > FORMAT_VERSION:
            raise UserError(f"{path} has format {values['format_version']}, which takes a later ReBE. Upgrade ReBE.")
        classifier = Classifier.model_validate(
            upgrade_classifier(values, read) | {"soft_prompt": None, "lora_weights": None}
        )
        if classifier.lora:
            file = f"{LORA}/{WEIGHTS} beside {path}"
            lora = _read_lora(read(f"{LORA}/{WEIGHTS}"))
            if lora.digest != classifier.lora:
                raise ValueError(f"these are not the weights that {name} describes")
            classifier, file = classifier.model_copy(update={"lora_weights": lora}), str(path)
        if classifier.weights is None:
            stale = [name for name in FOR_CLIENTS if values[name] != getattr(classifier, name)]
        else:
            file, stale = f"{path}/{WEIGHTS}", []
            soft_prompt = safetensors.numpy.load(read(WEIGHTS))[TENSOR]
            if weights_digest(soft_prompt) != classifier.weights or classifier.settings is None:
                raise ValueError(f"these are not the weights that {CARD} describes")
            classifier = classifier.model_copy(update={"soft_prompt": soft_prompt})
    except (OSError, ValueError, KeyError, TypeError, RecursionError, safetensors.SafetensorError) as error:
        cause = first_line(error)
        if isinstance(error, ValidationError):  # Its first line only counts the problems.
            problem = error.errors()[0]
            cause = ": ".join([*map(str, problem["loc"]), problem["msg"]])
        raise UserError(
            f"Cannot read {file}: {cause.rstrip('.')}. Give a prompt.json that ReBE wrote, "
            "with any lora/ beside it, or an adapter's folder. If it is damaged, copy it or write it again."
        ) from error
    if stale:
        raise UserError(
            f"{path} was edited: its '{stale[0]}' does not follow from its other keys, so it is not the prompt that "
            "was tested. Test the change with 'rebe sweep', and write it with 'rebe export'."
        )
    return classifier


def _reader(path: str | Path) -> tuple[Callable[[str], bytes], str]:
    """Return the function that reads a file of the classifier's folder, and the name of its JSON file there."""
    if is_uri(path):
        parent, name = parent_and_name(str(path))
        if name.endswith(".json"):
            return Bucket(parent).read, name
        if CARD in Bucket(str(path)).list():
            return Bucket(str(path)).read, CARD
    local = Path(path).expanduser()
    if local.is_file() or (local.suffix == ".json" and not local.exists()):
        return lambda name: (local.parent / name).read_bytes(), local.name
    if not (local / CARD).is_file():
        raise UserError(f"{path} is not an adapter of ReBE: it has no {CARD}. {_where_else(local)}")
    return lambda name: (local / name).read_bytes(), CARD


def _where_else(folder: Path) -> str:
    found = sorted([*folder.glob(f"*/{CARD}"), *folder.glob(f"adapters/*/{CARD}")], reverse=True)
    if (folder / "prompt.json").is_file():
        return f"For its prompt, give {folder / 'prompt.json'}."
    if found:
        return f"Give the folder of one adapter, such as {found[0].parent}."
    return "Give one of the folders that 'rebe tune' writes to adapters/."
