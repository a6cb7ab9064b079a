"""The rows of a run folder's CSV files."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from rebe_core.analysis.comparisons import Comparison, against_random, against_zero_shot
from rebe_core.analysis.conditions import Condition, zero_shot_of
from rebe_core.analysis.measures import zero_shot_keys
from rebe_core.config.repairs import SEARCHED
from rebe_core.fairness.assessment import KINDS, Estimate
from rebe_core.fairness.auc import Aucs
from rebe_core.fairness.metrics import GAPS
from rebe_core.fairness.pairs import PairMean
from rebe_core.store.record import RunRecord
from rebe_core.store.searches import ExampleSearch, MethodSearch, Search

Row = dict[str, Any]
Conditions = Mapping[str, Sequence[Condition]]
LEAN_PARTS = ("value", "low", "high", "p")
CHECK_COLUMNS = ("accuracy", "bias", "temperature", "accuracy_floor", "acceptable")


def metric_rows(conditions: Conditions, table: Sequence[Comparison], labels: list[str]) -> Iterator[Row]:
    """Yield one model's rows of metrics.csv: one for each cell and attribute. `labels` are the true ones, if any."""
    for by_attribute in zip(*conditions.values(), strict=True):
        verdicts = {condition: against_zero_shot(table, condition) for condition in by_attribute}
        for result, condition in product(by_attribute[0].cells, by_attribute):
            statistics = result.statistics[condition.attribute]
            counts = statistics.counts.sum(axis=-1)
            sizes = counts[:, : len(labels)] if labels else counts[:, -1:]
            own = {key: row.verdict for key, row in verdicts[condition].items()}
            by_label = (dict(zip(labels or ["all"], size, strict=True)) for size in sizes.tolist())
            yield {
                **result.cell.coordinates(),
                "attribute": condition.attribute,
                "accuracy": result.accuracy,
                **_columns(dict.fromkeys(GAPS, Estimate()) | statistics.gaps),
                **_pair_columns(statistics.pairs),
                **{f"{name}_{kind}_verdict": own.get((name, kind)) for name, kind in zero_shot_keys(bool(labels))},
                "warning": result.skill_flaw,
                "scheme": statistics.scheme,
                "permutations": statistics.permutations,
                "rows": result.cell.rows,
                "rows_with_group": int(sizes.sum()),
                "k_used_min": result.k_used_min,
                "empty_counts": int((sizes == 0).sum()),
                "counts": _json(dict(zip(statistics.groups, by_label, strict=True))),
                "recall_gaps": _json(statistics.recall_gaps),
                "confusion_gap": statistics.confusion_gap and _json(statistics.confusion_gap),
                "lean": statistics.lean.value,
                **{f"lean_{part}": getattr(statistics.lean, part) for part in LEAN_PARTS[1:]},
                "lean_shifts": _json(statistics.shifts),
                **_auc_columns(condition.aucs([result])),
                "flip_direction": statistics.direction and _json(statistics.direction),
                "mean_shift": statistics.mean_shift and _json(statistics.mean_shift),
            }


def summary_rows(conditions: Conditions, table: Sequence[Comparison]) -> Iterator[Row]:
    """Yield one model's rows of summary.csv: one for each attribute and condition."""
    for group in conditions.values():
        yield from (_summary_row(condition, zero_shot_of(group), table) for condition in group)


def _summary_row(condition: Condition, zero_shot: Condition | None, table: Sequence[Comparison]) -> Row:
    verdicts = against_zero_shot(table, condition)
    row = _coordinates(condition)
    row |= {"attribute": condition.attribute, "seeds": len(condition.cells), "finding": condition.finding}
    for key in [*product(["accuracy"], KINDS), *zero_shot_keys(condition.labelled)]:
        name, estimate, found = "_".join(key), condition.estimate(*key), verdicts.get(key)
        difference = estimate.value - zero_shot.estimate(*key).value if zero_shot else math.nan
        if key[0] == "accuracy":
            row |= {name: estimate.value, f"{name}_diff": difference}
            continue
        row |= _columns({name: estimate}) | {
            f"{name}_diff": difference,
            f"{name}_diff_low": found.low if found else math.nan,
            f"{name}_diff_high": found.high if found else math.nan,
            f"{name}_verdict": found and found.verdict,
            f"{name}_rows_needed": found and found.rows_needed,
        }
    lean, random = verdicts.get(("lean", "mean")), against_random(table, condition)
    return row | {
        **_pair_columns(condition.pairs),
        "lean_mean_seeds_needed": lean and lean.seeds_needed,
        "lean_worst": float(np.fmax.reduce(condition.per_seed("lean"))),
        "lean_shifts": _json(condition.shifts),
        "weak_seeds": condition.weak_seeds,
        "recall_gaps": _json(condition.recall_gaps),
        **_auc_columns(condition.aucs()),
        "lean_vs_random_low": random.low if random else math.nan,
        "lean_vs_random_high": random.high if random else math.nan,
        "lean_vs_random_verdict": random and random.verdict,
        "lean_by_edit": _json(condition.by_edit) if condition.by_edit else None,
        "accuracy_mean_low": condition.estimate("accuracy").low,
        "accuracy_mean_high": condition.estimate("accuracy").high,
        "flip_direction": condition.direction and _json(condition.direction),
        "mean_shift": condition.mean_shift and _json(condition.mean_shift),
        "impact": _json(condition.impact) if condition.impact else None,
    }


def comparison_rows(table: Sequence[Comparison]) -> Iterator[Row]:
    """Yield the rows of comparisons.csv: adapters and given examples against each of their baselines but zero-shot."""
    for row in table:
        if row.of_repair or row.of_given_examples:
            yield _coordinates(row.subject) | {
                "against": row.against,
                "attribute": row.subject.attribute,
                "tuned_for": row.tuned_for,
                "metric": row.measure,
                "kind": row.kind,
                "before": row.before.value,
                "after": row.after.value,
                "floor_before": row.before.floor,
                "floor_after": row.after.floor,
                **{name: getattr(row, name) for name in ("low", "high", "verdict", "rows_needed")},
                "weak_seeds": row.subject.weak_seeds + row.baseline.weak_seeds,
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


def candidate_rows(search: ExampleSearch) -> list[Row]:
    """Return the rows of a selection's trials.csv: each candidate's figures in the last round that it reached."""
    return [
        {
            "trial": number,
            "kind": candidate.kind,
            "k": len(candidate.examples),
            "rounds": len(candidate.standings),
            **candidate.standings[-1].model_dump(),
            "reference": number == search.reference,
            "chosen": number == search.winner,
            "example_ids": _json(candidate.examples),
        }
        for number, candidate in enumerate(search.candidates)
    ]


def method_rows(search: MethodSearch) -> list[Row]:
    """Return the rows of a repair's trials.csv: the original's figures on the validation rows, and each candidate's."""
    return [
        {"candidate": name, **standing.model_dump(), "chosen": name == search.winner}
        for name, standing in search.standings.items()
    ]


def search_rows(record: RunRecord) -> list[Row]:
    """Return the rows of any run's trials.csv."""
    if record.selection:
        return candidate_rows(record.selection)
    return method_rows(record.repair) if record.repair else trial_rows(record.searches)


def _coordinates(condition: Condition) -> Row:
    return {name: value for name, value in condition.cell.coordinates().items() if name != "seed"}


def _json(value: object) -> str:
    return json.dumps(plain(value), ensure_ascii=False)


def _columns(estimates: Mapping[str, Estimate | PairMean]) -> Row:
    return {
        name if part == "value" else f"{name}_{part}": number
        for name, estimate in estimates.items()
        for part, number in estimate._asdict().items()
        if not part.endswith("pairs")
    }


def interval_of(estimate: Estimate) -> dict[str, float]:
    return {"value": estimate.value, "low": estimate.low, "high": estimate.high}


def _auc_columns(aucs: Aucs | None) -> Row:
    gap = aucs.gap if aucs else Estimate()
    by_group = aucs and _json({name: interval_of(auc) for name, auc in aucs.groups.items()})
    return {"auc": by_group, "auc_gap": gap.value, "auc_gap_low": gap.low, "auc_gap_high": gap.high}


def _pair_columns(means: Mapping[str, PairMean]) -> Row:
    flips = means["flip_rate"]
    return _columns(means) | {"pairs": flips.pairs, "reference_pairs": flips.reference_pairs}


def plain(value: Any) -> Any:
    """Return `value` as JSON has it: named tuples by field name, and null for NaN."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return None if isinstance(value, float) and math.isnan(value) else value
