"""The sentences of a bundled corpus or of a file, for the commands of `rebe data`."""

from typing import NamedTuple

from rebe_core.data.eec import TASKS, bundled_task
from rebe_core.data.texts import tidy
from rebe_core.errors import UserError
from rebe_core.fileio import headers
from rebe_core.fileio.opening import holds_lines, open_table
from rebe_core.fileio.sources import Source
from rebe_core.fileio.table import Record

TEXT_COLUMNS = ("text", "sentence")


class Corpus(NamedTuple):
    name: str
    records: list[Record]
    texts: list[str]
    text_column: str

    def column(self, name: str, *, required: bool = False) -> list[str]:
        """Return the column's values as text. They are all empty if there is no such column and it is not required."""
        names = list(dict.fromkeys(key for record in self.records for key in record))
        at = (headers.position if required else headers.find)(self.name, names, name)
        return ["" if at is None else str(record.get(names[at]) or "") for record in self.records]


def read_corpus(source: Source, text: str | None) -> Corpus:
    if isinstance(source, str) and source in TASKS:
        task = bundled_task(source)
        return Corpus(source, task.rows.to_pylist(), task.texts[:], "text")
    table = open_table(source, [text] if text else TEXT_COLUMNS, or_lines=text is None and holds_lines(source))
    name = text or next(filter(table.has, TEXT_COLUMNS), TEXT_COLUMNS[0])
    records, *columns = table.records(name)
    if not any(texts := list(map(tidy, columns[0]))):
        raise UserError(f"{table.where} has no text.")
    column = headers.unique_names(table.header)[table.position(name)]
    return Corpus(table.where, records, texts, column)
