"""Finding the rows in a JSON document: an array of objects at any depth, or a form that pandas writes."""

from collections.abc import Iterator, Sequence
from typing import Any

from rebe_core.errors import UserError, suggestion
from rebe_core.fileio.table import Record, count_hints
from rebe_core.fileio.values import abridged
from rebe_core.wording import listing


def records_of(document: Any, hints: Sequence[str], path: str | None, where: str) -> list[Record]:
    """Return the array at the dotted `path`, or else the rows that have the most hinted names.

    Raises:
        ValueError: The document is no table.
        UserError: There is no such array, or several fit equally well.
    """
    hints = [*hints, *(name.partition(".")[0] for name in hints)]
    arrays = dict(_arrays(document, ())) if isinstance(document, dict) else {}
    if path is not None:
        if path not in arrays:
            advice = suggestion(path, abridged(list(arrays))) if arrays else ""
            raise UserError(f"{where} has no array of objects at '{path}'. {advice}".strip())
        return arrays[path]
    if all_are(document, dict):
        return document
    if not isinstance(document, dict):
        raise ValueError("its rows must be objects")
    if all_are(document.get("data"), list) and "columns" in document:
        return [dict(zip(map(str, document["columns"]), row, strict=True)) for row in document["data"]]

    values = list(document.values())
    inner = _keys(values) if all_are(values, dict) else []
    named, named_inside = count_hints(list(document), hints), count_hints(inner, hints)
    fits = {path: count_hints(_keys(rows), hints) for path, rows in arrays.items()}
    best = sorted((path for path in fits if fits[path] == max(fits.values())), key=lambda path: -len(arrays[path]))
    if best and fits[best[0]] >= max(named, named_inside):
        if len(best) > 1 and fits[best[0]]:
            raise UserError(
                f"{where} has such rows at {listing(map(repr, best))}. Choose with --records in an audit, or "
                "task.sheet in a task."
            )
        return arrays[best[0]]
    if all_are(values, list):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if not all_are(values, dict):
        return [document]
    if named_inside > named:  # The keys are the rows' ids, and not the columns' names.
        return values
    return [{name: column.get(key) for name, column in document.items()} for key in inner]


def all_are(values: object, kind: type) -> bool:
    return isinstance(values, list) and all(isinstance(value, kind) for value in values)


def _arrays(parent: Record, path: tuple[str, ...]) -> Iterator[tuple[str, list[Record]]]:
    for key, value in parent.items():
        if isinstance(value, dict):
            yield from _arrays(value, (*path, key))
        elif value and all_are(value, dict):
            yield ".".join((*path, key)), value


def _keys(rows: Sequence[Record]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row))
