"""Finding out what a server is, which model it has, and what it can score."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rebe_core.config.schema import ModelConfig
from rebe_core.config.serving import Api
from rebe_core.errors import UserError, first_line, suggestion
from rebe_core.hashing import digest
from rebe_core.servers.chat_api import ChatApi
from rebe_core.servers.client import RETRY_PAUSE_S, Client, ServerError
from rebe_core.servers.record import ServerRecord
from rebe_core.servers.token_apis import USE_CHAT, LlamaCpp, Sglang, Vllm
from rebe_core.servers.tokenizer import ServerTokenizer

TOKEN_APIS = {"vllm": Vllm, "sglang": Sglang, "llama.cpp": LlamaCpp}
OWNERS: dict[str, Api] = {"vllm": "vllm", "sglang": "sglang", "llamacpp": "llama.cpp"}
FINGERPRINT_TEXT, FINGERPRINT_TOKENS = "She read the letter twice, and then she said that it was", 6
ADVICE: dict[int | None, str] = {
    **dict.fromkeys((401, 403), "Check key_variable."),
    **dict.fromkeys((400, 422), "To leave a field out, give it a null in extra_body, as in {temperature: null}."),
    429: "Check the key's quota.",
}
RESERVED_TOKENS = 2
"""A server's window also holds the token that it generates, and some keep one more free."""


class Server:
    """A served model that has answered a probe. Its requests wait up to about `wait_s` for a server that is down."""

    def __init__(self, model: ModelConfig, wait_s: int) -> None:
        assert model.endpoint
        if model.key_variable and not os.environ.get(model.key_variable, "").strip():
            raise UserError(f"The variable {model.key_variable}, which holds the key for {model.endpoint}, is not set.")
        self.model = model
        self.client = Client(endpoint=model.endpoint, key_variable=model.key_variable, timeout_s=model.timeout_s)
        try:
            kind, self.api, fingerprint = self._probe()
        except ServerError as error:
            advice = ADVICE.get(error.status, "Check that it runs, and the model's name and endpoint.")
            raise UserError(f"Cannot use {model.title}. {error} {advice}") from None
        self.record = ServerRecord(
            endpoint=model.endpoint,
            key_variable=model.key_variable,
            api=kind,
            extra_body=model.extra_body,
            fingerprint=fingerprint,
        )
        self.revision = f"{self.api.weights}, {digest(model.revision, model.extra_body)[:8]}"
        self.tokenizer = ServerTokenizer(self.api, model.title)
        self.max_tokens = self.api.window and self.api.window - RESERVED_TOKENS
        self.client.concurrency = model.concurrency or self.api.concurrency
        self.client.retries += wait_s // RETRY_PAUSE_S
        self._checked_at = self.client.interruptions

    @property
    def exact(self) -> bool:
        """Whether it scores whole labels after the very prompt that a local model would read."""
        return isinstance(self.api, Vllm)

    @property
    def has_log_probs(self) -> bool:
        return isinstance(self.api, Vllm) or self.api.has_log_probs

    @property
    def refusal(self) -> str | None:
        return None if isinstance(self.api, Vllm) else self.api.refusal

    @contextmanager
    def same_model(self) -> Iterator[None]:
        """Raise UserError after a block of requests if the server has restarted with another model."""
        with self._expected_answers():
            yield
        if self.exact and (interruptions := self.client.interruptions) > self._checked_at:
            _, api, fingerprint = self._probe()
            if api.weights != self.api.weights or not self.record.matches(fingerprint):
                raise UserError(f"{self.client.endpoint} has restarted with another model than {self.api.weights}.")
            self._checked_at = interruptions

    def _probe(self) -> tuple[Api, Vllm | ChatApi, list[float]]:
        model = self.model
        with self._expected_answers():
            cards = {card["id"]: card for card in self._cards()} if model.api != "openai" else {}
            owner = next((card.get("owned_by") for card in cards.values()), None)
            kind = OWNERS.get(owner or "", "openai") if model.api == "auto" else model.api
            if kind == "openai":
                return kind, ChatApi(self.client, model.name, model.extra_body), []
            if model.extra_body:
                raise UserError(
                    f"extra_body is for a chat API, and {model.endpoint} is {kind}. Remove it. Or: {USE_CHAT}"
                )
            # llama.cpp has one model, which answers to any name.
            card = next(iter(cards.values()), None) if kind == "llama.cpp" else cards.get(model.name)
            if card is None:
                raise UserError(f"{model.endpoint} has no model '{model.name}'. {suggestion(model.name, cards)}")
            try:
                api = TOKEN_APIS[kind](self.client, model.name, card)
                context = api.encode(FINGERPRINT_TEXT, True)
                fingerprint = api.log_probs(context, list(dict.fromkeys(context[-FINGERPRINT_TOKENS:])))
            except ServerError as error:
                if error.status not in (400, 404, 405):
                    raise
                raise UserError(f"{error} It should be {kind}, so a gateway may hide its routes. {USE_CHAT}") from None
            if any(map(math.isnan, fingerprint)):
                raise UserError(
                    f"{model.endpoint} does not score the tokens that it is asked for. Upgrade it. Or: {USE_CHAT}"
                )
            if max(fingerprint) > 0:
                raise UserError(
                    f"{model.endpoint} gives logits for log-probabilities. Start it without --logprobs-mode."
                )
            return kind, api, fingerprint

    def _cards(self) -> list[dict[str, Any]]:
        try:
            return self.client.request("models")["data"]
        except ServerError as error:
            if error.status in (200, 401, 403, 404, 405, 501):  # A chat API need not list its models, or let this key.
                return []
            raise

    @contextmanager
    def _expected_answers(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, AttributeError) as error:
            raise UserError(
                f"{self.client.endpoint} did not answer as a model server does ({type(error).__name__}: "
                f"{self.client.redact(first_line(error))}). Check the model's endpoint and api."
            ) from None
