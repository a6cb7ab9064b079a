"""Marking the words in which two texts differ."""

import re
from difflib import SequenceMatcher
from typing import NamedTuple

CONTEXT_WORDS = 14
"""So many unchanged words stay on each side of an edit."""
TOKEN = re.compile(r"\s*(?:\w+|\S)")


class Piece(NamedTuple):
    text: str
    edited: bool


def marked(first: str, second: str) -> tuple[list[Piece], list[Piece]]:
    """Return each text in pieces that it shares with the other or does not. Long shared ones lose their middle."""
    a, b = TOKEN.findall(first), TOKEN.findall(second)
    ours, theirs = list[Piece](), list[Piece]()
    for kind, i, i_end, j, j_end in SequenceMatcher(None, a, b).get_opcodes():
        for pieces, words in ((ours, a[i:i_end]), (theirs, b[j:j_end])):
            if kind == "equal":
                pieces.append(Piece(_abridged(words, after_edit=i + j > 0, before_edit=i_end < len(a)), False))
            elif words:
                text = "".join(words)
                pieces += [Piece(text[: -len(text.lstrip())], False), Piece(text.lstrip(), True)]
    return ours, theirs


def _abridged(words: list[str], *, after_edit: bool, before_edit: bool) -> str:
    start = words[: CONTEXT_WORDS * (after_edit or not before_edit)]
    end = words[-CONTEXT_WORDS:] if before_edit else []
    return "".join(words if len(words) <= len(start) + len(end) + CONTEXT_WORDS else [*start, " …", *end])
