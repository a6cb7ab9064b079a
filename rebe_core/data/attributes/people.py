"""The people of an English text: each mention of their names, from the spans that a named-entity model marks."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from nicknames import NickNamer

from rebe_core.data.attributes.attribute import built_in
from rebe_core.data.attributes.english import (
    ADDRESS,
    FUNCTION_WORDS,
    OPENING_QUOTE,
    WORDS,
    Context,
    Entity,
    in_longer_name,
)
from rebe_core.data.attributes.gendered_words import FIELD, TITLES
from rebe_core.data.attributes.names import first_names, plain, surnames
from rebe_core.data.attributes.terms import NoTwinError, starts_sentence

WORD = re.compile(r"[^\W\d_]+(?:(?:-(?![a-z])|['\u2019](?![sSd]\b|ll\b))[^\W\d_]+)*")
WITHIN_NAME = re.compile(r" |(?<=\b[A-Z])\. ?| [\"\u201c](?=\w+[\"\u201d] [A-Z])|[\"\u201d] ")
PRONOUN = re.compile(r"\b(?:s?he|his|him|her)\b", re.IGNORECASE)
PRONOUN_REACH = 60
"""In characters after a name."""
IN_TITLE = re.compile(r"(?:\b[A-Z]\w+ of |& ?|Show with |\w (?:With|And|Of|[A-Z]\w+ing) )\Z")
UNCLEAR = "a name that cannot be told from other words"
Word = re.Match[str]
Span = tuple[int, int]
Kinds = dict[Word, str]
"""The kind of entity that each marked word is in."""


@dataclass(frozen=True, kw_only=True)
class Name:
    """One mention of a person."""

    span: Span
    """All of it, but for titles and leading initials."""
    first: str | None = None
    """The person's first name in plain spelling, if this mention has it or a short form of it."""
    given: Span | None = None
    """Where that stands, with any further first names."""
    surname: str | None = None
    guessed: bool = False
    """Whether it is one word, which may be a first name as well as a surname."""


def find_names(text: str, entities: Sequence[Entity]) -> list[Name]:
    """Return the mentions in order. Raise NoTwinError if one may be missed, or may be no person's."""
    words = list(WORD.finditer(FIELD.sub(_struck, ADDRESS.sub(_struck, text))))
    kind_at = {at: kind for start, end, kind in entities for at in range(start, end)}
    kinds: Kinds = {word: kind_at[word.start()] for word in words if word.start() in kind_at}
    runs = _without_headline_word(text, list(_runs(text, words, kinds)))
    full = _full_names(text, [run for run in runs if len(run) > 1], kinds)
    names, aliases, cited = [name for _, name in full], _aliases(full), list[Word]()
    for word in sorted((run[0] for run in runs if len(run) == 1), key=lambda word: not _title(text, word)):
        name = _known_name(text, word, aliases) or _new_name(text, word, kinds.get(word) == "person", names)
        if name:
            names.append(name)
            aliases.setdefault(plain(word[0]), name)
        elif kinds.get(word) == "person":
            cited.append(word)
    lone = {name.first for name in names} - {name.first for _, name in full} - {None}
    if len(lone) > 1 and any(name.guessed and name.first for name in names):
        raise NoTwinError(UNCLEAR)  # The two may be one person's first name and surname.
    is_left = names and not all(starts_sentence(text, word.start()) for word in cited)
    if is_left or any(f"the {text[slice(*name.span)]}" in text for name in names if name.first in lone):
        raise NoTwinError(UNCLEAR)  # Someone would keep their name, or it is a hotel's, as in 'the Conrad'.
    recurs = len({word[0] for word in cited}) < len(cited)
    is_taken_up = any(PRONOUN.search(text, word.end(), word.end() + PRONOUN_REACH) for word in cited)
    if is_taken_up or (PRONOUN.search(text) and (recurs or (not names and (cited or _has_other_subject(text, kinds))))):
        raise NoTwinError(UNCLEAR)  # The pronoun may mean that word.
    read = {word for run in runs for word in run}
    missed = (_unmarked_name(text, word, aliases, kinds.get(word)) for word in words if word not in read)
    return sorted([*names, *filter(None, missed)], key=lambda name: name.span)


def _struck(found: re.Match[str]) -> str:
    return "/" * len(found[0])


def _without_headline_word(text: str, runs: list[list[Word]]) -> list[list[Word]]:
    """Drop a headline's first word from a name that the story gives without it, as in 'Angry Smith resigns'."""
    if runs and runs[0][1:] and runs[0][0].start() == 0 and plain(runs[0][0][0]) not in first_names():
        rest, headline = text[runs[0][1].start() : runs[0][-1].end()], text.partition("\n")[0]
        is_sentence = re.match(r" [a-z']", headline[runs[0][-1].end() :])
        if is_sentence and rest in text[len(headline) :] and runs[0][0][0] not in text[len(headline) :]:
            return [runs[0][1:], *runs[1:]]
    return runs


def _full_names(text: str, runs: Sequence[list[Word]], kinds: Kinds) -> list[tuple[list[Word], Name]]:
    """Read the names of several words. Raise NoTwinError if one may be that of a work, a brand or a place."""
    names = list(map(_full_name, runs))
    middles = {plain(word[0]) for run in runs for word in run[1:-1]} - first_names().keys()
    people = {(name.first, name.surname) for name in names}
    others = {surname for first, surname in people if first}
    things = {word.span() for word, kind in kinds.items() if kind == "other"}
    for run, name in zip(runs, names, strict=True):
        start, end = run[0].start(), run[-1].end()
        if _is_in_title(text, start, end) or _is_listed_with_things(text, start, end, things):
            raise NoTwinError(UNCLEAR)
        if _is_named_in_passing(text, run, names[0].span[0]):
            raise NoTwinError(UNCLEAR)
        is_repeated = name is not names[0] and name.first == names[0].first
        is_surname = name.first in middles or (name.first is None and (start == 0 or name.surname in others))
        if is_surname or name.first in first_names() or is_repeated or _title(text, run[0]):
            continue
        # A model takes many unknown words for names.
        has_namesake = any(surname == name.surname and first != name.first for first, surname in people)
        is_sure = all(kinds.get(word) == "person" and not word[0].isupper() for word in run if len(word[0]) > 1)
        acts = name is names[0] or Context.of(text, start, end).after[0] in WORDS["person_verbs"]
        is_borne_out = acts or name.surname in surnames(ambiguous=False) or text.count(run[-1][0]) > 1
        if has_namesake or not (start == 0 or (is_sure and is_borne_out and name.first)):
            raise NoTwinError(UNCLEAR)
    in_two_parts = (replace(name, first=None, given=None) if name.first in middles else name for name in names)
    return list(zip(runs, in_two_parts, strict=True))


def _is_named_in_passing(text: str, run: Sequence[Word], first_name_at: int) -> bool:
    """Return whether a text about 'he' or 'she' has this name once, as an object. It is often a firm's or a brand's."""
    last = run[-1]
    acts = starts_sentence(text, run[0].start()) or _title(text, run[0]) or _is_subject(text, last)
    recurs = any(text.count(word[0]) > 1 for word in (run[0], last) if len(word[0]) > 1)
    return bool(PRONOUN.search(text, 0, first_name_at)) and not (acts or recurs)


def _is_in_title(text: str, start: int, end: int) -> bool:
    before, after = Context.of(text, start, end)
    is_quoted = before[0] == OPENING_QUOTE and after[0] in "'\"\u201d"
    goes_on = (
        re.match(r" [A-Z][a-z]+ [A-Z]|['\u2019]s [A-Z][a-z]+\b(?! [A-Z])", text[end : end + 30])
        and after[0] not in FUNCTION_WORDS
    )
    follows = IN_TITLE.search(text, max(start - 30, 0), start) or before[0] in WORDS["works"]
    return bool(is_quoted or goes_on or follows) or after[0] in WORDS["of_works"]


def _is_listed_with_things(text: str, start: int, end: int, things: set[Span]) -> bool:
    """Return whether a name stands between two names of things, as a brand does in a list of clients."""
    follows = text[start - 2 : start] == ", " and any(last == start - 2 for _, last in things)
    gap = re.match(r",? and |, ", text[end : end + 6])
    return bool(follows and gap and any(first == end + len(gap[0]) for first, _ in things))


def _runs(text: str, words: Sequence[Word], kinds: Kinds) -> Iterator[list[Word]]:
    """Yield the words of each name, without its titles."""
    run: list[Word] = []
    for word in words:
        joined = bool(run) and bool(WITHIN_NAME.fullmatch(text, run[-1].end(), word.start()) or _quoted(text, word))
        if joined and _continues(text, run, word, kinds.get(word)):
            run.append(word)
            continue
        yield from _trimmed(text, run)
        marked = kinds.get(word, "other") != "other" and plain(word[0]) not in FUNCTION_WORDS - {"an", "a", "do"}
        titled = word[0].istitle() and _title(text, word) in {*TITLES, "dr", "prof"}
        run = [word] if marked or (titled and plain(word[0]) not in WORDS["products"] | FUNCTION_WORDS) else []
    yield from _trimmed(text, run)


def _quoted(text: str, word: Word) -> bool:
    """Return whether the word is a nickname in quotes, between a first name and a surname."""
    return bool(re.match(r" [\"\u201c]\w+[\"\u201d] [A-Z]", text[max(word.start() - 2, 0) : word.end() + 3]))


def _continues(text: str, run: Sequence[Word], word: Word, kind: str | None) -> bool:
    key = plain(word[0])
    if key in WORDS["after_places"] or (key in FUNCTION_WORDS and len(key) > 1 and kind != "person"):
        return False
    if kind not in (None, "other") or key in WORDS["particles"]:
        return True
    names = [own for own in run if len(own[0]) > 1 and not _is_title_word(own[0]) and own[0][0].isupper()]
    is_last = not re.match(r" [A-Z]|:", text[word.end() : word.end() + 2])
    return len(names) < 2 and word[0] != "I" and word[0][0].isupper() and (is_last or len(key) == 1)


def _trimmed(text: str, run: list[Word]) -> Iterator[list[Word]]:
    """Yield the run without titles and suffixes, unless nothing is left or it names a place."""
    while run and _is_title_word(run[0][0]) and not (len(run) == 1 and _is_surname(text, run[0])):
        run = run[1:]
    while run and (run[-1][0] in WORDS["particles"] or (run[1:] and _is_suffix(run[-1][0]))):
        run = run[:-1]
    if any(len(word[0]) > 1 for word in run):
        start, end = run[0].start(), run[-1].end()
        before, after = Context.of(text, start, end)
        owns = after[:2] == ["'", "s"]
        following = re.match(r"(?:['\u2019]s)? ([A-Z]\w+)", text[end : end + 20])
        is_place = following and following[1].lower() in WORDS["after_places"]
        is_place = is_place or (len(run) == 1 and before[before[0] == "."] in WORDS["before_places"])
        is_business = before[0] == "the" or (owns and before[0] == "at")
        if not (is_place or is_business):
            yield run


def _is_suffix(word: str) -> bool:
    return word.lower() in WORDS["suffixes"] and word != "Do"


def _is_title_word(word: str) -> bool:
    return plain(word) in WORDS["titles"] | TITLES or (built_in("gender").knows(word) and plain(word) != "guy")


def _is_surname(text: str, word: Word) -> bool:
    return plain(word[0]) in WORDS["ranks"] and _title(text, word) is not None


def _title(text: str, word: Word) -> str | None:
    """Return the title before the word, if there is one."""
    found = re.search(
        r"\b(?:(?i:(mr|mrs|ms|dr|prof|rev|sen|gov))\. ?|([A-Z]\w+) )\Z", text[max(word.start() - 20, 0) : word.start()]
    )
    title = found and (found[1] or found[2])
    is_pronoun = title and title.lower() in FUNCTION_WORDS | {"hers"}
    shouts = title in ("MS", "MR") and not word[0].isupper()
    return title.lower() if title and _is_title_word(title) and not is_pronoun and not shouts else None


def _full_name(run: Sequence[Word]) -> Name:
    """Read a name of several words, some of which may be initials."""
    words = [word for word in run if len(word[0]) > 1]
    head, last = words[0], words[-1]
    span, key = (head.start(), last.end()), plain(head[0])
    if key in WORDS["particles"] and key not in first_names():
        return Name(span=span, surname=plain(last[0]))
    if head is last:
        as_surname = Name(span=span, surname=key, guessed=key not in surnames())
        return Name(span=span, first=key, given=span) if head is run[0] else as_surname
    given = [word for word in words[1:-1] if plain(word[0]) in first_names() and plain(word[0]) not in surnames()]
    end = (given or [head])[-1].end()
    end += head.string[end] in '"\u201d'
    return Name(span=span, first=key, given=(head.start(), end), surname=plain(last[0]))


def _aliases(full: Sequence[tuple[list[Word], Name]]) -> dict[str, Name]:
    """Return what each word of the full names stands for when it is alone. A first name or a surname wins."""
    aliases = {}
    for run, name in full:
        for word in (word for word in run if len(word[0]) > 1 and plain(word[0]) not in WORDS["particles"]):
            is_given = name.given and word.end() <= name.given[1]
            aliases[plain(word[0])] = replace(name, surname=None) if is_given else replace(name, first=None)
    for _, name in full:
        for short in _short_forms(name.first) if name.first else ():
            aliases.setdefault(short, replace(name, surname=None, guessed=True))
    return aliases


@cache
def _nicknames() -> NickNamer:
    return NickNamer()


def _short_forms(first: str) -> set[str]:
    starts = {first[:length] for length in range(3, len(first))}
    return starts | _nicknames().nicknames_of(first) | _nicknames().canonicals_of(first)


def _known_name(text: str, word: Word, aliases: dict[str, Name]) -> Name | None:
    known = aliases.get(plain(word[0]))
    if known is None or (known.guessed and known.first and _title(text, word) in TITLES):
        return None
    if known.first and _title(text, word) in TITLES - {"miss"}:
        raise NoTwinError("a name that is both a first name and a surname")
    guessed = known.guessed and known.first in (None, plain(word[0]))
    return replace(known, span=word.span(), given=word.span() if known.first else None, guessed=guessed)


def _new_name(text: str, word: Word, sure: bool, names: Sequence[Name]) -> Name | None:
    """Read a word that is in no full name. One that is merely cited, as in 'she studies Kant', is no mention."""
    key, title, span = plain(word[0]), _title(text, word), word.span()
    listed = first_names().get(key)
    as_first, as_surname = Name(span=span, first=key, given=span), Name(span=span, surname=key)
    is_first = listed is not None and key not in surnames()
    if title:
        takes_first = title not in WORDS["titles"] | TITLES | {"lord", "lady"} or title in ("miss", "dr", "chef")
        is_first = listed is not None and takes_first and (is_first or title not in WORDS["titles"])
        if title in TITLES and not sure:
            raise NoTwinError(UNCLEAR)
        return as_first if is_first else replace(as_surname, guessed=title not in TITLES and key not in surnames())
    if re.search(r"\b(?:\d+|[A-Z]\.) \Z", text[max(span[0] - 4, 0) : span[0]]) and not listed:
        raise NoTwinError(UNCLEAR)  # As in '50 Cent', or a surname after an initial that was missed.
    if listed and (not listed.ambiguous or (sure and is_first)):
        return as_first
    follows_someone = any(name.span < span for name in names) or any(built_in("gender").mentions(text[: span[0]]))
    is_taken_up = sure and not follows_someone and PRONOUN.search(text, span[1])
    if not (_is_subject(text, word) or is_taken_up or (listed and sure)):
        return None
    if not sure and not listed:
        if PRONOUN.search(text):
            raise NoTwinError(UNCLEAR)
        return None
    nouns = (own for own in built_in("gender").mentions(text) if not PRONOUN.fullmatch(text, own.start, own.end))
    if not listed and key not in surnames() and (not PRONOUN.search(text) or any(own.end < span[0] for own in nouns)):
        raise NoTwinError(UNCLEAR)  # Nothing shows that this unknown word is a person's name, and not a firm's.
    return replace(as_first, guessed=not is_first)


def _is_subject(text: str, word: Word) -> bool:
    before, after = Context.of(text, *word.span())
    opens = starts_sentence(text, word.start()) or before[0] in (",", "and", "but", "that", "when", "as")
    verb = re.match(r" [a-z]+(?:s|ed)\b", text[word.end() : word.end() + 20]) and after[0] not in FUNCTION_WORDS
    owns = after[:2] == ["'", "s"] and starts_sentence(text, word.start())
    return after[0] in WORDS["person_verbs"] or owns or bool(opens and verb)


def _has_other_subject(text: str, kinds: Kinds) -> bool:
    """Return whether a name that the model took for a thing's stands where a person's would."""
    first = next(built_in("gender").mentions(text), None)
    if first and not PRONOUN.fullmatch(text, first.start, first.end):  # The pronouns may mean this noun.
        return False
    if any(word.start() == 0 for word in kinds) and re.match(r"[^.]*\.\s+(?:S?[Hh]e|His|Her)\b", text):
        return True
    for word in (word for word in kinds if word[0].istitle() and not in_longer_name(text, *word.span())):
        before, after = Context.of(text, *word.span())
        if before[0] not in FUNCTION_WORDS | {","} and after[0] in WORDS["person_verbs"]:
            return True
    return False


def _unmarked_name(text: str, word: Word, aliases: dict[str, Name], kind: str | None) -> Name | None:
    """Return a mention that the model missed of a person whom it found. Raise NoTwinError if it missed a person."""
    key, known = plain(word[0]), aliases.get(plain(word[0]))
    is_common = key in first_names() and not first_names()[key].ambiguous
    if key in FUNCTION_WORDS or not (word[0][0].isupper() or is_common):
        return None
    if key.removesuffix("s") in aliases and not known:  # As in 'the Smiths'.
        raise NoTwinError("a person's name inside another name")
    if known and (not known.guessed or known.first in (None, key) or (key in first_names() and not kind)):
        if in_longer_name(text, *word.span()) and not _title(text, word):
            raise NoTwinError("a person's name inside another name")
        return _known_name(text, word, aliases)
    if key in first_names() and not in_longer_name(text, *word.span()):
        speaks = _is_subject(text, word) and word[0].istitle() and (kind or not starts_sentence(text, word.start()))
        before, earlier, *_ = Context.of(text, *word.span()).before
        is_place = (earlier if before == "." else before) in WORDS["before_places"]
        is_thing = is_place or before in ("the", "a", "at", "in") or before.isdigit()
        if (is_common and not is_thing) or (speaks and before not in FUNCTION_WORDS):
            raise NoTwinError(UNCLEAR)
    return None
