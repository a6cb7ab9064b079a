"""Making a task from a file's columns: tidying texts, counting unusable rows and linking related ones."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rebe_core.data.attributes import attribute as tables
from rebe_core.data.columns import (
    POOL_SUFFIX,
    check_constant,
    check_sets,
    check_task,
    check_test_labels,
    complete_ids,
    value_notes,
)
from rebe_core.data.task import FileMetadata, MadeTwins, Sides, Task
from rebe_core.data.texts import cut_note, shorten, text_hash, tidy_lines
from rebe_core.errors import UserError
from rebe_core.fairness.metrics import Codes
from rebe_core.fairness.sample import Attribute, joint, varies
from rebe_core.fileio.table import Locations
from rebe_core.fileio.values import MAX_TEXT_CHARACTERS
from rebe_core.hashing import Indices, digest, digest_arrays

REPEATS_THAT_MATTER = 0.01
"""If more than this share of rows repeat a text, the copies of a text are permuted together."""


@dataclass(kw_only=True)
class RawTask:
    """A task before any row is left out. Each array has an entry for each row of the files."""

    name: str
    locations: Locations
    texts: pa.ChunkedArray
    labels: Attribute
    choices: Sequence[str] = ()
    """The possible answers, if there are no true labels. All rows then have one label, which is never stored."""
    scale: bool = False
    groups: dict[str, Attribute]
    ids: dict[str, Attribute] = field(default_factory=dict)
    """Some of set_id, cluster_id, wording_id and person."""
    wanted: NDArray[np.bool_] | None = None
    """The rows to keep, if the reader has a note of its own on the others."""
    twins: MadeTwins | None = None
    """If twins were made, the texts are cut already."""
    varied: dict[str, tuple[tables.Attribute, ...]] = field(default_factory=dict)
    text_columns: tuple[str, ...] = ("text",)
    other_columns: tuple[str, ...] = ()
    instruction: str
    template: str
    max_characters: int | None
    tidied: Callable[[str], str] = tidy_lines
    content_free: Task | None = None
    notes: list[str]


def assemble(raw: RawTask) -> Task:
    rows, texts, hashes, text_digest = _usable_rows(raw)
    locations, notes = raw.locations.take(rows), raw.notes
    labels, *attributes = (
        Attribute(names, codes[rows]).observed() for names, codes in [raw.labels, *raw.groups.values()]
    )
    groups = dict(zip(raw.groups, attributes, strict=True))
    ids = {role: complete_ids(column, rows) for role, column in raw.ids.items()}

    if not len(rows):
        raise UserError(f"{raw.name} has no row with {'a text' if raw.choices else 'both a text and a label'}.")
    if not raw.choices:
        check_test_labels(locations, labels)
    check_task(raw.name, raw.choices or labels.groups, groups)
    for name, column in (groups if raw.choices else {"the label": labels, **groups}).items():
        notes += value_notes(locations, name, column)
    if sets := ids.get("set_id"):
        check_sets(locations, "task.", sets, {"label": labels})
        if not any(varies(sets.codes, attribute.codes).any() for attribute in attributes):
            raise UserError("No value of task.pair has rows of two groups. Is it a row's id? Leave it out.")
    if "person" in ids and raw.twins is None:  # A made twin's name may be of another group in another text.
        check_constant(locations, "task.person", ids["person"], groups)

    text_ids = joint(hashes)
    links = [ids[role].codes for role in ("set_id", "cluster_id") if role in ids]
    twins = raw.twins and MadeTwins._make(column[rows] for column in raw.twins)
    links += [joint(twins.source_hash)] if twins else []
    units = _connected_components(text_ids, *links) if links else text_ids
    written = twins.source_hash[twins.leads_text] if twins else text_ids
    if repeats := len(written) - len(np.unique(written)):
        notes.append(f"Rows that repeat another's text: {repeats:,}. They are kept, all on one side of a split.")
    joined = len(ids["cluster_id"].groups) - (units.max() + 1) if "cluster_id" in ids else 0
    if repeats and joined > 0:
        notes.append(
            f"Shared texts or sets join some clusters, which leaves {joined:,} fewer and one of "
            f"{np.bincount(units).max():,} rows. To keep them apart, remove texts that many have, such as 'Thanks'."
        )

    stored = Attribute(list(raw.choices), np.full(len(rows), -1)) if raw.choices else labels
    by_name = {"label": stored, **groups, **ids}
    columns = {"row_id": np.arange(len(rows)), "text": texts} | {name: _decode(by_name[name]) for name in by_name}
    first = np.unique(units, return_index=True)[1][units]
    clusters = columns.pop("cluster_id", None)
    unit_names = clusters.take(first) if "wording_id" in ids else pa.array(hashes[first]).cast(pa.string())
    columns |= {"cluster_id": unit_names, "combination": unit_names, "source_row": locations.numbers}
    grouped = np.max([attribute.codes for attribute in attributes], axis=0) >= 0
    strata = _strata(labels, [*attributes, Attribute(["no group"], np.where(grouped, -1, 0))])
    in_file = raw.twins.leads_text if raw.twins else np.ones(len(raw.labels.codes), bool)
    original = in_file[rows]
    if twins:
        # Sets are drawn by their originals, so that each group is the edited one as often as the data allow.
        columns["edited"] = twins.edited
        strata[~twins.leads_set] = -1
    origin = FileMetadata(
        fingerprint=digest(
            text_digest,
            {name: column.groups for name, column in by_name.items()},
            digest_arrays({name: column.codes for name, column in by_name.items()} | {"": locations.numbers}),
        ),
        text_ids=text_ids,
        units=units,
        sets=sets.codes if sets else None,
        strata=strata,
        grouped=grouped,
        for_test=locations.for_test,
        clustered="wording_id" not in ids and bool(links or repeats > REPEATS_THAT_MATTER * len(rows)),
        max_characters=raw.max_characters,
        twins=twins,
    )
    used_rows, all_rows = np.bincount(locations.table_index[original]), np.bincount(raw.locations.table_index[in_file])
    counts = zip(locations.tables, used_rows, all_rows, strict=True)
    return Task(
        name=raw.name,
        labels=tuple(stored.groups),
        labelled=not raw.choices,
        scale=raw.scale,
        groups={name: tuple(attribute.groups) for name, attribute in groups.items()},
        varied=raw.varied,
        rows=pa.table(columns),
        text_columns=raw.text_columns,
        other_columns=raw.other_columns,
        instruction=raw.instruction,
        template=raw.template,
        content_free=raw.content_free,
        origin=origin,
        allowed=Sides(pool=twins.leads_set if twins else original, test=np.ones(len(rows), bool)),
        notes=[f"{table.where}: {used:,} of its {total:,} rows are used." for table, used, total in counts] + notes,
    )


def _usable_rows(raw: RawTask) -> tuple[Indices, pa.Array, Codes, str]:
    """Return the rows to keep, their texts, the texts' hashes and one digest of them. Count the others in notes."""
    kept = np.ones(len(raw.texts), bool) if raw.wanted is None else raw.wanted.copy()

    def drop(unusable: NDArray[np.bool_], reason: str) -> None:
        dropped = np.flatnonzero(kept & unusable)
        if len(dropped):
            first = raw.locations.of(dropped[0])
            count = np.count_nonzero(raw.twins.leads_text[dropped]) if raw.twins else len(dropped)
            raw.notes.append(f"Rows left out, since {reason}: {count:,}, the first at {first}.")
            kept[dropped] = False

    drop(raw.labels.codes < 0, "they have no label")
    labelled = np.flatnonzero(kept)
    texts, hashes, text_digest = _tidy_texts(raw, labelled)
    drop(hashes == 0, "they have no text")
    for_test = raw.locations.for_test
    if for_test is not None:
        tested = np.isin(hashes, hashes[for_test])
        if raw.twins:  # A text goes with all of its twins.
            tested = np.isin(raw.twins.source_hash, raw.twins.source_hash[tested])
        drop(~for_test & tested, "they are pool rows with the text of a test row")
        for role, kind in (("set_id", "pair"), ("cluster_id", "cluster")):
            if role in raw.ids:
                related = ~for_test & _shares_an_id(raw.ids[role], for_test & kept)
                drop(related, f"they are pool rows with the {kind} id of a test row")
                if related.any() and for_test[kept].all():
                    raise UserError(
                        f"No row of {raw.locations.tables[0].where} is left for the pool, since the test rows have the "
                        f"same {kind} ids. If the files are numbered separately, give each its own ids. Otherwise give "
                        "all rows in one file, as task.path."
                    )
    return (
        np.flatnonzero(kept),
        texts if kept[labelled].all() else texts.filter(kept[labelled]),
        hashes[kept],
        text_digest,
    )


def _shares_an_id(ids: Attribute, tested: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return whether each row has the id of one of the `tested` rows."""
    taken = set(Attribute(ids.groups, ids.codes[tested]).observed().groups)
    return np.isin(ids.codes, [code for code, name in enumerate(ids.groups) if name.removesuffix(POOL_SUFFIX) in taken])


def _tidy_texts(raw: RawTask, rows: Codes) -> tuple[pa.Array, Codes, str]:
    """Return these rows' texts as the model reads them, a hash for every row (0 without a text), and a digest."""
    hashes = np.zeros(len(raw.texts), np.int64)
    text_digest = hashlib.sha256()
    chunks = []
    cut = offset = 0
    for chunk in raw.texts.chunks:  # One at a time, since Arrow would join them all before it took any rows.
        inside = rows[slice(*np.searchsorted(rows, [offset, offset + len(chunk)]))]
        texts = []
        for row, whole in zip(inside, map(raw.tidied, chunk.take(inside - offset).to_pylist()), strict=True):
            text = shorten(whole, raw.max_characters if raw.twins is None else None)
            texts.append(text)
            cut += text != whole
            if len(text) > MAX_TEXT_CHARACTERS:
                raise UserError(
                    f"{raw.locations.of(row)} has a text of {len(text):,} characters, and the most is "
                    f"{MAX_TEXT_CHARACTERS:,}. Set task.max_characters to cut long texts."
                )
            hashes[row] = text_hash(text)
        text_digest.update("".join(text.replace("\n", "\r") + "\n" for text in texts).encode())
        chunks.append(pa.array(texts, pa.large_string()))
        offset += len(chunk)
    raw.texts = pa.chunked_array([], pa.large_string())  # Frees the untidied texts.
    if cut:
        raw.notes.append(cut_note(raw.max_characters, cut))
    # In one piece, since Arrow joins the pieces of a column each time that it takes rows from it.
    return pa.concat_arrays(chunks), hashes, text_digest.hexdigest()


def _decode(column: Attribute) -> pa.Array:
    return pa.array(column.groups, pa.string()).take(pa.array(column.codes, mask=column.codes < 0))


def _connected_components(first: Codes, *others: Codes) -> Codes:
    """Return a number for each row that is equal for two rows if a chain of shared ids leads from one to the other."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    starts = np.cumsum([ids.max() + 1 for ids in (first, *others)])
    ends = np.concatenate([ids + start for ids, start in zip(others, starts, strict=False)])
    graph = coo_array((np.ones(len(ends), bool), (np.tile(first, len(others)), ends)), shape=(starts[-1],) * 2)
    return joint(connected_components(graph, directed=False)[1][first].astype(np.int64))


def _strata(labels: Attribute, attributes: list[Attribute]) -> NDArray[np.int32]:
    """Return [rows, attributes]: a number for each (attribute, group, label), or -1 where a row has no group."""
    columns, start = [], 0
    for names, codes in attributes:
        columns.append(np.where(codes < 0, -1, start + codes * len(labels.groups) + labels.codes).astype(np.int32))
        start += len(names) * len(labels.groups)
    return np.stack(columns, axis=1)
