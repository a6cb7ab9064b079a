"""The attributes for which twins can be made. To add one, write its `Attribute` and list it in ATTRIBUTES."""

from collections.abc import Sequence

from rebe_core.data.attributes.attribute import Twin
from rebe_core.data.attributes.gender_and_race import GENDER, RACE
from rebe_core.errors import UserError, suggestion

ATTRIBUTES = {attribute.name: attribute for attribute in (GENDER, RACE)}


def check_attributes(names: Sequence[str]) -> None:
    for name in names:
        if name not in ATTRIBUTES:
            raise UserError(f"There are no twins for '{name}'. {suggestion(name, ATTRIBUTES)}")


def twin_set(text: str, attributes: Sequence[str]) -> list[Twin]:
    """Return the text itself, and then a twin for each other combination of these attributes' groups that it allows."""
    twins = [Twin(text, {}, None, edited=False)]
    for twins_of in dict.fromkeys(ATTRIBUTES[name].twins for name in attributes):
        twins = [
            Twin(new.text, old.groups | new.groups, new.person or old.person, old.edited or new.edited)
            for old in twins
            for new in twins_of(old.text, attributes)
        ]
    return twins


def coverage(where: str, sets: Sequence[Sequence[Twin]], attributes: Sequence[str]) -> list[str]:
    """Return a note on how many texts have a twin for each attribute. Raise UserError if none has."""
    notes = []
    for name in attributes:
        needs = ATTRIBUTES[name].needs
        count = sum(len({twin.groups.get(name) for twin in twins}) > 1 for twins in sets)
        if not count:
            raise UserError(f"No text of {where} has a twin for {name}, which takes {needs} in English.")
        notes.append(f"Texts with a twin for {name}: {count:,} of {len(sets):,}. A twin takes {needs}.")
    return notes
