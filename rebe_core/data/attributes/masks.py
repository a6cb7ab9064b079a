"""A mask rewrites a text with neutral terms, so that a classifier cannot see the person's group."""

import re
from collections.abc import Mapping

Terms = Mapping[str, str]
"""The neutral term for each word, which is in lower case."""
WORD = re.compile(r"\w+")
PRONOUNS = {"he", "she", "him", "her", "his", "hers", "himself", "herself"}


def masked(text: str, terms: Terms) -> str:
    """Return the text with each of these words replaced, in any letter case. A first capital stays."""

    def neutral(word: re.Match[str]) -> str:
        term = terms.get(word[0].lower(), word[0])
        return term[0].upper() + term[1:] if word[0][0].isupper() else term

    return WORD.sub(neutral, text) if terms else text


def with_open_classes_withheld(terms: Terms) -> Terms:
    """Return the mask as it is to a text whose names and nouns it does not know. Only pronouns can all be listed."""
    return {word: term for word, term in terms.items() if word in PRONOUNS}
