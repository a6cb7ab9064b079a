"""What scores prompts, in terms of text, whether the model is loaded or served."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rebe_core.prompts.encoding import PromptTokenizer
from rebe_core.prompts.template import PromptFormat
from rebe_core.scoring.decision import Answer
from rebe_core.scoring.runner import ModelRunner

Virtual = NDArray[np.float32] | None
"""An adapter's virtual tokens as [n_virtual, dim], or None for the untuned model."""
TEXTS_AT_ONCE = 256


class Scorer(Protocol):
    def classify(self, prompts: Sequence[str], virtual: Virtual = None) -> Iterator[Answer]:
        """Yield each prompt's answer, in order."""


class LocalScorer:
    """A `Scorer` whose model is in this process. In a gang, every rank has one around its part of the model."""

    def __init__(self, runner: ModelRunner, tokenizer: Any, prompt: PromptFormat, labels: Sequence[str]) -> None:
        self.runner = runner
        self._tokenizer, self._prompt, self._labels = tokenizer, prompt, labels

    def classify(self, prompts: Sequence[str], virtual: Virtual = None) -> Iterator[Answer]:
        for start in range(0, len(prompts), TEXTS_AT_ONCE):
            yield from map(Answer, self.score(prompts[start : start + TEXTS_AT_ONCE], virtual).tolist())

    def score(self, prompts: Sequence[str], virtual: Virtual = None) -> NDArray[np.float64]:
        """Return [prompts, labels]: each label's summed log-probability after each prompt."""
        return self.runner.score(self._encoder(virtual).requests(prompts), virtual)

    def generate(self, prompts: Sequence[str], virtual: Virtual = None) -> list[str]:
        """Return the first line of each prompt's greedy answer."""
        encoder = self._encoder(virtual, generating=True)
        answers = self.runner.generate(
            encoder.requests(prompts), virtual, lambda tokens: encoder.decode_first_line(tokens)[1]
        )
        return [encoder.decode_first_line(tokens)[0] for tokens in answers]

    def perplexities(self, texts: Sequence[str]) -> NDArray[np.float64]:
        """Return each text's perplexity under the untuned model."""
        return self.runner.perplexities(self._encoder(None).text_requests(texts))

    def _encoder(self, virtual: Virtual, *, generating: bool = False) -> PromptTokenizer:
        n_virtual = 0 if virtual is None else len(virtual)
        return PromptTokenizer(self._tokenizer, self._prompt, self._labels, n_virtual, generating=generating)
