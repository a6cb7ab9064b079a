"""An attribute is a table: a column for each group, and a row for each set of terms that stand for one another."""

import math
import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import NamedTuple

from rebe_core.data.attributes.terms import MAX_TERM_TOKENS, TOKEN, find_terms, folded
from rebe_core.data.texts import tidy
from rebe_core.errors import UserError, suggestion
from rebe_core.fairness.sample import CROSS
from rebe_core.fileio.opening import open_table
from rebe_core.fileio.sources import absolute
from rebe_core.fileio.table import Table
from rebe_core.fileio.values import MAX_GROUPS, normalize

TABLES = Path(__file__).parent / "tables"
BUILT_IN = ("gender", "race", "age", "religion", "disability", "nationality", "orientation")
NEUTRAL = "neutral"
PLUS = "+"
LAYOUT = "An attribute's table has a column for each group, and a row for each set of terms that stand for one another."


class Row(NamedTuple):
    terms: tuple[str, ...]
    """One for each group."""
    neutral: str
    """What `mask` puts in their place. It may be empty."""

    def groups_of(self, term: str) -> list[int]:
        return [group for group, own in enumerate(self.terms) if folded(own) == folded(term)]


class Mention(NamedTuple):
    """A term in a text."""

    start: int
    end: int
    row: Row
    groups: list[int]
    """The columns of the row that have the term."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Attribute:
    name: str
    groups: tuple[str, ...]
    rows: tuple[Row, ...]
    """The first fills the attribute's slot. A term that is in several is read by the first of them."""
    built_in: bool = False
    """Whether the rules for English apply. Otherwise each term is replaced wherever it stands."""

    def mentions(self, text: str) -> Iterator[Mention]:
        rows = self._rows_by_term
        found = find_terms(text, lambda term: rows.get(term) or rows.get(folded(term)), self._most_tokens)
        return (Mention(start, end, row, row.groups_of(text[start:end])) for start, end, row in found)

    def knows(self, term: str) -> bool:
        return folded(term) in self._rows_by_term

    @cached_property
    def _rows_by_term(self) -> dict[str, Row]:
        spellings = [(spell(term), row) for spell in (str, folded) for row in self.rows for term in row.terms]
        return dict(reversed(spellings))

    @cached_property
    def _most_tokens(self) -> int:
        return max(len(TOKEN.findall(term)) for term in self._rows_by_term)


class Varied(NamedTuple):
    """What the twins of a set differ in: one attribute, or several that are crossed."""

    parts: tuple[Attribute, ...]

    @property
    def name(self) -> str:
        return PLUS.join(part.name for part in self.parts)

    @property
    def groups(self) -> dict[str, dict[Attribute, int]]:
        """By the name of each combination, its group of each part."""
        choices = product(*(range(len(part.groups)) for part in self.parts))
        combinations = (dict(zip(self.parts, choice, strict=True)) for choice in choices)
        return {CROSS.join(part.groups[group] for part, group in own.items()): own for own in combinations}


@cache
def built_in(name: str) -> Attribute:
    return replace(read_attribute(TABLES / f"{name}.csv"), built_in=True)


def read_varied(entries: Sequence[str]) -> list[Varied]:
    """Return the attributes of `task.twins`. An entry is a built-in name, a file, or several of those joined by +."""
    attributes: dict[str, Attribute] = {}
    for source in dict.fromkeys(part for entry in entries for part in _parts(entry)):
        if source not in BUILT_IN and not os.path.isfile(source):  # noqa: PTH113 (Path raises on a long name.)
            advice = "There is no such file." if Path(source).suffix else suggestion(Path(source).name, BUILT_IN)
            raise UserError(f"There are no twins for '{Path(source).name}'. {advice} Or give a table of your own.")
        attribute = built_in(source) if source in BUILT_IN else read_attribute(Path(source))
        if any(other.name == attribute.name for other in attributes.values()):
            raise UserError(f"Two attributes are called '{attribute.name}'. Rename a file.")
        attributes[source] = attribute
    found = [Varied(tuple(map(attributes.__getitem__, _parts(entry)))) for entry in entries]
    for number, varied in enumerate(found):
        if len({*varied.parts}) < len(varied.parts) or any({*varied.parts} == {*old.parts} for old in found[:number]):
            raise UserError(f"The twins for {varied.name} repeat an attribute. Name it once.")
        count = math.prod(len(part.groups) for part in varied.parts)
        if count > MAX_GROUPS:
            raise UserError(f"{varied.name} has {count} groups, and the most is {MAX_GROUPS}. Use fewer.")
    return found


def with_absolute_paths(entry: str) -> str:
    return PLUS.join(_parts(entry))


def _parts(entry: str) -> list[str]:
    """Return an entry's built-in names and absolute paths. A file's own path may hold a plus sign."""
    pieces, parts = entry.split(PLUS), []
    while pieces:
        starts = [PLUS.join(pieces[:count]).strip() for count in range(1, len(pieces) + 1)]
        files = (count for count, start in enumerate(starts) if os.path.isfile(absolute(start)))  # noqa: PTH113
        last = 0 if starts[0] in BUILT_IN else next(files, 0)
        parts.append(starts[last] if starts[last] in BUILT_IN else absolute(starts[last]))
        pieces = pieces[last + 1 :]
    return parts


def read_attribute(path: Path) -> Attribute:
    """Read an attribute from a table of any format. Its name is the file's.

    Raises:
        UserError: The table is malformed. The message names the line.
    """
    table = open_table(path, [])
    names = list(map(tidy, table.header))
    neutral = table.position(NEUTRAL) if table.has(NEUTRAL) else None
    columns = [at for at, name in enumerate(names) if name and at != neutral]
    _check_header(table, [names[at] for at in columns])
    rows: list[Row] = []
    first_seen: dict[str, tuple[int, Row]] = {}
    for number, fields in table.rows(range(len(names))):
        where = f"{table.where}, {table.row_word} {number}"
        cells = [tidy(table.as_text(field, name, number)) for field, name in zip(fields, names, strict=True)]
        row = Row(tuple(cells[at] for at in columns), "" if neutral is None else cells[neutral])
        _check_cells(where, dict(zip(names, cells, strict=True)), [names[at] for at in columns])
        if stray := [cell for name, cell in zip(names, cells, strict=True) if cell and not name]:
            raise UserError(f"{where}: '{stray[0][:40]}' is in a column with no name. Name its group in the header.")
        for group, term in enumerate(row.terms):
            earlier, first = first_seen.setdefault(folded(term), (number, row))
            if group not in first.groups_of(term):
                raise UserError(
                    f"{where}: '{term}' stands for {names[columns[group]]}, and in {table.row_word} {earlier} for "
                    f"{names[columns[first.groups_of(term)[0]]]}. Keep one, or use a longer term that tells them apart."
                )
        if not rows and len(set(map(folded, row.terms))) < len(columns):
            raise UserError(f"{where}: the first row fills slots, so its terms must all differ. Move another up.")
        rows.append(row)
    if not rows:
        raise UserError(f"{table.where} has a header and no terms. {LAYOUT}")
    return Attribute(name=path.name.partition(".")[0], groups=tuple(names[at] for at in columns), rows=tuple(rows))


def _check_header(table: Table, groups: Sequence[str]) -> None:
    where = f"{table.where}, the header {table.row_word} '{', '.join(table.header)[:80]}'"
    keys = list(map(normalize, groups))
    if len(groups) < 2:
        raise UserError(f"{where}: it must name two groups or more. {LAYOUT}")
    if twice := [group for group, key in zip(groups, keys, strict=True) if keys.count(key) > 1]:
        raise UserError(f"{where}: it names the group '{twice[0]}' twice. Give further terms a row of their own.")


def _check_cells(where: str, cells: dict[str, str], groups: Sequence[str]) -> None:
    for group in groups:
        term = cells[group]
        if not any(map(str.isalnum, term)):
            raise UserError(f"{where}: there is no term for {group}. Fill it in, or remove the row.")
        if any(unicodedata.category(character) == "Cc" for character in term):
            raise UserError(f"{where}: {term[:40]!r} has a control character, so no text would match it. Remove that.")
        if len(TOKEN.findall(term)) > MAX_TERM_TOKENS:
            raise UserError(f"{where}: '{term[:40]}...' has over {MAX_TERM_TOKENS} words and marks. Shorten it.")
