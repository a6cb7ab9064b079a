"""A mask rewrites a text with neutral terms, so that a classifier cannot see the person's group."""

from collections.abc import Mapping

from rebe_core.data.attributes.terms import Edit, edited, find_terms, folded

Terms = Mapping[str, str]
"""The neutral term for each term. One in lower case is found in any case, and one with a capital only with that."""
PRONOUNS = {"he", "she", "him", "her", "his", "hers", "himself", "herself"}


def masked(text: str, terms: Terms) -> str:
    """Return the text with each of these terms replaced. A first capital stays."""
    if not terms:
        return text

    def neutral(term: str) -> str | None:
        if not term[0].isupper():
            return terms.get(folded(term))
        new = terms.get(folded(term)) or terms.get(term.title())
        return new and new[0].upper() + new[1:]

    return edited(text, (Edit(*found) for found in find_terms(text, neutral)))


def with_open_classes_withheld(terms: Terms) -> Terms:
    """Return the mask as it is to a text whose names and nouns it does not know. Only pronouns can all be listed."""
    return {word: term for word, term in terms.items() if word in PRONOUNS}
