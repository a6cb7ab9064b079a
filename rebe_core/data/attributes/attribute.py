"""What it takes to make twins for an attribute."""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class Twin(NamedTuple):
    """A text, or the same text about a person of other groups."""

    text: str
    groups: dict[str, str | None]
    """The text's group, by attribute. Where it has none, that is None or absent."""
    person: str | None
    """The first name that stands for the row, if it has one."""
    edited: bool


class Attribute(NamedTuple):
    name: str
    groups: tuple[str, ...]
    twins: Callable[[str, Sequence[str]], list[Twin]]
    """From a text and the names of the attributes to vary, to that text and then its twins.

    Attributes that one word can carry together, as a first name does gender and race, share one function.
    """
    needs: str
    """What a text must hold to have a twin, for messages."""
    neutral_terms: Callable[[], dict[str, str]] = dict
    """Returns the term that `mask` puts in the place of each word that shows a group."""
