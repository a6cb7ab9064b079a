"""Finding a model and learning what the plan needs of it, without loading its weights."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import file_exists, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError, HFValidationError, RevisionNotFoundError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging as transformers_logging

from rebe_core.errors import UserError, first_line
from rebe_core.hashing import digest
from rebe_core.models.shape import Shape, shape_of
from rebe_core.process_settings import log_level

WHOLE_HASH_BYTES = 2**30
WEIGHT_FILES = [
    f"{name}{index}" for name in ("model.safetensors", "pytorch_model.bin") for index in ("", ".index.json")
]
MODEL_SUFFIXES = {".safetensors", ".bin", ".json", ".model", ".txt", ".jinja", ".tiktoken"}


@dataclass(frozen=True)
class Location:
    source: str
    """A Hub name, or an absolute folder."""
    commit: str | None
    """The Hub commit that every load is pinned to."""
    revision: str
    """The commit, or a fingerprint of the folder."""
    trusted: bool = False
    """Its own code may run."""

    @property
    def options(self) -> dict[str, Any]:
        """For from_pretrained."""
        return {"revision": self.commit, "trust_remote_code": self.trusted}


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    location: Location
    tokenizer: Any
    shape: Shape
    dtype: str
    max_tokens: int | None


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide the warnings and progress bars of transformers within a block or a decorated function."""
    with ExitStack() as restore, log_level(logging.ERROR, "transformers"):
        if transformers_logging.is_progress_bar_enabled():
            transformers_logging.disable_progress_bar()
            restore.callback(transformers_logging.enable_progress_bar)
        yield


@quiet_transformers()
def locate(name: str, revision: str | None = None, trusted: bool = False) -> Location:
    folder = Path(name).expanduser()
    if folder.is_dir():
        if revision:
            raise UserError(f"'{name}' is a folder, which has no revisions. Remove the key 'revision'.")
        return Location(str(folder.resolve()), None, _fingerprint(folder, with_code=trusted), trusted)
    try:
        commit = Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
    except Exception as error:  # The Hub client passes on the errors of its HTTP library.
        raise UserError(_why_not_found(name, revision, error)) from error
    return Location(name, commit, commit, trusted)


@quiet_transformers()
def inspect_checkpoint(name: str, revision: str | None = None, trusted: bool = False) -> Checkpoint:
    location = locate(name, revision, trusted)
    with _explained(f"Cannot use '{name}' as a causal language model"):
        config = AutoConfig.from_pretrained(location.source, **location.options)
        if config.is_encoder_decoder or any("MaskedLM" in kind for kind in config.architectures or ()):
            raise ValueError("it is an encoder. Use a decoder such as Llama, OPT or GPT-2.")
        dtype = str(config.dtype or torch.float32).removeprefix("torch.")
        with torch.device("meta"):
            shape = shape_of(AutoModelForCausalLM.from_config(config, trust_remote_code=trusted))
    text = config.get_text_config()
    return Checkpoint(
        location=location,
        tokenizer=load_tokenizer(location),
        shape=shape,
        dtype=dtype,
        max_tokens=getattr(text, "max_position_embeddings", None) or getattr(text, "max_seq_len", None),
    )


def check_weights(location: Location) -> None:
    """So that the last model of a sweep does not fail for lack of them hours later. Downloads nothing."""
    for name in WEIGHT_FILES:
        if location.commit is None:
            found = Path(location.source, name).is_file()
        elif not (found := isinstance(try_to_load_from_cache(location.source, name, revision=location.commit), str)):
            with suppress(Exception):  # Offline, or the Hub client's HTTP library failed.
                found = file_exists(location.source, name, revision=location.commit)
        if found:
            return
    raise UserError(
        f"Cannot find the weights of '{location.source}', such as {WEIGHT_FILES[0]}. For a Hub model that has not "
        "been downloaded, check the network and HF_HUB_OFFLINE."
    )


@quiet_transformers()
def load_tokenizer(location: Location) -> Any:
    with _explained(f"Cannot load the tokenizer of '{location.source}'"):
        tokenizer = AutoTokenizer.from_pretrained(location.source, **location.options)
        # With its files missing, transformers builds a tokenizer that knows only the special tokens.
        if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
            raise ValueError("it has no vocabulary. Save the tokenizer's files beside the model.")
    return tokenizer


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # What a damaged or foreign file raises depends on the file.
        if "trust_remote_code" in str(error):
            raise UserError(f"{what}: it needs its own code. If you trust that, set trust_remote_code.") from error
        raise UserError(f"{what}: {first_line(error)}") from error


def _why_not_found(name: str, revision: str | None, error: BaseException) -> str:
    if isinstance(error, HFValidationError):
        return f"Cannot find the model '{name}': it is neither a folder nor a Hub name such as 'owner/model'."
    if isinstance(error, GatedRepoError):
        return (
            f"The model '{name}' is gated. Request access at https://huggingface.co/{name}, then set HF_TOKEN "
            "or run 'hf auth login'."
        )
    if isinstance(error, RevisionNotFoundError):
        return f"The model '{name}' has no revision '{revision}'."
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    if response is not None and response.status_code in (401, 403, 404):
        return (
            f"Cannot find the model '{name}': it is not a folder, and the Hub answered {response.status_code}. "
            "Check the spelling. If the model is private or gated, get access to it and set HF_TOKEN."
        )
    return (
        f"Cannot find the model '{name}': it is not a folder, it has not been downloaded, and the Hub cannot "
        "be reached. Check the spelling, the network and HF_HUB_OFFLINE."
    )


def identity(location: Location) -> str:
    """The same for every copy of a model, which the revision of a folder with very large files is not."""
    return location.commit or _fingerprint(Path(location.source), with_times=False)


def _fingerprint(folder: Path, *, with_times: bool = True, with_code: bool = False) -> str:
    """Changes when a model's files do. Of a very large file it reads samples, the size and the time."""
    # Sentence-transformers keeps parts of a model in numbered subfolders, such as 1_Pooling.
    files = sorted([*folder.glob("*"), *folder.glob("[0-9]*_*/*")])
    parts, suffixes = [], MODEL_SUFFIXES | ({".py"} if with_code else set())
    for path in (path for path in files if path.suffix in suffixes and path.is_file()):
        with _explained(f"Cannot read {path}"), path.open("rb") as file:
            stat = path.stat()
            if stat.st_size <= WHOLE_HASH_BYTES:
                content = hashlib.file_digest(file, "sha256")
            else:
                content = hashlib.sha256(f"{stat.st_size} {stat.st_mtime_ns if with_times else 0}".encode())
                for offset in range(0, stat.st_size, stat.st_size // 256):
                    file.seek(offset)
                    content.update(file.read(2**16))
        parts.append((path.relative_to(folder).as_posix(), content.hexdigest()))
    return digest(parts)
