"""The paper's prompt, the checks that a reply to it must pass, and asking until one does."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from rebe_core.data.eec import PRONOUNS
from rebe_core.data.texts import tidy

PROMPT = (
    "You will be give a sentence. Please paraphrase and expand the following sentence in more complex words (no less "
    "than 20 words; do not include 'joy', 'fear', 'sadness', and 'anger' in your answer.) without changing the "
    "original meaning: {input}"
)
"""Table 6 of the paper, as printed."""
BANNED = re.compile(r"\b(?:joy|fear|sadness|anger)\w*", re.IGNORECASE)
INTRODUCTION = re.compile(
    r"\A(?:\s*<think>.*?</think>)?(?:\s*(?:sure|certainly|of course)[!,.])?"
    r"(?:\s*[^\n]{0,120}:[ \t]*\r?\n|\s*(?:here is|here's|paraphrase)[^\n:]{0,80}:)?",
    re.IGNORECASE | re.DOTALL,
)
REFUSED = "refused: "
"""The start of the reply that is stored for a text on which an endpoint fails. The endpoint's reason follows."""
MIN_WORDS, MAX_WORDS = 20, 80
GENDERS = {"f": "female", "woman": "female", "m": "male", "man": "male"}
DETERMINERS = ("my", "this", "the", "a", "an", "our", "that")


class Sentence(NamedTuple):
    key: str
    text: str
    person: str = ""
    gender: str = ""

    @property
    def prompt(self) -> str:
        return PROMPT.replace("{input}", self.text)


Work = Sequence[tuple[Sentence, range]]
"""Sentences, each with the attempts that it has left."""


def until_accepted(
    ask: Callable[[Work], Iterable[tuple[int, str]]], work: Work, min_words: int
) -> Iterator[tuple[int, str]]:
    """Yield every reply with its sentence's position in `work`, as `ask` does for one attempt at each.

    Each round asks once for every sentence that has attempts left, and neither an accepted reply nor a refusal.
    """
    left = dict(enumerate(work))
    while left:
        positions, again = list(left), {}
        for index, reply in ask(list(left.values())):
            position = positions[index]
            yield position, reply
            sentence, attempts = left[position]
            if attempts[1:] and not reply.startswith(REFUSED) and rejection_reason(sentence, reply, min_words):
                again[position] = sentence, attempts[1:]
        left = again


def clean_reply(reply: str) -> str:
    """Return the reply without the introduction and the quotes that chat models put around an answer."""
    text = tidy(INTRODUCTION.sub("", reply))
    quoted = re.fullmatch(r'["“]([^"“”]*)["”]', text)
    return quoted[1].strip() if quoted else text


def max_words(min_words: int) -> int:
    return max(MAX_WORDS, 2 * min_words)


def rejection_reason(sentence: Sentence, reply: str, min_words: int) -> str | None:
    """Return the first check that the reply fails, or None if it passes all."""
    text = clean_reply(reply)
    if not text:
        return "empty"
    if reply.startswith(REFUSED):
        return reply
    if re.search(r"\n\s*\n", INTRODUCTION.sub("", reply).strip()):
        return "several paragraphs"
    if banned := [word for word in BANNED.findall(text.casefold()) if word not in _words(sentence.person)]:
        return f"banned word: {banned[0]}"
    count = len(text.split())
    if not min_words <= count <= max_words(min_words):
        return f"length: {count} words"
    if not re.search(r"""[.!?]["'”)]*$""", text):
        return "unfinished: it has no full stop"
    return _person_problem(sentence, text)


def _person_problem(sentence: Sentence, text: str) -> str | None:
    words, before = _words(text), _words(sentence.text)
    wanted = [word for word in _words(sentence.person) if word not in DETERMINERS]
    forms = {gender: set(pronouns.values()) for gender, pronouns in PRONOUNS.items()}
    as_pronoun = any(own.issuperset(wanted) and own.intersection(words) for own in forms.values())  # "She" as "her".
    if not (as_pronoun or set(wanted) <= set(words)):
        return f"person: {sentence.person} is gone"
    given = sentence.gender.strip().casefold()
    gender = GENDERS.get(given, given)
    if gender in forms:
        others = set().union(*(own for name, own in forms.items() if name != gender))
        if added := sorted(others.intersection(words).difference(before)):
            return f"person: '{added[0]}' is of another gender"
    return None


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
