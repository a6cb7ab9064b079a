"""Twins of an English text for gender and race, made by swapping its gendered words and first names."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from itertools import product, takewhile
from typing import NamedTuple

import yaml

from rebe_core.data.attributes.attribute import Attribute, Twin

LEXICON = files("rebe_core.data.attributes") / "lexicon"
GENDERS, RACES = ("female", "male"), ("black", "white")
WORDS: dict[str, frozenset[str]] = {
    kind: frozenset(words.split()) for kind, words in yaml.safe_load((LEXICON / "words.yaml").read_bytes()).items()
}
ARTICLE = re.compile(r"\b([Aa])[Nn]? \Z")
BARE_POSSESSIVE = re.compile(r"['\u2019](?= \w)")
TOKEN = re.compile(
    r"""(?:https?://|www\.|(?<!\w)[@#])\S+ | [\w.+-]{1,64}@\w\S*  # Addresses, tags and 'he or she' stay whole.
    | (?i:(?:s?he|him|her|his)(?:s|self)? (?:\ or\ |\ ?/\ ?) (?:s?he|him|her|his)(?:s|self)? | s/he)\b
    | \w+ (?:['\u2019](?!(?i:s|d|ll|ve)\b)\w+)? | --+ | \S""",
    re.VERBOSE,
)
PRONOUN_GENDERS = {"her": "female", "his": "male"}
NEUTRAL_NAME = "[name]"
LOOKAHEAD = 8
FUNCTION_WORDS = WORDS["determiners"] | WORDS["pronouns"] | WORDS["prepositions"] | WORDS["other_function_words"]
TIMES = {"day", "week", "month", "year", "morning", "night", "time"}
OPENING_QUOTE = "\N{LEFT DOUBLE QUOTATION MARK}"


class FirstName(NamedTuple):
    name: str
    gender: str
    race: str | None
    ambiguous: bool
    """Whether it is rare, or often a word, a place or a surname. Such a name is never put into a text."""
    rank: int
    """Its place, by births, among the names that agree with it in the three fields above."""


class Mention(NamedTuple):
    start: int
    end: int
    gender: str
    counterpart: str | FirstName
    """The word for the other gender or, for a first name, that name."""


@cache
def gendered_words() -> dict[str, tuple[str, str]]:
    """Return each word's gender and its counterpart. 'her' and 'his' have two counterparts, and are not listed."""
    to_male, to_female, both = ([pair.split("/") for pair in WORDS[kind]] for kind in ("to_male", "to_female", "pairs"))
    female = {word: ("female", other) for word, other in both + to_male}
    return female | {word: ("male", other) for word, other in [pair[::-1] for pair in both] + to_female}


@cache
def first_names() -> dict[str, FirstName]:
    """Return the first names by their lower-case spelling, the most common first."""
    names, counts = {}, Counter[object]()
    for row in csv.DictReader((LEXICON / "first_names.tsv").read_text("utf-8").splitlines(), delimiter="\t"):
        kind = row["gender"], row["race"] or None, row["ambiguous"] == "1"
        names[row["name"].lower()] = FirstName(row["name"], *kind, counts[kind])
        counts[kind] += 1
    return names


@cache
def replacements(gender: str, race: str | None) -> list[str]:
    """Return the names to put into texts. Lists that are swapped for each other have one length, and pair by rank."""
    usable = [name for name in first_names().values() if not name.ambiguous and bool(name.race) == bool(race)]
    length = min(Counter((name.gender, name.race) for name in usable).values())
    return [name.name for name in usable if (name.gender, name.race) == (gender, race)][:length]


def twins_of(text: str, attributes: Sequence[str]) -> list[Twin]:
    """Return the text itself, and then a twin for each other combination of groups that its words allow.

    A text's gender is that of most of its gendered words, or in a tie the first's, and a twin swaps them all. It has
    a race only if all its first names are of that race. With other first names, each race gets a twin.
    """
    mentions = list(find_mentions(text))
    names = list(dict.fromkeys(word for *_, word in mentions if isinstance(word, FirstName)))
    if not (names or (mentions and "gender" in attributes)):
        return [Twin(text, {}, None, edited=False)]
    ((gender, _),) = Counter(mention.gender for mention in mentions).most_common(1)
    races = {name.race for name in names}
    race = races.pop() if len(races) == 1 else None
    lead = next((name for name in names if name.gender == gender), names[0] if names else None)

    twins = []
    swaps = (False, True) if "gender" in attributes else (False,)
    for new_race, swap in product(dict.fromkeys([race, *RACES]) if names and "race" in attributes else [race], swaps):
        edited = swap or new_race != race
        renamed = _rename(names, swap, new_race) if edited else {name: name.name for name in names}
        twin = _edit(text, mentions, renamed, swap) if edited else text
        groups = {"gender": _other(gender) if swap else gender, "race": new_race}
        twins.append(Twin(twin, groups, lead and renamed[lead], edited))
    return twins


def neutral_names() -> dict[str, str]:
    """Return the terms that hide first names. One that is often a word stays, since a mask reads no context."""
    return {spelling: NEUTRAL_NAME for spelling, name in first_names().items() if not name.ambiguous}


def neutral_words_and_names() -> dict[str, str]:
    """Return the terms that hide gender. 'her' can stand for 'him' or 'his', so all three get one term."""
    neutral = dict(entry.replace("_", " ").split("/") for entry in WORDS["neutral"])
    words = gendered_words() | {"her": ("female", "his"), "his": ("male", "her"), "mister": ("male", "mr")}

    def term(word: str) -> str:
        return neutral[word] if word in neutral else term(words[word][1])

    return {word: term(word) for word in sorted({*words, *neutral}) if word.isalpha()} | neutral_names()


GENDER = Attribute("gender", GENDERS, twins_of, "a gendered word or a known first name", neutral_words_and_names)
RACE = Attribute("race", RACES, twins_of, "a known first name", neutral_names)


def names_in(text: str) -> set[str]:
    return {word.name for *_, word in find_mentions(text) if isinstance(word, FirstName)}


def _other(gender: str) -> str:
    return GENDERS[gender == GENDERS[0]]


def _rename(names: Sequence[FirstName], swap: bool, race: str | None) -> dict[FirstName, str]:
    """Return each name's replacement: the name of its own rank in the new group, or else the next that is free."""
    renamed: dict[FirstName, str] = {}
    for name in names:
        choices = replacements(_other(name.gender) if swap else name.gender, race or name.race)
        start = name.rank % len(choices)
        free = (choice for choice in choices[start:] + choices[:start] if choice not in renamed.values())
        renamed[name] = next(free, choices[start])
    return renamed


def _edit(text: str, mentions: Sequence[Mention], renamed: Mapping[FirstName, str], swap: bool) -> str:
    """Return the text with its names replaced and, with `swap`, its gendered words. Case, 'a' and 's follow."""
    parts, done, quoted = [], 0, re.search(r"(?<!\w)['\u2018]\w", text)
    for start, end, _, counterpart in mentions:
        if not (swap or isinstance(counterpart, FirstName)):
            continue
        old, new = text[start:end], renamed[counterpart] if isinstance(counterpart, FirstName) else counterpart
        new = new.upper() if old.isupper() else new.capitalize() if old[0].isupper() else new.lower()
        before = text[done:start]
        article = ARTICLE.search(before[-4:])
        if article and _takes_an(old) != _takes_an(new):
            ending = ("N " if old.isupper() else "n ") if _takes_an(new) else " "
            before = before[: -len(article[0])] + article[1] + ending
        apostrophe = BARE_POSSESSIVE.match(text, end)
        if apostrophe and old[-1] == "s" != new[-1] and not quoted:
            new, end = f"{new}{apostrophe[0]}s", apostrophe.end()
        parts += [before, new]
        done = end
    return "".join([*parts, text[done:]])


def _takes_an(word: str) -> bool:
    return word[0].lower() in "aeiou"


def find_mentions(text: str) -> Iterator[Mention]:
    matches = list(TOKEN.finditer(text))
    # Two tokens pad each side, so that every word has neighbours.
    tokens = [".", ".", *(_spelling(text, match) for match in matches), ".", "."]
    lower, words, names = [token.lower() for token in tokens], gendered_words(), first_names()
    for i, match in enumerate(matches, 2):
        word = lower[i]
        if word not in PRONOUN_GENDERS and word not in words and word not in names and word != "miss":
            continue
        if _is_idiom(lower, i):
            continue
        if word in PRONOUN_GENDERS:
            other = _other_pronoun(word, lower[i - 1], lower[i + 1 : i + LOOKAHEAD])
            yield Mention(*match.span(), PRONOUN_GENDERS[word], other)
        elif word in words:
            yield Mention(*match.span(), *words[word])
        elif word == "miss":
            if tokens[i].istitle() and tokens[i + 1].istitle() and lower[i + 1] not in FUNCTION_WORDS:
                yield Mention(*match.span(), "female", "mr")
        elif _is_first_name(names[word], tokens, i):
            yield Mention(*match.span(), names[word].gender, names[word])


def _spelling(text: str, match: re.Match[str]) -> str:
    """Return a token with one kind of apostrophe and of opening quote. A hyphen that stands alone is a dash."""
    spaced = text[match.start() - 1 : match.start()].isspace()
    if spaced and match[0] in "\"'*\N{LEFT SINGLE QUOTATION MARK}" and text[match.end() : match.end() + 1].isalnum():
        return OPENING_QUOTE
    return "--" if spaced and match[0] == "-" else match[0].replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")


def _is_idiom(lower: Sequence[str], i: int) -> bool:
    following = lower[i + 2] if lower[i + 1] == "-" else lower[i + 1]
    exclaims = lower[i] in ("man", "boy") and lower[i - 1] in ".!?" and lower[i + 1] == ","
    unit = lower[i] == "ms" and lower[i - 1][0].isdigit()
    return exclaims or unit or not WORDS["idioms"].isdisjoint((f"{lower[i - 1]}_{lower[i]}", f"{lower[i]}_{following}"))


def _is_first_name(name: FirstName, tokens: Sequence[str], i: int) -> bool:
    """Return whether the token is a first name here, and not a surname, a place, a month or a common word."""
    abbreviated = tokens[i - 1] == "." and tokens[i - 2].lower() in WORDS["titles"] | {"st", "mt", "ft"}
    previous, following = tokens[i - 1 - abbreviated], tokens[i + 1]
    before = previous.lower()
    has_surname = following.istitle() and following.lower() not in FUNCTION_WORDS and following.isalpha()
    if previous.istitle() and (before in WORDS["before_places"] or (before in first_names() and not has_surname)):
        return False
    initials = previous.isupper() and len(previous) == 2 and not tokens[i].isupper() and name.ambiguous
    if (before in WORDS["titles"] or initials) and not has_surname:
        return False
    if not name.ambiguous:
        return True
    if not tokens[i].istitle() or any(token[0].isdigit() for token in (previous, following)):
        return False
    if following.lower() in WORDS["person_verbs"] and before not in WORDS["determiners"]:
        return True
    if previous.istitle() and before in gendered_words() and before not in ("she", "he"):  # As in 'Aunt May'.
        return True
    if i == 2 and following in (":", ","):  # It addresses someone.
        return True
    if not previous[0].isalnum() and previous != ",":  # Any word has a capital at the start of a sentence.
        return has_surname and name.name not in ("Will", "May")
    if has_surname:
        return before not in WORDS["determiners"] - {"that"}
    return before not in WORDS["before_words"] and not (previous.istitle() and tokens[i - 2][0].isalnum())


def _other_pronoun(pronoun: str, before: str, after: Sequence[str]) -> str:
    """Return what replaces 'her' or 'his', given the token before it and the next few, all in lower case."""
    after = [token for token in after if token != OPENING_QUOTE]
    phrase = after[:1] if after[1:2] == ["-"] else list(takewhile(_is_content_word, after))
    if pronoun == "his":
        return "her" if phrase or after[:2] in (["behind", "."], ["behind", ","]) else "hers"
    return "him" if not phrase or _is_object(before, phrase, [*after[len(phrase) :], "", ""]) else "his"


def _is_content_word(token: str) -> bool:
    return (token[0].isalnum() or token in "$£€#") and token.partition("'")[0] not in FUNCTION_WORDS


def _is_object(before: str, phrase: Sequence[str], rest: Sequence[str]) -> bool:
    """Return whether 'her' is an object, although content words follow it. `rest` is what follows those."""
    first, last = phrase[0], phrase[-1]
    if rest[0] == "-" or first == "own":
        return False
    if first in ("back", "home"):
        return before in WORDS["moving_verbs"]
    if first in ("every", "several", "many") and last.removesuffix("s") in TIMES:
        return True
    if first in WORDS["verbs"] and before in WORDS["prepositions"]:
        return False
    if first in WORDS["verbs"] or (first in WORDS["verbs_or_nouns"] and before in WORDS["causatives"]):
        return True
    if first in ("last", "next") and last in TIMES:
        return before not in WORDS["prepositions"] or before in ("to", "with")
    if first in ("right", "very") and len(phrase) == 1:
        return rest[0] in ("now", "away", "here", "there", "much", "well")
    if all(map(_describes, phrase)):  # There is no noun for it to own, unless the adjectives go on.
        return rest[0] not in (",", "and") or not _is_content_word(rest[1] or ".")
    if first.endswith("ing") and before in WORDS["before_participles"]:
        return True
    if last in WORDS["persons"] or last in gendered_words() or first in WORDS["belongings"]:
        return False
    passed_on = rest[0] in ("up", "away", "back") or (rest[0] == "to" and rest[1] not in WORDS["verbs"])
    if passed_on or rest[0] in WORDS["determiners"] - {"that"}:  # The recipient or the gift is still to come.
        return False
    gift = last in WORDS["gifts"] or first in WORDS["gifts"] or not first[0].isalpha()
    return before in WORDS["giving_verbs"] or (gift and before in WORDS["sending_verbs"])


def _describes(word: str) -> bool:
    """Return whether the word is an adjective, an adverb or a past participle."""
    adverb = word.endswith("ly") and word not in WORDS["in_ly"]
    participle = word.endswith("ed") and not word.endswith("eed") and len(word) > 4
    return adverb or participle or word in WORDS["adjectives"] or word in WORDS["degree_words"]
