"""Finding whole terms in a text of any language, and putting others in their place."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import regex

from rebe_core.wording import capital

T = TypeVar("T")
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
TOKEN = regex.compile(rf"[^\W{UNSPACED}]+|\S")
"""A word, or one other character. In a script without spaces, a term may start at any character."""
MAX_TERM_TOKENS = 12
SENTENCE_START = regex.compile(r"(?r)(?:\A|\n|[.!?]\W*\s)[^\w\n]*\Z")


class NoTwinError(Exception):
    """A text gets no twin. The message is the reason, as a phrase for a list of counts."""


class Edit(NamedTuple):
    start: int
    end: int
    new: str


def folded(term: str) -> str:
    """Return a term without what is ignored in finding it: letter case, and the kind of apostrophe."""
    return term.casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")


def find_terms(
    text: str, look_up: Callable[[str], T | None], most_tokens: int = MAX_TERM_TOKENS
) -> Iterator[tuple[int, int, T]]:
    """Yield the start and end of each term that `look_up` knows, and its answer. The longest term wins."""
    spans, done = [token.span() for token in TOKEN.finditer(text)], 0
    for number, (start, _) in enumerate(spans):
        for _, end in reversed(spans[number : number + most_tokens]) if start >= done else ():
            found = look_up(text[start:end])
            if found:
                yield start, end, found
                done = end
                break


def positions(spans: Iterable[tuple[int, int]]) -> set[int]:
    return {at for start, end in spans for at in range(start, end)}


def starts_sentence(text: str, at: int) -> bool:
    return bool(SENTENCE_START.search(text[max(at - 12, 0) : at]))


def with_case(new: str, old: str, listed: str, *, first_word: bool = False) -> str:
    """Return `new` in the letter case of `old`, which is how a text spells the table's term `listed`."""
    if old != listed and old.islower():
        return new.lower()
    if old != listed and old.isupper():
        return new.upper()
    if old != listed and old.istitle() and not old.isalpha():
        return new.title()
    needs_capital = old[0].isupper() and (first_word or not listed[0].isupper())
    return capital(new) if needs_capital else new


def edited(text: str, edits: Iterable[Edit]) -> str:
    """Return the text after the edits. Raise NoTwinError if two of them overlap."""
    parts, done = [], 0
    for start, end, new in sorted(set(edits)):
        if start < done:
            raise NoTwinError("a word that shows two attributes")
        parts += [text[done:start], new]
        done = end
    return "".join([*parts, text[done:]])
