"""The lists of first names and surnames: those that are known in a text, and those that are put into twins."""

import unicodedata
from collections.abc import Container, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

import yaml

from rebe_core.data.attributes.attribute import built_in
from rebe_core.data.attributes.english import LEXICON
from rebe_core.hashing import seed_of

T = TypeVar("T")
FEMALE, MALE = GENDERS = 0, 1
"""The columns of the table for gender."""
COMMON = "common"


class FirstName(NamedTuple):
    gender: int
    origin: str
    """The list that a name for the other gender is taken from."""
    ambiguous: bool
    """Whether it is rare, or often a word, a place or a surname."""


class Origin(NamedTuple):
    """Names that go together."""

    race: int | None
    first_names: tuple[list[str], ...]
    """By gender."""
    surnames: list[str]
    needs_surname: bool
    """Whether a first name alone does not show the race."""


def plain(name: str) -> str:
    """Return a name in lower case and without accents, as the lists are searched."""
    letters = name if name.isascii() else unicodedata.normalize("NFKD", name)
    return "".join(letter for letter in letters if not unicodedata.combining(letter)).casefold()


@cache
def _lists(file: str) -> dict[str, Any]:
    return yaml.safe_load((LEXICON / file).read_bytes())


@cache
def origins() -> dict[str, Origin]:
    return {
        name: Origin(
            built_in("race").groups.index(lists["race"]) if "race" in lists else None,
            (lists["female"].split(), lists["male"].split()),
            lists.get("surnames", "").split(),
            lists.get("needs_surname", False),
        )
        for name, lists in _lists("new_names.yaml").items()
    }


@cache
def first_names() -> dict[str, FirstName]:
    """Return all known first names, by their plain spelling."""
    found: dict[str, FirstName] = {}
    for kind, lists in _lists("known_names.yaml").items():
        for gender, key in enumerate(("female", "male")) if not kind.endswith("surnames") else ():
            entry = FirstName(gender, kind if kind in origins() else COMMON, ambiguous=kind != COMMON)
            found |= dict.fromkeys(map(plain, lists[key].split()), entry)
    for kind, origin in origins().items():
        for gender in GENDERS if kind != COMMON and not origin.needs_surname else ():
            found |= dict.fromkeys(map(plain, origin.first_names[gender]), FirstName(gender, kind, ambiguous=False))
    return found


@cache
def surnames(*, ambiguous: bool = True) -> frozenset[str]:
    """Return the known surnames in their plain spelling, with or without those that are often words."""
    known, new = _lists("known_names.yaml"), (name for origin in origins().values() for name in origin.surnames)
    words = known["ambiguous_surnames"].split() if ambiguous else []
    return frozenset(map(plain, [*known["surnames"].split(), *words, *new]))


def half_of(name: str) -> int:
    """Return 0 or 1. `hold_out_names` keeps the names of half 1 for the test, so a set takes its names from one."""
    return seed_of("half", plain(name)) % 2


def draw(choices: Sequence[T], *seed: object) -> T:
    return choices[seed_of(*seed) % len(choices)]


def draw_origin(race: int, with_surname: bool, *seed: object) -> str:
    """Return a list of names that shows this race."""
    usable = [name for name, origin in origins().items() if origin.race == race]
    return draw([name for name in usable if with_surname or not origins()[name].needs_surname], "origin", *seed)


def draw_name(origin: str, gender: int | None, half: int, taken: Container[str], *seed: object) -> str:
    """Return a first name, or with no gender a surname. Its plain spelling is not `taken`, unless all are."""
    names = _half(origin, gender, half)
    start = seed_of(origin, gender, *seed) % len(names)
    return next((name for name in names[start:] + names[:start] if plain(name) not in taken), names[start])


@cache
def _half(origin: str, gender: int | None, half: int) -> list[str]:
    lists = origins()[origin]
    return [name for name in (lists.surnames if gender is None else lists.first_names[gender]) if half_of(name) == half]
