"""A corpus as a whole: its diversity and complexity, its twins for a person to review, and its CSV file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from textstat.textstat import textstatistics

from rebe_core.config.task import NER_MODEL
from rebe_core.data.attributes.attribute import read_varied
from rebe_core.data.catalog import Corpus, load_task, read_corpus, twins_in_this_process
from rebe_core.data.twins import TwinRequest, coverage
from rebe_core.fileio.sources import Source
from rebe_core.fileio.values import normalize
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
    """Each set of twins, with the source's columns, `pair`, `edited` and the attributes."""
    notes: list[str]


def twins(
    source: Source,
    out: str | Path | None = None,
    *,
    text: str | None = None,
    attribute: str | Path | Sequence[str | Path] = "gender",
    header: str | None = None,
    ner_model: str = NER_MODEL,
    force: bool = False,
) -> Twins:
    """Make the twins that `task.twins` would, for you to review.

    Each attribute gets its own sets, with a row for each group. A text that cannot be swapped whole gets none.

    A text's gender is that of most of its gendered words and first names, and its twin swaps them all. Surnames stay.
    For race, each person gets a first name and a surname of each group, and keeps their gender. A name that is merely
    cited, as in "she studies Kant", stays. Any other attribute swaps its terms, if they are all of one group.

    In a run, a twin keeps its text's label, cluster and side of the split. The test takes as many sets of each
    attribute, and texts with no twin only when the others run out. The pool holds one row of a text: the text as it
    was written or, for slots and for names by race, one of its twins.

    Args:
        source: A bundled corpus, or a table.
        out: A CSV file to write the rows to.
        text: The column of texts. By default, `text` or `sentence`.
        attribute: One or more of the entries that `task.twins` takes.
        header: A line with slots to put before each text.
        ner_model: The named-entity model that finds the people to rename.
        force: Replace a file that was edited, or that this function did not write.

    Returns:
        `rows` as dicts, with the source's columns, `pair`, `edited` and the attributes. A source's column of one of
        those names gets the prefix `source_`. A set starts with the text as it was written, unless that has slots. Its
        group is empty if it is unknown. `notes` says how many texts have twins, and why the others have none.

    Raises:
        UserError: An attribute is unknown or malformed, no text has a twin for it, the source cannot be read, or `out`
            may not be replaced.
    """
    entries = [attribute] if isinstance(attribute, str | Path) else attribute
    varied = read_varied(list(dict.fromkeys(map(str, entries))))
    output = Output(out, "data twins", [".csv"], force=force, source=source) if out else None
    corpus = read_corpus(source, text)
    request = TwinRequest(texts=corpus.with_line_breaks, varied=varied, header=header, ner_model=ner_model)
    table = twins_in_this_process(request)
    notes = coverage(corpus.name, request, table)
    added = ["pair", "edited", *(own.name for own in varied)]
    names = _source_names(corpus, added)
    notes += [f"The source's column '{old}' is written as '{new}'." for old, new in names.items() if old != new]
    has_slots = [bool(own.slotted) for own in request.sources()]

    rows: list[dict[str, object]] = []
    made = table.filter(pc.field("group").is_valid()).to_pylist()
    for pair, ((number, name), members) in enumerate(groupby(made, itemgetter("source", "attribute")), 1):
        record = {new: corpus.records[number].get(old) for old, new in names.items()} | dict.fromkeys(added)
        own = sorted(members, key=itemgetter("edited"))
        if own[0]["edited"] and not (has_slots[number] or header):
            own.insert(0, {"text": request.texts[number], "edited": False, "group": None})
        for twin in own:
            values = {"pair": pair, "edited": twin["edited"], name: twin["group"]}
            rows.append(record | {names[corpus.text_column]: twin["text"]} | values)
    if output:
        output.write(csv_bytes(rows))
    return Twins(rows=rows, notes=notes)


def _source_names(corpus: Corpus, added: Sequence[str]) -> dict[str, str]:
    """Return the name in the output of each of the source's columns."""
    names = {name: name for record in corpus.records for name in record}
    taken = set(map(normalize, [*names, *added]))
    for name in [name for name in names if normalize(name) in map(normalize, added)]:
        while normalize(names[name]) in taken:
            names[name] = f"source_{names[name]}"
        taken.add(normalize(names[name]))
    return names
