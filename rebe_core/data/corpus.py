"""The sentences of a bundled corpus or of a file, for the commands of `rebe data`."""

from pathlib import Path
from typing import NamedTuple

from rebe_core.data.catalog import TASKS
from rebe_core.data.texts import tidy
from rebe_core.errors import UserError
from rebe_core.fileio import headers
from rebe_core.fileio.opening import open_table
from rebe_core.fileio.table import Record

TEXT_COLUMNS = ("text", "sentence")


class Corpus(NamedTuple):
    name: str
    records: list[Record]
    texts: list[str]
    text_column: str

    def column(self, name: str | None, *usual: str) -> list[str]:
        """Empty if it is not named, and none of the usual names is there."""
        names = list(dict.fromkeys(key for record in self.records for key in record))
        name = name or next((one for one in usual if headers.find(self.name, names, one) is not None), None)
        key = name and names[headers.position(self.name, names, name)]
        return [str(record.get(key) or "") if key else "" for record in self.records]


def read_corpus(source: str | Path, text: str | None) -> Corpus:
    if isinstance(source, str) and source in TASKS:
        task = TASKS[source]()
        return Corpus(source, task.rows.to_pylist(), task.texts[:], "text")
    plain_lines = text is None and Path(source).suffix.lower() == ".txt"
    table = open_table(source, [text] if text else TEXT_COLUMNS, or_lines=plain_lines)
    name = text or next(filter(table.has, TEXT_COLUMNS), TEXT_COLUMNS[0])
    records, texts = table.records(name)
    if not any(texts := list(map(tidy, texts))):
        raise UserError(f"{source} has no text.")
    column = headers.distinct(table.header)[headers.position(table.where, table.header, name)]
    return Corpus(str(source), records, texts, column)
