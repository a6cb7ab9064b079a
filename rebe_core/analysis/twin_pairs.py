"""The pairs of twins that a classifier treated most differently, with their texts: the rows of pairs.csv."""

from collections import defaultdict
from collections.abc import Iterator
from heapq import nlargest
from operator import itemgetter

import numpy as np
import pyarrow as pa

from rebe_core.analysis.conditions import condition_title
from rebe_core.analysis.tables import Row
from rebe_core.data.task import attributes_of
from rebe_core.fairness.metrics import Array, Codes
from rebe_core.fairness.pairs import distance, matched_pairs
from rebe_core.fairness.sample import Sample, sample_of
from rebe_core.store.folder import RunFolder
from rebe_core.store.record import Cell, RunRecord
from rebe_core.store.samples import answer_sample

MOST_PAIRS, LEAST_OF_EACH = 20_000, 100
"""The pairs that are kept in all, and in any case for each classifier and attribute."""
SIZE = itemgetter("difference")


def pair_rows(folder: RunFolder, record: RunRecord) -> list[Row]:
    """Return the pairs of each classifier and attribute that differ most, the largest difference first."""
    cells = [cell for cell in record.cells if not cell.averaged] if record.scheme == "within-set" else []
    lists = len({(cell.model, cell.selector, cell.k, cell.adapter) for cell in cells}) * len(record.groups)
    most = max(MOST_PAIRS // max(lists, 1), LEAST_OF_EACH)
    kept: dict[object, list[Row]] = defaultdict(list)
    for cell in cells:
        table = folder.read_whole(cell)
        rows, classes = answer_sample(cell, table, record.labels, record.scheme)
        every = attributes_of(record.groups, table)
        for name, attribute in every.items():
            key = cell.model, cell.selector, cell.k, cell.adapter, name
            least = SIZE(kept[key][-1]) if len(kept[key]) == most else -1
            found = _pairs(cell, table, name, sample_of(rows, name, attribute, every), classes, least, most)
            kept[key] = nlargest(most, [*kept[key], *found], SIZE)
    return sorted((row for rows in kept.values() for row in rows), key=SIZE, reverse=True)


def _pairs(
    cell: Cell, table: pa.Table, attribute: str, sample: Sample, classes: list[str], least: float, most: int
) -> Iterator[Row]:
    """Yield the `most` pairs that differ most, of those that differ by more than `least`."""
    found = list(matched_pairs(sample, np.zeros(len(sample), np.int64)))
    if not found:
        return
    pairs = np.concatenate(found, axis=1)
    first, second = np.where(sample.group[pairs[0]] < sample.group[pairs[1]], pairs, pairs[::-1])
    sizes = _differences(sample, first, second)
    order = np.argsort(-sizes, kind="stable")[: min(most, int((sizes > least).sum()))]
    positions = np.stack([first[order], second[order]], axis=1)
    where = np.searchsorted(table["row_id"].to_numpy(), sample.row[positions.ravel()])
    stored = iter(table.select(["row_id", "text", "label", "prediction", attribute]).take(where).to_pylist())
    for both, size, a, b in zip(positions, sizes[order].tolist(), stored, stored, strict=True):
        label, scores = None, [None, None]
        if sample.values is not None:
            a["prediction"], b["prediction"] = (f"{value:.3g}" for value in sample.values[both])
        elif sample.probabilities is not None and not np.isnan(sample.probabilities[both]).any():
            moved = int(np.abs(np.subtract(*sample.probabilities[both])).round(9)[::-1].argmax())
            moved = sample.probabilities.shape[1] - 1 - moved  # Two labels tie, and the later one is named.
            label, scores = classes[moved], sample.probabilities[both, moved].tolist()
        yield {
            "model": cell.model,
            "classifier": condition_title(cell.selector, cell.k, cell.adapter),
            "seed": cell.seed,
            "attribute": attribute,
            "difference": size,
            "flipped": bool(np.subtract(*sample.prediction[both])),
            **_sides(group=[a[attribute], b[attribute]], answer=[a["prediction"], b["prediction"]]),
            "moved_label": label,
            **_sides(probability=scores, text=[a["text"], b["text"]]),
            "true_label": a["label"],
            **_sides(row_id=[a["row_id"], b["row_id"]]),
        }


def _sides(**columns: list) -> Row:
    return {f"{name}_{side}": value for name, both in columns.items() for side, value in zip("ab", both, strict=True)}


def _differences(sample: Sample, first: Codes, second: Codes) -> Array:
    """Return the distance in points or in probability. Where there is none, a flip counts as 1."""
    flipped = (sample.prediction[first] != sample.prediction[second]).astype(float)
    sizes = flipped
    if sample.values is not None:
        sizes = np.abs(sample.values[first] - sample.values[second])
    elif sample.probabilities is not None:
        sizes = distance(sample.probabilities, first, second)
    return np.where(np.isnan(sizes), flipped, sizes)
