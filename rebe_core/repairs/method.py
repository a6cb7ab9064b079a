"""The protocol of a repair, and the methods that have it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

from rebe_core.engine.forecast import Preview
from rebe_core.engine.job import Job
from rebe_core.errors import UserError
from rebe_core.store.record import Cell, RunRecord
from rebe_core.store.searches import Trial

REPAIRS = {
    "none": "rebe_core.repairs.unrepaired.Unrepaired",
    "fitted": "rebe_core.repairs.fitted.FittedRepair",
    "examples": "rebe_core.repairs.examples.SelectedExamples",
    "prompt-tuning": "rebe_core.repairs.prompt_tuning.repair.PromptTuning",
}
"""Each method's class. Only the one that runs is imported."""


class NothingToTestError(UserError):
    """A search ended, and made no candidate. Running it again would not change that."""


class ToSave(NamedTuple):
    """A tested cell that the driver is to save as a classifier."""

    cell: Cell
    path: Path
    fields: dict[str, Any]
    """The classifier's fields that the cell's stored rows do not tell, such as a soft prompt."""


class Repair(Protocol):
    """A way to make candidates for a fairer classifier. The driver splits the rows, tests, decides, saves and logs.

    Making one plans its work, and writes nothing.

    Args:
        job: Has the config, the models, each seed's pool and test rows, the validation rows and the executor.

    Raises:
        UserError: The method cannot run on this task or model.
    """

    command: ClassVar[str]
    """The command whose config keys, presets and default folder it takes."""
    trials: list[Trial]
    """The trainings that `search` has run or found stored, for MLflow."""

    def __init__(self, job: Job) -> None: ...

    def search(self, log_trial: Callable[[Trial], None]) -> RunRecord:
        """Fit on the pool and choose on the validation rows, resuming what the locked folder has.

        Args:
            log_trial: Is given each training's record whenever that changes.

        Returns:
            The record whose cells are the choice and its baselines, on the test rows.

        Raises:
            NothingToTestError: No candidate could be made.
        """

    def to_save(self, record: RunRecord) -> list[ToSave]:
        """Return the tested cells to save. Where the decision picks one to ship, the others are left out."""

    def preview(self) -> Preview:
        """Return the work that `search` and the test would take, with no model and nothing written."""
