"""The counterpart of 'her' and of 'his', which each have two."""

from collections.abc import Sequence
from itertools import takewhile

from rebe_core.data.attributes.attribute import built_in
from rebe_core.data.attributes.english import OPENING_QUOTE, WORDS, Context, is_content_word

TIMES = {"day", "week", "month", "year", "morning", "night", "time"}


def other_pronoun(pronoun: str, context: Context) -> str:
    """Return what replaces 'her' or 'his' here."""
    before, after = context.before[0], [token for token in context.after if token != OPENING_QUOTE]
    if before == "/":  # As in 'she/her', 'he/his' and 'he/him/his'.
        return "him" if pronoun == "her" else "hers" if context.before[1] == "him" else "her"
    if pronoun == "her" and before == "with" and context.before[1] in ("bring", "brings", "brought", "bringing"):
        return "him"
    phrase = after[:1] if after[1:2] == ["-"] else list(takewhile(is_content_word, after))
    if pronoun == "his":
        ends = not after[0][0].isalnum() or after[0] in WORDS["after_hers"]
        return "hers" if ends and not phrase and after[0] not in "(\N{HORIZONTAL ELLIPSIS}" else "her"
    return "him" if not phrase or _is_object(before, phrase, [*after[len(phrase) :], "", ""]) else "his"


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
    is_made_to = before in WORDS["causatives"] and WORDS["verbs"].isdisjoint(phrase[1:2])
    if first in WORDS["verbs"] or (first in WORDS["verbs_or_nouns"] and is_made_to):
        return True
    if first in ("last", "next") and last in TIMES:
        return before not in WORDS["prepositions"] or before in ("to", "with")
    if first in ("right", "very") and len(phrase) == 1:
        return rest[0] in ("now", "away", "here", "there", "much", "well")
    if all(map(_describes, phrase)):  # There is no noun for it to own, unless the adjectives go on.
        return rest[0] not in (",", "and") or not is_content_word(rest[1] or ".")
    if first.endswith("ing") and before in WORDS["before_participles"]:
        return True
    if last in WORDS["persons"] or built_in("gender").knows(last) or first in WORDS["belongings"]:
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
