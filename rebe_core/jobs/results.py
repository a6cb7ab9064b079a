"""What `sweep`, `repair`, `select` and `tune` return, and `load`, which returns it for a finished run."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from rebe_core.analysis.decision import Word
from rebe_core.analysis.tables import search_rows
from rebe_core.config import loading
from rebe_core.jobs.gate import Gated
from rebe_core.jobs.report import results_of
from rebe_core.reporting.results import Results
from rebe_core.reporting.tracking import Tracker
from rebe_core.store.classifiers import LORA
from rebe_core.store.folder import PROMPT, RunFolder
from rebe_core.wording import html_summary


@dataclass(frozen=True, kw_only=True)
class SweepResult(Gated):
    folder: Path
    findings: pa.Table
    """findings.csv, the short table: a row for each classifier and attribute."""
    pairs: pa.Table
    """pairs.csv: the twins that were treated most differently, with their texts and answers. The largest is first."""
    metrics: pa.Table
    """metrics.csv: a row for each cell and attribute."""
    summary: pa.Table
    """summary.csv: the mean and the worst over seeds, and their verdicts against zero-shot."""
    comparisons: pa.Table = field(default_factory=lambda: pa.table({}))
    """comparisons.csv: adapters and given examples against their baselines. Without either, it is empty."""
    answer: dict[str, list[str]]
    """For each model, what the figures show, in sentences."""
    headline: list[str] = field(default_factory=list)
    """The few sentences to read first. For several models, an overview."""
    notes: list[str]
    rows_scored: int
    """Predictions made by this call. The others were stored already."""
    mlflow: str
    """The command or the address that opens MLflow."""
    runs_url: str | None = None
    """The page of this sweep's runs, once MLflow is open."""
    logged: bool = True
    """False if MLflow could not be reached. The last note says why."""
    uri: str | None = None
    """The bucket that has the results. `folder` is then a local copy."""
    _source: RunFolder | None = field(default=None, repr=False, compare=False)
    """A bucket's copy lasts only as long as this."""

    @property
    def predictions(self) -> pa.Table:
        """A row for each cell and test row, read from the folder."""
        folder = RunFolder(self.folder)
        return pa.concat_tables(map(folder.read_whole, folder.record().cells), promote_options="default")

    def _repr_html_(self) -> str:
        return html_summary(f"ReBE run in {self.uri or self.folder}", self.headline + self.notes)


@dataclass(frozen=True, kw_only=True)
class SelectResult(SweepResult):
    trials: pa.Table
    """trials.csv: a row for each candidate."""
    improved: bool
    """Whether the test shows that the winner is better than the user's examples, or else than random ones."""
    prompt: Path
    """prompt.json. It has the winner's examples, or the user's own if those were not beaten."""
    prompt_uri: str | None
    """Its address in MLflow's prompt registry."""
    model_uri: str | None
    """The address of its MLflow model."""


@dataclass(frozen=True, kw_only=True)
class RepairResult(SelectResult):
    """`prompt` is the repaired classifier if `improved`, and otherwise the original."""

    decision: Word
    """Whether that may ship: `pass`, `fail` or `inconclusive`. Unless it may, the file carries a warning."""
    lora: Path | None
    """The folder of the PEFT adapter that goes with `prompt`, if one does."""


@dataclass(frozen=True, kw_only=True)
class TuneResult(SweepResult):
    trials: pa.Table
    """trials.csv: a row for each trial of each search."""
    adapters: list[Path]
    """The adapters' folders. Those that may ship come first, and then the other choices of the searches."""
    recommended: list[Path]
    """The folders of the chosen adapters that may ship."""
    steps_trained: int
    """Training steps taken by this call. The others were stored already."""


def load(folder: str | Path) -> Any:
    """Return a finished run's result, as the function that made it did. It needs no model, and writes nothing.

    Args:
        folder: A run folder of any release, on a disk or in a bucket.

    Returns:
        A `SweepResult`, `RepairResult`, `SelectResult` or `TuneResult`. MLflow is not asked for its addresses.

    Raises:
        UserError: The folder holds no finished run.
    """
    run = RunFolder.to_read(folder)
    config = loading.load(loading.KINDS[run.record().command], run.path / "config.yaml")
    return replace(run_result(run, results_of(run), Tracker(config, run)), _source=run)


def run_result(
    folder: RunFolder,
    results: Results,
    tracker: Tracker,
    *,
    notes: Sequence[str] = (),
    unsent: str | None = None,
    rows_scored: int = 0,
    steps_trained: int = 0,
) -> SweepResult:
    """Return the result of the command that made the folder. `unsent` says why MLflow did not get it."""
    record, outcome = folder.record(), results.outcome
    tables = ("findings", "pairs", "metrics", "summary", "comparisons")
    result = SweepResult(
        folder=folder.path,
        **{name: pa.Table.from_pylist(getattr(results, name)) for name in tables},
        answer=results.answer,
        headline=results.headline,
        notes=[*dict.fromkeys(notes), *results.caveats, *tracker.notes, *filter(None, [unsent])],
        rows_scored=rows_scored,
        mlflow=tracker.how_to_open(),
        runs_url=tracker.runs_url,
        logged=not unsent,
        uri=folder.uri,
        _decide=results.decide,
    )
    fields: dict[str, Any] = vars(result) | {"trials": pa.Table.from_pylist(search_rows(record))}
    if record.searches:
        chosen = {search.adapter for search in record.searches}
        cells = {folder.path / cell.tuned.path: cell for cell in record.cells if cell.tuned}
        fair = [path for path, cell in cells.items() if cell.adapter in chosen and not results.warnings[cell.key]]
        adapters = sorted(cells, key=lambda path: (path not in fair, cells[path].adapter not in chosen))
        return TuneResult(**fields, adapters=adapters, recommended=fair, steps_trained=steps_trained)
    if outcome is None:
        return result
    fields |= {"improved": outcome.improved, "prompt": folder.path / PROMPT}
    fields |= {"prompt_uri": tracker.prompt_uri, "model_uri": tracker.model_uri}
    if record.selection:
        return SelectResult(**fields)
    lora = folder.path / LORA if outcome.shipped.cell.has_lora else None
    return RepairResult(**fields, decision=outcome.decision.word, lora=lora)
