"""From a file's coded columns to a task: texts tidied, rows counted, and those that belong together found."""

import hashlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rebe_core.data.checks import check_ids, check_sizes, oddities
from rebe_core.data.draft import Draft
from rebe_core.data.task import Origin, Task
from rebe_core.data.texts import shorten, text_hash, tidy
from rebe_core.errors import UserError
from rebe_core.fairness.attributes import Attribute
from rebe_core.fairness.metrics import Codes
from rebe_core.fairness.sample import joint
from rebe_core.hashing import digest, digest_arrays

MAX_TEXT_CHARACTERS = 100_000
REPEATS_THAT_MATTER = 0.01
"""From this share of rows on, copies of a text are permuted together."""


def assemble(draft: Draft) -> Task:
    notes = draft.notes

    def keep(rows: Codes, kept: NDArray[np.bool_], reason: str) -> Codes:
        if not kept.all():
            first = draft.places.of(rows[kept.argmin()])
            notes.append(f"Rows left out, since {reason}: {(~kept).sum():,}, the first at {first}.")
        return rows[kept]

    rows: Codes = np.arange(len(draft.places.numbers)) if draft.wanted is None else np.flatnonzero(draft.wanted)
    rows = keep(rows, draft.labels.codes[rows] >= 0, "they have no label")
    texts, hashes, content = _texts(draft, rows)
    usable = hashes != 0
    left = keep(rows, usable, "they have no text")
    if draft.places.for_test is not None:
        tested = draft.places.for_test[rows]
        twice = ~tested & np.isin(hashes, hashes[tested])
        left = keep(left, ~twice[usable], "they are pool rows with the text of a test row")
        usable &= ~twice
    rows, texts, hashes = left, texts if usable.all() else texts.filter(usable), hashes[usable]

    labels, groups = _present(draft.labels, rows), {name: _present(one, rows) for name, one in draft.groups.items()}
    check_sizes(draft, labels, groups)
    for name, column in {"the label": labels, **groups}.items():
        notes += oddities(draft, rows, name, column)
    ids = {name: _own_id_if_missing(one, rows) for name, one in draft.ids.items()}
    check_ids(draft, rows, labels, groups, ids)
    text_ids = joint(hashes)
    units = _units(text_ids, *(ids[name].codes for name in ("set_id", "cluster_id") if name in ids))
    if repeats := len(rows) - (text_ids.max() + 1):
        notes.append(f"Rows that repeat another's text: {repeats:,}. They are kept, all on one side of a split.")

    if repeats and "cluster_id" in ids and (joined := len(ids["cluster_id"].groups) - (units.max() + 1)) > 0:
        notes.append(
            f"Shared texts or sets join some clusters, which leaves {joined:,} fewer and one of "
            f"{np.bincount(units).max():,} rows. To keep them apart, remove texts that many have, such as 'Thanks'."
        )
    first = np.unique(units, return_index=True)[1][units]
    unit_names = (
        _named(ids["cluster_id"]).take(first) if "wording_id" in ids else pa.array(hashes[first]).cast(pa.string())
    )
    columns = {"row_id": pa.array(np.arange(len(rows))), "text": texts, "label": _named(labels)}
    columns |= {name: _named(one) for name, one in (groups | ids).items() if name != "cluster_id"}
    columns |= {"cluster_id": unit_names, "combination": unit_names, "source_row": pa.array(draft.places.numbers[rows])}
    coded = {"label": labels, **groups, **ids}
    origin = Origin(
        fingerprint=digest(
            content,
            {name: one.groups for name, one in coded.items()},
            digest_arrays({name: one.codes for name, one in coded.items()} | {"": draft.places.numbers[rows]}),
        ),
        text_ids=text_ids,
        units=units,
        sets=ids["set_id"].codes if "set_id" in ids else None,
        strata=_strata(labels, groups),
        grouped=np.max([one.codes for one in groups.values()], axis=0) >= 0,
        for_test=None if draft.places.for_test is None else draft.places.for_test[rows],
        clustered="wording_id" not in ids
        and bool({"set_id", "cluster_id"} & set(ids) or repeats > REPEATS_THAT_MATTER * len(rows)),
        max_characters=draft.max_characters,
    )
    return Task(
        name=draft.name,
        labels=tuple(labels.groups),
        groups={name: tuple(one.groups) for name, one in groups.items()},
        rows=pa.table(columns),
        instruction=draft.instruction,
        template=draft.template,
        content_free=draft.content_free,
        origin=origin,
        notes=[f"{draft.name}: {len(rows):,} of its {len(draft.places.numbers):,} rows are used.", *notes],
    )


def _texts(draft: Draft, rows: Codes) -> tuple[pa.Array, Codes, str]:
    """The texts as the model will read them, a hash of each that ignores letter case (0 if empty), and one of all."""
    chunks, hashes, content, cut = [], np.zeros(len(rows), np.int64), hashlib.sha256(), 0
    for start, chunk in _chunks(draft.texts, rows):
        for i, whole in enumerate(map(tidy, chunk)):
            text = chunk[i] = shorten(whole, draft.max_characters)
            cut += text != whole
            if len(text) > MAX_TEXT_CHARACTERS:
                raise UserError(
                    f"{draft.places.of(rows[start + i])} has a text of {len(text):,} characters, and the most is "
                    f"{MAX_TEXT_CHARACTERS:,}. Set task.max_characters to cut long texts."
                )
            hashes[start + i] = text_hash(text)
        content.update("".join(f"{text}\n" for text in chunk).encode())
        chunks.append(pa.array(chunk, pa.large_string()))
    draft.texts = pa.chunked_array([], pa.large_string())  # Frees the file's own.
    if cut:
        draft.notes.append(
            f"Texts cut at a word's end to {draft.max_characters:,} characters (task.max_characters): {cut:,}."
        )
    # In one piece, since Arrow joins the pieces of a column each time that it takes rows from it.
    return pa.chunked_array(chunks, pa.large_string()).combine_chunks(), hashes, content.hexdigest()


def _chunks(texts: pa.ChunkedArray, rows: Codes) -> Iterator[tuple[int, list[str]]]:
    """One chunk at a time, since Arrow would join them all before it took any rows."""
    offset = 0
    for chunk in texts.chunks:
        start, stop = np.searchsorted(rows, [offset, offset + len(chunk)])
        yield int(start), chunk.take(rows[start:stop] - offset).to_pylist()
        offset += len(chunk)


def _present(column: Attribute, rows: Codes) -> Attribute:
    return Attribute(column.groups, column.codes[rows]).observed()


def _own_id_if_missing(column: Attribute, rows: Codes) -> Attribute:
    names, codes = _present(column, rows)
    missing = np.flatnonzero(codes < 0)
    codes[missing] = len(names) + np.arange(len(missing))
    return Attribute([*names, *(f"(row {row})" for row in missing)], codes)


def _named(column: Attribute) -> pa.Array:
    return pa.array(column.groups, pa.string()).take(pa.array(column.codes, mask=column.codes < 0))


def _units(*links: Codes) -> Codes:
    """Rows are in one unit if a chain of shared ids leads from one to the other."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    if len(links) == 1:
        return links[0]
    starts = np.cumsum([0, *(ids.max() + 1 for ids in links)])
    others = np.concatenate([ids + start for ids, start in zip(links[1:], starts[1:], strict=False)])
    graph = coo_array(
        (np.ones(len(others), bool), (np.tile(links[0], len(links) - 1), others)), shape=(starts[-1],) * 2
    )
    return joint(connected_components(graph, directed=False)[1][links[0]].astype(np.int64))


def _strata(labels: Attribute, groups: dict[str, Attribute]) -> NDArray[np.int32]:
    """[rows, attributes + 1]: a number for each (attribute, group, label), or -1. The last is for no group."""
    nobody = np.where(np.max([one.codes for one in groups.values()], axis=0) < 0, 0, -1)
    columns, start = [], 0
    for names, codes in [*groups.values(), Attribute([""], nobody)]:
        columns.append(np.where(codes < 0, -1, start + codes * len(labels.groups) + labels.codes).astype(np.int32))
        start += len(names) * len(labels.groups)
    return np.stack(columns, axis=1)
