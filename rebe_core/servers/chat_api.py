"""An OpenAI-compatible chat API. It applies its own chat template, and shows only its likeliest tokens."""

import re
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from rebe_core.errors import UserError
from rebe_core.servers.client import Client, ServerError
from rebe_core.servers.record import Message

TOP_TOKENS = 20
TOKEN = re.compile(r"<\|\w+\|>| ?[A-Za-z]{1,8}|\d{1,3}|\s+|.")
"""About how current tokenizers split English text."""


class Step(NamedTuple):
    """A generated token, and the log-probabilities of the likeliest ones in its place."""

    token: str
    log_probs: dict[str, float]


class Reply(NamedTuple):
    text: str
    steps: list[Step]


class ChatApi:
    concurrency = 8
    window = None

    def __init__(self, client: Client, name: str, extra_body: dict[str, Any]) -> None:
        """Ask for one reply, to learn which fields the server takes and whether it gives log-probabilities."""
        self.client, self._extra_body = client, extra_body
        refusals = []
        for limit, logprobs in (
            (limit, on) for on in (True, False) for limit in ("max_tokens", "max_completion_tokens")
        ):
            self._limit = limit
            self._fields = {"model": name, "temperature": 0}
            self._fields |= {"logprobs": True, "top_logprobs": TOP_TOKENS} if logprobs else {}
            try:
                answer = self._ask([{"role": "user", "content": "Say hello."}], 16)
                break
            except ServerError as error:
                if error.status not in (400, 403, 422, 501):
                    raise
                refusals.append(error)
        else:
            raise refusals[-1]
        self.weights, reply = str(answer.get("model") or name), self._reply(answer)
        self.has_log_probs = any(step.log_probs for step in reply.steps)
        self.refusal = None if logprobs else str(refusals[self._limit != "max_tokens"])
        """What it said to a request for log-probabilities, if it refused that."""

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        """Return stand-ins for the tokens, which serve to estimate lengths."""
        return [zlib.crc32(piece.encode(errors="replace")) for piece in TOKEN.findall(text)]

    def reply(self, messages: Sequence[Message], tokens: int) -> Reply:
        answer = self._ask(messages, tokens)
        if (model := answer.get("model") or self.weights) != self.weights:
            raise UserError(
                f"{self.client.endpoint} began with the model {self.weights}, and now answers with {model}."
            )
        # Ollama drops the start of a prompt that is too long, and does not say so.
        words = sum(len(message["content"].split()) for message in messages)
        if 0 < (read := (answer.get("usage") or {}).get("prompt_tokens") or 0) < words:
            raise UserError(
                f"{self.client.endpoint} read only {read:,} tokens of a prompt of {words:,} words. Raise the server's "
                "context length, or lower k."
            )
        return self._reply(answer)

    def _ask(self, messages: Sequence[Message], tokens: int) -> dict[str, Any]:
        body = {**self._fields, self._limit: tokens, **self._extra_body, "messages": messages}
        answer = self.client.request("chat/completions", {key: body[key] for key in body if body[key] is not None})
        if error := answer.get("error"):  # Gateways pass on a provider's error with the status 200.
            raise ServerError(f"{self.client.endpoint} answered: {self.client.redact(str(error))[:300]}.", 200)
        return answer

    def _reply(self, answer: dict[str, Any]) -> Reply:
        choice = (answer["choices"] or [{}])[0]  # A content filter can leave no choice, or no message.
        message, usage = choice.get("message") or {}, (answer.get("usage") or {}).get("completion_tokens_details") or {}
        text = self.client.redact(message.get("content") or message.get("refusal") or "")
        thoughts = (message.get(key) or "" for key in ("reasoning", "reasoning_content"))
        unseen = usage.get("reasoning_tokens") and not text
        if unseen or any(map(str.strip, thoughts)) or re.match(r"\s*(<think>|\[THINK\])(?!\s*(</|\[/))", text):
            raise UserError(
                f"The model at {self.client.endpoint} thinks before it answers. Turn that off in the model's "
                "extra_body: {reasoning_effort: none}, or {chat_template_kwargs: {enable_thinking: false}}."
            )
        steps = [
            Step(step["token"], {top["token"]: top["logprob"] for top in (step.get("top_logprobs") or ())[::-1]})
            for step in (choice.get("logprobs") or {}).get("content") or ()
        ]
        return Reply(text, steps)
