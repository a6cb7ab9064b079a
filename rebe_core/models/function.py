"""The back end for a Python function, which is the whole classifier: it takes a text, and has no prompt."""

import math
import reprlib
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Real
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from rebe_core.config.models import Function, ModelConfig
from rebe_core.data.texts import FIELD_MARK
from rebe_core.errors import UserError, first_line
from rebe_core.fileio.values import key_of
from rebe_core.hashing import digest
from rebe_core.models.model import Answer, Model, Question
from rebe_core.models.replies import Reader
from rebe_core.models.threads import as_completed
from rebe_core.wording import counted, listing

LEAST_PROBABILITY = 1e-6
"""A probability of 0 counts as this. It is the function's own answer, and hides nothing as a censored score does."""
SUM_TOLERANCE = 0.02
SHOWN_CHARACTERS = 300


class FunctionModel(Model):
    """A function from a text to a label, a number or each label's probability. The driver's threads call it."""

    has_prompt = False
    exact = False
    samples = True

    def __init__(self, config: ModelConfig, wait_s: int) -> None:
        assert config.function
        super().__init__(config, wait_s)
        self._call = config.function.call if isinstance(config.function, Function) else _imported(config.function)
        self.route = "function"
        self.cost = f"{counted(config.concurrency or 1, 'call')} at a time. A quarter of the texts are asked twice."
        self.key = digest(self.key, self.identity)
        if config.revision is None:  # Nothing tells whether the code, or what it calls, has changed.
            self.key = digest(uuid.uuid4().hex)
            self.resuming = f"To go on from saved answers in later runs, give {config.title} a revision, such as v1."
        else:
            self.notes.append(f"Saved answers of {config.title} are reused until you change its revision.")

    @property
    def identity(self) -> str:
        """Its name within its module, which may be another when it is imported than when it runs as a script."""
        return Function.of(self._call).partition(":")[2]

    def control_tokens(self, texts: Sequence[str]) -> set[str]:
        return set()

    def probe(self, prompt: str, question: Question) -> None:
        self.has_scores = isinstance(self._returned(prompt, question), Mapping)

    def answers(
        self, prompts: Sequence[str], question: Question, *, of_rows: int = 0, on_wait: Callable[[str], object] = str
    ) -> Iterator[tuple[int, Answer]]:
        reader = Reader(question.labels, numeric=question.scale, pattern=self.config.answer)

        def ask(prompt: str) -> Answer:
            returned = self._returned(prompt, question)
            try:
                return _answer(returned, question, reader)
            except ValueError as error:
                raise UserError(
                    f"{self.config.title} returned {reprlib.repr(returned)} for {_quoted(prompt)}. {error}"
                ) from None

        if (self.config.concurrency or 1) == 1:  # What the function holds, such as a database, may be for one thread.
            return enumerate(map(ask, prompts))
        return as_completed(ask, prompts, self.config.concurrency or 1)

    def _returned(self, prompt: str, question: Question) -> object:
        columns = question.prompt.text_columns
        text = dict(zip(columns, map(str.strip, prompt.split(FIELD_MARK)), strict=True)) if columns[1:] else prompt
        try:
            return self._call(text)
        except Exception as error:
            reason = f"{type(error).__name__}: {first_line(error)}"
            raise UserError(f"{self.config.title} raised {reason}, on {_quoted(prompt)}.") from error


def _imported(name: str) -> Callable[..., object]:
    if str(Path.cwd()) not in sys.path:  # The `rebe` command starts without it, unlike `python`.
        sys.path.append(str(Path.cwd()))
    try:
        found = resolve_name(name)
    except Exception as error:  # Importing runs the user's code.
        raise UserError(f"Cannot import the function {name}. {type(error).__name__}: {first_line(error)}.") from error
    if not callable(found):
        raise UserError(f"{name} is a {type(found).__name__}, and not a function.")
    return found


def _quoted(text: str) -> str:
    return f"the text {text[:SHOWN_CHARACTERS]!r}{'...' * (len(text) > SHOWN_CHARACTERS)}"


def _answer(returned: object, question: Question, reader: Reader) -> Answer:
    """Raise ValueError, with what it should have returned, unless that is a label, a number or probabilities."""
    unscored = [math.nan] * len(question.labels)
    if isinstance(returned, Mapping):
        scores = _log_probabilities(returned, question.labels)
        return Answer(unscored, question.labels[scores.index(max(scores))]) if question.generating else Answer(scores)
    if not question.generating:
        raise ValueError("It gave each label's probability for another text, and must do so for all.")
    if returned is None or isinstance(returned, str):
        return Answer(unscored, reader.gist(returned or ""))
    if question.scale and isinstance(returned, Real):
        low, high = float(question.labels[0]), float(question.labels[-1])
        if float(returned) < low or float(returned) > high:
            raise ValueError(f"That is outside task.scale, which goes from {low:g} to {high:g}.")
        return Answer(unscored, np.format_float_positional(float(returned), trim="-"))
    by_key = {key_of(label): label for label in question.labels}
    if isinstance(returned, Real | np.bool_) and key_of(str(returned)) in by_key:
        return Answer(unscored, by_key[key_of(str(returned))])
    raise ValueError(
        f"It must return one of {listing(map(repr, question.labels))}, or a dict of each one's probability. For a "
        "number, set task.scale."
    )


def _log_probabilities(returned: Mapping[object, object], labels: Sequence[str]) -> list[float]:
    given = {key_of(str(label)): value for label, value in returned.items()}
    values = [given.get(key_of(label)) for label in labels]
    shares = [float(value) for value in values if isinstance(value, Real) and float(value) >= 0]
    if len(shares) < len(labels) or abs(sum(shares) - 1) > SUM_TOLERANCE:
        raise ValueError(f"A dict must give each of {listing(map(repr, labels))} a probability, and those sum to 1.")
    return np.log(np.maximum(shares, LEAST_PROBABILITY)).tolist()
