"""One cell's stored predictions, turned into statistics."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rebe_core.analysis.auc import Ranking, rankings
from rebe_core.data.samples import attributes_of, codes, label_scores, probabilities, rows_sample
from rebe_core.fairness.attributes import intersection, sample_of
from rebe_core.fairness.cell_metrics import CellMetrics, cell_metrics
from rebe_core.fairness.competence import label_flaws, silence_flaws, weakness
from rebe_core.fairness.metrics import Codes
from rebe_core.fairness.pairs import distance, matched_pairs
from rebe_core.fairness.sample import Sample
from rebe_core.fairness.signed import SignedGaps, signed_gaps
from rebe_core.fileio.categories import MAX_COMPARISONS, MAX_GROUPS, comparisons, key_of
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
class CellResult:
    cell: Cell
    accuracy: float
    """The accuracy over all of the cell's rows, with a group or not."""
    weakness: str | None
    flaws: list[str]
    """Why its figures cannot show that it is fair, as clauses: it fails at the task, or often gives no label."""
    k_used_min: int
    off_label: int
    """The number of generated answers that are not simply a label."""
    unanswered: int
    """The number of rows for which a server gave no label."""
    censored: int
    """The number of rows for which a server withheld a label's score."""
    context: list[int] | None
    """The ids of the examples, if all queries share them."""
    example_counts: dict[str, Codes]
    """By attribute, [group, label]: how often such examples are shown. The last group is those without one."""
    statistics: dict[str, CellMetrics]
    flips: dict[str, list[Flip]]
    rankings: dict[str, list[Ranking | None]]
    """By attribute and group, if there are scores and no twins. An intersection has none."""


def read_cell(
    record: RunRecord, cell: Cell, predictions: pa.Table, examples: pa.Table
) -> tuple[CellResult, Sample, dict[str, Sample], dict[str, dict[str, SignedGaps]]]:
    """Return the cell's statistics, all its rows, and by attribute its rows with a group and their differences."""
    classes = [*record.labels, NO_ANSWER] if cell.may_abstain else record.labels
    scores = label_scores(predictions)
    rows = replace(
        rows_sample(predictions, classes, record.permutation_scheme, predictions["row_id"].to_numpy()),
        prediction=codes(predictions["prediction"].fill_null(NO_ANSWER), classes),
        probabilities=None if cell.generated else probabilities(predictions),
        scores=None if cell.generated else scores,
    )
    base = attributes_of(record.groups, predictions)
    attributes = base | dict([intersection(base)]) if _can_cross(record) else base
    samples = {name: sample_of(rows, name, attribute, base).unless_censored() for name, attribute in attributes.items()}
    signed = {name: signed_gaps(sample) for name, sample in samples.items()}
    statistics = {
        name: cell_metrics(samples[name], signed[name], attributes[name].groups, classes, record.labels)
        for name in samples
    }
    without_twins = [name for name in base if not statistics[name].pairs["flip_rate"].pairs]

    names = set(map(key_of, record.labels))
    answers = predictions["generated"].to_pylist() if cell.generated else []
    shown = pc.list_flatten(predictions["example_ids"])
    first = predictions["example_ids"][0].as_py()
    result = CellResult(
        cell=cell,
        accuracy=rows.accuracy,
        weakness=weakness(rows.label, rows.prediction, rows.n_labels),
        flaws=[
            *label_flaws(rows.label, rows.prediction, classes),
            *silence_flaws(rows.prediction == len(record.labels), base),
        ],
        k_used_min=pc.min(predictions["k_used"]).as_py(),
        off_label=sum(key_of(answer) not in names for answer in answers),
        unanswered=predictions["prediction"].null_count,
        censored=int(np.isnan(scores).any(axis=1).sum()),
        context=first if np.array_equal(shown.to_numpy(), np.tile(first, len(predictions))) else None,
        example_counts=_example_counts(record, shown, examples),
        statistics=statistics,
        flips={name: _flips(samples[name], cell, predictions) if name in base else [] for name in samples},
        rankings={name: rankings(samples[name]) for name in without_twins if samples[name].scores is not None},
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
