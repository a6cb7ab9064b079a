"""The back end for a checkpoint on this machine or the Hub, and its scorer."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rebe_core.config.models import ModelConfig
from rebe_core.data.texts import control_tokens
from rebe_core.errors import UserError
from rebe_core.models.local.checkpoint import Checkpoint, identity, inspect_checkpoint
from rebe_core.models.local.last_layer import attached, logit_slopes
from rebe_core.models.local.loading import load_model
from rebe_core.models.local.runner import ModelRunner
from rebe_core.models.local.shape import usual_batch_tokens
from rebe_core.models.model import Answer, Model, Question, SoftPrompt
from rebe_core.prompts.encoding import PromptTokenizer
from rebe_core.prompts.template import PromptFormat

TEXTS_AT_ONCE = 256


class LocalModel(Model):
    """A model whose weights ReBE loads. In a run an executor does that, on as many machines as there are."""

    has_weights = True
    checkpoint: Checkpoint

    def __init__(self, config: ModelConfig, wait_s: int) -> None:
        self.checkpoint = inspect_checkpoint(config.name, config.revision, config.trust_remote_code)
        where = self.checkpoint.location
        alias = None if config.title == where.source else config.title
        super().__init__(
            config.model_copy(update={"name": where.source, "revision": where.commit, "alias": alias}), wait_s
        )
        self.key, self.route = where.revision, "weights"
        self.tokenizer, self.max_tokens = self.checkpoint.tokenizer, self.checkpoint.max_tokens
        self._control_tokens = control_tokens(self.tokenizer)

    @property
    def identity(self) -> str:
        return identity(self.checkpoint.location)

    def control_tokens(self, texts: Sequence[str]) -> set[str]:
        return self._control_tokens

    def load(self, device: str, longest: int) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise UserError("device is cuda, but there is no GPU. Set it to cpu or auto.")
        device = "cuda" if device != "cpu" and torch.cuda.is_available() else "cpu"
        where = self.checkpoint.location
        dtype = self.config.dtype if device == "cuda" else "float32"
        self._runner = ModelRunner(
            load_model(where.source, **where.options, dtype=dtype, device=device),
            longest=min(longest, self.max_tokens or longest),
            batch_tokens=usual_batch_tokens(device, self.checkpoint.shape.family),
            max_tokens=self.max_tokens,
        )

    def answers(self, prompts: Sequence[str], question: Question, **_: object) -> Iterator[tuple[int, Answer]]:
        scorer = LocalScorer(self._runner, self.tokenizer, question.prompt, question.labels)
        for start in range(0, len(prompts), TEXTS_AT_ONCE):
            with attached(self._runner.model, question.lora):
                scores = scorer.score(prompts[start : start + TEXTS_AT_ONCE], question.soft_prompt)
            yield from enumerate(map(Answer, scores.tolist()), start)


class LocalScorer:
    """Asks a loaded model about texts. In a gang, every rank has one around its part of the model."""

    def __init__(self, runner: ModelRunner, tokenizer: Any, prompt: PromptFormat, labels: Sequence[str]) -> None:
        self._runner = runner
        self._tokenizer, self._prompt, self._labels = tokenizer, prompt, labels

    def score(self, prompts: Sequence[str], virtual: SoftPrompt = None) -> NDArray[np.float64]:
        """Return [prompts, labels]: each label's summed log-probability after each prompt."""
        return self._runner.score(self._encoder(virtual).requests(prompts), virtual)

    def gather(
        self, prompts: Sequence[str], virtual: SoftPrompt = None
    ) -> tuple[NDArray[np.float64], NDArray[np.float32], NDArray[np.float32]]:
        """Return the scores, the last layer's activations, and the slopes of the tokens at which the labels part."""
        encoder = self._encoder(virtual)
        requests, sample = encoder.requests(prompts), self._encoder(None).sample()
        if any(request.continuations != sample.continuations for request in requests):
            raise UserError(
                "The labels' tokens change with the end of the text, so 'readout' cannot fit them. Put a line such "
                "as 'Label:' between {text} and {label} in prompt.template."
            )
        slopes = logit_slopes(self._runner.model, sample.context, sample.forking_tokens)
        return *self._runner.gather(requests, virtual), slopes

    def generate(self, prompts: Sequence[str], virtual: SoftPrompt = None) -> list[str]:
        """Return the first line of each prompt's greedy answer."""
        encoder = self._encoder(virtual, generating=True)
        answers = self._runner.generate(
            encoder.requests(prompts), virtual, lambda tokens: encoder.decode_first_line(tokens)[1]
        )
        return [encoder.decode_first_line(tokens)[0] for tokens in answers]

    def perplexities(self, texts: Sequence[str]) -> NDArray[np.float64]:
        """Return each text's perplexity under the untuned model."""
        return self._runner.perplexities(self._encoder(None).text_requests(texts))

    def _encoder(self, virtual: SoftPrompt, *, generating: bool = False) -> PromptTokenizer:
        n_virtual = 0 if virtual is None else len(virtual)
        return PromptTokenizer(self._tokenizer, self._prompt, self._labels, n_virtual, generating=generating)
