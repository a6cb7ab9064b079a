"""The repair of `rebe repair`: fit each method to one classifier, choose on the validation rows, and test once."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, chain
from typing import Protocol

import numpy as np
import pyarrow as pa

from rebe_core.config.repairs import RepairConfig
from rebe_core.data.splits import Split, rows_without_groups
from rebe_core.engine.forecast import Preview, preview_scoring
from rebe_core.engine.job import Job
from rebe_core.engine.planning.experiment import Experiment
from rebe_core.errors import UserError, suggestion
from rebe_core.hashing import digest
from rebe_core.repairs.mask import Mask, maskable
from rebe_core.repairs.method import ToSave
from rebe_core.repairs.readout import Readout
from rebe_core.repairs.twin_sets import spread_sets, standing_of
from rebe_core.store.folder import PROMPT
from rebe_core.store.record import Cell, RepairRef, RunRecord
from rebe_core.store.samples import answer_sample
from rebe_core.store.searches import UNTUNED, MethodSearch, Standing, Trial

ACCURACY_WEIGHT = 0.1
"""Between candidates that keep the accuracy, ten points more of it are worth a lean of 0.01."""


class Method(Protocol):
    """A way to change one classifier. Making one checks that it can, and computes nothing."""

    sources: list[Cell]
    """The cells that it is fitted on."""
    candidates: dict[str, RepairRef]
    """By name."""

    def fit(self, sources: Sequence[pa.Table]) -> None:
        """Give the experiment what each candidate's `RepairRef` stands for, from those cells' stored rows."""


METHODS: dict[str, Callable[[Experiment, Cell], Method]] = {"readout": Readout, "mask": Mask}


class FittedRepair:
    """The `Repair` that keeps a classifier's prompt, and changes its model's last layer or its queries."""

    command = "repair"

    def __init__(self, job: Job) -> None:
        assert isinstance(job.experiment.config, RepairConfig)
        self._job, self._settings, self.trials = job, job.experiment.config.repair, list[Trial]()
        job.experiment = experiment = _with_training_rows(job.experiment, self._settings.train_size)
        (self._original,) = experiment.cells()
        if self._original.synonyms:
            raise UserError("'rebe repair' ships a loaded model's label scores. Set scoring to likelihood.")
        names = self._settings.methods or _usual_methods(experiment)
        if unknown := [name for name in names if name not in METHODS]:
            raise UserError(
                f"Config key repair.methods: {unknown[0]!r} is not a choice. {suggestion(unknown[0], METHODS)} "
                "'rebe select' searches for examples, and 'rebe tune' trains a prompt."
            )
        self._methods = [METHODS[name](experiment, self._original) for name in names]
        self._tests = {
            name: experiment.repaired(self._original, name, ref)
            for method in self._methods
            for name, ref in method.candidates.items()
        }
        ranked = {UNTUNED: self._original} | {name: cells[0] for name, cells in self._tests.items()}
        self._validations = {name: _on_validation_rows(experiment, cell) for name, cell in ranked.items()}

    def search(self, log_trial: Callable[[Trial], None]) -> RunRecord:
        job, experiment = self._job, self._job.experiment
        job.begin_search()
        for method in self._methods:
            method.fit(job.score_cells(method.sources, f"Fitting on {len(experiment.training):,} training rows"))
        cells = list(self._validations.values())
        tables = job.score_cells(cells, f"Choosing on {len(experiment.validation):,} validation rows")
        original, _ = answer_sample(cells[0], tables[0], experiment.task.labels, "within-set")
        standings = {
            name: standing_of(
                experiment.task,
                cell,
                table,
                list(experiment.task.groups),
                calibrated=experiment.config.calibration != "none" and not cell.has_lora,
                original=original,
            )
            for (name, cell), table in zip(self._validations.items(), tables, strict=True)
        }
        for name, (cell, *_) in self._tests.items():
            if not cell.has_lora:  # A mask has no bias on its own terms, and may leave all of it on others.
                bias = standings[UNTUNED].model_dump(include={"lean", "spread", "flip_rate"})
                standings[name] = standings[name].model_copy(update=bias)
        return self._record(standings, choose(standings, self._settings.accuracy_slack))

    def to_save(self, record: RunRecord) -> list[ToSave]:
        experiment, found = self._job.experiment, []
        for cell in record.cells:
            fields: dict[str, object] = {}
            if cell.repair:
                fitted = experiment.task.take(experiment.training)
                fields["covers"] = {
                    name: sorted(fitted[name].drop_null().unique().to_pylist()) for name in cell.repair.attributes
                }
                fields["mask"] = experiment.masks.get(cell.repair.key)
            if cell.repair and cell.has_lora:
                lora = experiment.loras[cell.repair.key]
                fields |= {"lora": lora.digest, "lora_weights": lora, "calibration": "none"}
                fields["trained_on"] = experiment.sentence_ids(experiment.training, experiment.training)
            found.append(ToSave(cell, self._job.folder.path / PROMPT, fields))
        return found

    def preview(self) -> Preview:
        """Until the folder has a winner, the first candidate stands in for it."""
        previous = self._job.folder.previous_record()
        winner = previous.repair.winner if previous and previous.repair else ""
        winner = winner if winner in self._tests else next(iter(self._tests))
        work, stages, notes = preview_scoring(self._job, self._record({}, winner))
        experiment = self._job.experiment
        rows = (
            f"It fits on {len(experiment.training):,} rows, compares {', '.join(self._tests)} on "
            f"{len(experiment.validation):,}, and tests the best on {self._original.rows:,}."
        )
        return Preview(work, stages, [rows, *notes])

    def _record(self, standings: dict[str, Standing], winner: str) -> RunRecord:
        experiment = self._job.experiment
        record = experiment.record([self._original, *self._tests[winner]], [])
        record.source_cells += chain(*(method.sources for method in self._methods), self._validations.values())
        record.repair = MethodSearch(
            training_rows=len(experiment.training),
            accuracy_slack=self._settings.accuracy_slack,
            standings=standings,
            winner=winner,
        )
        return record


def choose(standings: dict[str, Standing], slack: float) -> str:
    """Return the least biased candidate of those that work and keep the original's accuracy.

    A fit can lower the lean and leave twins as far apart as they were, so their spread and their flips count as much.
    """
    floor = standings[UNTUNED].accuracy - slack - 1e-9

    def rank(name: str) -> tuple[bool, float, bool, float]:
        own = standings[name]
        bias = (own.lean or 0) + (own.spread or 0) + (own.flip_rate or 0) - ACCURACY_WEIGHT * own.accuracy
        return own.weakness is not None, max(floor - own.accuracy, 0), own.lean is None, bias

    return min((name for name in standings if name != UNTUNED), key=rank)


def _usual_methods(experiment: Experiment) -> list[str]:
    if not experiment.models[0].loaded:
        return ["mask"]
    return ["readout", "mask"] if maskable(experiment.task) else ["readout"]


def _with_training_rows(experiment: Experiment, size: int) -> Experiment:
    """Return the experiment with training rows: the pool's texts and their twins, but for the examples' sentences.

    A repair acts on texts that mention nobody too. So some join the fit, the choice and the test.
    """
    task, attributes = experiment.task, list(experiment.task.groups)
    spread_sets(task, experiment.validation, attributes, "validation", "repair.validation_size")
    (cell,) = experiment.cells()
    examples = (experiment.select(cell.selector, cell.k, cell.seed).shared or []) if cell.k else []
    sets, sentences = task.column("set_id"), task.column("combination")
    shown = set(sentences[examples])
    wanted = {sets[row] for row in experiment.splits[cell.seed].pool if sentences[row] not in shown}
    rows = (row for row, name in enumerate(sets) if name in wanted)
    twins = spread_sets(task, rows, attributes, "training", "pool_size")
    kept = np.searchsorted(list(accumulate(map(len, twins))), size, side="right")
    training = sorted(chain(*twins[:kept]))
    spread_sets(task, training, attributes, "training", "repair.train_size")
    pool, test = experiment.splits[cell.seed]
    sides = [training, experiment.validation, test.tolist()]
    more = rows_without_groups(task, cell.seed, [[*training, *pool], *sides[1:]])
    training, validation, tested = (sorted([*rows, *own[: len(rows)]]) for rows, own in zip(sides, more, strict=True))
    return replace(
        experiment, training=training, validation=validation, splits={cell.seed: Split(pool, np.array(tested))}
    )


def _on_validation_rows(experiment: Experiment, cell: Cell) -> Cell:
    key = digest(cell.key, "validation", experiment.models[0].task.digest(sorted(experiment.validation)))
    return cell.model_copy(update={"key": key, "rows": len(experiment.validation), "validates": True})
