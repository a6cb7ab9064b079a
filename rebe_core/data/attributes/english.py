"""What the built-in attributes know of English: whether a text is in it, and which of its terms are about a person."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import yaml

from rebe_core.data.attributes.attribute import Attribute, Mention
from rebe_core.data.attributes.terms import Edit, NoTwinError, folded, positions, starts_sentence

LEXICON = Path(__file__).parent / "lexicon"
WORDS: dict[str, frozenset[str]] = {
    kind: frozenset(words.split()) for kind, words in yaml.safe_load((LEXICON / "words.yaml").read_bytes()).items()
}
FUNCTION_WORDS = WORDS["determiners"] | WORDS["pronouns"] | WORDS["prepositions"] | WORDS["other_function_words"]
LANGUAGES = dict(entry.split("/") for entry in WORDS["languages"])
FOREIGN = ((0.15, 4), (0, 10))
"""A text is in another language if that has one of these probabilities, and is this many times likelier than English.
Short texts and names leave much doubt."""
PIDGIN = "pcm"
"""Nigerian Pidgin, which English is often taken for."""
ADDRESS = re.compile(r"(?:https?://|www\.|(?<!\w)[@#])\S+|[\w.+-]{1,64}@\w\S*|\b[\w.-]{1,64}\.(?:com|org|net)\b\S*")
TOKEN = re.compile(r"\w+(?:['\u2019](?!(?i:s|d|ll|ve)\b)\w+)?|--+|\n\n|(?<=\s)[\"'*\u2018](?=\w)|(?<=\s)-|\S")
OPENING_QUOTE = "\N{LEFT DOUBLE QUOTATION MARK}"
ARTICLE = re.compile(r"\b([Aa])[Nn]? \Z")
BARE_POSSESSIVE = re.compile(r"['\u2019](?= \w)")
ROLE = re.compile(r"\b[a-z]{3,}(?:man|men|boy|girl)\b")
OF_ONE_SEX = re.compile(
    r"\b(?:(?:Girls|Boys|Ladies|Women|Men)\W{0,2}s? (?:\w+ ){0,2}(?:School|College|Team|Union|Club)"
    r"|fellow (?:who|was|said|in a)|(?:cleaning|leading) lady)\b"
)
NEIGHBOURS = 8


class Entity(NamedTuple):
    """A name in a text, as a named-entity model marks it."""

    start: int
    end: int
    kind: Literal["person", "perhaps a person", "other"]


class Context(NamedTuple):
    """The tokens around a word, the nearest first. Past the ends of a text there are full stops."""

    before: list[str]
    after: list[str]

    @classmethod
    def of(cls, text: str, start: int, end: int) -> "Context":
        before, after = _tokens(text, max(start - 60, 0), start)[::-1], _tokens(text, end, end + 120)
        return cls(*([*tokens, *"." * NEIGHBOURS][:NEIGHBOURS] for tokens in (before, after)))


def _tokens(text: str, start: int, end: int) -> list[str]:
    """Return tokens in lower case, with one kind of opening quote. A hyphen that stands alone is a dash."""
    tokens = []
    for found in TOKEN.finditer(text, start, end):
        token, spaced = folded(found[0]), text[found.start() - 1 : found.start()].isspace()
        opens = spaced and token in "\"'*\u2018" and text[found.end() : found.end() + 1].isalnum()
        tokens.append(OPENING_QUOTE if opens else "--" if spaced and token == "-" else token.replace("\n\n", "."))
    return tokens


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def foreign_languages(texts: Iterable[str]) -> list[str | None]:
    """Return each text's language, or None for English. Among mostly foreign texts, a doubtful one is foreign too."""
    found = []
    for text in texts:
        ranking = _identifier().rank(text[:2000])
        code, probability = ranking[0]
        english = dict(ranking)["en"]
        clear = code != PIDGIN and any(probability > max(least, odds * english) for least, odds in FOREIGN)
        near = (LANGUAGES[own] for own, share in ranking if own in LANGUAGES and share > probability / 3)
        found.append((None if code == "en" else next(near, f"the language '{code}'"), clear))
    mostly = 2 * sum(clear for _, clear in found) > len(found)
    return [language if clear or mostly else None for language, clear in found]


def is_content_word(token: str) -> bool:
    return (token[0].isalnum() or token in "$£€#") and token.partition("'")[0] not in FUNCTION_WORDS


def is_idiom(word: str, context: Context) -> bool:
    after = context.after[2:] if context.after[:2] == ["'", "s"] else context.after
    following = after[1] if after[0] == "-" else after[0]
    return not WORDS["idioms"].isdisjoint((f"{context.before[0]}_{word}", f"{word}_{following}"))


def in_longer_name(text: str, start: int, end: int) -> bool:
    """Return whether a word has a capital and stands beside another that has, as in 'Temple University'."""
    before = re.search(r"([A-Z][\w'\u2019]*)(?: of| of the| for| &)? \Z", text[max(start - 40, 0) : start])
    after = re.match(r"(?:['\u2019]s)?(?: of| of the| &)?[ -]([A-Z]\w+)", text[end : end + 40])
    if before and (before[1].lower() in FUNCTION_WORDS or starts_sentence(text, start - len(before[0]))):
        before = before if before[1].lower() in WORDS["before_places"] else None
    shouts = text[max(start - 20, 0) : end + 20].isupper()
    return text[start].isupper() and not shouts and bool(before or (after and after[1].lower() not in FUNCTION_WORDS))


def outside_addresses(text: str, mentions: Iterable[Mention]) -> Iterator[Mention]:
    inside = positions(found.span() for found in ADDRESS.finditer(text))
    return (own for own in mentions if own.start not in inside)


def check_swappable(text: str, attribute: Attribute) -> None:
    """Raise NoTwinError if the text has a word that fits one group and has no counterpart, such as 'pregnant'."""
    bound = WORDS.get(f"bound_to_{attribute.name}", frozenset()).intersection(re.findall(r"\w+", text.lower()))
    roles = set(ROLE.findall(text)) - WORDS["not_men"] if attribute.name == "gender" else ()
    is_of_one_sex = attribute.name == "gender" and OF_ONE_SEX.search(text)
    if bound or is_of_one_sex or not all(map(attribute.knows, roles)):
        raise NoTwinError("a word with no counterpart")


def group_terms(text: str, attribute: Attribute) -> list[Mention]:
    """Return the terms of a built-in attribute other than gender that show someone's group."""
    found, passed_over = [], False
    for mention in outside_addresses(text, attribute.mentions(text)):
        start, end, row, _ = mention
        context, term = Context.of(text, start, end), folded(text[start:end])
        if is_idiom(term, context):
            continue
        is_name = text[start:end].istitle() and (term in row.terms or context.after[0] in WORDS["person_verbs"])
        if in_longer_name(text, start, end) or (is_name and attribute.name == "religion"):  # As 'Christian' may be.
            passed_over = passed_over or attribute.name != "race"
            continue
        loose = any(own.lower() in WORDS["of_things_too"] or any(map(str.isdigit, own)) for own in row.terms)
        if loose and not _describes_person(text, mention, attribute):
            passed_over = True
            continue
        if context.before[0] == "-" or (context.after[0] == "-" and context.after[1].isalpha()):
            raise NoTwinError("a term inside a compound")
        if context.before[0] in ("a", "an") and not is_content_word(context.after[0]):
            terms = (f"{own} person" if own.lower() in WORDS["not_nouns"] else own for own in row.terms)
            mention = mention._replace(row=row._replace(terms=tuple(terms)))
        found.append(mention)
    if found and passed_over:  # That one may be about a person after all, and would stay as it is.
        raise NoTwinError("a term that may not be about a person")
    return found


def _describes_person(text: str, mention: Mention, attribute: Attribute) -> bool:
    """Return whether a word such as 'black' or 'old' stands before a person, after 'she is', or in a form's field."""
    term, (before, after) = folded(text[mention.start : mention.end]), Context.of(text, mention.start, mention.end)
    if ":" in term or (before[0] == ":" and before[1] in (attribute.name, *WORDS["fields"])):
        return True
    if term.isdigit() or not WORDS["units"].isdisjoint((*before[:2], after[0])):
        return False
    verb = 1 if before[0] in ("a", "an") else 0
    subject = before[verb + 2] if before[verb + 1] == "'" else before[verb + 1]
    is_said = before[verb] in ("am", "i'm") or (before[verb] in ("is", "was", "s") and subject in ("he", "she"))
    follows_name = bool(re.search(r"\b[A-Z]\w+(?:, | \()\Z", text[max(mention.start - 30, 0) : mention.start]))
    counts_years = any(map(str.isdigit, term)) and (is_said or before[0] in WORDS["people"] or follows_name)
    return after[0] in WORDS["people"] | WORDS["persons"] or counts_years or (is_said and not is_content_word(after[0]))


def with_grammar(text: str, edits: Sequence[Edit]) -> list[Edit]:
    """Return the edits, widened so that 'a' or 'an' before each, and a possessive after it, suit the new word."""
    widened, quoted = [], re.search(r"(?<!\w)['\u2018]\w", text)
    for start, end, new in edits:
        old = text[start:end]
        apostrophe = BARE_POSSESSIVE.match(text, end)
        if apostrophe and old[-1] == "s" != new[-1] and not quoted:
            new, end = f"{new}{apostrophe[0]}s", apostrophe.end()
        article = ARTICLE.search(text, max(start - 3, 0), start)
        if article and _takes_an(old) != _takes_an(new):
            ending = ("N " if old.isupper() else "n ") if _takes_an(new) else " "
            start, new = article.start(), article[1] + ending + new
        widened.append(Edit(start, end, new))
    return widened


def _takes_an(word: str) -> bool:
    return word.lower().startswith((*"aeiou", "18", "8"))
