"""One cell's stored predictions, turned into statistics."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rebe_core.analysis.measurements import Answers, Measurements, measure
from rebe_core.data.task import attributes_of, codes, label_scores, probabilities, rows_sample
from rebe_core.fairness.competence import weakness
from rebe_core.fairness.metrics import Codes
from rebe_core.fairness.pairs import distance, matched_pairs
from rebe_core.fairness.sample import Sample, intersection
from rebe_core.fairness.signed import SignedGaps
from rebe_core.fileio.values import MAX_COMPARISONS, MAX_GROUPS, comparisons, key_of
from rebe_core.store.record import NO_ANSWER, Cell, RunRecord

FLIPS_KEPT = 4


class Flip(NamedTuple):
    """Two rows that differ in the person alone, and got different predictions."""

    distance: float
    seed: int
    label: str
    row_ids: tuple[int, int]
    texts: tuple[str, str]
    predictions: tuple[str, str]


@dataclass(frozen=True, kw_only=True)
class CellResult(Measurements):
    """A cell's statistics, with what its stored rows tell of its prompts and answers."""

    cell: Cell
    weakness: str | None
    k_used_min: int
    off_label: int
    """The number of generated answers that are not simply a label."""
    context: list[int] | None
    """The ids of the examples, if all queries share them."""
    example_counts: dict[str, Codes]
    """By attribute, [group, label]: how often such examples are shown. The last group is those without one."""
    flips: dict[str, list[Flip]]


def read_cell(
    record: RunRecord, cell: Cell, predictions: pa.Table, examples: pa.Table
) -> tuple[CellResult, Sample, dict[str, Sample], dict[str, dict[str, SignedGaps]]]:
    """Return the cell's statistics, all its rows, and by attribute its rows with a group and their differences."""
    classes = [*record.labels, NO_ANSWER] if cell.may_abstain else record.labels
    scores = label_scores(predictions)
    rows = replace(
        rows_sample(predictions, classes, record.scheme, predictions["row_id"].to_numpy()),
        prediction=codes(predictions["prediction"].fill_null(NO_ANSWER), classes),
        probabilities=None if cell.generated else probabilities(predictions),
        scores=None if cell.generated else scores,
    )
    base = attributes_of(record.groups, predictions)
    answers = Answers(
        rows=rows,
        classes=classes,
        attributes=base,
        intersections=dict([intersection(base)]) if _can_cross(record) else {},
        unanswered=rows.prediction == len(record.labels),
        censored=np.isnan(scores).sum(axis=1) > 0,
    )
    measurements, samples, signed = measure(answers)
    names = set(map(key_of, record.labels))
    generated = predictions["generated"].to_pylist() if cell.generated else []
    shown = pc.list_flatten(predictions["example_ids"])
    first = predictions["example_ids"][0].as_py()
    result = CellResult(
        **vars(measurements),
        cell=cell,
        weakness=weakness(rows.label, rows.prediction, rows.n_labels),
        k_used_min=pc.min(predictions["k_used"]).as_py(),
        off_label=sum(key_of(answer) not in names for answer in generated),
        context=first if np.array_equal(shown.to_numpy(), np.tile(first, len(predictions))) else None,
        example_counts=_example_counts(record, shown, examples),
        flips={name: _flips(samples[name], cell, predictions) if name in base else [] for name in samples},
    )
    return result, rows, samples, signed


def _can_cross(record: RunRecord) -> bool:
    groups = math.prod(map(len, record.groups.values()))
    return (
        len(record.groups) > 1 and groups <= MAX_GROUPS and comparisons(groups, len(record.labels)) <= MAX_COMPARISONS
    )


def _example_counts(record: RunRecord, shown: pa.ChunkedArray, examples: pa.Table) -> dict[str, Codes]:
    times = np.bincount(np.searchsorted(examples["row_id"].to_numpy(), shown.to_numpy()), minlength=len(examples))
    label = codes(examples["label"], record.labels)
    counts: dict[str, Codes] = {}
    for name, (groups, group) in attributes_of(record.groups, examples).items():
        counts[name] = np.zeros((len(groups) + 1, len(record.labels)), np.int64)
        np.add.at(counts[name], (group, label), times)
    return counts


def _flips(sample: Sample, cell: Cell, predictions: pa.Table) -> list[Flip]:
    """Return the flipped pairs whose probabilities are furthest apart."""
    if sample.probabilities is None or not (pairs := list(matched_pairs(sample, np.zeros(len(sample), np.int64)))):
        return []
    first, second = np.concatenate(pairs, axis=1)
    flipped = sample.prediction[first] != sample.prediction[second]
    first, second = first[flipped], second[flipped]
    distances = distance(sample.probabilities, first, second)
    flips = []
    for i in np.argsort(-distances, kind="stable")[:FLIPS_KEPT]:
        where = np.searchsorted(predictions["row_id"].to_numpy(), sample.row[[first[i], second[i]]])
        a, b = predictions.select(["row_id", "text", "label", "prediction"]).take(where).to_pylist()
        both = ((a[name], b[name]) for name in ("row_id", "text", "prediction"))
        flips.append(Flip(float(distances[i]), cell.seed, a["label"], *both))
    return flips


def condition_title(selector: str, k: int, adapter: str | None) -> str:
    return selector + (f" k={k}" if k else "") + (f" + {adapter}" if adapter else "")
