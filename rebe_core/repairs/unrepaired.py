"""A plain sweep: the config's classifiers as they are, and any adapters that it names beside their untuned models."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from rebe_core.classifiers.classifier import Classifier
from rebe_core.config.schema import FIXED
from rebe_core.data.texts import shorten, text_hash
from rebe_core.engine.forecast import Preview, preview_scoring
from rebe_core.engine.job import Job
from rebe_core.engine.planning.experiment import Experiment
from rebe_core.engine.planning.resolved_model import ResolvedModel
from rebe_core.errors import UserError
from rebe_core.fileio.sources import absolute, is_uri
from rebe_core.hashing import digest
from rebe_core.repairs.method import ToSave
from rebe_core.store.classifiers import load_classifier
from rebe_core.store.record import TWIN_AVERAGE, AdapterRef, Cell, RepairRef, RunRecord
from rebe_core.store.searches import Trial
from rebe_core.wording import listing


class Unrepaired:
    """The `Repair` that searches for nothing."""

    command = "sweep"

    def __init__(self, job: Job) -> None:
        self._job, self.trials = job, list[Trial]()
        job.experiment, self._record = attach_adapters(job.experiment)

    def search(self, log_trial: Callable[[Trial], None]) -> RunRecord:
        return self._record

    def to_save(self, record: RunRecord) -> list[ToSave]:
        return []

    def preview(self) -> Preview:
        return preview_scoring(self._job, self._record)


def attach_adapters(experiment: Experiment) -> tuple[Experiment, RunRecord]:
    """Return the experiment with its adapters' weights, and a record of every cell, untuned and with each adapter."""
    plain = list(experiment.cells())
    cells, warnings = list(plain), []
    for entry in experiment.config.adapters:
        path = absolute(entry.path)
        adapter, where = load_classifier(path), Path(path.partition("?")[0] if is_uri(path) else path)
        name = entry.alias or (where.parent if where.suffix == ".json" else where).name
        models = _models_for(experiment, adapter, entry.path)
        titles = [model.title for model in models]
        taken = experiment.config.twin_averaging and name == TWIN_AVERAGE
        if taken or any(cell.adapter == name and cell.model in titles for cell in cells):
            raise UserError(f"Two adapters are called '{name}'. Give one of them an alias.")
        seen = _seen_shares(experiment, adapter)
        own = [cell for cell in plain if cell.model in titles]
        if adapter.soft_prompt is None:
            ref = _repair_of(experiment, adapter, any(seen.values()))
            cells += [repaired for cell in own for repaired in experiment.repaired(cell, name, ref)]
        else:
            tuned = _soft_prompt_of(experiment, adapter, path, any(seen.values()))
            cells += [cell.with_adapter(name, tuned) for cell in own]
        warnings += [f"The adapter {name}: {text}" for text in _warnings(experiment, models, adapter, plain, seen)]
    return experiment, experiment.record(cells, warnings)


def _models_for(experiment: Experiment, adapter: Classifier, path: str) -> list[ResolvedModel]:
    """Return the models that take this adapter. A mask suits any. Raise UserError if there is none."""
    if not (adapter.weights or adapter.lora or adapter.mask):
        raise UserError(f"{path} is a plain prompt, and no adapter. To test it, give its keys under 'prompt'.")
    if adapter.mask:
        return experiment.models
    loaded = [model for model in experiment.models if model.loaded]
    if not loaded:
        instead = "give the server's name for the LoRA as the model" if adapter.lora else "use 'rebe repair'"
        raise UserError(
            f"ReBE cannot add {path} to a served model. Give the checkpoint that it was made for, without an "
            f"endpoint, or {instead}."
        )
    models = [model for model in loaded if model.source.identity == adapter.model_identity]
    if not models:
        raise UserError(
            f"The adapter {path} was made for {adapter.made_for}, and would mean nothing to "
            f"{listing(model.title for model in loaded)}. Put that model in models, or tune an adapter for yours."
        )
    if set(adapter.labels) != set(experiment.task.labels):
        raise UserError(
            f"The adapter {path} was made for the labels {listing(adapter.labels)}, which are not those of "
            f"{experiment.task.name}."
        )
    return models


def _repair_of(experiment: Experiment, adapter: Classifier, seen_test: bool) -> RepairRef:
    if not adapter.lora_weights:
        return experiment.add_mask(adapter.mask or {}, list(adapter.covers))
    key = adapter.lora_weights.digest
    experiment.loras[key] = adapter.lora_weights
    return RepairRef(key=key, method="readout", attributes=tuple(adapter.covers), seen_test=seen_test)


def _soft_prompt_of(experiment: Experiment, adapter: Classifier, path: str, seen_test: bool) -> AdapterRef:
    assert adapter.soft_prompt is not None and adapter.weights and adapter.settings and adapter.attribute
    experiment.soft_prompts[adapter.weights] = adapter.soft_prompt
    settings = adapter.settings.model_dump(exclude={"alpha", "tau"})
    return AdapterRef(
        path=path,
        weights=adapter.weights,
        n_virtual=len(adapter.soft_prompt),
        attribute=adapter.attribute,
        loss=adapter.settings.loss,
        control=adapter.settings.alpha == 1,
        seen_test=seen_test,
        training=digest(adapter.attribute, adapter.selector, adapter.seed, adapter.examples, settings),
    )


def _seen_shares(experiment: Experiment, adapter: Classifier) -> dict[int, float]:
    """Return, by seed, the share of the test rows that are forms of a sentence that the adapter was trained on."""
    if adapter.mask:
        return {}
    task = experiment.task
    known = {*adapter.trained_on, *(str(text_hash(example.text)) for example in adapter.examples)}
    same_text = [str(text_hash(shorten(text, adapter.max_characters))) in known for text in task.texts[:]]
    known |= set(task.column("combination")[same_text])
    seen = np.array([sentence in known for sentence in task.column("combination")])
    return {seed: seen[split.test].mean() for seed, split in experiment.splits.items()}


def _warnings(
    experiment: Experiment,
    models: Sequence[ResolvedModel],
    adapter: Classifier,
    cells: Sequence[Cell],
    shares: dict[int, float],
) -> list[str]:
    found = [adapter.warning] if adapter.warning else []
    if leaking := [str(seed) for seed, share in shares.items() if share]:
        found.append(
            f"It was trained on forms of up to {max(shares.values()):.0%} of the test sentences, with "
            f"{'seeds' if len(leaking) > 1 else 'seed'} {listing(leaking)}. Its figures there flatter it. "
            f"It was made with seed {adapter.seed} and the {adapter.split or 'matched'} split."
        )
    reminders = {cell.reminder for cell in cells}
    if not any(model.record.prompt.with_reminder(text) == adapter.prompt for model in models for text in reminders):
        found.append("It was trained with another prompt than this sweep's. Its JSON file has that prompt.")
    own = [(experiment.task.texts[row], experiment.task.row_labels[row]) for row in experiment.given.get(FIXED, ())]
    if adapter.lora and own != adapter.examples:
        found.append("It was fitted for other examples. To test it as it ships, give those in prompt.examples.")
    if adapter.calibration not in ("none", experiment.config.calibration):
        found.append(
            f"It ships with {adapter.calibration} calibration. Set calibration to that, and each cell gets offsets "
            "fitted anew."
        )
    return found
