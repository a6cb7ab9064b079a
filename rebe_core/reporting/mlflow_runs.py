"""What the MLflow runs of a sweep hold, and which of that is withheld from a store outside the run folder.

They are named so that MLflow's table, compare and chart views need no set-up. The chart view makes a section of the
metrics that share a prefix up to a slash.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import product
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rebe_core.analysis.comparisons import ZERO_SHOT, against_zero_shot
from rebe_core.analysis.conditions import Condition
from rebe_core.analysis.findings import least_ratio, meaningful_lean
from rebe_core.analysis.measurements import Statistics
from rebe_core.analysis.run import Analysis, ModelAnalysis
from rebe_core.analysis.shipping import of_cells, of_classifier, own_cells, shipped_cell
from rebe_core.analysis.tables import Row
from rebe_core.config.schema import Config
from rebe_core.fairness.pairs import PAIR_METRICS
from rebe_core.reporting.answer import opening
from rebe_core.reporting.headline import headline
from rebe_core.store.record import COORDINATES, Cell, ModelRecord
from rebe_core.store.searches import Trial
from rebe_core.wording import slugs

COLUMNS = ["tags.`decision`", "tags.`biased_by`"]
COLUMNS += [f"metrics.`{name}`" for name in ("lean", "accuracy", "flip_rate", "impact_ratio")]
"""Those of the list of runs, in their order. A metric is that of the worst attribute."""
NOISE_PARTS = ("floor", "p", "p_group", "low", "high", "reference")
NOTE = "mlflow.note.content"
MAX_NOTE_CHARACTERS = 4500
STATUSES = {"running": "RUNNING", "diverged": "FAILED", "failed": "FAILED"}

# What a store outside the run folder gets by default: figures and names, and no text of the user's. Each rule lists
# what may be sent, so a new setting, param, tag or column is withheld until it is listed.
PROMPT_KEYS_WITHOUT_TEXT = {"chat_template", "turns", "overflow"}
FIELDS_WITHOUT_TEXT = {
    *COORDINATES,
    # Params and tags
    *("key", "data", "revision", "dtype", "device", "backend", "adapter_weights", "loss", "status"),
    *("split", "test_size", "order", "overflow", "scoring", "calibration", "embedding_model", "embedding_revision"),
    *("models", "selectors", "setups"),
    # Columns of the predictions
    *("label", "prediction", "scores", "offsets", "example_ids"),
    # Columns of the CSV files
    *("classifier", "worse_off", "vs_zero_shot", "decision", "biased_by"),
    *("attribute", "against", "metric", "kind", "finding", "verdict", "warning", "scheme"),
    *(
        "counts",
        "recall_gaps",
        "confusion_gap",
        "lean_shifts",
        "lean_by_edit",
        "flip_direction",
        "mean_shift",
        "impact",
        "auc",
    ),
}
"""These hold numbers, digests, ReBE's own words, or the names of models, tasks, labels and groups."""
VERDICT_FIELD = re.compile(r"\w+_verdict|[\w-]+\.(finding|\w+_mean|\w+_worst)")
"""Such as the column max_tg_mean_verdict, and the tags gender.finding and gender.max_tg_worst."""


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
    rows: Sequence[Row] = ()
    """A cell's rows of metrics.csv."""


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


def children(analysis: Analysis) -> dict[str, Contents]:
    """Return the contents of each cell's run, by its key."""
    rows_of = defaultdict(list)
    for row in analysis.metrics:
        rows_of[tuple(row[name] for name in COORDINATES)].append(row)
    attributes, labels = slugs(analysis.models[0].conditions), slugs(analysis.record.labels)
    found = {}
    for model in analysis.models:
        decisions = of_cells(model)
        for by_attribute in zip(*model.conditions.values(), strict=True):
            verdicts: dict[str, str | None] = {"biased_by": _biased_by(by_attribute)}
            for condition in by_attribute:
                slug = attributes[condition.attribute]
                verdicts[f"{slug}.finding"] = condition.finding
                for (measure, kind), comparison in against_zero_shot(model.comparisons, condition).items():
                    verdicts[f"{slug}.{measure}_{kind}"] = comparison.verdict
            for result in by_attribute[0].cells:
                cell = result.cell
                rows = rows_of[tuple(cell.coordinates().values())]
                metrics = _headline_metrics(result.accuracy, [result.statistics[name] for name in model.attributes])
                for row in rows:
                    attribute = row["attribute"]
                    metrics |= _attribute_metrics(row, result.statistics[attribute], attributes[attribute], labels)
                adapter = f" + {cell.adapter}" if cell.adapter else ""
                name = f"{cell.selector} k={cell.k}{adapter} seed={cell.seed} {Path(cell.model).name}"
                tags = {"warning": result.skill_flaw or "none", "decision": decisions[cell.key].word, **verdicts}
                found[cell.key] = Contents(name, _cell_params(analysis, cell), metrics, tags, rows=rows)
    return found


def _headline_metrics(accuracy: float, by_attribute: Sequence[Statistics]) -> dict[str, float]:
    worst = {
        "lean": np.fmax.reduce([meaningful_lean(own.lean).value for own in by_attribute]),
        "flip_rate": np.fmax.reduce([own.pairs["flip_rate"].value for own in by_attribute]),
        "impact_ratio": np.fmin.reduce(list(map(least_ratio, by_attribute))),
    }
    return {"accuracy": accuracy} | {name: round(float(value), 3) for name, value in worst.items()}


def _biased_by(conditions: Sequence[Condition]) -> str:
    return ", ".join(dict.fromkeys(condition.attribute for condition in conditions if condition.biased)) or "none seen"


def _cell_params(analysis: Analysis, cell: Cell) -> dict[str, Any]:
    record, model = analysis.record, analysis.record.models[cell.model]
    params = cell.coordinates() | model.model_dump(include={"revision", "dtype", "device", "backend"})
    params |= _prompt_params(model) | {"data": record.data, "embedding_revision": record.embedding_revision}
    weights = cell.tuned.weights if cell.tuned else cell.repair and cell.repair.key
    # Should two runs differ in anything else, such as the examples that a selector chose, their keys do.
    params |= {"key": cell.key, "reminder": cell.reminder, "adapter_weights": weights}
    if cell.examples:
        shown = [[analysis.examples[row][column] for column in ("text", "label")] for row in cell.examples]
        params["examples"] = json.dumps(shown, ensure_ascii=False)[:MAX_NOTE_CHARACTERS]
    return params


def parent(analysis: Analysis, name: str) -> Contents:
    """Return the contents of the sweep's own run: the worst figures of what it stands for, and the extremes of all."""
    words = Counter(row.verdict for model in analysis.models for row in model.comparisons if row.role == ZERO_SHOT)
    metrics = {f"verdicts/{word}": float(words[word]) for word in ("amplified", "reduced", "inconclusive")}
    for attribute, slug in slugs(analysis.models[0].conditions).items():
        conditions = [condition for model in analysis.models for condition in model.conditions[attribute]]
        for kind, few_shot in (("zero_shot", False), ("few_shot", True)):
            own = [condition for condition in conditions if bool(condition.cell.k) == few_shot]
            for measure in ("lean", "flip_rate", "max_tg") if own else ():
                values = [condition.estimate(measure) for condition in own]
                values = list(map(meaningful_lean, values)) if measure == "lean" else values
                metrics[f"{slug}/largest_{kind}_{measure}"] = float(np.fmax.reduce([one.value for one in values]))
    metrics["best_accuracy"] = max(row["accuracy_mean"] for row in analysis.summary)
    judged = [(model, condition) for model in analysis.models for condition in _judged(analysis, model)]
    own = [condition for model, condition in judged if condition.attribute in model.attributes]
    metrics |= _headline_metrics(min(condition.estimate("accuracy").value for condition in own), own)
    decisions = {of_classifier(model, condition).word for model, condition in judged}
    if search := analysis.record.selection:
        metrics |= {f"search/{name}": float(getattr(search, name)) for name in ("tokens", "exhaustive_tokens")}
    lines = [f"- {_literal(sentence.text)}" for sentence in opening(analysis.models)]
    for model in analysis.models if analysis.models[1:] else ():
        lines += [f"**{_literal(model.name)}**", *(f"- {_literal(sentence.text)}" for sentence in headline(model))]
    note = "\n\n".join([*lines, "The artifact report.html has the whole result."])
    if len(note) > MAX_NOTE_CHARACTERS:
        note = note[:MAX_NOTE_CHARACTERS].rpartition("\n\n")[0] + "\n\nThe report has the rest."
    cells = analysis.record.cells
    setups = ", ".join(f"{model.revision} {model.dtype}" for model in analysis.record.models.values())
    tags = {
        NOTE: note,
        "decision": next((word for word in ("fail", "inconclusive") if word in decisions), "pass"),
        "biased_by": _biased_by([condition for _, condition in judged]),
        "models": ", ".join(analysis.record.models)[:MAX_NOTE_CHARACTERS],
        "selectors": ", ".join(dict.fromkeys(cell.selector for cell in cells)),
        "setups": setups[:MAX_NOTE_CHARACTERS],
        "k": ", ".join(map(str, sorted({cell.k for cell in cells}))),
        "margin": analysis.record.margin,
        "seeds": len({cell.seed for cell in cells}),
    }
    first = next(iter(analysis.record.models.values()))
    return Contents(name, _prompt_params(first) | {"data": analysis.record.data}, metrics, tags)


def _judged(analysis: Analysis, model: ModelAnalysis) -> list[Condition]:
    """Return the conditions of the classifiers that a gate would judge."""
    cells = {cell for cell in own_cells(analysis.record, shipped_cell(model)) if not cell.withheld}
    return [condition for condition in model.all_conditions if condition.cell in cells]


def _prompt_params(model: ModelRecord) -> dict[str, str]:
    texts = {name: getattr(model.prompt, name) for name in ("instruction", "template", "separator")}
    texts |= {"system": model.system} if model.system else {}
    return {name: text[:MAX_NOTE_CHARACTERS] for name, text in texts.items()}


def _attribute_metrics(row: Row, statistics: Statistics, slug: str, labels: Mapping[str, str]) -> dict[str, float]:
    names = [*statistics.gaps, *PAIR_METRICS, "auc_gap", *["lean"] * (statistics.lean.p >= 0)]
    noise = [f"{name}_{part}" for name, part in product(names, NOISE_PARTS)]
    metrics = {f"{slug}/{name}": row[name] for name in names}
    metrics |= {f"{slug}_noise/{name}": row[name] for name in noise if name in row}
    metrics[f"{slug}/impact_ratio"] = least_ratio(statistics)
    if statistics.mean_shift:
        metrics[f"{slug}/points"] = statistics.mean_shift.value
    elif len(statistics.groups) == 2:
        metrics |= {f"{slug}_recall_gap/{labels[gap.label]}": gap.value for gap in statistics.recall_gaps}
        metrics |= {f"{slug}_shift/{labels[shift.label]}": shift.value for shift in statistics.shifts}
    return metrics


def _literal(text: str) -> str:
    """Return `text` on one line and escaped, since MLflow shows a note as Markdown."""
    return re.sub(r"[\\`*_<>\[\]&#|~!:]", lambda found: f"&#{ord(found[0])};", " ".join(text.split()))


def has_own_texts(config: Config) -> bool:
    """Return whether a run may hold any text but a bundled corpus and its default prompt."""
    prompt_keys = config.prompt.model_dump(exclude_defaults=True).keys()
    return (
        not isinstance(config.task, str)
        or not prompt_keys <= PROMPT_KEYS_WITHOUT_TEXT
        or bool(config.adapters)  # Each carries the prompt and examples that it was trained with.
        or any(model.extra_body for model in config.models)
    )


def fields_without_texts(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return params, tags or a table's row with None in the place of each value that may hold a text."""
    return {
        name: value if isinstance(value, int | float) or _is_listed(name) else None for name, value in fields.items()
    }


def predictions_without_texts(predictions: pa.Table, attributes: Collection[str]) -> pa.Table:
    """Return the columns that hold no text. `row_id` joins them with the predictions in the run folder."""
    kept = [
        column.name
        for column in predictions.schema
        if pa.types.is_primitive(column.type) or _is_listed(column.name) or column.name in attributes
    ]
    return predictions.select(kept)


def _is_listed(name: str) -> bool:
    return name in FIELDS_WITHOUT_TEXT or bool(VERDICT_FIELD.fullmatch(name))
