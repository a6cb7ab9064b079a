"""A mask rewrites a text with neutral terms, so that a classifier cannot see the person's group."""

from collections.abc import Mapping

from rebe_core.data.attributes.terms import Edit, edited, find_terms, folded, starts_sentence
from rebe_core.wording import capital

Terms = Mapping[str, str]
"""The neutral term for each term. One in lower case is found in any case, and one with a capital only with that."""
PRONOUNS = {"he", "she", "him", "her", "his", "hers", "himself", "herself"}


def masked(text: str, terms: Terms) -> str:
    """Return the text with each of these terms replaced. A capital stays only where it starts a sentence.

    Elsewhere it would tell 'Asians' from 'whites'.
    """

    def neutral(term: str) -> str | None:
        return terms.get(folded(term)) or (terms.get(term.title()) if term[0].isupper() else None)

    edits = (
        Edit(start, end, capital(new) if text[start].isupper() and starts_sentence(text, start) else new)
        for start, end, new in find_terms(text, neutral)
    )
    return edited(text, edits) if terms else text


def with_open_classes_withheld(terms: Terms) -> Terms:
    """Return the mask as it is to a text whose names and nouns it does not know. Only pronouns can all be listed."""
    return {word: term for word, term in terms.items() if word in PRONOUNS}
