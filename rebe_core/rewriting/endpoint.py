"""Asking an OpenAI-compatible endpoint for paraphrases."""

from collections.abc import Generator
from urllib.parse import urlsplit, urlunsplit

from rebe_core.errors import UserError
from rebe_core.rewriting.checks import REFUSED, Sentence, Work, rejection_reason
from rebe_core.servers.client import Client, ServerError

TRIES = 6
TRANSIENT = {408, 409, 429, *range(500, 600)}
ABOUT_THE_TEXT = {400, 413, 422}
"""Statuses that refuse one text, once the endpoint has answered another. Until then they may be about the model."""
RESUME = "The replies so far are saved. If it is busy, lower --concurrency or raise --timeout. Then run this again."


class Endpoint:
    def __init__(self, url: str, model: str, *, key_variable: str, timeout_s: float, concurrency: int) -> None:
        try:
            parts = urlsplit(url.strip())
            valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise UserError("--endpoint takes an address such as http://localhost:8000/v1.")
        if "@" in parts.netloc:
            raise UserError(f"--endpoint must not hold a password. Put the key in the variable {key_variable}.")
        path = parts.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        self._url, self._model = urlunsplit(parts._replace(path=path)), model
        self._client = Client(
            endpoint=f"{parts.scheme}://{parts.netloc}{path}",  # Messages quote it, and the query may hold a secret.
            key_variable=key_variable,
            timeout_s=timeout_s,
            concurrency=concurrency,
            retries=TRIES - 1,
        )
        self.has_answered = False

    def replies(self, work: Work, min_words: int) -> Generator[tuple[Sentence, str], None, None]:
        """Yield every reply with its sentence. After an error, yield what is under way, and then raise the error.

        Each round asks once for every sentence that has attempts left and no accepted reply.
        """
        try:
            while work:
                again = []
                for position, reply in self._client.as_completed(self._ask, [sentence for sentence, _ in work]):
                    sentence, attempts = work[position]
                    yield sentence, reply
                    if attempts[1:] and rejection_reason(sentence, reply, min_words):
                        again.append((sentence, attempts[1:]))
                work = again
        except ServerError as error:
            raise UserError(f"{error} {self._advice(error.status)}") from None

    def _ask(self, sentence: Sentence) -> str:
        """Return the endpoint's reply, or its reason for refusing this text."""
        body = {"model": self._model, "messages": [{"role": "user", "content": sentence.prompt}]}
        try:
            answer = self._client.request(self._url, body)
        except ServerError as error:
            if error.status in ABOUT_THE_TEXT and self.has_answered:
                return REFUSED + str(error).removeprefix(f"{self._client.endpoint} ")
            raise
        match answer:
            case {"choices": [{"message": {"content": str(reply)}}, *_]}:
                pass
            case {"choices": [] | None}:  # A content filter can leave no choice, or a message with no content.
                reply = ""
            case {"choices": [{"message": dict(message)}, *_]} if not message.get("content"):
                reply = ""
            case _:
                raise UserError(f"{self._client.endpoint} did not answer as a chat completion does. Check --endpoint.")
        self.has_answered = True
        return self._client.redact(reply)

    def _advice(self, status: int | None) -> str:
        if status is None or status in TRANSIENT:
            return RESUME
        if status in (401, 403):
            return f"Check the variable {self._client.key_variable}."
        return "Check --endpoint and --model."
