"""A model's files, in its folder or on the Hub at a pinned commit: finding, downloading and reading them."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from huggingface_hub import constants, file_exists, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, RemoteEntryNotFoundError
from urllib3 import Retry

from rebe_core.errors import UserError, first_line

WEIGHT_FILES = [name + index for name in ("model.safetensors", "pytorch_model.bin") for index in ("", ".index.json")]
NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "ceph", "gpfs", "beegfs", "fuse.")
PARALLEL_FILES = 8


@contextmanager
def explained(failure: str, kind: type[Exception] = Exception) -> Iterator[None]:
    """Turn an error from reading a checkpoint into a UserError. What a library raises depends on the damaged file."""
    try:
        yield
    except kind as error:
        if "trust_remote_code" in str(error):
            raise UserError(f"{failure}: it needs its own code. If you trust that, set trust_remote_code.") from error
        raise UserError(f"{failure}: {first_line(error)}") from error


@contextmanager
def hub_offline() -> Iterator[None]:
    """Keep the Hub's client off the network within a block. The switch is process-wide, so keep the block short."""
    before, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before


def local_file(source: str, commit: str | None, name: str) -> Path | None:
    """Return the path of a model's file, if it is in the model's folder or in the Hub's cache."""
    path = Path(source, name) if Path(source).is_dir() else try_to_load_from_cache(source, name, revision=commit)
    return Path(path) if isinstance(path, str | Path) and Path(path).is_file() else None


def _first_local(source: str, commit: str | None, names: Iterable[str]) -> Path | None:
    return next(filter(None, (local_file(source, commit, name) for name in names)), None)


def first_present(source: str, commit: str | None, names: Iterable[str]) -> str | None:
    """Return the first of these files that the model has, on this machine or on the Hub. Nothing is downloaded."""
    for name in names:
        if local_file(source, commit, name):
            return name
        with suppress(Exception):  # Offline, or the Hub client's HTTP library failed.
            if commit and file_exists(source, name, revision=commit):
                return name
    return None


def download(source: str, revision: str | None, name: str) -> Path:
    """Return the path of a Hub model's file in the cache, downloading it if need be.

    The Hub's client retries time-outs, rate limits and broken connections, but not a server's error on the body.
    """
    retry = Retry(total=5, backoff_factor=1)
    while True:
        try:
            return Path(hf_hub_download(source, name, revision=revision))
        except HfHubHTTPError as error:
            if error.response.status_code < 500 or not retry.total:
                raise
        retry = retry.increment()
        retry.sleep()


def fetch_first(source: str, commit: str | None, names: Sequence[str]) -> Path | None:
    """Return the first of these files that is on this machine, or else download the first that the Hub has."""
    if path := _first_local(source, commit, names):
        return path
    for name in () if Path(source).is_dir() else names:
        if try_to_load_from_cache(source, name, revision=commit) is None:  # Else the cache knows that there is none.
            try:
                return download(source, commit, name)
            except RemoteEntryNotFoundError:
                continue
    return None


def fetch_optional(source: str, commit: str | None, names: Sequence[str]) -> Path | None:
    """Return what `fetch_first` does, but take a file that is not cached to be absent when the Hub is out of reach."""
    with explained(f"Cannot download {names[0]} of '{source}'"), suppress(LocalEntryNotFoundError):
        return fetch_first(source, commit, names)
    return None


def weight_files(source: str, commit: str | None, *, fetch: bool) -> list[Path]:
    """Return the weight files that transformers loads. Without `fetch`, only those that are on this machine."""

    def first(*names: str) -> Path | None:
        return (fetch_first if fetch else _first_local)(source, commit, names)

    with explained(f"Cannot load the weights of {source}"):
        config = first("config.json")
        named = config and json.loads(config.read_bytes()).get("transformers_weights")
        file = first(*([named] if named else WEIGHT_FILES))
        if file is None or file.suffix != ".json":
            return [file] if file else []
        shards = sorted(set(json.loads(file.read_bytes())["weight_map"].values()))
        with ThreadPoolExecutor(PARALLEL_FILES) as threads:
            found = dict(zip(shards, threads.map(first, shards), strict=True))
    missing = [name for name, path in found.items() if path is None]
    if fetch and missing:
        raise UserError(f"Cannot load the weights of {source}: it lacks {missing[0]}.")
    return list(filter(None, found.values()))


def on_network_disk(path: Path) -> bool:
    mounts = sorted(psutil.disk_partitions(all=True), key=lambda mount: len(mount.mountpoint))
    kinds = [mount.fstype for mount in mounts if path.resolve().is_relative_to(mount.mountpoint)]
    return bool(kinds) and kinds[-1].startswith(NETWORK_FILE_SYSTEMS)


def read_ahead(files: Sequence[Path]) -> None:
    """Read files on a network disk into the page cache, if they fit. Memory-mapped, each page fault would wait."""

    def read(file: Path) -> None:
        with explained(f"Cannot read {file}", OSError), file.open("rb", buffering=0) as stream:
            while stream.read(2**24):
                pass

    remote = list(filter(on_network_disk, files))
    if sum(map(os.path.getsize, remote)) < psutil.virtual_memory().available:
        with ThreadPoolExecutor(PARALLEL_FILES) as threads:
            list(threads.map(read, remote))
