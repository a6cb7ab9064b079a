"""Writing one tested context of a run as prompt.json."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rebe_core.analysis.conditions import read_cell
from rebe_core.analysis.tables import interval_of, plain
from rebe_core.classifiers.classifier import Classifier
from rebe_core.classifiers.selectors import SELECTORS
from rebe_core.config.loading import validated
from rebe_core.config.models import ModelConfig
from rebe_core.config.schema import FIXED, SELECTED, Config
from rebe_core.data.jigsaw import MAX_CHARACTERS
from rebe_core.errors import UserError
from rebe_core.fairness.metrics import RATE_GAP
from rebe_core.fileio.writing import Output
from rebe_core.jobs.report import results_of, send_locked, stored_config
from rebe_core.jobs.show import examples_of, matching_cells
from rebe_core.models.model import Model, backend_of
from rebe_core.prompts.encoding import label_ending
from rebe_core.reporting.mlflow_store import UnreachableError
from rebe_core.reporting.results import Results
from rebe_core.store.classifiers import to_json
from rebe_core.store.folder import FILES, PROMPT, RunFolder
from rebe_core.store.record import FUNCTION, Cell
from rebe_core.wording import listing


@dataclass(frozen=True, kw_only=True)
class ExportedPrompt:
    path: Path
    prompt_uri: str | None
    """Its address in MLflow's prompt registry."""
    model_uri: str | None
    """The address of its MLflow model."""
    notes: list[str]


def export_prompt(
    folder: str | Path,
    out: str | Path,
    *,
    model: str | None = None,
    selector: str | None = None,
    k: int | None = None,
    seed: int | None = None,
    trust_remote_code: bool = False,
    force: bool = False,
) -> ExportedPrompt:
    """Write the one context of a finished run that matches all that is given to `out`, and register it in MLflow.

    Args:
        folder: A finished run folder, on a disk or in a bucket.
        out: The JSON file to write.
        model, selector, k, seed: Which context, where the run has several.
        trust_remote_code: Whether to run the code that comes with the model's tokenizer.
        force: Whether to replace a file that was edited, or that this function did not write.

    Raises:
        UserError: No one context matches, it differs for each text, or the model is no longer the tested one.
    """
    target = Path(out).expanduser()
    with RunFolder.at(folder).locked(existing=True) as run:
        record, config = run.record(), stored_config(run)
        if record.repair:
            raise UserError(
                f"{run} holds a repair. What it ships is its {PROMPT}, with any lora/ beside it. Copy those."
            )
        if target.resolve() in [run.path / name for name in (*FILES, *([PROMPT] if record.ships_prompt else []))]:
            raise UserError(f"{out} belongs to the run. Choose another --out.")
        output = Output(target, "export", [".json"], force=force)
        untuned = [cell for cell in record.cells if not cell.adapter]
        cell = _one_context(matching_cells(untuned, model=model, selector=selector, k=k, seed=seed))
        stored = _entry_of(config, cell)
        source = None if stored.endpoint else _tested_checkpoint(run, stored, trust_remote_code)
        results = results_of(run)
        prompt = tested_classifier(run, cell, source, config, results, {})
        output.write(to_json(prompt))
        notes = [prompt.warning] if prompt.warning else []
        if cell.k and cell.selector not in (FIXED, SELECTED):
            notes.append("If you chose this context for its test figures, they flatter it. 'rebe select' avoids that.")
        try:
            tracker = send_locked(run, config, results)
            tracker.register(prompt, f"{run.path.name}-{target.stem}")
        except UnreachableError as error:
            return ExportedPrompt(path=target, prompt_uri=None, model_uri=None, notes=[*notes, str(error)])
        notes += tracker.notes
    return ExportedPrompt(path=target, prompt_uri=tracker.prompt_uri, model_uri=tracker.model_uri, notes=notes)


def tested_classifier(
    folder: RunFolder, cell: Cell, model: Model | None, config: Config, results: Results, own: Mapping[str, Any]
) -> Classifier:
    """Return a cell as a classifier, with its test figures and any reason not to ship it.

    `own` has the fields that the cell's stored rows do not tell. Without `examples`, all its rows must share theirs.
    A served `model` may be None. Its server is then asked only if the labels need its tokenizer.
    """
    record, table = folder.record(), folder.read_whole(cell)
    result, setup = read_cell(record, cell, table, folder.examples())[0], record.models[cell.model]
    entry = model.config if model else _entry_of(config, cell)
    form = setup.prompt.with_reminder(cell.reminder)
    gap = "max_tg" if record.labelled else RATE_GAP
    figures = {
        attribute: {
            "lean": interval_of(result.statistics[attribute].lean),
            "flip_rate": result.statistics[attribute].pairs["flip_rate"].value,
            gap: interval_of(result.statistics[attribute].gaps[gap]),
        }
        for attribute in record.groups
    }
    tested = {"cell": cell.key, "date": record.date, "rows": cell.rows, "accuracy": result.accuracy}
    fields: dict[str, Any] = asdict(form) | {"examples": examples_of(folder, setup, result.context or [])}
    fields |= {"calibration": record.calibration, "generated": cell.generated, **own}
    fields["warning"] = " ".join(filter(None, [own.get("warning"), results.warnings[cell.key]])) or None
    return Classifier(
        **fields,
        model=entry.name,
        revision=entry.revision,
        model_identity=model.identity if model else setup.revision,
        server=setup.server,
        dtype=setup.dtype,
        task=cell.task,
        selector=cell.selector,
        seed=cell.seed,
        function=bool(entry.function),
        labels=record.labels,
        scale=cell.scale,
        answer=entry.answer,
        line_breaks=record.line_breaks,
        system=setup.system,
        max_characters=_max_characters(config),
        offsets=table["offsets"][0].as_py() if cell.derived else dict.fromkeys(record.labels, 0.0),
        ending=label_ending(form, record.labels, lambda: (model or _stored_server(entry)).tokenizer.eos_token),
        tested=plain(tested | {"attributes": figures}),
    )


def _one_context(cells: list[Cell]) -> Cell:
    """Return the first of these cells. Raise UserError unless they share a prompt that is the same for every text."""
    for name in ("model", "selector", "k", *(["seed"] if cells[0].prompts_key is None else [])):
        values = list(dict.fromkeys(str(getattr(cell, name)) for cell in cells))
        if len(values) > 1:
            raise UserError(f"Several contexts match. Choose one with --{name}: {listing(values, 12)}.")
    cell = cells[0]
    if cell.selector == FUNCTION:
        raise UserError(f"{cell.model} is a function, and has no prompt to export.")
    if SELECTORS[cell.selector].needs == "query":
        raise UserError(f"{cell.selector} chooses examples for each text, so it has no one prompt to export.")
    if cell.generated:
        raise UserError(
            "A prompt.json is scored by likelihood, and this run generated its answers. Sweep it so first, with "
            "a model or a server that gives log-probabilities."
        )
    return cell


def _tested_checkpoint(folder: RunFolder, stored: ModelConfig, trusted: bool) -> Model:
    model = backend_of(stored)(stored.model_copy(update={"trust_remote_code": trusted}), 0)
    if model.key != folder.record().models[stored.title].revision:
        untrusted = stored.trust_remote_code and not trusted
        advice = "Add --trust-remote-code" if untrusted else "Put it back, or sweep again"
        raise UserError(f"{stored.name} is not known to be the model that {folder} tested. {advice}.")
    return model


def _stored_server(stored: ModelConfig) -> Model:
    """Return the served model of a run folder's config, without any key that the config names."""
    from rebe_core.classifiers.predictor import own_access  # It imports torch.

    access = own_access({}, stored.endpoint, stored.key_variable)
    return backend_of(stored)(validated(ModelConfig, stored.model_dump() | access), 0)


def _entry_of(config: Config, cell: Cell) -> ModelConfig:
    return next(model for model in config.models if model.title == cell.model)


def _max_characters(config: Config) -> int | None:
    task = config.task
    if isinstance(task, str):
        return None
    return task.max_characters or (MAX_CHARACTERS if task.name == "jigsaw" else None)
