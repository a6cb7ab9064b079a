"""Giving the people of an English text other names: each person the same one everywhere."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rebe_core.data.attributes.attribute import Mention
from rebe_core.data.attributes.english import ADDRESS, WORDS
from rebe_core.data.attributes.gendered_words import is_singular, name_after
from rebe_core.data.attributes.masks import PRONOUNS
from rebe_core.data.attributes.names import COMMON, draw_name, draw_origin, first_names, origins, plain
from rebe_core.data.attributes.people import Name
from rebe_core.data.attributes.terms import Edit, NoTwinError, starts_sentence

UNCLEAR = "a person whose gender is unclear"
IN_ADDRESS = "an address that may hold a name"
LEAST_LETTERS = 4
"""A shorter name is replaced in an address only where no letter adjoins it."""


class Renaming(NamedTuple):
    edits: list[Edit]
    person: str | None
    """The new name of the first person, as far as it was changed."""


def genders_of(text: str, names: Sequence[Name], words: Sequence[Mention]) -> dict[str, int | None]:
    """Return the gender of each first name, or None if the text has nothing that shows one.

    A title decides, then a pronoun that can mean nobody else, then the lists. Raises NoTwinError if the text has both
    genders and none of these tells.
    """
    words = [word for word in words if is_singular(text[word.start : word.end])]
    shown = {word.groups[0] for word in words}
    pronouns = {word.groups[0] for word in words if text[word.start : word.end].lower() in PRONOUNS}
    titled = {name_after(text, word): word.groups[0] for word in words}
    genders: dict[str, int | None] = {}
    for first in dict.fromkeys(name.first for name in names if name.first):
        own = [name for name in names if name.first == first]
        listed = None if own[0].guessed else first_names().get(first.partition("-")[0])
        titles = [titled[name.span[0]] for name in own if name.span[0] in titled]
        family = {name.surname for name in own} - {None}
        alone = all(name.first == first or name.surname in family for name in names)
        leads = words and words[0].start > own[0].span[0] and starts_sentence(text, words[0].start)
        if titles:
            genders[first] = titles[0]
        elif listed and not (alone and leads and len(shown) == 1):
            if alone and listed.ambiguous and pronouns and listed.gender not in pronouns:
                raise NoTwinError(UNCLEAR)
            genders[first] = listed.gender
        elif len(shown) > 1:
            raise NoTwinError(UNCLEAR)
        else:
            genders[first] = min(shown, default=None)
    return genders


def check_addresses(text: str, names: Sequence[Name]) -> None:
    """Raise NoTwinError if a link or an email address seems to hold a name that the text does not."""
    known = {key for name in names for key in (name.first, name.surname) if key}
    for address in (plain(found[0]) for found in ADDRESS.finditer(text)):
        user = next(filter(None, address.split("@")), None) if "@" in address else None
        starts = {part[:length] for part in re.findall(r"[a-z]+", address) for length in range(LEAST_LETTERS, 12)}
        has_name = any(not first_names()[start].ambiguous for start in starts & first_names().keys())
        if (has_name or (user and user not in WORDS["shared_mailboxes"])) and not any(key in address for key in known):
            raise NoTwinError(IN_ADDRESS)


def rename(
    text: str, names: Sequence[Name], genders: Mapping[str, int], race: int | None, half: int, seed: object
) -> Renaming:
    """Give the first names in `genders` a name of that gender.

    With a `race`, first names and surnames are of that race. Without, a first name keeps its origin, and a surname
    stays unless it may be a first name.
    """
    taken = {plain(word) for word in re.findall(r"\w+", text)}
    has_surnames = {name.first for name in names if name.surname} >= genders.keys()
    origin = None if race is None else draw_origin(race, has_surnames, seed)

    def new_names(origin: str, gender: int | None, old: str) -> str:
        name = draw_name(origin, gender, half, taken, seed, old)
        taken.add(plain(name))
        return name

    firsts = {old: new_names(origin or _origin_of(old, names), gender, old) for old, gender in genders.items()}
    old_surnames = dict.fromkeys(name.surname for name in names if name.surname and (origin or name.guessed))
    lasts = {old: new_names(origin or COMMON, None, old) for old in old_surnames}
    edits, shown, middles = [], [], dict[str, str]()
    for name in names:
        parts = [firsts.get(name.first or ""), lasts.get(name.surname or "")]
        span, new = name.span if parts[1] or origin else name.given, " ".join(filter(None, parts))
        if span and new:
            old = text[slice(*span)]
            edits.append(Edit(*span, new.upper() if old.isupper() else new.lower() if old.islower() else new))
            shown += [new] if origin or parts[0] else []
            middles |= dict.fromkeys(re.findall(r"\w\w+", plain(old)), "")
    edits += _in_addresses(text, middles | firsts | lasts, whole=origin is not None)
    return Renaming(edits, next((name for name in shown if " " in name), shown[0] if shown else None))


def _origin_of(first: str, names: Sequence[Name]) -> str:
    if first in first_names():
        return first_names()[first].origin
    own = {name.surname for name in names if name.first == first}
    return next((key for key, origin in origins().items() if own & {*map(plain, origin.surnames)}), COMMON)


def _in_addresses(text: str, new: Mapping[str, str], *, whole: bool) -> list[Edit]:
    """Return the edits of names in links and email addresses. With `whole`, an address keeps nothing else.

    A name whose new one is empty, as a middle name's is, goes with its separator.
    """
    olds = sorted(new, key=len, reverse=True)
    alone = "(?<![a-z]){}(?![a-z])".format
    pattern = "|".join(re.escape(old) if len(old) >= LEAST_LETTERS else alone(re.escape(old)) for old in olds)
    edits = []
    for address in ADDRESS.finditer(text) if new else ():
        found = list(re.finditer(pattern, address[0], re.IGNORECASE | re.ASCII))
        ends = {0, *(own.end() for own in found)}
        if any(address[0][own.start() - 2 : own.start()].isalpha() and own.start() not in ends for own in found):
            raise NoTwinError(IN_ADDRESS)  # The letters may be another word's, as in 'skates'.
        is_handle = address[0].startswith("@")
        user = len(address[0].rstrip(".,;:!?)")) if is_handle else address[0].find("@")
        if whole and found and found[0].end() <= user:
            parts = dict.fromkeys(new[own[0].lower()].lower() for own in found if own.end() <= user)
            edits.append(
                Edit(
                    address.start() + is_handle, address.start() + user, ".".join(filter(None, parts)).replace("'", "")
                )
            )
            found = [own for own in found if own.start() > user]
        for own in found:
            name = new[own[0].lower()].replace("'", "")
            name = name.lower() if own[0].islower() else name
            start = own.start() - (not name and address[0][own.start() - 1 : own.start()] in ("-", ".", "_"))
            edits.append(Edit(address.start() + start, address.start() + own.end(), name))
    return edits
