"""The public `Classifier`: a saved classifier that is ready to predict."""

import threading
from collections.abc import Iterable, Mapping
from operator import itemgetter
from pathlib import Path

import pyarrow as pa

from rebe_core.classifiers.predictor import Predictor, Text
from rebe_core.errors import UserError
from rebe_core.store.classifiers import load_classifier


class Classifier:
    """A prompt.json or an adapter on its model, with the prompt, labels and examples that it was tested with.

    It is ready when its constructor returns, and threads may share it: their calls take turns.

    Args:
        adapter: A prompt.json or an adapter's folder, on a disk or in a bucket.
        model: Where the tested model is now, if it has moved, or the name that a server knows it by.
        device: `auto`, `cpu` or `cuda`.
        trust_remote_code: Whether to run the code that comes with the model.
        endpoint: A server to score on. By default, the one that it was tested on, if that takes no key.
        key_variable: The environment variable that holds the key. A key goes only to an `endpoint` that you give.
        concurrency: Requests to the server at a time.

    Raises:
        UserError: The file is damaged or was edited, or the model cannot be used or is not the one that was tested.
    """

    def __init__(
        self,
        adapter: str | Path,
        *,
        model: str | Path | None = None,
        device: str = "auto",
        trust_remote_code: bool = False,
        endpoint: str | None = None,
        key_variable: str | None = None,
        concurrency: int | None = None,
    ) -> None:
        asked = {"name": model, "trust_remote_code": trust_remote_code, "endpoint": endpoint}
        asked |= {"key_variable": key_variable, "concurrency": concurrency}
        self._predictor = Predictor(load_classifier(adapter), adapter, device, asked)
        self._lock = threading.Lock()

    def __getstate__(self) -> Predictor:
        return self._predictor  # A lock cannot be pickled.

    def __setstate__(self, predictor: Predictor) -> None:
        self._predictor, self._lock = predictor, threading.Lock()

    def predict(self, texts: Iterable[Text]) -> list[str]:
        """Return each text's predicted label. It is empty if a chat API's answer shows none."""
        return [label for label, _ in self._classify(texts)]

    def scores(self, texts: Iterable[Text]) -> list[dict[str, float]]:
        """Return, for each text, each label's summed log-probability, less any offset, or NaN if it is censored."""
        return [scores for _, scores in self._classify(texts)]

    def _classify(self, texts: Iterable[Text]) -> list[tuple[str, dict[str, float]]]:
        if isinstance(texts, str):
            raise UserError("Give a list of texts. For one text, write [text].")
        if isinstance(texts, Mapping) or hasattr(type(texts), "columns") or hasattr(type(texts), "column_names"):
            raise UserError(f"Give a list or one column of texts, such as table['text'], not a {type(texts).__name__}.")
        numbered = dict(enumerate(texts.to_pylist() if isinstance(texts, pa.Array | pa.ChunkedArray) else texts))
        with self._lock:
            return [answer[1:] for answer in sorted(self._predictor.classify(numbered), key=itemgetter(0))]
