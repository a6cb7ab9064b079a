"""The back end for a model on a server. A score that the server does not give is NaN: censored."""

import copy
import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

from rebe_core.config.models import Api, ModelConfig
from rebe_core.errors import UserError, suggestion
from rebe_core.hashing import digest
from rebe_core.models.model import Answer, Model, Question
from rebe_core.models.replies import REFUSAL_MARK, Reader, named_label, number_in
from rebe_core.models.served.chat_api import STOP_THINKING, ChatApi, UnusableReplyError, chat_scores, check_first_tokens
from rebe_core.models.served.client import (
    RETRY_PAUSE_S,
    Client,
    RefusedError,
    ServerError,
    ask_or_give_up,
    fault_allowance,
)
from rebe_core.models.served.record import ServerRecord, mean_difference
from rebe_core.models.served.token_apis import USE_CHAT, LlamaCpp, ServerTokenizer, Sglang, Vllm, label_scores
from rebe_core.prompts.encoding import PromptTokenizer
from rebe_core.redaction import KEY_MARK, without_keys
from rebe_core.wording import counted

TOKEN_APIS = {"vllm": Vllm, "sglang": Sglang, "llama.cpp": LlamaCpp}
OWNERS: dict[str, Api] = {"vllm": "vllm", "sglang": "sglang", "llamacpp": "llama.cpp"}
FINGERPRINT_TEXT, FINGERPRINT_TOKENS = "She read the letter twice, and then she said that it was", 6
FINGERPRINT_PROBES = 4
ADVICE: dict[int | None, str] = {
    **dict.fromkeys((401, 403), "Check key_variable."),
    **dict.fromkeys((400, 422), "To leave a field out, give it a null in extra_body."),
    429: "Check the key's quota.",
}
SLOT_SPARE_TOKENS = 32
"""For the answer, and for a prompt that has fewer characters and more tokens."""
REPLY_SPARE_TOKENS = 16
"""For what a chat model writes before its label."""
FLOAT32_HEAD = {"vllm": """--hf-overrides '{"head_dtype":"float32"}'""", "sglang": "--enable-fp32-lm-head"}


class ServedModel(Model):
    """A model behind vLLM, SGLang, llama.cpp or a chat API that has answered a probe. The driver's threads ask it."""

    server: ServerRecord

    def __init__(self, config: ModelConfig, wait_s: int) -> None:
        assert config.endpoint
        self.client = Client(endpoint=config.endpoint, key_variable=config.key_variable, timeout_s=config.timeout_s)
        self._extra_body = _with_key(config.extra_body, self.client)
        stored_body = json.loads(self.client.redact(json.dumps(config.extra_body)))
        stored_body = without_keys(stored_body, self.client.secrets.append)
        super().__init__(config.model_copy(update={"extra_body": stored_body}), wait_s)
        try:
            with self._expected_answers():
                self.api, self.server = self._probe()
        except UnusableReplyError:
            raise
        except ServerError as error:
            advice = ADVICE.get(error.status, "Check that it runs, and the model's name and endpoint.")
            raise UserError(f"Cannot use {config.title}. {error} {advice}") from None
        self.key = (
            f"{self.api.weights}, {digest(config.revision, self._extra_body, *filter(None, [config.answer]))[:8]}"
        )
        self.route = self.server.api
        if isinstance(self.api, ChatApi):
            self.exact, self.has_scores = False, self.api.has_log_probs
            self.samples = self._extra_body.get("temperature", 0) != 0
        else:
            self.tokenizer, self.max_tokens = ServerTokenizer(self.api, config.title), self.api.max_tokens
        self.client.concurrency = config.concurrency or self.api.concurrency
        self.notes, self.cost = list(self._notes()), self._cost()
        self._control = copy.copy(self.api)
        """The API with few retries, to ask whether the server is up after a request has waited in vain."""
        self._control.client = replace(self.client)
        self.client.retries += wait_s // RETRY_PAUSE_S
        self._checked_at = self.client.interruptions

    def check_labels(self, labels: Sequence[str]) -> None:
        if not self.exact:
            check_first_tokens(labels, self.config.title)

    def answers(
        self, prompts: Sequence[str], question: Question, *, of_rows: int = 0, on_wait: Callable[[str], object] = str
    ) -> Iterator[tuple[int, Answer]]:
        self.client.on_wait = on_wait
        encoder = PromptTokenizer(self.tokenizer, question.prompt, question.labels, generating=question.generating)
        allowance = fault_allowance(max(of_rows, len(prompts)))
        self._make_room_for(max(prompts, key=len, default=""))

        def ask(prompt: str) -> Answer | ServerError:
            return ask_or_give_up(partial(self._answer, prompt, question, encoder), self._control.check, allowance)

        unscored, failed = [math.nan] * len(question.labels), []
        writes = question.generating or not self.exact
        for position, found in self.client.as_completed(ask, prompts):
            if isinstance(found, Answer):
                yield position, found
            elif isinstance(found, RefusedError) and writes:
                yield position, Answer(unscored, f"{REFUSAL_MARK} {found.reason}")
            else:
                failed.append((position, Answer(unscored, "" if writes else None, str(found))))
        yield from failed  # Until now they could have been the start of an outage.

    def _answer(self, prompt: str, question: Question, encoder: PromptTokenizer) -> Answer:
        labels, cue = question.labels, question.prompt.cue
        scores, text = [math.nan] * len(labels), None
        with self._expected_answers():
            if isinstance(self.api, ChatApi):
                tokens = REPLY_SPARE_TOKENS + len(self.tokenizer.encode(cue + max(labels, key=len)))
                reader = Reader(labels, numeric=question.scale, pattern=self.config.answer)
                messages = question.prompt.messages(prompt, question.system)
                reply = self.api.reply(messages, tokens, lambda start: _has_answer(reader.gist(start), question))
                text = reader.gist(reply.text)
                if not question.generating:
                    scores = chat_scores(reply.steps, labels, cue)
            else:
                (request,) = encoder.requests([prompt])
                if question.generating:
                    text = self.api.generate(request.context, len(request.continuations[0]))
                    text = text.lstrip().partition("\n")[0].strip()  # The next lines start another example.
                else:
                    scores = label_scores(self.api, request)
                self._check_same_model()
            return Answer(scores, text)

    def _make_room_for(self, prompt: str) -> None:
        """Send no more prompts of this length at once than llama.cpp's slots hold if they share one context."""
        if isinstance(self.api, LlamaCpp) and self.api.window and not self.config.concurrency:
            tokens = len(self.api.encode(prompt, True)) + SLOT_SPARE_TOKENS
            self.client.concurrency = min(self.api.concurrency, max(1, self.api.window // tokens))

    def _check_same_model(self) -> None:
        """Raise UserError if the server has restarted with another model since the last check."""
        interruptions = self.client.interruptions
        if interruptions <= self._checked_at:
            return
        # Under a rate limit this runs often, so the noise is measured only if it could explain a change.
        api, now = self._probe(times=1)
        if not self.server.is_repeated_by(now.fingerprint, now.noise):
            api, now = self._probe()
        if api.weights != self.api.weights or not self.server.is_repeated_by(now.fingerprint, now.noise):
            raise UserError(f"{self.client.address} has restarted with another model than {self.api.weights}.")
        self._checked_at = interruptions

    def _probe(self, times: int = FINGERPRINT_PROBES) -> tuple[Vllm | ChatApi, ServerRecord]:
        """Ask the server what it is, and for its fingerprint so many `times`."""
        config, endpoint = self.config, self.client.endpoint
        cards = {card["id"]: card for card in self._cards()}
        owner = next((card.get("owned_by") for card in cards.values()), None)
        kind = OWNERS.get(owner or "", "openai") if config.api == "auto" else config.api
        record = partial(
            ServerRecord, endpoint=endpoint, key_variable=config.key_variable, api=kind, extra_body=config.extra_body
        )
        card, name = _card(cards, config.name), config.name
        if card and card.get("parent") and "sglang" in (kind, owner):
            name = f"{card['parent']}:{card['id']}"  # Under a LoRA's name alone, the base model answers.
        if kind == "openai":
            return ChatApi(self.client, name, self._extra_body), record(fingerprint=[])
        if config.extra_body:
            raise UserError(f"extra_body is for a chat API, and {endpoint} is {kind}. Remove it. Or: {USE_CHAT}")
        if kind == "llama.cpp":  # It has one model, which answers to any name.
            card = next(iter(cards.values()), None)
        if card is None:
            raise UserError(f"{endpoint} has no model '{config.name}'. {suggestion(config.name, cards)}")
        try:
            api = TOKEN_APIS[kind](self.client, name, card)
            context = api.encode(FINGERPRINT_TEXT, True)
            tokens = list(dict.fromkeys(context[-FINGERPRINT_TOKENS:]))
            probes = [api.log_probs(context, tokens) for _ in range(times)]
        except ServerError as error:
            if error.status not in (400, 404, 405):
                raise
            raise UserError(f"{error} It should be {kind}, so a gateway may hide its routes. {USE_CHAT}") from None
        fingerprint = probes[0]
        if any(map(math.isnan, fingerprint)):
            raise UserError(f"{endpoint} does not score the tokens that it is asked for. Upgrade it. Or: {USE_CHAT}")
        if max(fingerprint) > 0:
            raise UserError(f"{endpoint} gives logits for log-probabilities. Start it without --logprobs-mode.")
        return api, record(fingerprint=fingerprint, noise=max(mean_difference(fingerprint, probe) for probe in probes))

    def _cards(self) -> list[dict[str, Any]]:
        try:
            models = self.client.request("models")
        except ServerError as error:
            # A chat API need not list its models, or let this key.
            if error.status in (200, 400, 401, 403, 404, 405, 501) or (error.status and self.config.api == "openai"):
                return []
            raise
        return models if isinstance(models, list) else models["data"]

    def _expected_answers(self) -> AbstractContextManager[None]:
        return self.client.expecting("a model server", "the model's endpoint and api")

    def _notes(self) -> Iterator[str]:
        title = self.config.title
        if self.server.rounds_logits and self.route in FLOAT32_HEAD:
            yield (
                f"The server of {title} rounds its logits to 16 bits, so labels can tie and twins flip. The "
                f"results are for that setup. To avoid it, start the server with {FLOAT32_HEAD[self.route]}."
            )
        if self.samples:
            yield (
                f"{title} samples its answers, since its extra_body changes temperature. So a quarter of the texts are "
                "asked twice, and flips count only beyond that noise."
            )
        if isinstance(self.api, ChatApi) and self.api.thinks:
            yield f"{title} thinks before it answers, so it costs more and gives no scores. {STOP_THINKING}"
        elif isinstance(self.api, ChatApi) and not self.has_scores:
            note = f"The server of {title} gives no log-probabilities, so its answers are generated."
            if self.api.refusal:
                note += f" {self.api.refusal} If it takes fewer than 20, set top_logprobs in the model's extra_body."
            yield note

    def _cost(self) -> str:
        cost = f"route '{self.route}', {counted(self.client.concurrency, 'request')} at a time."
        if not self.exact:
            return (
                f"{cost} Its tokenizer is not known, so tokens are estimates. You may be billed for all that are sent."
            )
        cost += " Each row also takes a request to tokenise it."
        if self.route == "llama.cpp":
            cost += " A request is repeated if a label is not among its likeliest tokens."
        return f"{cost} Tokens left assume that its prefix cache is on."


def _has_answer(gist: str, question: Question) -> bool:
    labels = question.labels
    return not math.isnan(number_in(gist, labels[0], labels[-1])) if question.scale else named_label(gist, labels) >= 0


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
