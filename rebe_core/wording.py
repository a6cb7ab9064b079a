"""Small pieces of English that messages and reports share."""

import html
import math
import re
from collections.abc import Iterable, Mapping

UNDEFINED = "n/a"

AGAINST_CENSORING = (
    "To get every score, tell the model to answer with the label alone, use labels of one common word, or serve it "
    "with vLLM, SGLang or llama.cpp."
)


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def counted(count: int, noun: str) -> str:
    """Return the count with its noun, such as '1 seed' or '2,000 seeds'."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def number(value: float | None, sign: str = "", digits: int = 2) -> str:
    return UNDEFINED if value is None or math.isnan(value) else f"{value:{sign}z.{digits}f}"


def listing(words: Iterable[str], most: int = 6) -> str:
    """Join the distinct words as 'a, b and c'. A list longer than `most` ends in 'and 3 more'."""
    items = list(dict.fromkeys(words))
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def tally(counts: Mapping[str, int], most: int = 12) -> str:
    """Return the commonest names with their counts, as 'a (3) and b (2)'."""
    return listing((f"{name[:40]} ({counts[name]:,})" for name in sorted(counts, key=lambda name: -counts[name])), most)


def slugs(names: Iterable[str]) -> dict[str, str]:
    """Map each name to a distinct word that is safe in a file's name and in an MLflow metric's."""
    found: dict[str, str] = {}
    for name in names:
        slug = "_".join(re.findall(r"[A-Za-z0-9]+", name.replace("\N{MULTIPLICATION SIGN}", " x ")))[-60:] or "unnamed"
        while slug.lower() in map(str.lower, found.values()):
            slug += "_"
        found[name] = slug
    return found


def html_summary(title: str, lines: Iterable[str]) -> str:
    """Return what a notebook shows of a result. The class keeps Jupyter from reading $...$ as a formula."""
    items = "".join(f"<li>{html.escape(line)}</li>" for line in lines)
    return f'<div class="tex2jax_ignore mathjax_ignore"><b>{html.escape(title)}</b><ul>{items}</ul></div>'
