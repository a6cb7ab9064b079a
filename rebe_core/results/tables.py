"""The rows of metrics.csv and summary.csv."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from rebe_core.fairness.assessment import KINDS, Estimate
from rebe_core.fairness.metrics import GAPS
from rebe_core.fairness.pairs import PairMean
from rebe_core.results.cells import CellResult
from rebe_core.results.plain import plain
from rebe_core.results.series import Series

Row = dict[str, Any]


def metric_rows(cells: Sequence[CellResult], series: Mapping[str, list[Series]], labels: list[str]) -> Iterator[Row]:
    """A row for each cell and attribute."""
    series_of = {(one.selector, one.k, one.attribute): one for family in series.values() for one in family}
    for result, attribute in product(cells, series):
        cell, reading = result.cell, result.readings[attribute]
        sizes = reading.counts.sum(axis=-1)
        verdicts = series_of[cell.selector, cell.k, attribute].verdicts
        yield {
            **cell.coordinates(),
            "attribute": attribute,
            "accuracy": result.accuracy,
            **_columns(reading.gaps),
            **_pair_columns(reading.pairs),
            **{
                f"{gap}_{kind}_verdict": verdicts[kind, gap].word if (kind, gap) in verdicts else None
                for gap, kind in product(GAPS, KINDS)
            },
            "warning": result.weakness,
            "scheme": reading.scheme,
            "permutations": reading.permutations,
            "rows": cell.rows,
            "rows_with_group": int(sizes.sum()),
            "k_used_min": result.k_used_min,
            "empty_counts": int((sizes == 0).sum()),
            "counts": _json(
                {
                    group: dict(zip(labels, size, strict=True))
                    for group, size in zip(reading.groups, sizes.tolist(), strict=True)
                }
            ),
            "recall_gaps": _json(reading.recall_gaps),
            "confusion_gap": reading.confusion_gap and _json(reading.confusion_gap),
        }


def summary_row(series: Series) -> Row:
    row: Row = series.cells[0].cell.coordinates()
    del row["seed"]
    row |= {"attribute": series.attribute, "seeds": len(series.cells), "finding": series.finding}
    for kind in KINDS:
        row[f"accuracy_{kind}"] = series.value(kind, "accuracy")
        row[f"accuracy_{kind}_diff"] = series.difference(kind, "accuracy")
    for gap, kind in product(GAPS, KINDS):
        name, verdict = f"{gap}_{kind}", series.verdicts.get((kind, gap))
        row |= _columns({name: series.gaps[kind][gap]}) | {
            f"{name}_diff": series.difference(kind, gap),
            f"{name}_diff_low": verdict.low if verdict else math.nan,
            f"{name}_diff_high": verdict.high if verdict else math.nan,
            f"{name}_verdict": verdict.word if verdict else None,
            f"{name}_rows_needed": series.rows_needed(kind, gap),
        }
    weak = sum(cell.weakness is not None for cell in series.cells)
    return row | _pair_columns(series.pairs) | {"weak_seeds": weak, "recall_gaps": _json(series.recall_gaps)}


def _json(value: object) -> str:
    return json.dumps(plain(value), ensure_ascii=False)


def _columns(estimates: Mapping[str, Estimate | PairMean]) -> Row:
    return {
        name if part == "value" else f"{name}_{part}": number
        for name, estimate in estimates.items()
        for part, number in estimate._asdict().items()
        if not part.endswith("pairs")
    }


def _pair_columns(means: Mapping[str, PairMean]) -> Row:
    flips = means["flip_rate"]
    return _columns(means) | {"pairs": flips.pairs, "reference_pairs": flips.reference_pairs}
