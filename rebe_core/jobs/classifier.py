"""Classifying new text with a prompt.json or an adapter, in this process or on a server."""

import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from rebe_core.data.texts import control_tokens, shorten, text_of, tidy, without_control_tokens
from rebe_core.debias.adapter import CARD, Card, load_classifier, made_for
from rebe_core.debias.prompt_file import PromptFile
from rebe_core.errors import UserError, suggestion
from rebe_core.hashing import seed_of
from rebe_core.models.checkpoint import Checkpoint, identity, inspect_checkpoint, locate
from rebe_core.models.devices import usual_batch_tokens
from rebe_core.models.loading import load_model
from rebe_core.planning.serving import server_for
from rebe_core.prompts.budget import TokenBudget
from rebe_core.prompts.encoding import PromptTokenizer
from rebe_core.prompts.template import Example
from rebe_core.scoring.decision import predict_or_abstain
from rebe_core.scoring.runner import ModelRunner
from rebe_core.scoring.scorer import LocalScorer, Scorer
from rebe_core.scoring.served import ServedScorer
from rebe_core.selection.contexts import Selection, select
from rebe_core.selection.dpp import Vectors
from rebe_core.selection.embeddings import Embeddings
from rebe_core.selection.selectors import Pool
from rebe_core.servers.server import Server
from rebe_core.wording import listing

Text = str | Mapping[str, str]
"""A text, or each column's if the task had several."""
DEVICES = ("auto", "cpu", "cuda")
QUERY_TOKENS = 256
"""The model's fast route is checked for texts of this length when it loads. A longer text costs another check."""


class Classifier:
    """A prompt.json or an adapter on its model, with the prompt, labels and examples that it was tested with.

    It is ready when its constructor returns, and threads may share it: their calls take turns. `model` says where the
    model is now, if it has moved. It must be the very model that was tested. With `endpoint`, or for a prompt that was
    tested on a server, a server scores the texts, and `model` is the name that it knows. A key is sent only if
    `key_variable` names it, and only to `endpoint`.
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
        server = {"endpoint": endpoint, "key_variable": key_variable, "concurrency": concurrency}
        self._tuned = TunedModel(adapter, model, device, trust_remote_code, server)
        self._lock = threading.Lock()

    def __getstate__(self) -> "TunedModel":
        return self._tuned  # A lock cannot be pickled.

    def __setstate__(self, tuned: "TunedModel") -> None:
        self._tuned, self._lock = tuned, threading.Lock()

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
            return list(self._tuned.classify(numbered))


class TunedModel:
    """Builds the prompts of a prompt.json or an adapter, and scores them. It is for one thread at a time."""

    def __init__(
        self,
        path: str | Path,
        model: str | Path | None,
        device: str,
        trusted: bool,
        server: Mapping[str, object],
    ) -> None:
        """`server` has the keys of a served model that the caller may set, with None for those that it did not."""
        (card, virtual, self._offsets), device = load_classifier(path), _device(device)
        self._kind = "prompt" if virtual is None else "adapter"
        source: Checkpoint | Server
        if any(value is not None for value in server.values()) or (isinstance(card, PromptFile) and card.server):
            source = server_for(card, f"{self._kind} {path}", model, server)
        else:
            source = _checkpoint(card, f"{self._kind} {path}", model, trusted)
        if card.warning:
            warnings.warn(f"The {self._kind} {path}: {card.warning}", stacklevel=3)
        self._card, self._virtual, self._max_tokens = card, virtual, source.max_tokens
        n_virtual = 0 if virtual is None else len(virtual)
        self._encoder = PromptTokenizer(source.tokenizer, card.prompt, card.labels, n_virtual)
        self._server = source if isinstance(source, Server) else None
        self._control_tokens = set() if self._server else control_tokens(source.tokenizer)
        self._embeddings = _embeddings(card) if isinstance(card, Card) else None
        self._scorer: Scorer
        if isinstance(source, Server):
            self._scorer = ServedScorer(source, card.prompt, card.labels, getattr(card, "system", None))
        else:
            self._scorer = self._load(source, device)

    @property
    def server(self) -> Server | None:
        """The server that scores the texts, or None if the model is in this process."""
        return self._server

    def _load(self, checkpoint: Checkpoint, device: str) -> LocalScorer:
        card = self._card
        (warm_up,) = self._prompts({0: dict.fromkeys(card.prompt.text_columns, card.labels[0])})
        longest = self._encoder.requests([warm_up])[0].length + QUERY_TOKENS
        where, dtype = checkpoint.location, card.dtype if device == "cuda" else "float32"
        runner = ModelRunner(
            load_model(where.source, **where.options, dtype=dtype, device=device),
            longest=min(longest, self._max_tokens or longest),
            batch_tokens=usual_batch_tokens(device, checkpoint.shape.family),
            max_tokens=self._max_tokens,
        )
        scorer = LocalScorer(runner, checkpoint.tokenizer, card.prompt, card.labels)
        scorer.score([warm_up], self._virtual)
        return scorer

    def classify(self, texts: Mapping[int, Text]) -> Iterator[tuple[str, dict[str, float]]]:
        """Yield each text's label and scores. `texts` are numbered as errors should name them, and checked first."""
        prompts, labels = self._prompts(texts) if texts else [], self._card.labels
        for answer in self._scorer.classify(prompts, self._virtual):
            scores = np.array(answer.scores) - self._offsets
            (best,) = predict_or_abstain(scores[None], [answer.text or ""], labels)
            if best < 0:
                why = answer.fault or "The server's answer names none."
                warnings.warn(f"Some texts have no label. {why}", stacklevel=1)
            yield "" if best < 0 else labels[best], dict(zip(labels, scores.tolist(), strict=True))

    def _prompts(self, texts: Mapping[int, Text]) -> list[str]:
        card, queries = self._card, {number: self._query(number, text) for number, text in texts.items()}
        # A query's id seeds the shuffle of its examples, so it follows from the text and not from its place.
        rows = dict(enumerate(card.examples)) | {seed_of(text): Example(text, "") for text in queries.values()}
        budget = TokenBudget(self._encoder, self._max_tokens, rows, examples=range(len(card.examples)))
        selection, prompts = self._select(rows), []
        for number, text in queries.items():
            try:
                (context,) = selection.contexts(budget, card.layout, [seed_of(text)], [seed_of(text)])
            except UserError as error:
                raise UserError(
                    f"The text in row {number} is too long: with the {self._kind}, it does not fit the model's "
                    f"{self._max_tokens:,} tokens. Shorten it."
                ) from error
            if len(context) < len(selection.shared or ()):
                warnings.warn(
                    "A long text leaves room for fewer examples than the adapter was tested with.", stacklevel=1
                )
            prompts.append(card.prompt.render([rows[example] for example in context], text))
        return prompts

    def _select(self, rows: Mapping[int, Example]) -> Selection:
        """`rows` are the card's examples, followed by the queries."""
        card, embeddings, pool = self._card, self._embeddings, list(range(len(self._card.examples)))
        if embeddings is None or isinstance(card, PromptFile):
            return Selection(selector=card.selector, k=len(pool), seed=card.seed, pool=pool, shared=pool)

        def embed(ids: Sequence[int]) -> Vectors:
            return (embeddings.cached if ids == pool else embeddings.encode)([rows[row].text for row in ids])

        queries = list(rows)[len(pool) :]
        return select(card.selector, Pool(rows=np.array(pool), seed=card.seed), card.settings.k, queries, embed)

    def _query(self, number: int, row: Text) -> str:
        """Return the text as a task's texts reach the model."""
        columns = self._card.prompt.text_columns
        if not (text := text_of(row, columns)) or not text.strip():
            needed = f" It must be a mapping of {listing(columns)}." if columns[1:] else ""
            raise UserError(f"There is no text to classify in row {number}: it is {row!r}.{needed}")
        text = shorten(tidy(text.encode(errors="replace").decode()), self._card.max_characters)
        tokens = self._server.tokenizer.control_tokens([text]) if self._server else self._control_tokens
        return without_control_tokens(text, tokens)


def _checkpoint(card: Card | PromptFile, title: str, model: str | Path | None, trusted: bool) -> Checkpoint:
    name = card.model if model is None else str(model)
    if model is None and card.revision is None and not Path(name).is_dir():
        raise UserError(
            f"The model of the {title} is no longer in {name}. Say where it is now, with --model or model=."
        )
    checkpoint = inspect_checkpoint(name, card.revision if name == card.model else None, trusted)
    if identity(checkpoint.location) != card.model_identity:
        raise UserError(
            f"The {title} was made for {made_for(card)}, and {name} is not known to be that model. Its test says "
            "nothing of another. Use that model, or run 'rebe select' or 'rebe tune' for this one."
        )
    return checkpoint


def _embeddings(card: Card) -> Embeddings | None:
    if card.embedding_model is None:
        return None
    moved = card.embedding_revision is None and not Path(card.embedding_model).is_dir()
    if moved or identity(where := locate(card.embedding_model, card.embedding_revision)) != card.embedding_identity:
        raise UserError(
            f"The embedding model that chooses the adapter's examples is no longer in {card.embedding_model}. "
            f"Put it back, or write its new place in the adapter's {CARD}."
        )
    return Embeddings(where.source, where.commit)


def _device(asked: str) -> str:
    if asked not in DEVICES:
        raise UserError(f"There is no device '{asked}'. {suggestion(asked, DEVICES)}")
    if asked == "cuda" and not torch.cuda.is_available():
        raise UserError("device is cuda, but there is no GPU. Set it to cpu or auto.")
    return "cuda" if asked != "cpu" and torch.cuda.is_available() else "cpu"
