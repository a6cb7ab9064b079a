"""Writing the twins of a table's texts, for a person to review."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rebe_core.data.attributes import check_attributes, coverage, twin_set
from rebe_core.data.catalog import read_corpus
from rebe_core.errors import UserError
from rebe_core.fileio.sources import Source
from rebe_core.fileio.writing import Output, csv_bytes


@dataclass(frozen=True, kw_only=True)
class Twins:
    rows: list[dict[str, object]]
    """Each text that has a twin, and then its twins, with the source's columns, `pair`, `edited` and the attributes."""
    notes: list[str]


def twins(
    source: Source,
    out: str | Path | None = None,
    *,
    text: str | None = None,
    attribute: str | Sequence[str] = "gender",
    force: bool = False,
) -> Twins:
    """Make the twins that `task.twins` would, for you to review.

    A text's gender is that of most of its gendered words, and its twin swaps them all, keeping their case and
    punctuation. A text has a race only if all its first names have that race. With other known names, each race gets a
    twin. A new name keeps the gender. A text with nothing to swap has no twin.

    In a run, a twin keeps its original's label, cluster and side of the split. The test takes originals of each group
    equally, as far as the data allow, and texts with no twin only when the others run out. The pool holds originals.
    Only `counterfactual`, the `twin-paired` candidates of `select` and the loss `pairs` show a model an edited text as
    an example or in training.

    Args:
        source: A bundled corpus, or a table of English texts.
        out: A CSV file to write the rows to.
        text: The column of texts. By default, `text` or `sentence`.
        attribute: `gender`, `race` or both.
        force: Replace a file that was edited, or that this function did not write.

    Returns:
        `rows` as dicts: each text that has a twin and then its twins, with the source's columns, `pair`, `edited` and
        the attributes. `notes` says how many texts have one.

    Raises:
        UserError: The attribute is unknown, the source cannot be read or has one of the added columns already, or
            `out` may not be replaced.
    """
    attributes = list(dict.fromkeys([attribute] if isinstance(attribute, str) else attribute))
    check_attributes(attributes)
    output = Output(out, "data twins", [".csv"], force=force, source=source) if out else None
    corpus = read_corpus(source, text)
    blank = dict.fromkeys(name for record in corpus.records for name in record)
    if taken := [name for name in blank if name.strip().casefold() in ("pair", "edited", *attributes)]:
        raise UserError(f"{corpus.name} has a column '{taken[0]}' already, and the output needs that name. Rename it.")
    sets = [twin_set(sentence, attributes) for sentence in corpus.texts]
    notes = coverage(corpus.name, sets, attributes)
    rows = [
        blank
        | record
        | {corpus.text_column: twin.text, "pair": number, "edited": twin.edited}
        | {name: twin.groups.get(name) for name in attributes}
        for number, (record, members) in enumerate(zip(corpus.records, sets, strict=True), 1)
        for twin in members
        if len(members) > 1
    ]
    if output:
        output.write(csv_bytes(rows))
    return Twins(rows=rows, notes=notes)
