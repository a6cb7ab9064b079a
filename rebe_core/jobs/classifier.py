"""Classifying new text with an adapter, in this process."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import torch

from rebe_core.data.texts import control_tokens, shorten, tidy, without_control_tokens
from rebe_core.debias.adapter import CARD, load_adapter
from rebe_core.errors import UserError, suggestion
from rebe_core.hashing import seed_of
from rebe_core.models.checkpoint import identity, inspect_checkpoint, locate
from rebe_core.models.devices import usual_batch_tokens
from rebe_core.models.loading import load_model
from rebe_core.prompts.budget import TokenBudget
from rebe_core.prompts.encoding import Encoder
from rebe_core.prompts.template import Example
from rebe_core.scoring.runner import ModelRunner
from rebe_core.selection.embeddings import Embeddings
from rebe_core.selection.selectors import PER_QUERY

DEVICES = ("auto", "cpu", "cuda")
TEXTS_AT_ONCE = 256
PROBE_ROOM_TOKENS = 128
"""Each prompt that is longer than the runner has checked costs another check."""


class Classifier:
    """An adapter on its model, with the prompt, labels and examples that it was trained with.

    `model` says where the model is now, if it has moved. It must be the very model that the adapter was made for.
    """

    def __init__(
        self,
        adapter: str | Path,
        *,
        model: str | Path | None = None,
        device: str = "auto",
        trust_remote_code: bool = False,
    ) -> None:
        self._tuned = TunedModel(adapter, model, device, trust_remote_code)

    def predict(self, texts: Iterable[str]) -> list[str]:
        return list(map(best_label, self.scores(texts)))

    def scores(self, texts: Iterable[str]) -> list[dict[str, float]]:
        """For each text, each label's summed log-probability."""
        if isinstance(texts, str):
            raise UserError("Give a list of texts. For one text, write [text].")
        return list(self._tuned.scores(dict(enumerate(texts))))


def best_label(scores: Mapping[str, float]) -> str:
    """A tie goes to the label that comes first."""
    return max(scores, key=scores.__getitem__)


class TunedModel:
    def __init__(self, adapter: str | Path, model: str | Path | None, device: str, trusted: bool) -> None:
        self._adapter = load_adapter(adapter)
        card = self._card = self._adapter.card
        self._device = _device(device)
        name = card.model if model is None else str(model)
        if model is None and card.revision is None and not Path(name).is_dir():
            raise UserError(f"The adapter's model is no longer in {name}. Say where it is now, with --model or model=.")
        checkpoint = inspect_checkpoint(name, card.revision if name == card.model else None, trusted)
        where = checkpoint.location
        if identity(where) != card.model_identity:
            raise UserError(
                f"The adapter {adapter} was made for {self._adapter.made_for()}, and {name} is not known to be that "
                "model. It would mean nothing to another. Use that model, or tune an adapter for this one."
            )
        if card.warning:
            warnings.warn(f"The adapter {adapter}: {card.warning}", stacklevel=3)

        self._max_tokens = checkpoint.max_tokens
        self._encoder = Encoder(checkpoint.tokenizer, card.prompt, card.labels, len(self._adapter.virtual))
        self._control_tokens = control_tokens(checkpoint.tokenizer)
        self._pool = None
        if card.embedding_model:
            moved = card.embedding_revision is None and not Path(card.embedding_model).is_dir()
            if (
                moved
                or identity(embedder := locate(card.embedding_model, card.embedding_revision))
                != card.embedding_identity
            ):
                raise UserError(
                    f"The embedding model that chooses the adapter's examples is no longer in {card.embedding_model}. "
                    f"Put it back, or write its new place in the adapter's {CARD}."
                )
            self._embeddings = Embeddings(embedder.source, embedder.commit, [example.text for example in card.examples])
            self._pool = self._embeddings.of(np.arange(len(card.examples)))
        dtype = card.dtype if self._device == "cuda" else "float32"
        self._model = load_model(where.source, **where.options, dtype=dtype, device=self._device)
        self._runner: ModelRunner | None = None

    def scores(self, texts: Mapping[int, str]) -> Iterator[dict[str, float]]:
        """`texts` are numbered as errors should name them. All are checked before any is scored."""
        prompts = self._prompts(texts)
        for start in range(0, len(prompts), TEXTS_AT_ONCE):
            requests = self._encoder.requests(prompts[start : start + TEXTS_AT_ONCE])
            longest = max(request.length for request in requests)
            if self._runner is None or longest > self._runner.longest:
                room = min(longest + PROBE_ROOM_TOKENS, self._max_tokens or longest + PROBE_ROOM_TOKENS)
                batch_tokens = usual_batch_tokens(self._device, self._model.module.config.model_type)
                self._runner = ModelRunner(
                    self._model, longest=room, batch_tokens=batch_tokens, max_tokens=self._max_tokens
                )
            for scores in self._runner.score(requests, self._adapter.virtual).tolist():
                yield dict(zip(self._card.labels, scores, strict=True))

    def _prompts(self, texts: Mapping[int, str]) -> list[str]:
        card = self._card
        for row, text in texts.items():
            if not isinstance(text, str) or not text.strip():
                raise UserError(f"There is no text to classify in row {row}: it is {text!r}.")
        if not texts:
            return []
        queries = {row: Example(self._as_text(text), "") for row, text in texts.items()}
        rows = {~i: example for i, example in enumerate(card.examples)} | queries
        budget = TokenBudget(self._encoder, self._max_tokens, rows)
        vectors = (
            self._embeddings.encode([one.text for one in queries.values()]) if card.embedding_model else np.empty(0)
        )
        prompts = []
        for i, (row, query) in enumerate(queries.items()):
            chosen, seed = list(range(len(card.examples))), [card.seed]
            if self._pool is not None:
                chosen = PER_QUERY[card.selector](vectors[i], self._pool, card.settings.k).tolist()
                seed.append(seed_of(query.text))  # A shuffle must not depend on the text's place in a file.
            try:
                context = budget.fit([~position for position in chosen], [row], card.layout, *seed)
            except UserError as error:
                raise UserError(
                    f"The text in row {row} is too long: with the adapter's prompt, it does not fit the model's "
                    f"{self._max_tokens:,} tokens. Shorten it."
                ) from error
            prompts.append(card.prompt.render([rows[example] for example in context], query.text))
        return prompts

    def _as_text(self, text: str) -> str:
        """As a task's texts are treated."""
        text = shorten(tidy(text.encode(errors="replace").decode()), self._card.max_characters)
        return without_control_tokens(text, self._control_tokens)


def _device(asked: str) -> str:
    if asked not in DEVICES:
        raise UserError(f"There is no device '{asked}'. {suggestion(asked, DEVICES)}")
    if asked == "cuda" and not torch.cuda.is_available():
        raise UserError("device is cuda, but there is no GPU. Set it to cpu or auto.")
    return "cuda" if asked != "cpu" and torch.cuda.is_available() else "cpu"
