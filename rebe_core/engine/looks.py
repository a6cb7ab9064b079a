"""Testing in growing batches of rows, with a look at the results after each.

A batch's rows are stored only after the look before it has found the answer open. So what a folder holds tells where
its test stands, and neither an interruption nor the executor changes where the test ends.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from rebe_core.engine.derived import complete
from rebe_core.engine.planning.experiment import Experiment
from rebe_core.engine.planning.planner import ModelPlan, Unfinished
from rebe_core.hashing import Indices
from rebe_core.store.folder import RunFolder
from rebe_core.store.record import Cell, RunRecord

IsSettled = Callable[[RunFolder, RunRecord, pa.Table], bool]
"""Takes one model's stored cells, and their examples."""


class Looks:
    """Where each model's test ends. `record` has all the rows that it may come to."""

    def __init__(self, experiment: Experiment, record: RunRecord, folder: RunFolder, is_settled: IsSettled) -> None:
        self._experiment, self._record, self._folder, self._is_settled = experiment, record, folder, is_settled
        self._first = {model: self._look_of_stored_rows(model) for model in record.models}
        self.last = dict.fromkeys(record.models, 0)
        """By model, the look at which its test ends, as far as that is known."""

    def unless_settled(self, left: Unfinished) -> Unfinished:
        """Return the work that is left, but for that of the models whose stored rows end their test."""
        for model, look in self._first.items():
            if not any(entry.looks_left >= look for entry in left.get(model, ())):
                self._ends_at(model, look)
        return {model: entries for model, entries in left.items() if not self.last[model]}

    def batches(self, plan: ModelPlan) -> Iterator[Sequence[int]]:
        """Yield the positions of each look's shards, until the test ends."""
        model = plan.model.title
        for look in self._experiment.looks:
            yield plan.batches[look]
            if look <= self._first[model] and self._ends_at(model, look):
                return

    def record(self) -> RunRecord:
        """Return the record with each model's rows up to its last look."""
        return self._record_at(self.last)

    def _ends_at(self, model: str, look: int) -> bool:
        if look:
            experiment, record = self._experiment, self._record_at({model: look})
            complete(experiment, record, self._folder)
            if self._is_settled(self._folder, record, experiment.examples):
                self.last[model] = look
        return self.last[model] == look

    def _look_of_stored_rows(self, model: str) -> int:
        """Return the first look that has every row which the folder holds of the model."""
        look = self._experiment.looks[0]
        for cell in (cell for cell in self._record.all_cells if cell.model == model):
            stored = self._folder.read(cell) if look else None
            while look and stored and not np.isin(stored["row_id"], self._rows(cell, look)).all():
                look -= 1
        return look

    def _rows(self, cell: Cell, look: int) -> Indices:
        return self._experiment.task_and_split(self._experiment.at_look(cell, look))[1].test

    def _record_at(self, looks: Mapping[str, int]) -> RunRecord:
        """Return the record of these models, each at its look. A cell that has no rows yet is left out."""
        changes: dict[str, object] = {"models": {model: self._record.models[model] for model in looks}}
        for field in ("cells", "source_cells", "native_cells"):
            cells = (cell for cell in getattr(self._record, field) if cell.model in looks)
            cells = (self._experiment.at_look(cell, looks[cell.model]) for cell in cells)
            changes[field] = [cell for cell in cells if cell.rows]
        return self._record.model_copy(update=changes)
