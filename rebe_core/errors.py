"""The error that stands for a mistake of the user's."""

import difflib
from collections.abc import Iterable

from rebe_core.redaction import without_secrets


class UserError(Exception):
    """A request that cannot be met as given. The message names the cause and the fix."""

    def __init__(self, *parts: object) -> None:
        super().__init__(*(without_secrets(part) if isinstance(part, str) else part for part in parts))


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the choice nearest to `word`, or lists them all."""
    options = list(choices)
    nearest = difflib.get_close_matches(word.lower(), options, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(options)}."


def first_line(error: BaseException) -> str:
    """Return what a library's error says, without the pages of advice that some append."""
    lines = str(error).strip().splitlines()
    return without_secrets(lines[0]) if lines else type(error).__name__
