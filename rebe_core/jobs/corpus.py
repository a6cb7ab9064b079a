"""The diversity and complexity of a corpus: the paper's Table 7."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from textstat.textstat import textstatistics

from rebe_core.data.catalog import load_task, read_corpus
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
