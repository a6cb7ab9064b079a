"""Finding a checkpoint and learning what planning needs of it, without loading its weights."""

import hashlib
import json
import logging
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import file_exists, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError, HFValidationError, RemoteEntryNotFoundError, RevisionNotFoundError
from huggingface_hub.utils import disable_progress_bars
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, modeling_utils
from transformers.utils.logging import set_tqdm_hook

from rebe_core.errors import UserError, first_line
from rebe_core.hashing import digest
from rebe_core.models import quantisation
from rebe_core.models.shape import Shape, shape_of
from rebe_core.process_settings import log_level

WHOLE_HASH_BYTES = 2**30
WEIGHT_FILES = [name + index for name in ("model.safetensors", "pytorch_model.bin") for index in ("", ".index.json")]
MODEL_SUFFIXES = {".safetensors", ".bin", ".json", ".model", ".txt", ".jinja", ".tiktoken"}
_LOADING = threading.RLock()


@dataclass(frozen=True)
class Location:
    source: str  # A Hub name, or the absolute path of a folder.
    commit: str | None  # The Hub commit that every load is pinned to.
    revision: str  # The commit, or a fingerprint of the folder.
    trusted: bool = False  # Whether the checkpoint's own code may run.

    @property
    def options(self) -> dict[str, Any]:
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
    """Hide the warnings and progress bars of transformers within a block, which one thread at a time may enter.

    Those settings are process-wide, as is the default dtype that a load sets. Overlapping loads would not restore them.
    """
    with _LOADING, log_level(logging.ERROR, "transformers"), disable_progress_bars(), ExitStack() as restore:
        previous = set_tqdm_hook(lambda tqdm, args, options: tqdm(*args, **options | {"disable": True}))
        restore.callback(set_tqdm_hook, previous)
        yield


@quiet_transformers()
def locate(name: str, revision: str | None = None, trusted: bool = False) -> Location:
    """Return where the folder or Hub model `name` is, pinned to its present revision."""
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
    """Return a model's tokenizer, shape and limits. Raise UserError unless it is a causal LM that is not quantised."""
    location, unusable = locate(name, revision, trusted), f"Cannot use '{name}' as a causal language model"
    gguf = "gguf" in name.lower() if location.commit else any(Path(location.source).glob("*.gguf"))
    if gguf and not _first_present(location.source, location.commit, WEIGHT_FILES):
        raise UserError(f"{unusable}: it has only GGUF files. {quantisation.ADVICE}")
    with explained(unusable):
        config = AutoConfig.from_pretrained(location.source, **location.options)
    if config.is_encoder_decoder or any("MaskedLM" in kind for kind in config.architectures or ()):
        raise UserError(f"{unusable}: it is an encoder. Use a decoder such as Llama, OPT or GPT-2.")
    if file := _first_present(location.source, location.commit, quantisation.CONFIG_FILES):
        quantisation.refuse(name, f"it has {file}")
    check_not_quantised(location.source, location.commit, config, ".safetensors")  # A pickle can take minutes to read.
    dtype = str(config.dtype or torch.float32).removeprefix("torch.")
    with explained(unusable), torch.device("meta"):
        module = AutoModelForCausalLM.from_config(config, trust_remote_code=trusted)
    text, shape, tokenizer = config.get_text_config(), shape_of(module), load_tokenizer(location)
    max_tokens = getattr(text, "max_position_embeddings", None) or getattr(text, "max_seq_len", None)
    return Checkpoint(location=location, tokenizer=tokenizer, shape=shape, dtype=dtype, max_tokens=max_tokens)


def check_not_quantised(source: str, commit: str | None, config: Any, suffix: str = "") -> None:
    """Raise UserError if the config, or a weight file on this machine that ends in `suffix`, shows quantisation."""
    quantisation.check_config(source, config)
    names = [name] if (name := getattr(config, "transformers_weights", None)) else WEIGHT_FILES
    files = [file for name in names if (file := _local_file(source, commit, name))][:1]  # The one transformers loads.
    with explained(f"Cannot load the weights of {source}"):
        if files and files[0].suffix == ".json":
            files = [files[0].parent / name for name in json.loads(files[0].read_bytes())["weight_map"].values()]
        files = [file for file in sorted(set(files)) if file.name.endswith(suffix) and file.is_file()]
        headers = [modeling_utils.load_state_dict(file, map_location="meta") for file in files]
    for tensors in headers:
        quantisation.check_dtypes(source, tensors)


def check_weights(location: Location) -> None:
    """Raise UserError if the model has no weights, which a sweep could otherwise find out hours later."""
    if not _first_present(location.source, location.commit, WEIGHT_FILES):
        raise UserError(
            f"Cannot find the weights of '{location.source}', such as {WEIGHT_FILES[0]}. For a Hub model that has not "
            "been downloaded, check the network and HF_HUB_OFFLINE."
        )


def check_folder_is_here(source: str) -> None:
    """Raise UserError if this machine lacks a model's folder, whose path transformers would take for a Hub name."""
    if Path(source).is_absolute() and not os.access(Path(source, "config.json"), os.R_OK):
        raise UserError(
            f"The model folder {source} is not on this machine, or its config.json cannot be read here. On a cluster, "
            "put it on a shared disk that has the same path on every machine, or use a Hub name."
        )


@quiet_transformers()
def load_tokenizer(location: Location) -> Any:
    check_folder_is_here(location.source)
    with explained(failure := f"Cannot load the tokenizer of '{location.source}'"):
        tokenizer = AutoTokenizer.from_pretrained(location.source, **location.options)
    # With its files missing, transformers builds a tokenizer that knows only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
        raise UserError(f"{failure}: it has no vocabulary. Save the tokenizer's files beside the model.")
    return tokenizer


@contextmanager
def explained(failure: str, kind: type[Exception] = Exception) -> Iterator[None]:
    """Turn an error from reading a checkpoint into a UserError. What a library raises depends on the damaged file."""
    try:
        yield
    except kind as error:
        if "trust_remote_code" in str(error):
            raise UserError(f"{failure}: it needs its own code. If you trust that, set trust_remote_code.") from error
        raise UserError(f"{failure}: {first_line(error)}") from error


def _local_file(source: str, commit: str | None, name: str) -> Path | None:
    """Return the path of a model's file, if it is in the model's folder or in the Hub's cache."""
    path = Path(source, name) if Path(source).is_dir() else try_to_load_from_cache(source, name, revision=commit)
    return Path(path) if isinstance(path, str | Path) and Path(path).is_file() else None


def _first_present(source: str, commit: str | None, names: Iterable[str]) -> str | None:
    """Return the first of these files that the model has, on this machine or on the Hub. Nothing is downloaded."""
    for name in names:
        if _local_file(source, commit, name):
            return name
        with suppress(Exception):  # Offline, or the Hub client's HTTP library failed.
            if commit and file_exists(source, name, revision=commit):
                return name
    return None


def _why_not_found(name: str, revision: str | None, error: BaseException) -> str:
    if name.endswith(".gguf") or isinstance(error, RemoteEntryNotFoundError):
        return f"'{name}' has no config.json, so it is in another format, such as GGUF. {quantisation.ADVICE}"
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
    """Return an id that all copies of a model share. A folder's revision can also depend on its files' times."""
    return location.commit or _fingerprint(Path(location.source), with_times=False)


def _fingerprint(folder: Path, *, with_times: bool = True, with_code: bool = False) -> str:
    """Return a digest of a model's files. For a very large file it covers only samples, the size and the time."""
    # Sentence-transformers keeps parts of a model in numbered subfolders, such as 1_Pooling.
    files = sorted([*folder.glob("*"), *folder.glob("[0-9]*_*/*")])
    parts, suffixes = [], MODEL_SUFFIXES | ({".py"} if with_code else set())
    for path in (path for path in files if path.suffix in suffixes and path.is_file()):
        with explained(f"Cannot read {path}", OSError), path.open("rb") as file:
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
