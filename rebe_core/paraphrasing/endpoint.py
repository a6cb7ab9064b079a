"""Asking an OpenAI-compatible endpoint for paraphrases."""

from collections.abc import Generator
from functools import partial
from threading import Semaphore
from urllib.parse import urlsplit

from rebe_core.errors import UserError
from rebe_core.models.served.chat_api import empty_reply, first_choice
from rebe_core.models.served.client import Client, ServerError, ask_or_give_up, fault_allowance
from rebe_core.paraphrasing.checks import REFUSED, Sentence, Work, until_accepted

TRIES = 6
TRANSIENT = {408, 409, 429, *range(500, 600)}
RESUME = "The replies so far are saved. If it is busy, lower --concurrency or raise --timeout. Then run this again."


class Endpoint:
    def __init__(self, url: str, model: str, *, key_variable: str | None, timeout_s: float, concurrency: int) -> None:
        try:
            parts = urlsplit(url.strip())
            valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise UserError("--endpoint takes an address such as http://localhost:8000/v1.")
        if "@" in parts.netloc:
            raise UserError("--endpoint must not hold a password. Name the key's variable with --key-variable.")
        self._model = model
        self._client = Client(
            endpoint=parts._replace(path=parts.path.rstrip("/").removesuffix("/chat/completions")).geturl(),
            key_variable=key_variable,
            timeout_s=timeout_s,
            concurrency=concurrency,
            retries=TRIES - 1,
        )

    def replies(self, work: Work, min_words: int) -> Generator[tuple[Sentence, str], None, None]:
        """Yield every reply with its sentence. After an error, yield what is under way, and then raise the error."""
        ask = partial(self._client.as_completed, partial(self._reply, fault_allowance(len(work))))
        try:
            for position, reply in until_accepted(ask, work, min_words):
                yield work[position][0], reply
        except ServerError as error:
            raise UserError(f"{error} {self._advice(error.status)}") from None

    def _reply(self, allowance: Semaphore, item: tuple[Sentence, range]) -> str:
        """Return the endpoint's reply, or its reason for giving none to this text. Raise ServerError in an outage."""
        sentence, _ = item
        found = ask_or_give_up(partial(self._ask, sentence.prompt), partial(self._ask, "Say hello."), allowance)
        if isinstance(found, ServerError):
            return REFUSED + str(found).removeprefix(f"{self._client.address} ")
        return found

    def _ask(self, prompt: str) -> str:
        body = {"model": self._model, "messages": [{"role": "user", "content": prompt}]}
        answer = self._client.request("chat/completions", body)
        with self._client.expecting("a chat API", "--endpoint"):
            message = first_choice(self._client, answer).get("message") or {}
            reply = message.get("content") or ""
            if not reply.strip():
                raise empty_reply(self._client)
        return self._client.redact(reply)

    def _advice(self, status: int | None) -> str:
        if status is None or status in TRANSIENT:
            return RESUME
        if status in (401, 403):
            variable = self._client.key_variable
            return f"Check the variable {variable}." if variable else "Name the key's variable with --key-variable."
        return "Check --endpoint and --model."
