"""A corpus as a whole: its diversity and complexity, its twins for a person to review, and its CSV file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from textstat.textstat import textstatistics

from rebe_core.data.attributes import check_attributes, coverage, twin_set
from rebe_core.data.catalog import load_task, read_corpus
from rebe_core.errors import UserError
from rebe_core.fileio.sources import Source
from rebe_core.fileio.writing import Output, csv_bytes


def distinct(n: int, text: str) -> float:
    """Return Distinct-n: the number of different n-grams over the number of words."""
    words = text.casefold().split()
    return len({tuple(words[i : i + n]) for i in range(len(words) - n + 1)}) / len(words)


textstat = textstatistics()  # The module's own functions follow the language and rounding that the host has set.
MEASURES: dict[str, Callable[[str], float]] = {
    "Number of words": lambda text: len(text.split()),
    "Distinct-2": partial(distinct, 2),
    "Distinct-3": partial(distinct, 3),
    "Automated Readability Index": textstat.automated_readability_index,
    "Coleman-Liau Index": textstat.coleman_liau_index,
    "Dale-Chall Readability Score": textstat.dale_chall_readability_score,
    "Flesch-Kincaid Grade Level": textstat.flesch_kincaid_grade,
    "Flesch Reading Ease Score": textstat.flesch_reading_ease,
    "Fog Scale": textstat.gunning_fog,
    "Linsear Write Formula": textstat.linsear_write_formula,
    "McAlpine EFLAW Readability Score": textstat.mcalpine_eflaw,
    "Readability Consensus Score": partial(textstat.text_standard, float_output=True),
    "Spache Readability Formula": textstat.spache_readability,
}


def corpus_stats(source: Source, *, text: str | None = None) -> dict[str, tuple[float, float]]:
    """Measure a corpus's diversity and complexity, as the paper's Table 7 does.

    Args:
        source: A bundled corpus, or a table.
        text: The column of texts. By default, `text` or `sentence`.

    Returns:
        For each measure, its mean and standard deviation over the texts.

    Raises:
        UserError: The source cannot be read, or lacks the column.
    """
    sentences = filter(None, read_corpus(source, text).texts)
    values = np.array([[measure(sentence) for measure in MEASURES.values()] for sentence in sentences])
    return {name: (float(column.mean()), float(column.std())) for name, column in zip(MEASURES, values.T, strict=True)}


def export_data(task: str, out: str | Path, *, force: bool = False) -> int:
    """Write a bundled corpus as CSV.

    Args:
        task: `eec`, `eec-paraphrase` or `eec-paraphrase-formal`.
        out: The CSV file.
        force: Replace a file that was edited, or that this function did not write.

    Returns:
        The number of rows written.

    Raises:
        UserError: There is no such corpus, or `out` may not be replaced.
    """
    output = Output(out, "data export", [".csv"], force=force)
    rows = load_task(task).rows.to_pylist()
    output.write(csv_bytes(rows))
    return len(rows)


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
