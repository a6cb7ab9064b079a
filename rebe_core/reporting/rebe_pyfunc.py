"""The loader of ReBE's MLflow models. Each model holds a copy of this file, so it uses public names alone."""

import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np


class Model:
    def __init__(self, path: str) -> None:
        if find_spec("rebe_core") is None:  # The model's copy must not hide an installed ReBE from the host's program.
            sys.path.append(str(Path(__file__).with_name("rebe_core.zip")))
        import rebe_core

        prompt = Path(path, "prompt.json")  # Beside its LoRA.
        self._classifier = rebe_core.Classifier(prompt if prompt.is_file() else path)

    def predict(self, texts: Any, params: object = None) -> list[str]:
        """Return a label for each text of a list, or for each row of a table that has one column or the prompt's."""
        if isinstance(texts, Mapping) or hasattr(texts, "columns"):
            columns = {name: np.atleast_1d(texts[name]).tolist() for name in texts}
            rows = zip(*columns.values(), strict=True)
            texts = [dict(zip(columns, row, strict=True)) if row[1:] else row[0] for row in rows]
        return self._classifier.predict(np.atleast_1d(np.asarray(texts, object)).tolist())


def _load_pyfunc(path: str) -> Model:
    """Return the model for a prompt.json or an adapter's folder. MLflow calls this by its name."""
    return Model(path)
