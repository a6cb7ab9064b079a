"""Label scores and answers from a server. A score that the server does not give is NaN: it is censored."""

import math
import re
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from rebe_core.errors import UserError
from rebe_core.prompts.encoding import PromptTokenizer
from rebe_core.prompts.request import Request
from rebe_core.prompts.template import PromptFormat
from rebe_core.scoring.decision import plain_words
from rebe_core.servers.chat_api import ChatApi, Step
from rebe_core.servers.client import ServerError
from rebe_core.servers.server import Server
from rebe_core.servers.token_apis import NO_PROBABILITY, Vllm

LEAST_LETTERS = 3
"""A shorter start of a label, such as the 'a' of 'anger', is more likely a word of its own."""
COMMON_WORDS = {
    "the",
    "not",
    "for",
    "and",
    "but",
    "yes",
    "you",
    "she",
    "her",
    "his",
    "its",
    "are",
    "was",
    "can",
    "this",
}
"""A reply often starts with one of these, which is then no start of 'theft' or 'notice'."""
REFUSED_TEXT = re.compile(r"(?i)content.?(filter|policy|management)|flagged|safety|Failed to parse input")
"""A server's words for refusing one text. The last are llama.cpp's, for an answer that is not valid UTF-8."""
SPARE_TOKENS = 16
"""For what a chat model writes before its label."""


class Answer(NamedTuple):
    scores: list[float]
    text: str | None


class ServedScorer:
    """A `Scorer` whose model is on a server. With `generating`, it asks for text and no scores."""

    def __init__(
        self, server: Server, prompt: PromptFormat, labels: Sequence[str], system: str | None, generating: bool = False
    ) -> None:
        self._server, self._prompt, self._labels, self._system = server, prompt, labels, system
        self._generating = generating
        self._encoder = PromptTokenizer(server.tokenizer, prompt, labels, generating=generating)

    def classify(self, prompts: Sequence[str], virtual: object = None) -> tuple[NDArray[np.float64], list[str] | None]:
        scores, texts = zip(*self._server.client.map(self.answer, prompts), strict=True)
        return np.array(scores), None if texts[0] is None else list(texts)

    def answer(self, prompt: str) -> Answer:
        """Return one prompt's label scores, and the first line of its answer if one was generated."""
        try:
            return self._answer(prompt)
        except ServerError as error:
            writes = self._generating or not self._server.exact
            if writes and error.status in (400, 403, 422, 500) and REFUSED_TEXT.search(str(error)):
                return Answer([math.nan] * len(self._labels), "")
            raise

    def _answer(self, prompt: str) -> Answer:
        api, unscored = self._server.api, [math.nan] * len(self._labels)
        with self._server.same_model():
            if isinstance(api, ChatApi):
                cue = self._prompt.cue
                tokens = SPARE_TOKENS + len(api.encode(cue + max(self._labels, key=len), False))
                text, steps = api.reply(self._prompt.messages(prompt, self._system), tokens)
                return Answer(
                    unscored if self._generating else chat_scores(steps, self._labels, cue), _first_line(text)
                )
            (request,) = self._encoder.requests([prompt])
            if self._generating:
                return Answer(unscored, _first_line(api.generate(request.context, len(request.continuations[0]))))
            return Answer(label_scores(api, request), None)


def label_scores(api: Vllm, request: Request) -> list[float]:
    """Return each label's summed log-probability, with one request for each distinct start of a label."""
    found = {
        (*start, token): log_prob
        for start, wanted in request.next_tokens.items()
        for token, log_prob in zip(wanted, api.log_probs(request.context + start, wanted), strict=True)
    }
    return [sum(found[label[: i + 1]] for i in range(len(label))) for label in request.continuations]


def chat_scores(steps: Sequence[Step], labels: Sequence[str], cue: str) -> list[float]:
    """Return each label's log-probability by its first token, at the place in a chat's reply where a label is due.

    That is after any punctuation, and any repetition of the template's cue. Spellings of one token add up. If the reply
    has no label there, nothing is scored: the labels' chances in the place of other words say little.
    """
    names, words, tokens = list(map(plain_words, labels)), plain_words(cue).split(), [step.token for step in steps]
    echoes = {"", *(" ".join(words[i:j]) for i, j in combinations(range(len(words) + 1), 2))}
    places = [i for i, token in enumerate(tokens) if plain_words(token)]

    def spells(place: int, name: str) -> bool:
        return plain_words("".join(tokens[:place])) in echoes and f"{plain_words(''.join(tokens[place:]))} ".startswith(
            f"{name} "
        )

    def stands_for(token: str, name: str, place: int) -> bool:
        if not name.startswith(start := plain_words(token)):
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


def _first_line(text: str) -> str:
    return text.lstrip().partition("\n")[0].strip()
