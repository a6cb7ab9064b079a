"""Computing the predictions that a run folder lacks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

import pyarrow as pa

from rebe_core.engine.executor import Executor
from rebe_core.engine.scoring_runs import score_model
from rebe_core.models.checkpoint import check_weights
from rebe_core.planning.derivation import store_borrowed_rows, store_derived_cells
from rebe_core.planning.experiment import Experiment
from rebe_core.planning.planner import Planner, UnfinishedCell, unfinished_cells
from rebe_core.progress import Progress
from rebe_core.store.folder import RunFolder
from rebe_core.store.record import CONTENT_FREE, Cell, RunRecord
from rebe_core.wording import counted


@dataclass(kw_only=True)
class Job:
    """An experiment in progress: its folder, and the executor that scores what the folder lacks."""

    experiment: Experiment
    folder: RunFolder
    executor: Executor
    bar: Progress
    dry: bool = False
    """Whether it is a dry run, which loads no weights and no sentence encoder, and writes nothing."""
    notes: list[str] = field(default_factory=list)
    rows_scored: int = 0
    steps_trained: int = 0

    def begin_search(self) -> None:
        """Mark the locked folder as holding a search, which stores work before it knows its cells."""
        models = {model.title: model.record for model in self.experiment.models}
        self.folder.begin_search(self.experiment.resolved_config(), models)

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
        served = {model.title for model in self.experiment.models if not model.loaded}
        for cell in cells:
            if cell.model in served:
                self.folder.drop_failed_rows(cell)
        return unfinished_cells(self.experiment, cells, self.folder)

    def _plan(self, left: Mapping[str, Sequence[UnfinishedCell]]) -> Callable[[str], None]:
        """Check that these cells can be scored here. Return the call that scores them, given a line to print first."""
        experiment, bar, executor = self.experiment, self.bar, self.executor
        models = [model for model in experiment.models if any(len(entry.rows) for entry in left.get(model.title, ()))]
        for model in (model for model in models if model.loaded):  # Before the slow planning.
            executor.place(experiment.requirements(model, longest=0))
            check_weights(model.checkpoint.location)

        bar.stage("Choosing examples")
        planner = Planner(experiment, bar)
        if planner.embeddings and any(model.generates(experiment.config) for model in models):
            planner.embeddings.encode(list(experiment.task.labels))  # If it cannot be loaded, that is better known now.
        plans = [planner.plan(model, left[model.title]) for model in models]
        placements = [executor.place(plan.requirements(experiment)) if plan.model.loaded else None for plan in plans]

        def compute(message: str) -> None:
            bar.begin(message, tokens=sum(plan.tokens for plan in plans))
            if loaded := [plan.model.checkpoint.location for plan in plans if plan.model.loaded]:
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
