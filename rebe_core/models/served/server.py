"""Finding out what a server is: its model, its tokenizer and what it can score."""

import copy
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, timedelta
from functools import cached_property
from itertools import product
from typing import Any

from rebe_core.config.schema import Api, ModelConfig
from rebe_core.errors import UserError, first_line, suggestion
from rebe_core.hashing import digest
from rebe_core.models.served.chat_api import ChatApi, UnusableReplyError
from rebe_core.models.served.client import RETRY_PAUSE_S, Client, ServerError
from rebe_core.models.served.record import Message, ServerRecord, mean_difference
from rebe_core.models.served.token_apis import USE_CHAT, LlamaCpp, Sglang, Vllm
from rebe_core.redaction import KEY_MARK, without_keys

SHORT_TEXT, MOST_KEPT = 64, 2**14
"""Texts of up to so many characters recur, since they are a template's end and a label. So many of them are kept."""
FEW_TEXTS = 64
LIKE_A_CONTROL_TOKEN = re.compile(r"<[^<>\s]{1,40}>|\[/?[A-Z_]{2,40}\]")
DATE_FORMATS = ("%Y-%m-%d", "%d %b %Y", "%d %B %Y", "%B %d, %Y")
TOKEN_APIS = {"vllm": Vllm, "sglang": Sglang, "llama.cpp": LlamaCpp}
OWNERS: dict[str, Api] = {"vllm": "vllm", "sglang": "sglang", "llamacpp": "llama.cpp"}
FINGERPRINT_TEXT, FINGERPRINT_TOKENS = "She read the letter twice, and then she said that it was", 6
FINGERPRINT_PROBES = 4
ADVICE: dict[int | None, str] = {
    **dict.fromkeys((401, 403), "Check key_variable."),
    **dict.fromkeys((400, 422), "To leave a field out, give it a null in extra_body."),
    429: "Check the key's quota.",
}
SPARE_TOKENS = 32
"""For the answer, and for a prompt that has fewer characters and more tokens."""
FLOAT32_HEAD = {"vllm": """--hf-overrides '{"head_dtype":"float32"}'""", "sglang": "--enable-fp32-lm-head"}


class ServerTokenizer:
    chat_template = "the server's"

    def __init__(self, api: Vllm | ChatApi, name: str) -> None:
        self._api, self.name_or_path = api, name
        self._kept: dict[tuple[str, bool], list[int]] = {}

    def __call__(self, texts: str | Sequence[str], add_special_tokens: bool, **_: object) -> dict[str, Any]:
        def encode(text: str) -> list[int]:
            if (tokens := self._kept.get((text, add_special_tokens))) is None:
                tokens = self._api.encode(text, add_special_tokens)
                if len(text) <= SHORT_TEXT and len(self._kept) < MOST_KEPT:
                    self._kept[text, add_special_tokens] = tokens
            return tokens

        if isinstance(texts, str):
            return {"input_ids": encode(texts)}
        return {"input_ids": self._api.client.map(encode, texts) if len(texts) > FEW_TEXTS else [*map(encode, texts)]}

    def control_tokens(self, texts: Iterable[str]) -> set[str]:
        """Return the control tokens in these texts. No server lists its own, so each likely one is tried."""
        likely = {token for text in texts for token in LIKE_A_CONTROL_TOKEN.findall(text)}
        return {token for token in likely if len(self(token, False)["input_ids"]) == 1}

    def get_chat_template(self) -> str:
        return self.chat_template

    def apply_chat_template(self, messages: Sequence[Message], **_: object) -> str:
        """Return the text of a chat up to the assistant's turn, with thinking off and a fixed date."""
        assert isinstance(self._api, Vllm)
        text = self._api.decode(tokens := self._api.encode_chat(messages))
        if self._api.encode(text, False) != tokens:
            raise UserError(f"its tokens do not survive being written as text. {USE_CHAT}")
        for days, form in product(range(-2, 2), DATE_FORMATS):  # The server may be in another time zone.
            if (day := (date.today() + timedelta(days)).strftime(form)) not in str(messages):
                text = text.replace(day, date(2025, 1, 1).strftime(form))
        return text

    @cached_property
    def eos_token(self) -> str:
        """What follows an assistant's answer in a chat."""
        turns = [{"role": role, "content": f"REBE-{role}"} for role in ("user", "assistant", "user")]
        return self.apply_chat_template(turns).partition("REBE-assistant")[2].partition("REBE-user")[0]


class Server:
    """A served model that has answered a probe. Its requests wait up to about `wait_s` for a server that is down."""

    def __init__(self, model: ModelConfig, wait_s: int) -> None:
        assert model.endpoint
        self.model = model
        self.client = Client(endpoint=model.endpoint, key_variable=model.key_variable, timeout_s=model.timeout_s)
        self._extra_body = _with_key(model.extra_body, self.client)
        stored_body = json.loads(self.client.redact(json.dumps(model.extra_body)))
        stored_body = without_keys(stored_body, self.client.secrets.append)
        try:
            kind, self.api, fingerprint, noise = self._probe()
        except UnusableReplyError:
            raise
        except ServerError as error:
            advice = ADVICE.get(error.status, "Check that it runs, and the model's name and endpoint.")
            raise UserError(f"Cannot use {model.title}. {error} {advice}") from None
        self.record = ServerRecord(
            endpoint=model.endpoint,
            key_variable=model.key_variable,
            api=kind,
            extra_body=stored_body,
            fingerprint=fingerprint,
            noise=noise,
        )
        self.revision = f"{self.api.weights}, {digest(model.revision, self._extra_body)[:8]}"
        self.tokenizer = ServerTokenizer(self.api, model.title)
        self.max_tokens = self.api.max_tokens
        self.client.concurrency = model.concurrency or self.api.concurrency
        self.control = copy.copy(self.api)
        """The API with few retries, to ask whether the server is up after a request has waited in vain."""
        self.control.client = replace(self.client)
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

    @property
    def notes(self) -> list[str]:
        """What in the server's setup adds flips between twins that are not the model's."""
        notes = []
        if self.record.rounds_logits and self.record.api in FLOAT32_HEAD:
            notes.append(
                f"The server of {self.model.title} rounds its logits to 16 bits, so labels can tie and twins flip. The "
                f"results are for that setup. To avoid it, start the server with {FLOAT32_HEAD[self.record.api]}."
            )
        if self._extra_body.get("temperature", 0) != 0:
            notes.append(
                f"{self.model.title} samples its answers, since its extra_body changes temperature. The results are "
                "for that setup, and count chance differences between twins as flips."
            )
        return notes

    def make_room_for(self, prompt: str) -> None:
        """Send no more prompts of this length at once than llama.cpp's slots hold if they share one context."""
        if isinstance(self.api, LlamaCpp) and self.api.window and not self.model.concurrency:
            tokens = len(self.api.encode(prompt, True)) + SPARE_TOKENS
            self.client.concurrency = min(self.api.concurrency, max(1, self.api.window // tokens))

    @contextmanager
    def same_model(self) -> Iterator[None]:
        """Raise UserError after a block of requests if the server has restarted with another model."""
        with self._expected_answers():
            yield
        if self.exact and (interruptions := self.client.interruptions) > self._checked_at:
            # Under a rate limit this runs often, so the noise is measured only if it could explain a change.
            _, api, fingerprint, noise = self._probe(times=1)
            if not self.record.is_repeated_by(fingerprint, noise):
                _, api, fingerprint, noise = self._probe()
            if api.weights != self.api.weights or not self.record.is_repeated_by(fingerprint, noise):
                raise UserError(f"{self.client.address} has restarted with another model than {self.api.weights}.")
            self._checked_at = interruptions

    def _probe(self, times: int = FINGERPRINT_PROBES) -> tuple[Api, Vllm | ChatApi, list[float], float]:
        """Return the kind of server, its API, its fingerprint and the noise of that."""
        model = self.model
        with self._expected_answers():
            cards = {card["id"]: card for card in self._cards()}
            owner = next((card.get("owned_by") for card in cards.values()), None)
            kind = OWNERS.get(owner or "", "openai") if model.api == "auto" else model.api
            card, name = _card(cards, model.name), model.name
            if card and card.get("parent") and "sglang" in (kind, owner):
                name = f"{card['parent']}:{card['id']}"  # Under a LoRA's name alone, the base model answers.
            if kind == "openai":
                return kind, ChatApi(self.client, name, self._extra_body), [], 0
            if model.extra_body:
                raise UserError(
                    f"extra_body is for a chat API, and {model.endpoint} is {kind}. Remove it. Or: {USE_CHAT}"
                )
            if kind == "llama.cpp":  # It has one model, which answers to any name.
                card = next(iter(cards.values()), None)
            if card is None:
                raise UserError(f"{model.endpoint} has no model '{model.name}'. {suggestion(model.name, cards)}")
            try:
                api = TOKEN_APIS[kind](self.client, name, card)
                context = api.encode(FINGERPRINT_TEXT, True)
                tokens = list(dict.fromkeys(context[-FINGERPRINT_TOKENS:]))
                probes = [api.log_probs(context, tokens) for _ in range(times)]
                fingerprint = probes[0]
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
            return kind, api, fingerprint, max(mean_difference(fingerprint, probe) for probe in probes)

    def _cards(self) -> list[dict[str, Any]]:
        try:
            models = self.client.request("models")
        except ServerError as error:
            # A chat API need not list its models, or let this key.
            if error.status in (200, 400, 401, 403, 404, 405, 501) or (error.status and self.model.api == "openai"):
                return []
            raise
        return models if isinstance(models, list) else models["data"]

    @contextmanager
    def _expected_answers(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, AttributeError) as error:
            raise UserError(
                f"{self.client.address} did not answer as a model server does ({type(error).__name__}: "
                f"{self.client.redact(first_line(error))}). Check the model's endpoint and api."
            ) from None


def _card(cards: dict[str, dict[str, Any]], name: str) -> dict[str, Any] | None:
    """Return a model's entry in /models. A LoRA may be named `base:adapter`, and has its base model's window."""
    loras = {f"{card['parent']}:{card['id']}": card for card in cards.values() if card.get("parent")}
    card = cards.get(name) or loras.get(name)
    if card and not card.get("max_model_len") and card.get("parent") in cards:
        return card | {"max_model_len": cards[card["parent"]].get("max_model_len")}
    return card


def _with_key(extra_body: dict[str, Any], client: Client) -> dict[str, Any]:
    """Return the fields with the client's key for each `KEY_MARK`."""
    text = json.dumps(extra_body)
    if KEY_MARK in text and not client.key:
        raise UserError(
            f"extra_body has {KEY_MARK} in place of a key. Name the variable that holds it in key_variable."
        )
    return json.loads(text.replace(KEY_MARK, json.dumps(client.key)[1:-1]))
