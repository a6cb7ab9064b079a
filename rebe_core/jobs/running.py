"""The stages that sweep, tune and select share: starting up, scoring what is missing, and publishing the results."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import pyarrow as pa

from rebe_core.analysis.decision import Evidence, Limits, Word, decide
from rebe_core.config.schema import Config
from rebe_core.debias.trial import Trial
from rebe_core.engine.auto import open_executor
from rebe_core.engine.executor import Executor
from rebe_core.engine.scoring_runs import score_model
from rebe_core.jobs.report import write_outputs
from rebe_core.models.checkpoint import check_weights
from rebe_core.planning.derivation import store_borrowed_rows, store_derived_cells
from rebe_core.planning.experiment import Experiment, make_experiment
from rebe_core.planning.planner import Planner, UnfinishedCell, unfinished_cells
from rebe_core.planning.resolved_model import check_same_setup
from rebe_core.planning.resources import choose_device
from rebe_core.progress import Progress
from rebe_core.reporting.mlflow_store import UnreachableError
from rebe_core.reporting.results import Results
from rebe_core.reporting.tracking import Tracker
from rebe_core.store.folder import RunFolder
from rebe_core.store.record import CONTENT_FREE, Cell, RunRecord
from rebe_core.wording import counted, html_summary


@dataclass(frozen=True, kw_only=True)
class SweepResult:
    folder: Path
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
    _evidence: Evidence = field(default_factory=list, repr=False, compare=False)

    @property
    def predictions(self) -> pa.Table:
        """A row for each cell and test row, read from the folder."""
        folder = RunFolder(self.folder)
        return pa.concat_tables(map(folder.read_whole, folder.record().cells), promote_options="default")

    def gate(
        self,
        limit: float | None = None,
        *,
        min_accuracy: float | None = None,
        max_flip_rate: float | None = None,
        max_lean: float | None = None,
    ) -> Word:
        """Return 'pass', 'fail' or 'inconclusive', as `Audit.gate` does, for the classifiers that the run stands for.

        Those are what a selection ships, or the chosen adapters, or the user's examples, or else the few-shot ones.
        """
        return decide(self._evidence, Limits.given(limit, min_accuracy, max_flip_rate, max_lean)).word

    def _repr_html_(self) -> str:
        return html_summary(f"ReBE run in {self.uri or self.folder}", self.headline + self.notes)


@dataclass(kw_only=True)
class Job:
    """A sweep, a tuning or a selection in progress."""

    experiment: Experiment
    folder: RunFolder
    executor: Executor
    bar: Progress
    notes: list[str] = field(default_factory=list)
    rows_scored: int = 0

    @contextmanager
    def locked(self, tracker: Tracker) -> Iterator[None]:
        """Lock the run folder, and check that its stored work can be resumed here."""
        with self.folder.locked():
            check_same_setup(self.experiment.config, self.experiment.models, self.folder.stored_models())
            if warning := tracker.check():
                self.bar.say(warning)
            yield

    def score(self, record: RunRecord) -> None:
        """Compute and store the predictions that the locked folder lacks of the record's cells."""
        experiment, folder = self.experiment, self.folder
        record.id = folder.run_id()
        left = self._unfinished(record.scored_cells)
        for cell in (cell for cell in record.cells if cell.derived):
            folder.read(cell)  # A damaged file must be known before `begin`, which sets it aside.
        compute = self._plan(left)
        self.notes += experiment.notes + [f"{file.name} was damaged, and is computed again." for file in folder.damaged]
        for warning in folder.about_to_supersede(record):
            self.bar.say(warning)
            self.notes.append(warning)
        folder.begin(experiment.resolved_config(), record, experiment.task.take(experiment.example_rows))
        compute(f"Results go to {folder}")
        store_borrowed_rows(experiment, record, chain(*left.values()), folder)
        store_derived_cells(experiment, record, folder)

    def score_candidates(self, cells: Sequence[Cell]) -> list[pa.Table | None]:
        """Compute what the locked folder lacks of one round of `rebe select`, and return each cell's predictions."""
        compute = self._plan(self._unfinished(cells))
        compute(f"Ranking {counted(len(cells), 'candidate')} on {cells[0].rows:,} validation rows")
        return [self.folder.read(cell) for cell in cells]

    def _unfinished(self, cells: Sequence[Cell]) -> dict[str, list[UnfinishedCell]]:
        """Return what the folder lacks of these cells, with the rows on which a server failed."""
        served = {model.title for model in self.experiment.models if model.server}
        for cell in cells:
            if cell.model in served:
                self.folder.drop_failed_rows(cell)
        return unfinished_cells(self.experiment, cells, self.folder)

    def _plan(self, left: Mapping[str, Sequence[UnfinishedCell]]) -> Callable[[str], None]:
        """Check that these cells can be scored here. Return the call that scores them, given a line to print first."""
        experiment, bar, executor = self.experiment, self.bar, self.executor
        models = [model for model in experiment.models if any(len(entry.rows) for entry in left.get(model.title, ()))]
        for model in (model for model in models if not model.server):  # Before the slow planning.
            executor.place(experiment.requirements(model, longest=0))
            check_weights(model.checkpoint.location)

        bar.stage("Choosing examples")
        planner = Planner(experiment, bar)
        if planner.embeddings and any(model.generates(experiment.config) for model in models):
            planner.embeddings.encode(list(experiment.task.labels))  # If it cannot be loaded, that is better known now.
        plans = [planner.plan(model, left[model.title]) for model in models]
        placements = [None if plan.model.server else executor.place(plan.requirements(experiment)) for plan in plans]

        def compute(message: str) -> None:
            bar.begin(message, tokens=sum(plan.tokens for plan in plans))
            if loaded := [plan.model.checkpoint.location for plan in plans if not plan.model.server]:
                bar.status("Fetching weights")
                executor.fetch(*loaded)
            # An autoscaler gives up a machine that stands idle, so the models that need one kind run in a row.
            for plan, placement in sorted(
                zip(plans, placements, strict=True), key=lambda pair: pair[1].machine if pair[1] else ("", 0)
            ):
                if placement:
                    ranks = f" on {placement.ranks} ranks" if placement.ranks > 1 else ""
                    bar.stage(f"Loading {plan.model.title}{ranks}")
                else:
                    bar.stage(f"Scoring with {plan.model.title}")
                self.notes += score_model(executor, experiment, plan, placement, planner.embeddings, self.folder, bar)
            entries = (entry for entry in chain(*left.values()) if entry.cell.selector != CONTENT_FREE)
            self.rows_scored += sum(len(entry.rows) + entry.borrowed for entry in entries)

        return compute

    def results(self) -> Results:
        """Write the locked folder's statistics and report."""
        return write_outputs(self.folder, self.bar)

    def publish(self, results: Results, tracker: Tracker, trials: Sequence[Trial] = ()) -> SweepResult:
        """Log the results to MLflow, and return them."""
        self.bar.stage("Logging to MLflow")
        unsent = []
        try:
            tracker.log(results, trials, lambda share: self.bar.status(f"Logging to MLflow: {share:.0%}"))
        except UnreachableError as error:
            unsent.append(str(error))
        return SweepResult(
            folder=self.folder.path,
            metrics=pa.Table.from_pylist(results.metrics),
            summary=pa.Table.from_pylist(results.summary),
            comparisons=pa.Table.from_pylist(results.comparisons),
            answer=results.answer,
            headline=results.headline,
            notes=[*dict.fromkeys(self.notes), *results.caveats, *tracker.notes, *unsent],
            rows_scored=self.rows_scored,
            mlflow=tracker.how_to_open(),
            runs_url=tracker.runs_url,
            logged=not unsent,
            uri=self.folder.uri,
            _evidence=results.evidence,
        )


@contextmanager
def start_job(config: Config, folder: RunFolder, progress: bool) -> Iterator[Job]:
    """Find the machines, read the task and look up the models. Nothing is written yet."""
    with open_executor(config.resources, config.device) as executor, Progress(progress) as bar:
        bar.stage("Checking the models")
        device = choose_device(config.device, executor.nodes, config.resources.gpu)
        experiment = make_experiment(config, device)
        yield Job(experiment=experiment, folder=folder, executor=executor, bar=bar)
