"""Sentence embeddings of a task's rows."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from rebe_core.errors import UserError, first_line
from rebe_core.hashing import Indices
from rebe_core.selection.selectors import Vectors


class Embeddings:
    """Loads its model when a row is first asked for, and embeds each row once."""

    def __init__(self, source: str, commit: str | None, texts: Sequence[str]) -> None:
        self._source, self._commit = source, commit
        self._texts = texts
        self._vectors: dict[int, Vectors] = {}
        self._alone: dict[str, Vectors] = {}

    def of(self, rows: Indices) -> Vectors:
        """[rows, dim]: unit vectors."""
        if new := [row for row in rows.tolist() if row not in self._vectors]:
            self._vectors.update(zip(new, self.encode([self._texts[row] for row in new]), strict=True))
        return np.stack([self._vectors[row] for row in rows.tolist()])

    def encode(self, texts: list[str]) -> Vectors:
        return self._model.encode(texts, normalize_embeddings=True, show_progress_bar=False)

    def likeness(self, texts: Sequence[str], labels: Sequence[str]) -> Vectors:
        """[texts, labels]: cosines. Each is embedded alone, so that its vector does not depend on the others."""
        for text in {*texts, *labels} - self._alone.keys():
            self._alone[text] = self.encode([text])[0].astype(np.float64)
        return np.array([self._alone[text] for text in texts]) @ np.array([self._alone[label] for label in labels]).T

    @cached_property
    def _model(self) -> Any:
        from sentence_transformers import SentenceTransformer

        try:
            # The GPUs belong to the actors.
            return SentenceTransformer(self._source, revision=self._commit, device="cpu")
        except Exception as error:  # The Hub, safetensors and torch each have their own errors for bad files.
            raise UserError(f"Cannot load the embedding model '{self._source}': {first_line(error)}") from error
