"""Label scores and answers from a server. A score that the server does not give is NaN: it is censored."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from threading import Semaphore

from scipy.special import logsumexp

from rebe_core.errors import UserError
from rebe_core.prompts.encoding import PromptTokenizer
from rebe_core.prompts.request import Request
from rebe_core.prompts.template import PromptFormat
from rebe_core.scoring.decision import REFUSAL_MARK, Answer, plain_words
from rebe_core.servers.chat_api import ChatApi, Step
from rebe_core.servers.client import RefusedError, ServerError
from rebe_core.servers.faults import ask_or_give_up, fault_allowance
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
SPARE_TOKENS = 16
"""For what a chat model writes before its label."""


class ServedScorer:
    """A `Scorer` whose model is on a server. With `generating`, it asks for text and no scores."""

    def __init__(
        self, server: Server, prompt: PromptFormat, labels: Sequence[str], system: str | None, generating: bool = False
    ) -> None:
        self._server, self._prompt, self._labels, self._system = server, prompt, labels, system
        self._generating = generating
        self._encoder = PromptTokenizer(server.tokenizer, prompt, labels, generating=generating)

    def classify(self, prompts: Sequence[str], virtual: object = None) -> Iterator[Answer]:
        """Yield the answers in order, as they arrive.

        Before an error or Ctrl-C ends the work, yield all that have arrived, with a fault for each prompt between them.
        """
        allowance, early, due = fault_allowance(len(prompts)), dict[int, Answer](), 0
        self._server.make_room_for(max(prompts, key=len, default=""))
        answers = self._server.client.as_completed(lambda prompt: self.answer(prompt, allowance), prompts)
        try:
            for position, answer in answers:
                early[position] = answer
                while due in early:
                    yield early.pop(due)
                    due += 1
        except (UserError, KeyboardInterrupt):
            missing = Answer([math.nan] * len(self._labels), fault="The work stopped before their answers came.")
            yield from (early.get(position, missing) for position in range(due, max(early, default=-1) + 1))
            raise

    def answer(self, prompt: str, allowance: Semaphore) -> Answer:
        """Return one prompt's answer, which may be a refusal or a fault. Raise ServerError in an outage."""
        found = ask_or_give_up(lambda: self._answer(prompt), self._server.control.check, allowance)
        if not isinstance(found, ServerError):
            return found
        unscored, writes = [math.nan] * len(self._labels), self._generating or not self._server.exact
        if isinstance(found, RefusedError) and writes:
            return Answer(unscored, f"{REFUSAL_MARK} {found.reason}")
        return Answer(unscored, "" if writes else None, str(found))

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
