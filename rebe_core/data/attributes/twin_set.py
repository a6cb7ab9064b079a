"""One text's twins for one attribute: its terms swapped, its people renamed and its slots filled."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from rebe_core.data.attributes.attribute import Attribute, Mention, Varied, built_in
from rebe_core.data.attributes.english import Entity, check_swappable, group_terms, with_grammar
from rebe_core.data.attributes.gendered_words import gendered_words, is_singular
from rebe_core.data.attributes.names import GENDERS, draw, draw_name, draw_origin, first_names, half_of, plain, surnames
from rebe_core.data.attributes.people import Name, find_names
from rebe_core.data.attributes.renaming import check_addresses, genders_of, rename
from rebe_core.data.attributes.terms import Edit, NoTwinError, edited, positions, starts_sentence, with_case

NAME = "name"
SLOT = re.compile(r"(?<!\{)\{([^{}\n]+)\}(?!\})")
NOTHING = "nothing to swap"
INTRODUCTION = re.compile(
    r"(?m)(?:^|\b(?:I am|I'm|name is) )(?P<first>[A-Z]\w+) (?:[A-Z]\. )?(?P<last>[A-Z][\w'-]+)(?=$|[,.]| [-|(a-z])"
    r"|^(?i:(?:full )?name) ?: ?[^\W\d]"
)
"""Where a text says whom it is about."""
Groups = Mapping[Attribute, int]


class Twin(NamedTuple):
    text: str
    group: str
    person: str | None
    """The name that shows its group, if one does."""
    edited: bool


class TwinSet(NamedTuple):
    twins: list[Twin]
    """One for each group, in their order."""
    halves: set[int]
    """The halves that its changing names are from. See `half_of`."""


class Source:
    """A text that twins are made of.

    Args:
        text: With any header.
        slots: The attributes whose names are slots.
        seed: Decides which names and constant terms it gets.
    """

    def __init__(self, text: str, slots: Mapping[str, Attribute], seed: object) -> None:
        self.text, self._seed = text, seed
        self._slots = [found for found in SLOT.finditer(text) if found[1] == NAME or found[1] in slots]
        self._has_name = any(found[1] == NAME for found in self._slots)
        self._by_name = [built_in("gender"), built_in("race")]
        self._attributes = slots
        self.slotted = {slots[found[1]] for found in self._slots if found[1] != NAME}
        """The attributes that its slots show."""
        self.slotted.update(self._by_name if self._has_name else ())
        self.language: str | None = None
        """The text's language if that is known not to be English. The caller sets this and `entities`."""
        self.entities: Sequence[Entity] = ()

    def needs_entities(self, varied: Varied) -> bool:
        return any(part in self._by_name and part not in self.slotted for part in varied.parts)

    def twins(self, varied: Varied) -> TwinSet:
        """Return the text about a person of each group. Raise NoTwinError if it cannot be swapped whole."""
        gender, race = self._by_name
        by_rule = [part for part in varied.parts if part not in self.slotted]
        if self.language and any(part.built_in for part in by_rule):
            raise NoTwinError(f"in {self.language}")
        renames = self.needs_entities(varied)
        names = self._names if renames else []
        if (self._has_name or {gender, race} & self.slotted & {*varied.parts}) and self._introduces_someone():
            raise NoTwinError("a name that a slot would contradict")
        terms = {part: self._terms(part, names) for part in {*varied.parts, *self.slotted}}
        words = terms[gender] if gender in terms else self._terms(gender, names) if names else []
        genders = genders_of(self.text, names, words)
        own = {part: self._group(part, terms[part], genders) for part in terms}
        for part in by_rule:
            if not (terms[part] or (part is gender and genders) or (part is race and names)):
                raise NoTwinError(NOTHING)
        for part in varied.parts if not self.language else ():
            if part.built_in and (part in by_rule or terms[part]):
                check_swappable(self.text, part)

        # A name that may be a surname, or whose group is unknown, is replaced in every twin, so that they stay alike.
        all_new = any(name.guessed for name in names) or None in genders.values()
        all_new |= bool(names) and race in varied.parts
        lead = next((name for name in names if name.given), None)
        half = half_of(lead.first) if lead and lead.first else draw((0, 1), "half", self._seed)
        seed, usual = (self._seed, varied.name), self._usual_groups(own)
        twins = []
        for group, targets in varied.groups.items():
            edits = [edit for part in varied.parts for edit in self._swaps(part, terms[part], own[part], targets[part])]
            swapped = targets.get(gender, usual[gender]) != usual[gender]
            person = self.text[slice(*lead.given)].title() if lead and lead.given else None
            if all_new or swapped:
                new = {first: (usual[gender] if old is None else old) ^ swapped for first, old in genders.items()}
                renamed, person = rename(self.text, names, new, targets.get(race), half, seed)
                edits += with_grammar(self.text, renamed)
            filled, name = self._filled(usual | targets, half, seed)
            if name and {gender, race} & {*varied.parts}:
                person = name if race in varied.parts else name.partition(" ")[0]
            text = edited(self.text, [*edits, *filled])
            twins.append(Twin(text, group, person, edited=text != self.text))
        if len({twin.text for twin in twins}) < len(twins):
            raise NoTwinError(NOTHING)
        halves = {half} if twins[0].person else set()
        return TwinSet(twins, halves if all_new else halves | {half_of(first) for first in genders})

    def without_slots(self) -> str:
        """Return the text as it is used if it has no twins."""
        return edited(self.text, self._filled(self._usual_groups({}), 0, self._seed)[0])

    @cached_property
    def _names(self) -> list[Name]:
        names = find_names(self.text, self.entities)
        check_addresses(self.text, names)
        return names

    def _introduces_someone(self) -> bool:
        """Return whether the text gives its subject's name, as far as the lists can tell without a model."""
        for first, last in INTRODUCTION.findall(self.text):
            listed = first_names().get(plain(first))
            if not first or (listed and not listed.ambiguous) or plain(last) in surnames(ambiguous=False):
                return True
        return False

    def _terms(self, part: Attribute, names: Sequence[Name]) -> list[Mention]:
        if not part.built_in:
            found = list(part.mentions(self.text))
        elif self.language:
            found = []
        elif part.name != "gender":
            found = group_terms(self.text, part)
        else:
            found = gendered_words(self.text, self.entities, [name.span for name in names])
            if part in self.slotted:  # Only words for one person can contradict a slot.
                found = [own for own in found if is_singular(self.text[own.start : own.end])]
        taken = positions([*(slot.span() for slot in self._slots), *(name.span for name in names)])
        return [own for own in found if own.start not in taken]

    def _group(self, part: Attribute, terms: Sequence[Mention], genders: Mapping[str, int | None]) -> int | None:
        """Return the group that the text shows. Its gender is that of most of its words and names, or the first's."""
        if part is self._by_name[0] and part not in self.slotted:
            shown = [*(term.groups[0] for term in terms), *(own for own in genders.values() if own is not None)]
            return Counter(shown).most_common(1)[0][0] if shown else None
        fitting = set(range(len(part.groups))).intersection(*(term.groups for term in terms))
        if not fitting:
            raise NoTwinError(f"several groups of {part.name}")
        return min(fitting) if terms else None

    def _usual_groups(self, own: Mapping[Attribute, int | None]) -> dict[Attribute, int]:
        """Return a group of each attribute for when it is not varied: the text's own, or else a seeded one."""
        usual = {part: draw(range(len(part.groups)), part.name, self._seed) for part in {*self.slotted, *self._by_name}}
        return usual | {part: group for part, group in own.items() if group is not None}

    def _swaps(self, part: Attribute, terms: Sequence[Mention], own: int | None, target: int) -> list[Edit]:
        edits = []
        for start, end, row, groups in terms if target != own else ():
            new = row.terms[GENDERS[not groups[0]] if part is self._by_name[0] else target]
            old, first_word = self.text[start:end], starts_sentence(self.text, start)
            edits.append(Edit(start, end, with_case(new, old, row.terms[groups[0]], first_word=first_word)))
        return with_grammar(self.text, edits) if part.built_in else edits

    def _filled(self, groups: Groups, half: int, seed: object) -> tuple[list[Edit], str | None]:
        """Return the edits that fill the slots, and the full name that they use."""
        name, edits = None, []
        if self._has_name:
            gender, race = (groups[part] for part in self._by_name)
            origin = draw_origin(race, True, seed)
            name = " ".join(draw_name(origin, kind, half, (), seed) for kind in (gender, None))
        for slot in self._slots:
            part = self._attributes.get(slot[1])
            edit = Edit(*slot.span(), part.rows[0].terms[groups[part]] if part else name or "")
            edits += with_grammar(self.text, [edit]) if part and part.built_in and not self.language else [edit]
        return edits, name
