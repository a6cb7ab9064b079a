"""Asking an OpenAI-compatible endpoint."""

import json
import os
import threading
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit, urlunsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from rebe_core.errors import UserError, first_line
from rebe_core.rewriting.checks import REFUSED, Sentence, problem

TRIES = 6
FIRST_WAIT_S, LONGEST_WAIT_S = 1.0, 120.0
TRANSIENT = {408, 409, 429, *range(500, 600)}
ABOUT_THE_TEXT = {400, 413, 422}
"""Once the endpoint has answered another text. Until then they may be about the model's name."""
MAX_REPLY_BYTES = 2**20


class _NoRedirects(HTTPRedirectHandler):
    """A redirect would take the key along to another host."""

    def redirect_request(self, *_: Any) -> None:
        return None


class Endpoint:
    def __init__(self, url: str, model: str, *, key_variable: str, timeout_s: float) -> None:
        try:
            parts = urlsplit(url.strip())
            sound = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        except ValueError:
            sound = False
        if not sound:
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

    def replies(
        self, work: Sequence[tuple[Sentence, range]], min_words: int, concurrency: int
    ) -> Generator[tuple[Sentence, str], None, None]:
        """Each is asked until a reply will do or its attempts are spent. After an error, nothing new is asked."""
        queue, error = deque(work), None
        asked: dict[Future[str], tuple[Sentence, range]] = {}
        with ThreadPoolExecutor(concurrency) as threads:
            try:
                while asked or (queue and not error):
                    while queue and not error and len(asked) < concurrency:
                        asked[threads.submit(self._ask, queue[0][0].prompt)] = queue[0]
                        queue.popleft()
                    for future in wait(asked, return_when=FIRST_COMPLETED).done:
                        sentence, attempts = asked.pop(future)
                        if failure := future.exception():
                            error = error or failure
                            self._stop.set()
                            continue
                        self.has_answered = True
                        yield sentence, (reply := future.result())
                        if attempts[1:] and problem(sentence, reply, min_words):
                            queue.appendleft((sentence, attempts[1:]))
            finally:
                self._stop.set()
        if error:
            raise error

    def _ask(self, prompt: str) -> str:
        body = json.dumps({"model": self._model, "messages": [{"role": "user", "content": prompt}]}).encode()
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {self._key}"} if self._key else {})
        for failures in range(TRIES):
            pause = FIRST_WAIT_S * 2**failures
            try:
                with build_opener(_NoRedirects).open(
                    Request(self._url, body, headers), timeout=self._timeout_s
                ) as answer:
                    return self._content(answer.read(MAX_REPLY_BYTES))
            except HTTPError as error:
                with error:
                    trouble = f"answered {error.code}: {self._excerpt(error)}"
                if error.code in ABOUT_THE_TEXT and self.has_answered:
                    return REFUSED + trouble
                if error.code not in TRANSIENT:
                    hint = (
                        f"the variable {self._key_variable}" if error.code in (401, 403) else "--endpoint and --model"
                    )
                    raise UserError(f"{self._shown} {trouble}. Check {hint}.") from None
                if (asked := error.headers.get("Retry-After", "")).isdecimal():
                    pause = max(pause, float(asked))
            except (OSError, HTTPException) as error:
                trouble = f"gave no answer: {self._hidden(first_line(error))}"
                if isinstance(getattr(error, "reason", None), ConnectionRefusedError) and failures:
                    break
            if failures == TRIES - 1 or self._stop.wait(min(pause, LONGEST_WAIT_S)):
                break
        raise UserError(
            f"{self._shown} {trouble}, in {failures + 1} tries. The replies so far are saved. Lower --concurrency or "
            "raise --timeout if it is busy, and run the command again."
        )

    def _content(self, body: bytes) -> str:
        try:
            choices = json.loads(body)["choices"]
            content = choices[0]["message"].get("content") if choices else None
            return self._hidden(content or "")
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UserError(f"{self._shown} did not answer as a chat completion does. Check --endpoint.") from None

    def _excerpt(self, error: HTTPError) -> str:
        try:
            text = error.read(MAX_REPLY_BYTES).decode(errors="replace")
        except (OSError, HTTPException):
            text = ""
        return " ".join(self._hidden(text).split())[:200] or error.reason

    def _hidden(self, text: str) -> str:
        """Some servers repeat the key. One as short as 'none' is a placeholder, and may well be a word of a reply."""
        return text.replace(self._key if len(self._key) >= 8 else "\0", "[key]")
