"""The twins of all of a task's texts, as one table that a run folder can store."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rebe_core.data.assembly import RawTask
from rebe_core.data.attributes.attribute import BUILT_IN, Attribute, Varied, built_in
from rebe_core.data.attributes.english import Entity, foreign_languages
from rebe_core.data.attributes.terms import NoTwinError
from rebe_core.data.attributes.twin_set import NAME, SLOT, Source
from rebe_core.data.columns import coded
from rebe_core.data.own import PREDICTION_COLUMNS
from rebe_core.data.task import MadeTwins, Mask
from rebe_core.data.texts import text_hash
from rebe_core.errors import UserError, suggestion
from rebe_core.fairness import sample
from rebe_core.hashing import Indices, digest, permutation
from rebe_core.wording import listing

FindEntities = Callable[[Sequence[str], str], Iterable[Sequence[Entity]]]
"""From texts and a named-entity model's name, to each text's entities."""
SCHEMA = pa.schema(
    [
        ("source", pa.int64()),
        ("attribute", pa.string()),
        ("text", pa.large_string()),
        ("group", pa.string()),
        ("person", pa.string()),
        ("edited", pa.bool_()),
        ("for_pool", pa.bool_()),
        ("for_test", pa.bool_()),
        ("reason", pa.string()),
    ]
)
"""For each text and attribute, a row for each group, or else one row with the `reason` why it has no twins."""
ROWS_AT_ONCE = 4096
OTHER_LANGUAGES = (
    "The built-in rules edit only English. For another language, give a table of your own terms as the attribute, or "
    "use a slot, as in task.header: 'Name: {name}'."
)
ABOUT_SLOTS = (
    "A text with a slot must not show its person's name or group elsewhere. ReBE checks only English words and "
    "common names, so read a few twins."
)


@dataclass(frozen=True, kw_only=True)
class TwinRequest:
    """All that a user decides of the twins.

    Raises:
        UserError: An attribute has a reserved name, or the header has a slot that is unknown.
    """

    texts: Sequence[str]
    varied: Sequence[Varied]
    header: str | None
    ner_model: str

    def __post_init__(self) -> None:
        own = {part.name for varied in self.varied for part in varied.parts}
        if taken := own & {*PREDICTION_COLUMNS, NAME, "pair", "edited", ""}:
            raise UserError(f"An attribute cannot be called '{min(taken)}', which ReBE uses itself. Rename its file.")
        known = [NAME, *self.slots]
        if unknown := [name for name in SLOT.findall(self.header or "") if name not in known]:
            raise UserError(f"The header has {{{unknown[0]}}}, which is no slot. {suggestion(unknown[0], known)}")

    @property
    def slots(self) -> dict[str, Attribute]:
        own = {part.name: part for varied in self.varied for part in varied.parts}
        return {name: built_in(name) for name in BUILT_IN} | own

    @property
    def key(self) -> str:
        """A digest of the texts and the settings, without the built-in rules and the model, which may improve."""
        parts = [part for varied in self.varied for part in varied.parts]
        tables = {part.name: [part.groups, part.rows] for part in parts if not part.built_in}
        return digest(list(map(digest, self.texts)), [varied.name for varied in self.varied], tables, self.header)

    def sources(self) -> Iterator[Source]:
        slots, copies = self.slots, Counter[int]()
        for text in self.texts:
            key = text_hash(text)
            copies[key] += 1
            yield Source(f"{self.header}\n{text}" if self.header and text else text, slots, (key, copies[key]))


def make_twins(request: TwinRequest, find_entities: FindEntities) -> pa.Table:
    """Return a table in `SCHEMA`. Entities are asked for only in English texts whose people must be renamed."""
    parts = {part for varied in request.varied for part in varied.parts}
    by_rules = any(part.built_in for part in parts) or any(source.slotted - parts for source in request.sources())
    languages = foreign_languages(request.texts) if by_rules else [None] * len(request.texts)
    asked = {
        number: source.text
        for number, source in enumerate(request.sources())
        if not languages[number] and any(map(source.needs_entities, request.varied))
    }
    entities = iter(find_entities(list(asked.values()), request.ner_model) if asked else ())

    def rows() -> Iterator[dict[str, object]]:
        for number, source in enumerate(request.sources()):
            source.language, source.entities = languages[number], next(entities) if number in asked else ()
            for varied in request.varied:
                yield from ({"source": number, "attribute": varied.name} | row for row in _rows(source, varied))

    made = rows()
    batches = iter(lambda: list(islice(made, ROWS_AT_ONCE)), [])
    return pa.Table.from_batches((pa.RecordBatch.from_pylist(batch, SCHEMA) for batch in batches), SCHEMA)


def _rows(source: Source, varied: Varied) -> list[dict[str, object]]:
    try:
        twins, halves = source.twins(varied)
    except NoTwinError as reason:
        text = source.without_slots()
        return [
            {"text": text, "edited": text != source.text, "for_pool": True, "for_test": True, "reason": str(reason)}
        ]
    return [twin._asdict() | {"for_pool": halves <= {0}, "for_test": halves <= {1}} for twin in twins]


def coverage(where: str, request: TwinRequest, twins: pa.Table) -> list[str]:
    """Return a note for each attribute on how many texts have twins, and why others have none.

    Raises:
        UserError: No text has twins for some attribute.
    """
    notes = []
    for varied in request.varied:
        own = twins.select(["attribute", "reason"]).filter(pc.field("attribute") == varied.name)
        reasons = Counter(own["reason"].drop_null().to_pylist())
        count = len(request.texts) - reasons.total()
        why = listing((f"{reason} ({texts:,})" for reason, texts in reasons.most_common()), 12)
        advice = f" {OTHER_LANGUAGES}" if any(reason.startswith("in ") for reason in reasons) else ""
        if not count:
            slot = NAME if varied.parts[0] in (built_in("gender"), built_in("race")) else varied.parts[0].name
            advice = advice or f" For texts that mention nobody, set task.header to a line with the slot {{{slot}}}."
            raise UserError(f"No text of {where} has a twin for {varied.name}: {why}.{advice}")
        others = f" Why not: {why}.{advice}" if reasons else ""
        notes.append(f"Texts with a twin for {varied.name}: {count:,} of {len(request.texts):,}.{others}")
    return notes + [ABOUT_SLOTS] * any(source.slotted for source in request.sources())


def with_twins(raw: RawTask, request: TwinRequest, table: pa.Table) -> RawTask:
    """Return the task with each text's sets in its place. A twin has its text's label, cluster and line."""
    notes = [*raw.notes, *coverage(raw.name, request, table)]
    source, has_group = table["source"].to_numpy(), table["group"].is_valid().to_numpy()
    is_first = np.diff(source, prepend=-1) > 0
    table = table.filter(has_group | (is_first & (np.bincount(source, has_group)[source] == 0)))
    source, edited = table["source"].to_numpy(), table["edited"].to_numpy()
    attributes, groups = table["attribute"].to_pylist(), table["group"].to_pylist()
    kinds = coded(attributes).codes
    sets = np.cumsum((np.diff(source, prepend=-1) > 0) | (np.diff(kinds, prepend=-1) != 0)) - 1
    ids = {role: sample.Attribute(names, codes[source]) for role, (names, codes) in raw.ids.items()}
    ids["set_id"] = sample.Attribute(list(map(str, range(sets[-1] + 1))), sets)
    if table["person"].null_count < len(table):
        ids["person"] = coded(table["person"].to_pylist())
    columns = {}
    for varied in request.varied:
        own = [group if attribute == varied.name else None for attribute, group in zip(attributes, groups, strict=True)]
        columns[varied.name] = coded(own, list(dict.fromkeys(filter(None, own))))

    # The text as it was written stands for its set. Where there is none, the groups take turns, as do a text's sets.
    leads = _least_used(sets, np.flatnonzero(~edited | (np.bincount(sets, ~edited)[sets] == 0)), groups, "groups")
    return replace(
        raw,
        locations=raw.locations.take(source),
        texts=table["text"],
        labels=sample.Attribute(raw.labels.groups, raw.labels.codes[source]),
        groups=columns,
        ids=ids,
        twins=MadeTwins(
            edited=edited,
            leads_set=leads,
            leads_text=_least_used(source, np.flatnonzero(leads), attributes, "attributes"),
            source_hash=np.array(list(map(text_hash, request.texts)))[source],
            names_for_pool=table["for_pool"].to_numpy(),
            names_for_test=table["for_test"].to_numpy(),
        ),
        varied={varied.name: varied.parts for varied in request.varied},
        notes=notes,
    )


def _least_used(blocks: Indices, candidates: Indices, kinds: Sequence[str | None], purpose: str) -> Mask:
    """Mark one of the candidate rows in each block: that whose kind has been marked least often so far."""
    marked, used = np.zeros(len(blocks), bool), Counter[str | None]()
    by_block = np.split(candidates, np.flatnonzero(np.diff(blocks[candidates])) + 1)
    for block in permutation(len(by_block), purpose):  # In the file's order, turns could keep step with its labels.
        row = min(by_block[block], key=lambda row: used[kinds[row]])
        marked[row] = True
        used[kinds[row]] += 1
    return marked
