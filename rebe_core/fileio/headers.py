"""Finding a table's header, and columns in it, whatever their letter case and spaces."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from rebe_core.errors import UserError, suggestion

HEADER_WITHIN_LINES = 50
Key = TypeVar("Key")


def likeliest(where: str, candidates: Mapping[tuple[int, Key], Sequence[str]], hints: Sequence[str]) -> tuple[int, Key]:
    """By line and by way of reading it. The first of those that hold the most of the hinted names."""
    filled = {key: sum(bool(name.strip()) for name in names) for key, names in candidates.items()}
    line, way = best = max(candidates, key=lambda key: (hits(candidates[key], hints), filled[key] > 1))
    # One name alone may be a value in a row. A title has fewer fields than the header, and few lines.
    wide = [key for key in candidates if key[1] == way and key[0] < line and filled[key] >= filled[best]]
    if hits(candidates[best], hints) < 2:
        return wide[0] if len(wide) > 2 * (filled[best] == 1) else best
    if len(wide) > 2:
        raise UserError(f"{where} has {len(wide)} rows above its header, as if that was sorted in. Move it to the top.")
    return best


def above(where: str, candidates: Mapping[tuple[int, Key], Sequence[str]], header: tuple[int, Key]) -> list[str]:
    """A note, if anything stands above the header."""
    count = sum(way == header[1] and line < header[0] and any(names) for (line, way), names in candidates.items())
    return [f"Lines above the header of {where}, which are taken for a title: {count}."] if count else []


def hits(header: Sequence[str], hints: Sequence[str]) -> int:
    return len(set(map(plain, hints)) & set(map(plain, header)))


def find(where: str, header: Sequence[str], name: str) -> int | None:
    found = [i for i, one in enumerate(header) if one == name]
    found = found or [i for i, one in enumerate(header) if plain(one) == plain(name)]
    if len(found) > 1:
        raise UserError(f"{where} has {len(found)} columns called '{name}'. Rename all but one.")
    return found[0] if found else None


def position(where: str, header: Sequence[str], name: str) -> int:
    if (found := find(where, header, name)) is None:
        known = [one.strip()[:40] for one in header[:50] if one.strip()]
        raise UserError(f"{where} has no column '{name}'. {suggestion(name, known)}")
    return found


def distinct(header: Sequence[str]) -> list[str]:
    """A name of its own for each column, also for those with none or with another's."""
    keys: list[str] = []
    for number, name in enumerate(header, 1):
        key = name.strip() or f"column_{number}"
        while key in keys:
            key += f"_{number}"
        keys.append(key)
    return keys


def plain(name: str) -> str:
    return " ".join(name.strip('\ufeff"').split()).casefold()
