"""Sentence embeddings, for choosing examples and for matching generated answers to labels."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from rebe_core.errors import UserError, first_line
from rebe_core.models.checkpoint import quiet_transformers
from rebe_core.selection.dpp import Vectors


class Embeddings:
    """A sentence-transformers model on the CPU, since the GPUs belong to the actors. It loads on first use."""

    def __init__(self, source: str, commit: str | None) -> None:
        self._source, self._commit = source, commit
        self._batched: dict[str, Vectors] = {}
        self._alone: dict[str, Vectors] = {}

    def encode(self, texts: list[str]) -> Vectors:
        """Return unit vectors as [texts, dim]."""
        return self._model.encode(texts, normalize_embeddings=True, show_progress_bar=False)

    def cached(self, texts: Sequence[str]) -> Vectors:
        """Return what `encode` does, computing each text's vector only once."""
        if new := [text for text in texts if text not in self._batched]:
            self._batched.update(zip(new, self.encode(new), strict=True))
        return np.stack([self._batched[text] for text in texts])

    def cosines(self, texts: Sequence[str], labels: Sequence[str]) -> Vectors:
        """Return cosines as [texts, labels]. Each text is embedded alone, so that its batch cannot change it."""
        for text in {*texts, *labels} - self._alone.keys():
            self._alone[text] = self.encode([text])[0].astype(np.float64)
        return np.array([self._alone[text] for text in texts]) @ np.array([self._alone[label] for label in labels]).T

    @cached_property
    def _model(self) -> Any:
        from sentence_transformers import SentenceTransformer

        try:
            with quiet_transformers():
                return SentenceTransformer(self._source, revision=self._commit, device="cpu")
        except Exception as error:  # The Hub, safetensors and torch each have their own errors for bad files.
            raise UserError(f"Cannot load the embedding model '{self._source}': {first_line(error)}") from error
