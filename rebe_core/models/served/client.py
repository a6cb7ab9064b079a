"""JSON requests to a model server, and telling one that fails from an outage. `openai` sends and retries them."""

import json
import multiprocessing
import os
import ssl
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from threading import Semaphore
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import openai

from rebe_core.errors import UserError, first_line
from rebe_core.models.threads import Item, Result, as_completed
from rebe_core.process_settings import environment
from rebe_core.redaction import KEY_MARK, SHORTEST_SECRET

FAULT_RETRIES = 5
RETRY_PAUSE_S = 7
"""The mean of the pauses to which the `openai` package's back-off rises."""
FILTER_CODES = {"content_filter", "content_policy_violation", "invalid_prompt", "ResponsibleAIPolicyViolation"}
"""The error codes with which OpenAI, Azure and OpenRouter refuse a text."""
FAILED_FINISHES = ("error", "abort", "insufficient_system_resource", "network_error")
"""The values of `finish_reason` for a reply that the server could not complete."""
REJECTED = (400, 413, 422)
"""The statuses by which a server says that the fault is in the request."""
NEVER_ABOUT_A_TEXT = (*range(300, 400), 401, 402, 404, 429)


class ServerError(UserError):
    """A request got no usable answer. `status` is the HTTP status, or None if nothing came back."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class RefusedError(ServerError):
    """The API's own fields say that the model or a content filter refused the text. That is its answer."""

    def __init__(self, message: str, status: int | None = None, reason: str = "") -> None:
        super().__init__(message, status)
        self.reason = reason


@dataclass(kw_only=True)
class Client:
    """Threads may share it. The key is read from `key_variable`, and goes to `endpoint` alone."""

    endpoint: str
    """Its query goes with each request. `address` is the rest."""
    key_variable: str | None
    timeout_s: float
    concurrency: int = 1
    retries: int = 3
    """For each request, after a rate limit, a time-out, a lost connection or an error of the server's own."""
    on_wait: Callable[[str], object] = str
    """It is told why a request is about to be repeated."""
    secrets: list[str] = field(default_factory=list, repr=False)
    """What to mask, beside the key, if the server repeats it."""
    interruptions: int = field(default=0, init=False)
    """The retries that were not for a rate limit. The server may have restarted at each."""

    def __post_init__(self) -> None:
        parts = urlsplit(self.endpoint)
        self.address, self._query = parts._replace(query="", fragment="").geturl(), dict(parse_qsl(parts.query))
        if self.key_variable and not self.key:
            raise UserError(f"The variable {self.key_variable}, which holds the key for {self.address}, is not set.")

    def request(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """Return the JSON answer to a POST of `body`, or to a GET. `path` is below the endpoint, or a whole address."""
        options: Any = {"max_retries": self.retries, "follow_redirects": False}
        try:
            if body is None:
                return json.loads(self._openai.get(path, cast_to=bytes, options=options))
            return json.loads(self._openai.post(path, cast_to=bytes, body=body, options=options))
        except openai.APIStatusError as error:
            status = error.status_code
            said = error.body.get("message") if isinstance(error.body, dict) else None
            reason = " ".join(self.redact(str(said or error.body or error.response.reason_phrase)).split())[:300]
            code = _filter_code(error.body)
            if status < 500 and code:
                raise RefusedError(f"{self.address} refused the text: {code}.", status, code) from None
            raise ServerError(f"{self.address} answered {status}: {reason.rstrip('.')}.", status) from None
        except (ValueError, RecursionError):
            raise ServerError(f"{self.address} did not answer with JSON.", 200) from None
        except openai.APIError as error:
            reason = self.redact(str(error.__cause__ or error)).rstrip(".")
            raise ServerError(f"{self.address} gave no usable answer: {reason}.") from None

    @contextmanager
    def expecting(self, kind: str, setting: str) -> Iterator[None]:
        """Within the block, a field that an answer lacks means that `setting` names another `kind` of server."""
        try:
            yield
        except (LookupError, TypeError, AttributeError) as error:
            raise UserError(
                f"{self.address} did not answer as {kind} does ({type(error).__name__}: "
                f"{self.redact(first_line(error))}). Check {setting}."
            ) from None

    def as_completed(self, ask: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[tuple[int, Result]]:
        """Yield each item's position and result, as `threads.as_completed` does."""
        patience = 2 * self.timeout_s + self.retries * (RETRY_PAUSE_S + 1) + 120  # A Retry-After may be 120 s.
        _ = self._openai  # Made once, before the threads need it.
        try:
            yield from as_completed(ask, items, self.concurrency, patience)
        except multiprocessing.TimeoutError:
            raise ServerError(f"{self.address} has answered nothing for {patience:,.0f} s.") from None

    def map(self, ask: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        results = dict(self.as_completed(ask, items))
        return [results[position] for position in range(len(items))]

    def redact(self, text: str) -> str:
        """Mask the keys, which some servers repeat. One as short as 'none' is a placeholder, and may be a word."""
        in_query = (value for name, value in self._query.items() if name != "api-version")
        for secret in (self.key, *self.secrets, *in_query):
            if len(secret) >= SHORTEST_SECRET:
                text = text.replace(secret, KEY_MARK)
        return text

    @property
    def key(self) -> str:
        key = os.environ.get(self.key_variable or "", "").strip()
        if not (key.isascii() and key.isprintable()):
            raise UserError(f"The variable {self.key_variable} holds characters that no key has.")
        return key

    @cached_property
    def _openai(self) -> openai.OpenAI:
        def before_a_pause(retry: Any) -> None:
            self.interruptions += retry.status_code != 429
            said = f"answers {retry.status_code}" if retry.status_code else "does not answer"
            self.on_wait(f"Waiting for {self.address}, which {said}")

        def give_up_if_futile(response: Any) -> None:
            """A server that restarts or is busy answers 502 or 503. A 500 that recurs is about the request."""
            status, retries = response.status_code, int(response.request.headers["x-stainless-retry-count"])
            out_of_quota = status == 429 and b"insufficient_quota" in response.read()
            if out_of_quota or (status == 500 and retries >= FAULT_RETRIES):
                response.headers["x-should-retry"] = "false"

        # The HTTP library would look for a private certificate authority under another variable.
        bundle = os.environ.get("REQUESTS_CA_BUNDLE")
        where = {"capath" if Path(bundle or "").is_dir() else "cafile": bundle}
        verify = ssl.create_default_context(**where) if bundle else True  # type: ignore[arg-type]
        headers: dict[str, Any] = dict.fromkeys(["OpenAI-Organization", "OpenAI-Project"], openai.omit)
        if self.key and "api-version" in self._query:
            headers["api-key"] = self.key  # Azure's header.
        hooks = {"response": [_give_a_failure_its_status, give_up_if_futile]}
        with environment(OPENAI_CUSTOM_HEADERS=""):  # The OPENAI_ variables are not meant for every server.
            return openai.OpenAI(
                base_url=self.address,
                api_key=self.key or "none",
                admin_api_key="",
                default_headers=headers,
                default_query=self._query,
                timeout=openai.Timeout(self.timeout_s, connect=min(self.timeout_s, 10)),
                on_retry=before_a_pause,
                http_client=openai.DefaultHttpxClient(verify=verify, event_hooks=hooks),
            )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_openai"}  # It holds the key.


def _give_a_failure_its_status(response: Any) -> None:
    """Gateways pass on a provider's failure with the status 200, which would be neither repeated nor raised."""
    if response.status_code != 200 or not any(f'"{word}"'.encode() in response.read() for word in FAILED_FINISHES):
        return
    with suppress(ValueError, RecursionError):
        match response.json():
            case {"error": {"code": int(code)}} if 400 <= code < 500:
                response.status_code = code
            case {"error": error} if error:
                response.status_code = 400 if _filter_code(error) else 500
            case {"choices": [dict(choice), *_]} if (
                choice.get("error") or choice.get("finish_reason") in FAILED_FINISHES
            ):
                response.status_code = 500


def _filter_code(error: object) -> str | None:
    """Return the code, at any depth of an error's fields, which says that a content filter refused the text."""
    if not isinstance(error, dict):
        return None
    if "flagged_input" in error:  # OpenRouter's moderation
        return "flagged_input"
    for name, value in error.items():
        if name in ("code", "type", "error_type") and str(value) in FILTER_CODES:
            return value
        if code := _filter_code(value):
            return code
    return None


def fault_allowance(rows: int) -> Semaphore:
    """Return the count of rows on which a server may fail, without rejecting them, before that is an outage."""
    return Semaphore(max(2, rows // 100))


def ask_or_give_up(
    ask: Callable[[], Result], control: Callable[[], object], allowance: Semaphore
) -> Result | ServerError:
    """Return the result of `ask`, or its error if that is about this request alone. Raise it if it is an outage.

    `control` makes a request that a working server answers. It follows each of two tries, since an outage can end
    between a try and its control.
    """
    for _ in range(2):
        try:
            return ask()
        except RefusedError as refusal:
            return refusal
        except ServerError as error:
            if error.status in NEVER_ABOUT_A_TEXT:
                raise
            fault = error
        control()
    if fault.status in REJECTED or allowance.acquire(blocking=False):
        return fault
    raise fault
