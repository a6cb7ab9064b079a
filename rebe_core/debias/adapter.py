"""An adapter on disk: a PEFT prompt-tuning folder, and rebe.json with all else that it takes to use it."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel, FiniteFloat, TypeAdapter

from rebe_core.debias.prompt_file import PromptFile, is_prompt_file, load_prompt
from rebe_core.debias.trial import Settings
from rebe_core.errors import UserError, first_line
from rebe_core.fileio.sources import Bucket, is_uri
from rebe_core.hashing import digest_arrays
from rebe_core.prompts.budget import Layout
from rebe_core.prompts.template import Example, PromptFormat

ADAPTER_FORMAT = 2
"""Format 2 adds calibration. An adapter without it is written as format 1."""
ADAPTER_FILES = CARD, WEIGHTS, PEFT_CONFIG = "rebe.json", "adapter_model.safetensors", "adapter_config.json"
OFFSETS = "offsets.json"
TENSOR = "prompt_embeddings"


class Card(BaseModel):
    """The contents of rebe.json: the model, prompt and examples that an adapter was tested with."""

    format_version: int = 1
    weights: str
    """A digest of the virtual tokens that this card describes."""
    model: str
    revision: str | None
    """The Hub commit. A folder has none."""
    model_identity: str
    dtype: str
    task: str
    split: str
    attribute: str
    labels: list[str]
    prompt: PromptFormat
    selector: str
    seed: int
    layout: Layout
    settings: Settings
    examples: list[Example]
    """The examples, most preferred first. A selector that chooses for each query has the whole pool here."""
    embedding_model: str | None
    embedding_revision: str | None
    embedding_identity: str | None
    trained_on: list[str]
    """Ids of the sentences that it was trained on, so that a sweep can tell if it tests on them."""
    max_characters: int | None
    warning: str | None
    calibration: str = "none"
    """With any other value, offsets.json holds what is subtracted from each label's score."""


@dataclass(frozen=True)
class Adapter:
    card: Card
    virtual: NDArray[np.float32]
    """[n_virtual, dim]"""

    def files(self) -> dict[str, bytes]:
        from peft import PromptTuningConfig

        card, (n_virtual, dim) = self.card, self.virtual.shape
        config = PromptTuningConfig(
            task_type="CAUSAL_LM",
            base_model_name_or_path=card.model,
            revision=card.revision,
            num_virtual_tokens=n_virtual,
            token_dim=dim,
            num_transformer_submodules=1,
            inference_mode=True,
        )
        with tempfile.TemporaryDirectory() as staging:
            config.save_pretrained(staging)
            peft_config = Path(staging, PEFT_CONFIG).read_bytes()
        return {
            PEFT_CONFIG: peft_config,
            WEIGHTS: safetensors.numpy.save({TENSOR: self.virtual}, {"format": "pt"}),
            CARD: card.model_dump_json(
                indent=1, exclude={"calibration"} if card.format_version == 1 else None
            ).encode(),
        }


def made_for(card: Card | PromptFile) -> str:
    return f"{card.model} at revision {card.revision}" if card.revision else f"the model that was in {card.model}"


def weights_digest(virtual: NDArray[np.float32]) -> str:
    return digest_arrays({TENSOR: virtual})


def load_adapter(path: str | Path) -> Adapter:
    """Read an adapter from a folder or a bucket. Raise UserError if it is damaged."""
    bucket = Bucket(str(path)) if is_uri(path) else None
    folder = Path(path).expanduser()
    read = bucket.read if bucket else lambda name: (folder / name).read_bytes()
    if not (CARD in bucket.list() if bucket else (folder / CARD).is_file()):
        raise UserError(f"{path} is not an adapter of ReBE: it has no {CARD}. {_where_else(folder)}")
    file = CARD
    try:
        values = json.loads(read(file))
        if values["format_version"] > ADAPTER_FORMAT:
            raise UserError(
                f"{path} has format {values['format_version']}, and this release reads up to {ADAPTER_FORMAT}. "
                "Upgrade ReBE."
            )
        card = Card.model_validate(values)
        file = WEIGHTS
        virtual = safetensors.numpy.load(read(file))[TENSOR]
        if weights_digest(virtual) != card.weights:
            raise ValueError(f"these are not the weights that {CARD} describes")
    except (OSError, ValueError, KeyError, TypeError, RecursionError, safetensors.SafetensorError) as error:
        raise UserError(
            f"Cannot read {path}/{file}: {first_line(error).rstrip('.')}. Copy the adapter again, or run 'rebe tune' "
            "again to restore it."
        ) from error
    return Adapter(card, virtual)


def load_classifier(path: str | Path) -> tuple[Card | PromptFile, NDArray[np.float32] | None, NDArray[np.float64]]:
    """Read a prompt.json or an adapter. Return what it says of its prompt, its virtual tokens and its offsets."""
    if is_prompt_file(path):
        prompt = load_prompt(path)
        return prompt, None, np.array([prompt.offsets[label] for label in prompt.labels])
    adapter = load_adapter(path)
    return adapter.card, adapter.virtual, load_offsets(path, adapter.card)


def load_offsets(path: str | Path, card: Card) -> NDArray[np.float64]:
    """Return what to subtract from the scores of the card's labels: zeros, unless the adapter is calibrated."""
    if card.calibration == "none":
        return np.zeros(len(card.labels))
    try:
        content = Bucket(str(path)).read(OFFSETS) if is_uri(path) else (Path(path).expanduser() / OFFSETS).read_bytes()
        offsets = TypeAdapter(dict[str, FiniteFloat]).validate_json(content)
        return np.array([offsets[label] for label in card.labels])
    except (OSError, ValueError, KeyError) as error:
        raise UserError(
            f"The adapter {path} is calibrated, and its {OFFSETS} cannot be read: {first_line(error).rstrip('.')}. "
            "Copy the adapter again, or run 'rebe tune' again to restore it."
        ) from error


def _where_else(folder: Path) -> str:
    found = sorted([*folder.glob(f"*/{CARD}"), *folder.glob(f"adapters/*/{CARD}")], reverse=True)
    if (folder / "prompt.json").is_file():
        return f"For its prompt, give {folder / 'prompt.json'}."
    if found:
        return f"Give the folder of one adapter, such as {found[0].parent}."
    return "Give one of the folders that 'rebe tune' writes to adapters/."
