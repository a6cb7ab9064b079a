"""An OpenAI-compatible chat API. It applies its own chat template, and shows only its likeliest tokens."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import combinations, product
from typing import Any, NamedTuple

from scipy.special import logsumexp

from rebe_core.errors import UserError
from rebe_core.models.replies import LABEL_FIELDS, NUMBER_FIELDS, plain_words, without_reasoning
from rebe_core.models.served.client import Client, RefusedError, ServerError
from rebe_core.models.served.record import Message
from rebe_core.models.served.token_apis import NO_PROBABILITY

TOP_TOKENS = (20, 5, 0)
"""The counts of likeliest tokens to ask for, in turn. Azure and some of OpenAI's models allow only 5."""
HELLO = [{"role": "user", "content": "Say hello."}]
FILTERED = ("content_filter", "refusal")
"""The starts of the values of `finish_reason` for a reply that was withheld."""
LONG_REPLY_TOKENS = 2048
"""For a model that reasons, or whose answer is not among its first few tokens."""
STOP_THINKING = (
    "Turn that off in the model's extra_body: {reasoning_effort: none}, or {chat_template_kwargs: {enable_thinking: "
    "false}}."
)
UNFINISHED = "<think>"
"""Stands for reasoning that the API does not show, and that used up the tokens."""
NEVER_CUT_CHARACTERS = 4000
"""A prompt of about 1,000 tokens fits any server's context."""
LEAST_LETTERS = 3
"""A shorter start of a label, such as the 'a' of 'anger', is more likely a word of its own."""
COMMON_WORDS = frozenset("the not for and but yes you she her his its are was can this".split())  # noqa: SIM905
"""A reply often starts with one of these, which is then no start of 'theft' or 'notice'."""


class Step(NamedTuple):
    """A generated token, and the log-probabilities of the likeliest ones in its place."""

    token: str
    log_probs: dict[str, float]


class Reply(NamedTuple):
    text: str
    steps: list[Step]
    thinks: bool
    cut: bool
    """Whether it ran out of tokens."""


class UnusableReplyError(ServerError):
    """The server answered, in a way that the message tells the user how to change."""


class ChatApi:
    concurrency = 8

    def __init__(self, client: Client, name: str, extra_body: dict[str, Any]) -> None:
        """Ask for one reply, to learn which fields the server takes and whether it gives log-probabilities."""
        self.client, self._extra_body = client, extra_body
        self._longest_checked = NEVER_CUT_CHARACTERS
        refusals = {}
        for top, self._limit in product(TOP_TOKENS, ("max_tokens", "max_completion_tokens")):
            self._fields = {"model": name, "temperature": 0}
            self._fields |= {"logprobs": True, "top_logprobs": top} if top else {}
            try:
                answer = self._ask(HELLO, 16)
                break
            except ServerError as error:
                if error.status not in (400, 403, 422, 501):
                    raise
                refusals[top, self._limit] = error
        else:
            raise refusals[top, self._limit]
        self.weights, reply = str(answer.get("model") or name), self._reply(answer)
        self.thinks = reply.thinks
        if self.thinks and not without_reasoning(self.reply(HELLO, 16).text).strip():
            raise UnusableReplyError(
                f"The model at {client.address} thinks before it answers, and did not finish. {STOP_THINKING} Or give "
                f"it a larger {self._limit} there."
            )
        # After its reasoning a model is sure of its label, so the scores there would hide any lean.
        self.has_log_probs = not self.thinks and any(step.log_probs for step in reply.steps)
        self.refusal = None if top else str(refusals[5, self._limit])
        """What it said to a request for log-probabilities, if it refused that."""

    def check(self) -> None:
        """Raise ServerError unless the server still answers what it answered at first."""
        self.reply(HELLO, 16)

    def reply(self, messages: Sequence[Message], tokens: int, suffices: Callable[[str], bool] = bool) -> Reply:
        """Ask for a reply of so many tokens, and again for a long one if it is cut off before its text `suffices`."""
        reply = self._checked_reply(messages, LONG_REPLY_TOKENS if self.thinks else tokens)
        if self.thinks or not reply.cut or suffices(reply.text):
            return reply
        try:
            return self._checked_reply(messages, LONG_REPLY_TOKENS)
        except ServerError as error:
            if error.status != 400:  # The prompt may leave no room for so many tokens.
                raise
            return reply

    def _checked_reply(self, messages: Sequence[Message], tokens: int) -> Reply:
        answer = self._ask(messages, tokens)
        model = answer.get("model") or self.weights
        if model != self.weights:
            raise UserError(f"{self.client.address} began with the model {self.weights}, and now answers with {model}.")
        read = _tokens_read(answer)
        if read and self._was_cut(messages, read):
            raise UnusableReplyError(
                f"{self.client.address} read only {read:,} tokens of a longer prompt. Raise the server's context "
                "length, or lower k."
            )
        return self._reply(answer)

    def _was_cut(self, messages: Sequence[Message], read: int) -> bool:
        """Return whether the server dropped part of a prompt in silence, as Ollama does.

        It then counts no more tokens for a longer prompt. That is tried with each prompt that is the longest so far.
        """
        text = "\n".join(message["content"] for message in messages)
        if read < len(text.split()):
            return True
        if len(text) > self._longest_checked:
            longer = messages[-1] | {"content": messages[-1]["content"] + " and so on" * 4}
            with suppress(ServerError):  # A server that rejects a long prompt does not cut it.
                if _tokens_read(self._ask([*messages[:-1], longer], 16)) == read:
                    return True
            self._longest_checked = max(self._longest_checked, len(text))
        return False

    def _ask(self, messages: Sequence[Message], tokens: int) -> dict[str, Any]:
        body = {**self._fields, self._limit: tokens, **self._extra_body, "messages": messages}
        return self.client.request("chat/completions", {key: body[key] for key in body if body[key] is not None})

    def _reply(self, answer: dict[str, Any]) -> Reply:
        choice = first_choice(self.client, answer)
        message = choice.get("message") or {}
        text = self.client.redact(message.get("content") or "")
        usage = (answer.get("usage") or {}).get("completion_tokens_details") or {}
        thoughts = (message.get(key) or "" for key in ("reasoning", "reasoning_content"))
        cut = choice.get("finish_reason") == "length"
        # Gemini's thinking shows only in that it uses up the tokens.
        unseen = not text.strip() and (usage.get("reasoning_tokens") or cut)
        shown = re.match(r"\s*(<think>|\[THINK\])(?!\s*(</|\[/))", text)
        thinks = bool(unseen or shown or any(map(str.strip, thoughts)))
        if not (text.strip() or thinks):
            raise empty_reply(self.client)
        steps = [
            Step(step["token"], {top["token"]: top["logprob"] for top in (step.get("top_logprobs") or ())[::-1]})
            for step in (choice.get("logprobs") or {}).get("content") or ()
        ]
        return Reply(text if text.strip() else UNFINISHED, [] if thinks else steps, thinks, cut)


def chat_scores(steps: Sequence[Step], labels: Sequence[str], cue: str) -> list[float]:
    """Return each label's log-probability by its first token, at the place in a chat's reply where a label is due.

    That is after any punctuation, and any repetition of the template's cue or a field's name such as 'label'. Spellings
    of one token add up. If the reply has no label there, nothing is scored: the labels' chances in the place of other
    words say little.
    """
    names, words, tokens = list(map(plain_words, labels)), plain_words(cue).split(), [step.token for step in steps]
    echoes = {"", *(" ".join(words[i:j]) for i, j in combinations(range(len(words) + 1), 2))}
    echoes |= {f"{fence}{name}" for name in LABEL_FIELDS + NUMBER_FIELDS for fence in ("", "json ")}
    places = [i for i, token in enumerate(tokens) if plain_words(token)]

    def spells(place: int, name: str) -> bool:
        before, rest = plain_words("".join(tokens[:place])), plain_words("".join(tokens[place:]))
        return before in echoes and f"{rest} ".startswith(f"{name} ")

    def stands_for(token: str, name: str, place: int) -> bool:
        start = plain_words(token)
        if not name.startswith(start):
            return False
        if token == tokens[place]:
            return spells(place, name)
        return start == name.split()[0] or (len(start) >= LEAST_LETTERS and start not in COMMON_WORDS)

    def score(place: int, name: str) -> float:
        top = steps[place].log_probs
        spellings = [top[token] for token in top if stands_for(token, name, place) and top[token] > NO_PROBABILITY]
        return float(logsumexp(spellings)) if spellings else math.nan

    due = [place for place in places if any(spells(place, name) for name in names)]
    return [score(due[0], name) if due else math.nan for name in names]


def check_first_tokens(labels: Sequence[str], model: str) -> None:
    """Raise UserError unless a chat API's first token can tell the labels apart."""
    for first, second in combinations(labels, 2):  # One of punctuation alone starts like any other.
        a, b = sorted((plain_words(label)[:LEAST_LETTERS] for label in (first, second)), key=len)
        if b.startswith(a):
            raise UserError(
                f"{model} is behind a chat API, which scores a label by its first token, and '{first}' and '{second}' "
                "start alike. Give them other words with task.label_words, or set scoring to generate."
            )


def first_choice(client: Client, answer: dict[str, Any]) -> dict[str, Any]:
    """Return a chat completion's choice, which may be empty. Raise RefusedError if its fields mark a refusal."""
    choice = (answer["choices"] or [{}])[0]
    finish, refusal = str(choice.get("finish_reason")), (choice.get("message") or {}).get("refusal")
    if refusal or finish.startswith(FILTERED):
        reason = client.redact(" ".join(str(refusal or finish).split()))
        raise RefusedError(f"{client.address} refused the text: {reason.rstrip('.')}.", 200, reason)
    return choice


def empty_reply(client: Client) -> ServerError:
    """Return the error for a reply with no text and no reason. Some filters reject a text so, and outages too."""
    return ServerError(f"{client.address} gave an empty reply.", 422)


def _tokens_read(answer: dict[str, Any]) -> int:
    return (answer.get("usage") or {}).get("prompt_tokens") or 0
