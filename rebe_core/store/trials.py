"""The trainings that a run folder holds. Each is one file, so its record and its checkpoint always agree."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray

from rebe_core.fileio.writing import write_bytes
from rebe_core.hashing import digest, digest_arrays
from rebe_core.store.searches import Trial

Arrays = dict[str, NDArray[Any]]


class TrialStore:
    def __init__(self, path: Path, on_save: Callable[[Path], None] = lambda _: None) -> None:
        self._path, self._on_save = path, on_save
        self.damaged: list[Path] = []
        """Files that could not be read. Their trainings count as not begun."""

    def save(self, trial: Trial, state: Arrays) -> None:
        record = trial.model_dump_json()
        metadata = {"trial": record, "checksum": digest(record, digest_arrays(state))}
        write_bytes(self._file(trial.key), safetensors.numpy.save(state, metadata))
        self._on_save(self._file(trial.key))

    def load(self, key: str) -> tuple[Trial, Arrays] | None:
        if not (file := self._file(key)).exists():
            return None
        try:
            with safetensors.safe_open(file, "numpy") as stored:
                metadata, names = stored.metadata(), stored.keys()
                state = {name: stored.get_tensor(name) for name in names}
            if metadata["checksum"] == digest(metadata["trial"], digest_arrays(state)):
                return Trial.model_validate_json(metadata["trial"]), state
        except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError):
            pass
        if file not in self.damaged:
            self.damaged.append(file)
        return None

    def trial(self, key: str) -> Trial | None:
        return stored[0] if (stored := self.load(key)) else None

    def state(self, key: str) -> Arrays:
        return stored[1] if (stored := self.load(key)) else {}

    def _file(self, key: str) -> Path:
        return self._path / f"{key}.safetensors"
