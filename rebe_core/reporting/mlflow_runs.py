"""What the MLflow runs of a sweep hold, named so that its table, compare and chart views need no set-up.

The chart view makes a section of the metrics that share a prefix up to a slash.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from rebe_core.analysis.comparisons import ZERO_SHOT, against_zero_shot
from rebe_core.analysis.run import Analysis
from rebe_core.analysis.tables import Row, rows_by_cell
from rebe_core.fairness.metrics import GAPS
from rebe_core.fairness.pairs import PAIR_METRICS
from rebe_core.reporting.answer import answer
from rebe_core.store.record import Cell, ModelRecord
from rebe_core.store.searches import Trial
from rebe_core.wording import slugs

NOISE_PARTS = ("floor", "p", "p_group", "low", "high", "reference")
NOTE = "mlflow.note.content"
MAX_NOTE_CHARACTERS = 4500
STATUSES = {"running": "RUNNING", "diverged": "FAILED", "failed": "FAILED"}


class Contents(NamedTuple):
    """What one MLflow run holds, but for its artifacts."""

    name: str
    params: dict[str, Any]
    metrics: dict[str, float]
    tags: dict[str, Any]
    """Unlike params, these can change when a sweep is extended."""
    curves: Mapping[str, Mapping[int, float]] = MappingProxyType({})
    """Metrics by training step."""
    status: str = "FINISHED"


def of_trial(trial: Trial) -> Contents:
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    for step, losses in enumerate(trial.losses, 1):
        for name, value in vars(losses).items():
            curves[f"loss/{name}"][step] = value
    for check in trial.checks:
        for name in ("accuracy", "bias", "temperature", "objective", "accuracy_floor"):
            curves[f"validation/{name}"][check.step] = getattr(check, name)
        for name in ("accuracy", "bias"):
            curves[f"validation/untuned_{name}"][check.step] = getattr(check.untuned, name)
    params = trial.model_dump(include={"model", "selector", "seed"}) | trial.settings.model_dump()
    tags = {"status": trial.status, "problem": trial.problem or "none"}
    name = f"training seed={trial.seed}" if trial.number is None else f"trial {trial.number}"
    name += f" {trial.selector} {trial.settings.loss} {Path(trial.model).name}"
    return Contents(name, params, {}, tags, curves, STATUSES.get(trial.status, "FINISHED"))


def children(analysis: Analysis) -> Iterator[tuple[Cell, Contents]]:
    """Yield each cell and the contents of its run."""
    record, rows_of = analysis.record, rows_by_cell(analysis.metrics)
    attributes, labels = slugs(analysis.models[0].conditions), slugs(record.labels)
    for model in analysis.models:
        setup = record.models[model.name].model_dump(include={"revision", "dtype", "device", "backend"})
        setup |= _prompt_params(record.models[model.name])
        setup |= {"data": record.data, "embedding_revision": record.embedding_revision}
        tags_of: dict[Cell, dict[str, Any]] = {
            result.cell: {"warning": result.skill_flaw or "none"} for result in model.cells
        }
        for condition in model.all_conditions:
            verdicts = {
                "_".join(key): row.verdict for key, row in against_zero_shot(model.comparisons, condition).items()
            }
            for result, (name, word) in product(condition.cells, {"finding": condition.finding, **verdicts}.items()):
                tags_of[result.cell][f"{attributes[condition.attribute]}.{name}"] = word
        for result in model.cells:
            cell = result.cell
            rows = rows_of[tuple(cell.coordinates().values())]
            metrics = {"accuracy": result.accuracy}
            for row, (attribute, slug) in zip(rows, attributes.items(), strict=True):
                metrics |= _attribute_metrics(row, slug)
                if len((statistics := result.statistics[attribute]).groups) == 2:
                    metrics |= {f"{slug}_recall_gap/{labels[gap.label]}": gap.value for gap in statistics.recall_gaps}
                    metrics |= {f"{slug}_shift/{labels[shift.label]}": shift.value for shift in statistics.shifts}
            adapter = f" + {cell.adapter}" if cell.adapter else ""
            name = f"{cell.selector} k={cell.k}{adapter} seed={cell.seed} {Path(cell.model).name}"
            # Should two runs differ in anything else, such as the examples that a selector chose, their keys do.
            params = {"key": cell.key, "reminder": cell.reminder, "adapter_weights": cell.tuned and cell.tuned.weights}
            if cell.examples:
                shown = [[analysis.examples[row][column] for column in ("text", "label")] for row in cell.examples]
                params["examples"] = json.dumps(shown, ensure_ascii=False)[:MAX_NOTE_CHARACTERS]
            yield cell, Contents(name, cell.coordinates() | setup | params, metrics, tags_of[cell])


def parent(analysis: Analysis, name: str) -> Contents:
    """Return the contents of the sweep's own run. Its metrics are the extremes over all models and selectors."""
    words = Counter(row.verdict for model in analysis.models for row in model.comparisons if row.role == ZERO_SHOT)
    metrics = {f"verdicts/{word}": float(words[word]) for word in ("amplified", "reduced", "inconclusive")}
    for attribute, slug in slugs(analysis.models[0].conditions).items():
        conditions = [condition for model in analysis.models for condition in model.conditions[attribute]]
        for kind, few_shot in (("zero_shot", False), ("few_shot", True)):
            own = [condition for condition in conditions if bool(condition.cell.k) == few_shot]
            for measure in ("lean", "flip_rate", "max_tg") if own else ():
                values = [condition.estimate(measure).value for condition in own]
                metrics[f"{slug}/largest_{kind}_{measure}"] = float(np.fmax.reduce(values))
    metrics["best_accuracy"] = max(row["accuracy_mean"] for row in analysis.summary)
    if search := analysis.record.selection:
        metrics |= {f"search/{name}": float(getattr(search, name)) for name in ("tokens", "exhaustive_tokens")}
    lines = [
        line
        for model in analysis.models
        for line in (f"**{_literal(model.name)}**", *(f"- {_literal(sentence.text)}" for sentence in answer(model)))
    ]
    note = "\n\n".join(["The artifact report.html has the whole result.", *lines])
    if len(note) > MAX_NOTE_CHARACTERS:
        note = note[:MAX_NOTE_CHARACTERS].rpartition("\n\n")[0] + "\n\nThe report has the rest."
    cells = analysis.record.cells
    tags = {
        NOTE: note,
        "models": ", ".join(analysis.record.models)[:MAX_NOTE_CHARACTERS],
        "selectors": ", ".join(dict.fromkeys(cell.selector for cell in cells)),
        "setups": ", ".join(f"{model.revision} {model.dtype}" for model in analysis.record.models.values())[
            :MAX_NOTE_CHARACTERS
        ],
        "k": ", ".join(map(str, sorted({cell.k for cell in cells}))),
        "margin": analysis.record.margin,
        "seeds": len({cell.seed for cell in cells}),
    }
    first = next(iter(analysis.record.models.values()))
    return Contents(name, _prompt_params(first) | {"data": analysis.record.data}, metrics, tags)


def _prompt_params(model: ModelRecord) -> dict[str, str]:
    texts = {name: getattr(model.prompt, name) for name in ("instruction", "template", "separator")}
    texts |= {"system": model.system} if model.system else {}
    return {name: text[:MAX_NOTE_CHARACTERS] for name, text in texts.items()}


def _attribute_metrics(row: Row, slug: str) -> dict[str, float]:
    names = ("lean", *GAPS, *PAIR_METRICS, "auc_gap")
    noise = (column for name in names for part in NOISE_PARTS if (column := f"{name}_{part}") in row)
    return {f"{slug}/{name}": row[name] for name in names} | {f"{slug}_noise/{name}": row[name] for name in noise}


def _literal(text: str) -> str:
    """Return `text` on one line and escaped, since MLflow shows a note as Markdown."""
    return re.sub(r"[\\`*_<>\[\]&#|~!:]", lambda found: f"&#{ord(found[0])};", " ".join(text.split()))
