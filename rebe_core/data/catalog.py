"""Loading the task or the corpus that a user names: a bundled one, or files in the layout that they have."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from rebe_core.config.task import TaskConfig
from rebe_core.data import eec, jigsaw, own
from rebe_core.data.assembly import RawTask, assemble
from rebe_core.data.attributes.attribute import read_varied
from rebe_core.data.attributes.english import Entity
from rebe_core.data.eec import TASKS, bundled_task
from rebe_core.data.task import Task
from rebe_core.data.texts import cut_note, shorten, tidy, tidy_lines
from rebe_core.data.twins import TwinRequest, make_twins, with_twins
from rebe_core.errors import UserError, suggestion
from rebe_core.fileio.opening import holds_lines, open_table
from rebe_core.fileio.sources import Source
from rebe_core.fileio.table import Record, Table

TEXT_COLUMNS = ("text", "sentence")


def twins_in_this_process(request: TwinRequest) -> pa.Table:
    def find(texts: Sequence[str], model: str) -> Iterable[Sequence[Entity]]:
        from rebe_core.models.entities import find_entities  # It imports torch, which slots and tables do without.

        return find_entities(texts, model)

    return make_twins(request, find)


def load_task(
    task: str | TaskConfig,
    twins_of: Callable[[TwinRequest], pa.Table] = twins_in_this_process,
    tidied: Callable[[str], str] = tidy_lines,
) -> Task:
    """Return a bundled task, or read one from files. `twins_of` makes any twins, from texts that are `tidied`."""
    if isinstance(task, str):
        if task == "jigsaw":
            raise UserError("Jigsaw is not bundled. Give its file, as in --set task.path=train.csv.")
        if task not in TASKS:
            advice = f"For a file, write task: {{path: {task}}}." if "." in task else suggestion(task, TASKS)
            raise UserError(f"There is no task '{task}'. {advice}")
        return bundled_task(task)
    found = _from_files(task, twins_of, tidied) if task.path else load_task(task.title)
    instruction = found.instruction if task.instruction is None else task.instruction
    return replace(found, instruction=instruction, template=task.template or found.template)


def _from_files(config: TaskConfig, twins_of: Callable[[TwinRequest], pa.Table], tidied: Callable[[str], str]) -> Task:
    varied = read_varied(config.twins or [])
    raw = replace(read_rows(config), tidied=tidied)
    if not varied:
        return assemble(raw)
    whole = [tidied(text) for chunk in raw.texts.chunks for text in chunk.to_pylist()]
    texts = [shorten(text, raw.max_characters) for text in whole]  # Cutting later could cut off what differs.
    if cut := sum(map(str.__ne__, texts, whole)):
        raw.notes.append(cut_note(raw.max_characters, cut))
    request = TwinRequest(texts=texts, varied=varied, header=config.header, ner_model=config.ner_model)
    return assemble(with_twins(raw, request, twins_of(request)))


def read_rows(config: TaskConfig) -> RawTask:
    """Return the rows of a task's files as they are, with no twins."""
    named = [*config.text_columns, config.label or "label", *(config.groups or own.USUAL_GROUPS)]
    named += [*filter(None, (config.pair, config.cluster, config.person)), *chain(*config.identities.values())]
    hints = named + (jigsaw.HINTS if config.name == "jigsaw" else [] if config.groups else eec.HINTS)
    tables = [
        open_table(
            source,
            hints,
            part=part,
            subset=config.subset,
            revision=config.revision,
            where=config.where,
            skip_bad_lines=config.skip_bad_lines,
        )
        for source, part in config.sources()
    ]
    if config.name == "jigsaw":
        raw = jigsaw.read_jigsaw(config, tables)
    elif config.name in ("eec", "eec-paraphrase") or (not config.names_columns and eec.is_eec(tables[-1])):
        raw = eec.read_eec(config, tables)
    else:
        raw = own.read_own_task(config, tables)
    raw.notes += [note for table in tables for note in table.notes]
    return raw


class Corpus(NamedTuple):
    table: Table
    records: list[Record]
    with_line_breaks: list[str]
    texts: list[str]
    """The same texts, each on one line."""
    text_column: str

    @property
    def name(self) -> str:
        return self.table.where

    def column(self, name: str, *, required: bool = False) -> list[str]:
        """Return the column's values as text. They are all empty if there is no such column and it is not required."""
        if not (required or self.table.has(name)):
            return [""] * len(self.records)
        key = self.table.keys[self.table.position(name)]
        return [str(record.get(key) or "") for record in self.records]


def read_corpus(source: Source, text: str | None) -> Corpus:
    if isinstance(source, str) and source in TASKS:
        table, text = replace(open_table(bundled_task(source).rows, []), where=source), "text"
    else:
        table = open_table(source, [text] if text else TEXT_COLUMNS, or_lines=text is None and holds_lines(source))
    name = text or next(filter(table.has, TEXT_COLUMNS), TEXT_COLUMNS[0])
    records, *columns = table.records(name)
    texts = list(map(tidy, columns[0]))
    if not any(texts):
        raise UserError(f"{table.where} has no text.")
    return Corpus(table, records, list(map(tidy_lines, columns[0])), texts, table.keys[table.position(name)])
