"""Finding a checkpoint and learning what planning needs of it, without loading its weights."""

import hashlib
import json
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import is_offline_mode, try_to_load_from_cache
from huggingface_hub.errors import (
    GatedRepoError,
    HFValidationError,
    LocalEntryNotFoundError,
    RemoteEntryNotFoundError,
    RevisionNotFoundError,
)
from huggingface_hub.utils import disable_progress_bars
from transformers import AutoConfig, AutoTokenizer, modeling_utils
from transformers.utils.logging import set_tqdm_hook

from rebe_core.errors import UserError
from rebe_core.hashing import digest
from rebe_core.models.local import lora
from rebe_core.models.local.files import (
    WEIGHT_FILES,
    download,
    explained,
    fetch_first,
    fetch_optional,
    first_present,
    local_file,
    weight_files,
)
from rebe_core.models.local.modules import drop_encoders, model_class, shape_of
from rebe_core.models.local.shape import Shape
from rebe_core.process_settings import log_level

WHOLE_HASH_BYTES = 2**30
TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "tekken.json")
MODEL_SUFFIXES = {".safetensors", ".bin", ".json", ".model", ".txt", ".jinja", ".tiktoken"}
QUANTISATION_KEYS = ("quantization_config", "compression_config", "quantization", "quantization_bit")
QUANTISATION_FILES = ("hf_quant_config.json", "quantize_config.json", "quant_config.json")
"""Those of ModelOpt, AutoGPTQ and AutoAWQ."""
SERVE_IT = (
    "Serve it with vLLM, SGLang or llama.cpp, and set models: [{name: ..., endpoint: http://host:8000/v1}]. Or use the "
    "checkpoint that it was made from, with safetensors in bfloat16, float16 or float32."
)
_LOADING = threading.RLock()


@dataclass(frozen=True)
class Location:
    source: str  # A Hub name, or the absolute path of a folder.
    commit: str | None  # The Hub commit that every load is pinned to.
    revision: str  # The commit, or a fingerprint of the folder. A LoRA adapter's covers its base too.
    trusted: bool = False  # Whether the checkpoint's own code may run.
    base: "Location | None" = None  # The model that a LoRA adapter is merged into.

    @property
    def options(self) -> dict[str, Any]:
        """The arguments with which `load_model` loads exactly this model."""
        return {"revision": self.commit, "trust_remote_code": self.trusted} | ({"base": self.base} if self.base else {})


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    location: Location
    tokenizer: Any
    shape: Shape
    dtype: str
    max_tokens: int | None

    def check_weights(self) -> None:
        check_weights(self.location)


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
    """Return where the folder or Hub model `name` is, pinned to its present revision, with its base if it has one."""
    location = _pin(name, revision, trusted)
    base = locate_base(location.source, location.commit, trusted)
    return replace(location, revision=digest(location.revision, base.revision), base=base) if base else location


def locate_base(source: str, commit: str | None, trusted: bool) -> Location | None:
    """Return the pinned base of a LoRA adapter, or None for a whole model."""
    config_file = fetch_optional(source, commit, [lora.CONFIG_FILE])
    if not config_file:
        return None
    name, revision = lora.named_base(source, config_file)
    with _as_base_of(source):
        base = _pin(name, None if Path(name).expanduser().is_dir() else revision, trusted)
        if fetch_optional(base.source, base.commit, [lora.CONFIG_FILE]):
            raise UserError(f"'{name}' holds an adapter too. Merge that with PEFT, and save the whole model apart.")
    return base


@contextmanager
def _as_base_of(adapter: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(
            f"Cannot use the base of the adapter '{adapter}', which base_model_name_or_path names in its "
            f"{lora.CONFIG_FILE}. {error}"
        ) from error


def _pin(name: str, revision: str | None, trusted: bool) -> Location:
    folder = Path(name).expanduser()
    if folder.is_dir():
        if revision:
            raise UserError(f"'{name}' is a folder, which has no revisions. Remove the key 'revision'.")
        return Location(str(folder.resolve()), None, _fingerprint(folder, with_code=trusted), trusted)
    try:
        commit = _hub_config(name, revision).parent.name
    except Exception as error:  # The Hub client passes on the errors of its HTTP library.
        raise UserError(_why_not_found(name, revision, error)) from error
    return Location(name, commit, commit, trusted)


def _hub_config(name: str, revision: str | None) -> Path:
    """Return the cached config of a Hub model, or that of an adapter, which has no config.json."""
    try:
        return download(name, revision, "config.json")
    except RemoteEntryNotFoundError:
        return download(name, revision, lora.CONFIG_FILE)
    except LocalEntryNotFoundError:
        cached = try_to_load_from_cache(name, lora.CONFIG_FILE, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        raise


@quiet_transformers()
def inspect_checkpoint(name: str, revision: str | None = None, trusted: bool = False) -> Checkpoint:
    """Return a model's tokenizer, shape and limits. Raise UserError unless it is a causal LM that is not quantised."""
    location = locate(name, revision, trusted)
    adapter = lora.Lora(location.source, location.commit) if location.base else None
    with _as_base_of(name) if adapter else nullcontext():
        config = _checked_config(location.base or location)
    dtype = str(config.dtype or config.get_text_config().dtype or torch.float32).removeprefix("torch.")
    auto_class = model_class(config, whole=bool(adapter and adapter.multimodal))
    with explained(f"Cannot use '{name}' as a causal language model"), torch.device("meta"):
        module = auto_class.from_config(config, trust_remote_code=trusted)
    if adapter:
        adapter.merge_into(module)
    drop_encoders(module)
    text, shape, tokenizer = config.get_text_config(), shape_of(module), load_tokenizer(location)
    if location.base and len(tokenizer) > shape.vocab_size and len(tokenizer) > len(load_tokenizer(location.base)):
        raise UserError(
            f"The tokenizer of the adapter '{name}' has {len(tokenizer):,} tokens, but the model has embeddings for "
            f"{shape.vocab_size:,}. Save the adapter with save_embedding_layers=True."
        )
    max_tokens = getattr(text, "max_position_embeddings", None) or getattr(text, "max_seq_len", None)
    return Checkpoint(location=location, tokenizer=tokenizer, shape=shape, dtype=dtype, max_tokens=max_tokens)


def _checked_config(location: Location) -> Any:
    """Return a whole model's config. Raise UserError for an encoder, and for GGUF or other quantised weights."""
    source, commit = location.source, location.commit
    unusable = f"Cannot use '{source}' as a causal language model"
    gguf = "gguf" in source.lower() if commit else any(Path(source).glob("*.gguf"))
    if gguf and not first_present(source, commit, WEIGHT_FILES):
        raise UserError(f"{unusable}: it has only GGUF files. {SERVE_IT}")
    with explained(unusable):
        config = load_config(source, commit, location.trusted)
    if config.is_encoder_decoder or any("MaskedLM" in kind for kind in config.architectures or ()):
        raise UserError(f"{unusable}: it is an encoder. Use a decoder such as Llama, OPT or GPT-2.")
    if file := first_present(source, commit, QUANTISATION_FILES):
        raise quantised(source, f"it has {file}")
    check_quantisation_config(source, config)
    files = weight_files(source, commit, fetch=False)
    check_stored_dtypes(source, [file for file in files if file.suffix == ".safetensors"])  # A pickle takes minutes.
    return config


def load_config(source: str, commit: str | None, trusted: bool) -> Any:
    """Return a model's config without the kernels that it names, which transformers would fetch from the Hub."""
    config = AutoConfig.from_pretrained(source, revision=commit, trust_remote_code=trusted)
    for section in (config, config.get_text_config()):
        if section._attn_implementation not in ("eager", "sdpa"):
            section._attn_implementation = None
        if section._experts_implementation != "eager":
            section._experts_implementation = None
    return config


def check_quantisation_config(source: str, config: Any) -> None:
    """Raise UserError if the config names a method of quantisation."""
    for section in (config, config.get_text_config(decoder=True)):
        for key in QUANTISATION_KEYS:
            if value := getattr(section, key, None):
                method = value.get("quant_method") if isinstance(value, dict) else None
                raise quantised(source, f"its config has {key}" + (f" for {method}" if method else ""))


def check_stored_dtypes(source: str, files: list[Path]) -> None:
    """Refuse 8-bit floats and integer weights. Plain checkpoints hold integers too, but as masks and positions."""
    with explained(f"Cannot load the weights of {source}"):
        headers = [modeling_utils.load_state_dict(file, map_location="meta") for file in files]
    for tensors in headers:
        for name, tensor in tensors.items():
            if (tensor.itemsize == 1) if tensor.is_floating_point() else ("weight" in name.rpartition(".")[2]):
                raise quantised(source, f"{name} is stored as {str(tensor.dtype).removeprefix('torch.')}")


def quantised(source: str, evidence: str) -> UserError:
    """Return the refusal of a quantised checkpoint.

    transformers skips a method that it does not know and scales that it has no name for, and casts the weights as if
    they were plain. With the other methods, what it computes depends on the GPU and on which packages are installed.
    """
    return UserError(f"'{source}' is quantised ({evidence}), so its scores could be wrong. {SERVE_IT}")


def check_weights(location: Location) -> None:
    """Raise UserError if the model has no weights, which a sweep could otherwise find out hours later."""
    names = lora.WEIGHT_FILES if location.base else WEIGHT_FILES
    if not first_present(location.source, location.commit, names):
        raise UserError(
            f"Cannot find the weights of '{location.source}', such as {names[0]}. For a Hub model that has not "
            "been downloaded, check the network and HF_HUB_OFFLINE."
        )
    if location.base:
        with _as_base_of(location.source):
            check_weights(location.base)


def fetch_weights(location: Location) -> None:
    """Download the weights that a load needs into the Hub's cache, unless they are there, or raise UserError."""
    whole = location.base or location
    if location.base:
        lora.Lora(location.source, location.commit).fetch()
    if not weight_files(whole.source, whole.commit, fetch=True):
        raise UserError(f"Cannot find the weights of '{whole.source}', such as {WEIGHT_FILES[0]}.")


def check_folder_is_here(source: str) -> None:
    """Raise UserError if this machine lacks a model's folder, whose path transformers would take for a Hub name."""
    configs = (Path(source, name) for name in ("config.json", lora.CONFIG_FILE))
    if Path(source).is_absolute() and not any(os.access(config, os.R_OK) for config in configs):
        raise UserError(
            f"The model folder {source} is not on this machine, or its config.json cannot be read here. On a cluster, "
            "put it on a shared disk that has the same path on every machine, or use a Hub name."
        )


@quiet_transformers()
def load_tokenizer(location: Location) -> Any:
    """Return a model's tokenizer. A LoRA adapter that has none takes that of its base."""
    source, commit, whole = location.source, location.commit, location.base or location
    check_folder_is_here(source)
    check_folder_is_here(whole.source)
    failure = f"Cannot load the tokenizer of '{source}'"
    with explained(failure):  # A Hub that is out of reach must not pass for an adapter without a tokenizer.
        fetch = fetch_optional if is_offline_mode() else fetch_first
        own = not location.base or fetch(source, commit, TOKENIZER_FILES)
    if not own:
        return load_tokenizer(whole)
    options: dict[str, Any] = {"revision": commit, "trust_remote_code": location.trusted}
    with explained(failure):
        if location.base:  # The family decides the tokenizer's class, and an adapter has no config that names it.
            options["config"] = load_config(whole.source, whole.commit, whole.trusted)
        tokenizer = AutoTokenizer.from_pretrained(source, **options)
        config_file = local_file(source, commit, "config.json")
        config = json.loads(config_file.read_bytes()) if config_file else {}
        if config.get("model_type") == "mistral3":
            # Its tokenizer.json splits words by the wrong pattern. Online, the fix would depend on the Hub's tags.
            tokenizer = AutoTokenizer.from_pretrained(source, **options, fix_mistral_regex=True, local_files_only=True)
        # A multimodal model may keep its chat template only among the files of its processor.
        in_processor = "vision_config" in config and not tokenizer.chat_template
        file = fetch_optional(source, commit, ["chat_template.json"]) if in_processor else None
        if file:
            tokenizer.chat_template = json.loads(file.read_bytes())["chat_template"]
    # With its files missing, transformers builds a tokenizer that knows only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
        raise UserError(f"{failure}: it has no vocabulary. Save the tokenizer's files beside the model.")
    return tokenizer


def _why_not_found(name: str, revision: str | None, error: BaseException) -> str:
    if name.endswith(".gguf") or isinstance(error, RemoteEntryNotFoundError):
        return f"'{name}' has no config.json, so it is in another format, such as GGUF. {SERVE_IT}"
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
    own = location.commit or _fingerprint(Path(location.source), with_times=False)
    return digest(own, identity(location.base)) if location.base else own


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
