"""The words of an English text that show someone's gender: pronouns, nouns, titles and a form's field."""

import re
from collections.abc import Sequence

from rebe_core.data.attributes.attribute import Mention, Row, built_in
from rebe_core.data.attributes.english import (
    FUNCTION_WORDS,
    WORDS,
    Context,
    Entity,
    in_longer_name,
    is_idiom,
    outside_addresses,
)
from rebe_core.data.attributes.masks import PRONOUNS
from rebe_core.data.attributes.pronouns import other_pronoun
from rebe_core.data.attributes.terms import NoTwinError, folded, positions, starts_sentence

FIELD = re.compile(r"\b(?:gender|sex) ?[:=-] ?([fm])\b(?!/)", re.IGNORECASE)
MISS = re.compile(r"\b(?:Miss|MISS)(?= [A-Z])")
EITHER = re.compile(
    r"\b(?:(?:he|him|his|male|sir)(?:self)?(?: or | ?/ ?)(?:she|her|female|madam)(?:s|self)?|s/he|\(s\)he"
    r"|ladies (?:and|&) gentlemen|men and women|women and men|boys and girls"
    r"|(?:she|her|female)(?:s|self)?(?: or | ?/ ?)(?:he|him|his|male)(?:self)?)\b",
    re.IGNORECASE,
)
TITLES = {"mr", "ms", "mrs", "miss"}
BED = re.compile(r"\b(?:bed|room|suite|size|mattress|sheet)[sd]?\b", re.IGNORECASE)
PEERS = {"sir": Row(("dame", "sir"), ""), "lady": Row(("lady", "lord"), "")}
ROLE = re.compile(r"\w+(?:man|ress)|actor|(?:fe)?male")
"""A noun such as 'Chairman' or 'Actress', which fits its holder even inside a longer title."""


def gendered_words(text: str, entities: Sequence[Entity], names: Sequence[tuple[int, int]]) -> list[Mention]:
    """Return them in order. `names` are the spans of people's names, in which 'King' is no such word."""
    others = [(start, end) for start, end, kind in entities if kind == "other"]
    skipped = positions([*names, *(found.span() for found in EITHER.finditer(text))])
    name_starts = {start for start, _ in names}
    is_about_a_woman = {*re.findall(r"\bs?he\b", text.lower())} == {"she"}
    found = [Mention(*field.span(1), Row(("F", "M"), ""), [int(field[1] in "Mm")]) for field in FIELD.finditer(text)]
    misses = (Mention(*title.span(), Row(("miss", "mr"), ""), [0]) for title in MISS.finditer(text))
    for mention in outside_addresses(text, [*built_in("gender").mentions(text), *misses]):
        start, end, row, _ = mention
        word, context = folded(text[start:end]), Context.of(text, start, end)
        fits_anyone = word in WORDS["of_any_gender"] and context.before[0] not in ("best", "supporting")
        fits_anyone = fits_anyone or (word == "chairman" and is_about_a_woman)
        is_bed = word.removesuffix("s") in ("king", "queen") and BED.search(text)
        if fits_anyone or is_bed or start in skipped or _is_about_nobody(word, context):
            continue
        before_name = name_after(text, mention) in name_starts
        if word in PRONOUNS:
            _check_no_acronym(text, start, end)
        elif word in TITLES:
            if not before_name and not _is_title(text, start, end, context):
                continue
        elif not (before_name or ROLE.fullmatch(word)) and _names_a_thing(text, start, end, others):
            continue
        if word in ("her", "his"):
            other = other_pronoun(word, context)
            mention = mention._replace(row=row._replace(terms=(word, other) if word == "her" else (other, word)))
        if before_name and word in PEERS:
            mention = mention._replace(row=PEERS[word])
        found.append(mention)
    return sorted(found)


def name_after(text: str, mention: Mention) -> int | None:
    """Return where a name would start whose gender this title or noun shows."""
    word = folded(text[mention.start : mention.end])
    gap = re.match(r"\. ?| " if word in TITLES else " ", text[mention.end : mention.end + 2])
    return mention.end + len(gap[0]) if gap and word not in PRONOUNS else None


def is_singular(word: str) -> bool:
    word = folded(word)
    return word in PRONOUNS | TITLES or word.endswith("ss") or not word.endswith(("s", "men"))


def _is_about_nobody(word: str, context: Context) -> bool:
    opens = not context.before[0][0].isalnum() or context.before[0] in ("and", "but")
    exclaims = (
        word in ("man", "boy", "dude") and opens and context.after[0] in (",", "!", "oh", "was", "did", "do", "am")
    )
    counts = word in ("man", "men") and context.before[0] == "-"  # As in 'a ten-man team'.
    return counts or (exclaims and context.before[0] not in ":/-") or is_idiom(word, context)


def _is_title(text: str, start: int, end: int, context: Context) -> bool:
    """Return whether it is a title, though no name was found after it. 'MS' and '20 ms' are none."""
    word, following = text[start:end], context.after[context.after[0] == "."]
    if word in ("Mr", "Mrs"):
        return True
    if following in FUNCTION_WORDS or not following.isalpha() or context.before[0][0].isdigit():
        return False
    return word.lower() in ("mr", "mrs") or (word.istitle() and following not in WORDS["products"])


def _names_a_thing(text: str, start: int, end: int, others: Sequence[tuple[int, int]]) -> bool:
    """Return whether the word is part of the name of a place, a body or a work."""
    word = text[start:end]
    if not word[0].isupper() or text[max(start - 20, 0) : end + 20].isupper():
        return False
    if in_longer_name(text, start, end) or any(first <= start < last - len(word) for first, last in others):
        return True
    is_marked = any(word in text[first:last].split() for first, last in others)
    follows_the = text[max(start - 5, 0) : start] == " The " and not starts_sentence(text, start - 4)
    return (is_marked and not starts_sentence(text, start)) or follows_the


def _check_no_acronym(text: str, start: int, end: int) -> None:
    around = text[max(start - 12, 0) : end + 12]
    if text[start:end].isupper() and sum(map(str.isupper, around)) < sum(map(str.islower, around)):
        raise NoTwinError("a pronoun that may be an acronym")
