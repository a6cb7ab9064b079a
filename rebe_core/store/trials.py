"""The checkpoints of a tuning."""

from collections.abc import Callable
from pathlib import Path

import safetensors.numpy

from rebe_core.fileio.writing import write_bytes
from rebe_core.hashing import digest, digest_arrays
from rebe_core.store.searches import Arrays, Trial


class TrialStore:
    """The trainings that a run folder holds. Each is one file, so its record and its checkpoint always agree."""

    def __init__(self, path: Path, on_save: Callable[[Path], None] = lambda _: None) -> None:
        self._path, self._on_save = path, on_save
        self.damaged: list[Path] = []
        """Files that could not be read. Their trainings count as not begun."""

    def save(self, trial: Trial, state: Arrays) -> None:
        record = trial.model_dump_json()
        metadata = {"trial": record, "checksum": digest(record, digest_arrays(state))}
        write_bytes(self._file(trial.key), safetensors.numpy.save(state, metadata))
        self._on_save(self._file(trial.key))

    def trial(self, key: str) -> Trial | None:
        return self._load(key)[0]

    def state(self, key: str) -> Arrays:
        return self._load(key)[1]

    def _load(self, key: str) -> tuple[Trial | None, Arrays]:
        file = self._file(key)
        if not file.exists():
            return None, {}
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
        return None, {}

    def _file(self, key: str) -> Path:
        return self._path / f"{key}.safetensors"
