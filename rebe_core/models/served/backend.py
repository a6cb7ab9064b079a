"""The back end for a model on a server, and its scorer. A score that the server does not give is NaN: censored."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from threading import Semaphore

from scipy.special import logsumexp

from rebe_core.config.schema import ModelConfig
from rebe_core.errors import UserError
from rebe_core.models.model import Answer, SoftPrompt
from rebe_core.models.scores import REFUSAL_MARK, plain_words
from rebe_core.models.served.chat_api import ChatApi, Step
from rebe_core.models.served.client import RefusedError, ServerError, ask_or_give_up, fault_allowance
from rebe_core.models.served.server import Server
from rebe_core.models.served.token_apis import NO_PROBABILITY, Vllm
from rebe_core.prompts.encoding import PromptTokenizer
from rebe_core.prompts.request import Request
from rebe_core.prompts.template import PromptFormat
from rebe_core.wording import counted

LEAST_LETTERS = 3
"""A shorter start of a label, such as the 'a' of 'anger', is more likely a word of its own."""
COMMON_WORDS = frozenset("the not for and but yes you she her his its are was can this".split())  # noqa: SIM905
"""A reply often starts with one of these, which is then no start of 'theft' or 'notice'."""
SPARE_TOKENS = 16
"""For what a chat model writes before its label."""


class ServedModel:
    """A `Model` behind vLLM, SGLang, llama.cpp or a chat API. It is asked from the driver's threads."""

    has_weights, checkpoint = False, None

    def __init__(self, config: ModelConfig, wait_s: int) -> None:
        self._server = server = Server(config, wait_s)
        self.config = config.model_copy(update={"extra_body": server.record.extra_body})
        self.key = self.identity = server.revision
        self.route, self.server, self.notes = server.record.api, server.record, server.notes
        self.tokenizer, self.max_tokens = server.tokenizer, server.max_tokens
        self.has_scores, self.exact = server.has_log_probs, server.exact
        if not self.has_scores:
            said = f" {server.refusal} If it takes fewer than 20, set top_logprobs in the model's extra_body."
            self.notes.append(
                f"The server of {config.title} gives no log-probabilities, so its answers are generated."
                + said * bool(server.refusal)
            )

    @property
    def cost(self) -> str:
        start = f"route '{self.route}', {counted(self._server.client.concurrency, 'request')} at a time."
        if not self.exact:
            return (
                f"{start} Its tokenizer is not known, so tokens are estimates. You may be billed for all that are sent."
            )
        again = " A request is repeated if a label is not among its likeliest tokens." * (self.route == "llama.cpp")
        cache = "Tokens left assume that its prefix cache is on."
        return f"{start} Each row also takes a request to tokenise it.{again} {cache}"

    def control_tokens(self, texts: Sequence[str]) -> set[str]:
        return self.tokenizer.control_tokens(texts)

    def scorer(
        self,
        prompt: PromptFormat,
        labels: Sequence[str],
        *,
        system: str | None = None,
        generating: bool = False,
        on_wait: Callable[[str], None] = lambda _: None,
    ) -> "ServedScorer":
        """Raise UserError if a chat API's scores could not tell these labels apart."""
        if not (self.exact or generating):
            check_first_tokens(labels, self.config.title)
        self._server.client.on_wait = on_wait
        return ServedScorer(self._server, prompt, labels, system, generating)


class ServedScorer:
    """A `Scorer` whose model is on a server. With `generating`, it asks for text and no scores."""

    def __init__(
        self, server: Server, prompt: PromptFormat, labels: Sequence[str], system: str | None, generating: bool = False
    ) -> None:
        self._server, self._prompt, self._labels, self._system = server, prompt, labels, system
        self._generating = generating
        self._encoder = PromptTokenizer(server.tokenizer, prompt, labels, generating=generating)

    def answers(
        self, prompts: Sequence[str], soft_prompt: SoftPrompt = None, *, of_rows: int = 0
    ) -> Iterator[tuple[int, Answer]]:
        allowance, failed = fault_allowance(max(of_rows, len(prompts))), []
        self._server.make_room_for(max(prompts, key=len, default=""))
        for position, answer in self._server.client.as_completed(lambda text: self.answer(text, allowance), prompts):
            if answer.fault:
                failed.append((position, answer))
            else:
                yield position, answer
        yield from failed  # Until now they could have been the start of an outage.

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
