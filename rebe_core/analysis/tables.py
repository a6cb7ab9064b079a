"""The rows of a run folder's CSV files."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from rebe_core.analysis.cells import CellResult, series_title
from rebe_core.analysis.comparisons import Repair
from rebe_core.analysis.conditions import Series
from rebe_core.debias.trial import SEARCHED, Search
from rebe_core.fairness.assessment import KINDS, Estimate
from rebe_core.fairness.metrics import GAPS
from rebe_core.fairness.pairs import PairMean

Row = dict[str, Any]
CHECK_COLUMNS = ("accuracy", "bias", "temperature", "accuracy_floor", "acceptable")


def metric_rows(cells: Sequence[CellResult], series: Mapping[str, list[Series]], labels: list[str]) -> Iterator[Row]:
    """A row for each cell and attribute."""
    series_of = {(one.title, one.attribute): one for family in series.values() for one in family}
    for result, attribute in product(cells, series):
        cell, reading = result.cell, result.readings[attribute]
        sizes = reading.counts.sum(axis=-1)
        verdicts = series_of[series_title(cell.selector, cell.k, cell.adapter), attribute].verdicts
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


def comparison_rows(repair: Repair) -> Iterator[Row]:
    """A row for each metric."""
    where: Row = repair.series.cells[0].cell.coordinates()
    del where["seed"]
    weak = sum(cell.weakness is not None for one in (repair.series, repair.baseline) for cell in one.cells)
    for change in repair.changes:
        yield where | {
            "against": repair.against,
            "attribute": repair.series.attribute,
            "tuned_for": repair.tuned_for,
            **change._asdict(),
            "weak_seeds": weak,
        }


def trial_rows(searches: Sequence[Search]) -> list[Row]:
    rows = []
    for search in searches:
        best = search.best
        for trial in search.trials:
            check, settings = trial.result, trial.settings.in_effect()
            rows.append(
                {
                    "model": search.model,
                    "selector": search.selector,
                    "loss": search.loss,
                    "trial": trial.number,
                    **{name: settings.get(name) for name in SEARCHED},
                    "status": trial.status,
                    "steps": len(trial.losses),
                    **{name: check and getattr(check, name) for name in CHECK_COLUMNS},
                    "untuned_accuracy": check and check.untuned.accuracy,
                    "untuned_bias": check and check.untuned.bias,
                    "chosen": trial is best,
                    "skipped_anchors": sum(losses.skipped_anchors for losses in trial.losses),
                    "problem": trial.problem or (check and check.weakness),
                }
            )
    return rows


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


def plain(value: Any) -> Any:
    """As JSON has it: records by field name, and null for NaN."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: plain(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return None if isinstance(value, float) and math.isnan(value) else value
