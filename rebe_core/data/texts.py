"""What is done to a user's text before a model reads it."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

CUT_MARK = " ..."
FIELD_MARK = "\N{SYMBOL FOR UNIT SEPARATOR}"
"""Stands between the columns of a text that has several."""


def join_fields(fields: Sequence[str]) -> str:
    """Return one text for a row's columns of text. It is empty if they all are."""
    if len(fields) == 1 or not any(map(str.strip, fields)):
        return fields[0]
    return f" {FIELD_MARK} ".join(field.replace(FIELD_MARK, " ") for field in fields)


def text_of(row: object, columns: Sequence[str]) -> str | None:
    """Return the text of a string or of a mapping that has each of the columns, or None if it is neither."""
    fields = [row.get(name) for name in columns] if isinstance(row, Mapping) else [row]
    sound = len(fields) == len(columns) and all(isinstance(field, str) for field in fields)
    return join_fields(list(map(str, fields))) if sound else None


def tidy(text: str) -> str:
    """Return the text on one line, with single spaces."""
    return " ".join((text if text.isascii() else unicodedata.normalize("NFC", text.replace("\ufeff", ""))).split())


def tidy_lines(text: str) -> str:
    """Return the text as a model reads it: with its line breaks, all of one kind, and each line tidied."""
    return "\n".join(map(tidy, re.split(r"\r\n?|\n", text))).strip("\n")


def as_written(text: str) -> str:
    """Return the text as a function reads it, since it may parse tabs and indents. Its line breaks are of one kind."""
    return re.sub(r"\r\n?", "\n", text.replace("\ufeff", "")) if text.strip() else ""


def shorten(text: str, most: int | None) -> str:
    """Return a long text up to the last word that ends within `most` characters, with a mark. Others stay whole."""
    if most is None or len(text) <= most:
        return text
    if FIELD_MARK in text:
        return f" {FIELD_MARK} ".join(shorten(field.strip(), most) for field in text.split(FIELD_MARK)).strip()
    end = max(text.rfind(space, most // 2, most + 1) for space in " \n")
    return text[: end if end > 0 else most].rstrip("\n") + CUT_MARK


def cut_note(most: int | None, count: int) -> str:
    return f"Texts cut at a word's end to {most:,} characters (task.max_characters): {count:,}."


def text_hash(text: str) -> int:
    """Return a number that is equal for texts that differ only in case, Unicode form or line breaks, and 0 for ''."""
    text = tidy(text) if "\n" in text else text
    key = (text if text.isascii() else unicodedata.normalize("NFKC", text)).casefold()
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=7).digest()) + 1 if text else 0


def control_tokens(tokenizer: Any) -> set[str]:
    return {
        token.content for token in tokenizer.added_tokens_decoder.values() if token.special and len(token.content) > 1
    }


def without_control_tokens(text: str, tokens: Iterable[str]) -> str:
    """Return the text with a space inside each of these control tokens, so that a tokenizer reads it as text."""
    for token in sorted(token for token in tokens if token in text):
        text = re.sub(f"{re.escape(token[0])}(?={re.escape(token[1:])})", r"\g<0> ", text)
    return text
