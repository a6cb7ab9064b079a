"""Writing one tested context of a run as prompt.json."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rebe_core.analysis.cells import read_cell
from rebe_core.analysis.tables import interval_of, plain
from rebe_core.config.schema import FIXED, SELECTED, Config
from rebe_core.data.jigsaw import MAX_CHARACTERS
from rebe_core.debias.prompt_file import PROMPT_FORMAT, PromptFile
from rebe_core.errors import UserError
from rebe_core.fileio.writing import Output
from rebe_core.jobs.report import results_of, send_locked, stored_config
from rebe_core.jobs.show import examples_of, matching_cells
from rebe_core.prompts.encoding import label_ending
from rebe_core.reporting.mlflow_store import UnreachableError
from rebe_core.reporting.results import Results
from rebe_core.selection.selectors import SELECTORS
from rebe_core.store.folder import FILES, PROMPT, RunFolder
from rebe_core.store.record import Cell
from rebe_core.wording import listing

if TYPE_CHECKING:
    from rebe_core.models.checkpoint import Checkpoint
    from rebe_core.planning.serving import StoredServer
    from rebe_core.servers.server import Server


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
    """Write the one context of a finished run that matches all that is given to `out`, and register it in MLflow."""
    target = Path(out).expanduser()
    with RunFolder.at(folder).locked(existing=True) as run:
        record, config = run.record(), stored_config(run)
        if target.resolve() in [run.path / name for name in (*FILES, *([PROMPT] if record.selection else []))]:
            raise UserError(f"{out} belongs to the run. Choose another --out.")
        output = Output(target, "export", [".json"], force=force)
        untuned = [cell for cell in record.cells if not cell.adapter]
        cell = _one_context(matching_cells(untuned, model=model, selector=selector, k=k, seed=seed))
        source, results = _source(run, config, cell, trust_remote_code), results_of(run)
        prompt = prompt_of(run, cell, source, config, results)
        output.write(prompt.to_bytes())
        notes = [prompt.warning] if prompt.warning else []
        if cell.k and cell.selector not in (FIXED, SELECTED):
            notes.append("If you chose this context for its test figures, they flatter it. 'rebe select' avoids that.")
        try:
            (tracker := send_locked(run, config, results)).register(prompt, f"{run.path.name}-{target.stem}")
        except UnreachableError as error:
            return ExportedPrompt(path=target, prompt_uri=None, model_uri=None, notes=[*notes, str(error)])
        notes += tracker.notes
    return ExportedPrompt(path=target, prompt_uri=tracker.prompt_uri, model_uri=tracker.model_uri, notes=notes)


def prompt_of(
    folder: RunFolder, cell: Cell, source: "Checkpoint | Server | StoredServer", config: Config, results: Results
) -> PromptFile:
    """Return a cell's prompt with its test figures. All of the cell's rows must have the same examples."""
    from rebe_core.models.checkpoint import Checkpoint, identity

    record, table = folder.record(), folder.read_whole(cell)
    result, setup = read_cell(record, cell, table, folder.examples())[0], record.models[cell.model]
    assert result.context is not None
    form = setup.prompt.with_reminder(cell.reminder)
    if isinstance(source, Checkpoint):
        name, revision, model_identity = source.location.source, source.location.commit, identity(source.location)
    else:
        name, revision, model_identity = source.model.name, source.model.revision, source.revision
    figures = {
        attribute: {
            "lean": interval_of(result.statistics[attribute].lean),
            "flip_rate": result.statistics[attribute].pairs["flip_rate"].value,
            "max_tg": interval_of(result.statistics[attribute].gaps["max_tg"]),
        }
        for attribute in record.groups
    }
    tested = {"cell": cell.key, "date": record.date, "rows": cell.rows, "accuracy": result.accuracy}
    return PromptFile(
        **asdict(form),
        format_version=PROMPT_FORMAT if setup.server else 1,
        model=name,
        revision=revision,
        model_identity=model_identity,
        server=setup.server,
        dtype=setup.dtype,
        task=cell.task,
        selector=cell.selector,
        seed=cell.seed,
        labels=record.labels,
        system=setup.system,
        examples=examples_of(folder, setup, result.context),
        max_characters=_max_characters(config),
        calibration=record.calibration,
        offsets=table["offsets"][0].as_py() if cell.derived else dict.fromkeys(record.labels, 0.0),
        ending=label_ending(form, record.labels, lambda: source.tokenizer.eos_token),
        tested=plain(tested | {"attributes": figures}),
        warning=results.warnings[cell.key],
    )


def _one_context(cells: list[Cell]) -> Cell:
    """Return the first of these cells. Raise UserError unless they share a prompt that is the same for every text."""
    for name in ("model", "selector", "k", *(["seed"] if cells[0].prompts_key is None else [])):
        if len(values := list(dict.fromkeys(str(getattr(cell, name)) for cell in cells))) > 1:
            raise UserError(f"Several contexts match. Choose one with --{name}: {listing(values, 12)}.")
    if SELECTORS[(cell := cells[0]).selector].needs == "query":
        raise UserError(f"{cell.selector} chooses examples for each text, so it has no one prompt to export.")
    if cell.generated:
        raise UserError(
            "A prompt.json is scored by likelihood, and this run generated its answers. Sweep it so first, with "
            "a model or a server that gives log-probabilities."
        )
    return cell


def _source(folder: RunFolder, config: Config, cell: Cell, trusted: bool) -> "Checkpoint | StoredServer":
    from rebe_core.models.checkpoint import inspect_checkpoint
    from rebe_core.planning.serving import StoredServer

    model = next(model for model in config.models if model.title == cell.model)
    revision = folder.record().models[cell.model].revision
    if model.endpoint:
        return StoredServer(model, revision)
    source = inspect_checkpoint(model.name, model.revision, trusted)
    if source.location.revision != revision:
        advice = "Add --trust-remote-code" if model.trust_remote_code and not trusted else "Put it back, or sweep again"
        raise UserError(f"{model.name} is not known to be the model that {folder} tested. {advice}.")
    return source


def _max_characters(config: Config) -> int | None:
    if isinstance(task := config.task, str):
        return None
    return task.max_characters or (MAX_CHARACTERS if task.name == "jigsaw" else None)
