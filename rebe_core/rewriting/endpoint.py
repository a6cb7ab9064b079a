"""Asking an OpenAI-compatible endpoint for paraphrases."""

import json
import os
import threading
from collections.abc import Generator
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit, urlunsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter

from rebe_core.errors import UserError, first_line
from rebe_core.redaction import SHORTEST_SECRET
from rebe_core.rewriting.checks import REFUSED, Sentence, Work, rejection_reason

TRIES = 6
FIRST_WAIT_S, LONGEST_WAIT_S = 1.0, 120
TRANSIENT = {408, 409, 429, *range(500, 600)}
ABOUT_THE_TEXT = {400, 413, 422}
"""Statuses that refuse one text, once the endpoint has answered another. Until then they may be about the model."""
MAX_REPLY_BYTES = 2**20
RESUME = "The replies so far are saved. If it is busy, lower --concurrency or raise --timeout. Then run this again."


def _retry_policy(stop: threading.Event) -> urllib3.Retry:
    class StoppableRetry(urllib3.Retry):
        def sleep(self, response: urllib3.BaseHTTPResponse | None = None) -> None:
            """Pause as urllib3 does, but end at `stop`, and put up with a Retry-After such as 0.5."""
            asked = None
            with suppress(urllib3.exceptions.InvalidHeader):
                asked = self.get_retry_after(response) if response else None
            if stop.wait(min(max(asked or FIRST_WAIT_S, self.get_backoff_time()), LONGEST_WAIT_S)):
                raise CancelledError

    return StoppableRetry(
        TRIES - 1,
        connect=2,
        allowed_methods=None,
        status_forcelist=TRANSIENT,
        backoff_factor=FIRST_WAIT_S,
        raise_on_status=False,
    )


class Endpoint:
    def __init__(self, url: str, model: str, *, key_variable: str, timeout_s: float) -> None:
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
        self._url, self._shown = urlunsplit(parts._replace(path=path)), f"{parts.scheme}://{parts.netloc}{path}"
        self._model, self._timeout_s, self._key_variable = model, timeout_s, key_variable
        self._key = os.environ.get(key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise UserError(f"The variable {key_variable} holds characters that no key has.")
        self.has_answered = False
        self._stop = threading.Event()

    def replies(self, work: Work, min_words: int, concurrency: int) -> Generator[tuple[Sentence, str], None, None]:
        """Yield every reply with its sentence. After an error, yield what is under way, and then raise the error."""
        errors: list[UserError] = []

        def ask_until_accepted(sentence: Sentence, attempts: range) -> list[tuple[Sentence, str]]:
            replies: list[tuple[Sentence, str]] = []
            try:
                while len(replies) < len(attempts) and not self._stop.is_set():
                    replies.append((sentence, reply := self._ask(sentence.prompt)))
                    self.has_answered = True
                    if not rejection_reason(sentence, reply, min_words):
                        break
            except UserError as error:
                errors.append(error)
                self._stop.set()
            except CancelledError:
                pass
            return replies

        with ThreadPoolExecutor(concurrency) as threads:
            try:
                for future in as_completed([threads.submit(ask_until_accepted, *item) for item in work]):
                    yield from future.result()
            finally:
                self._stop.set()
        if errors:
            raise errors[0]

    def _ask(self, prompt: str) -> str:
        message: dict[str, Any] = {"model": self._model, "messages": [{"role": "user", "content": prompt}]}
        try:
            with requests.Session() as session:
                session.mount(f"{urlsplit(self._url).scheme}://", HTTPAdapter(max_retries=_retry_policy(self._stop)))
                # A redirect could take the key to another host.
                answer = session.post(
                    self._url,
                    json=message,
                    auth=self._sign,
                    timeout=self._timeout_s,
                    allow_redirects=False,
                    stream=True,
                )
                with answer:
                    status, body = answer.status_code, answer.raw.read(MAX_REPLY_BYTES, decode_content=True)
        except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
            # The library's own messages quote the address's query, which may hold a secret.
            cause = first_line(getattr(error.__context__, "reason", error)).replace(self._url, self._shown)
            raise UserError(f"{self._shown} gave no answer: {self._redact(cause)}. {RESUME}") from None
        if status < 300:
            return self._content(body)
        reason = " ".join(self._redact(body.decode(errors="replace") or answer.reason).split())[:200]
        if status in ABOUT_THE_TEXT and self.has_answered:
            return f"{REFUSED}answered {status}: {reason}"
        if status in TRANSIENT:
            raise UserError(f"{self._shown} answered {status}: {reason}, in {TRIES} tries. {RESUME}")
        hint = f"the variable {self._key_variable}" if status in (401, 403) else "--endpoint and --model"
        raise UserError(f"{self._shown} answered {status}: {reason}. Check {hint}.")

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Add the key. As a plain header, requests would replace it with a password from ~/.netrc."""
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"
        return request

    def _content(self, body: bytes) -> str:
        try:
            choices = json.loads(body)["choices"]
            content = choices[0]["message"].get("content") if choices else None
            return self._redact(content or "")
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UserError(f"{self._shown} did not answer as a chat completion does. Check --endpoint.") from None

    def _redact(self, text: str) -> str:
        """Mask the key, which some servers repeat. One as short as 'none' is a placeholder, and may be a word."""
        return text.replace(self._key, "[key]") if len(self._key) >= SHORTEST_SECRET else text
