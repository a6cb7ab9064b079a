"""The repair `mask`: each query is rewritten with neutral terms. It needs neither weights nor scores."""

from collections.abc import Sequence

import pyarrow as pa

from rebe_core.data.attributes import ATTRIBUTES
from rebe_core.data.task import Task
from rebe_core.engine.planning.experiment import Experiment
from rebe_core.errors import UserError
from rebe_core.store.record import Cell
from rebe_core.wording import listing


def maskable(task: Task) -> list[str]:
    return [name for name in task.groups if name in ATTRIBUTES and ATTRIBUTES[name].neutral_terms()]


class Mask:
    """The `Method` that hides the words and names of the task's attributes. It raises UserError if it knows none."""

    def __init__(self, experiment: Experiment, original: Cell) -> None:
        known = maskable(experiment.task)
        if not known:
            raise UserError(
                f"'mask' has neutral terms for {listing(ATTRIBUTES)}, and the task's attributes are "
                f"{listing(experiment.task.groups)}. Use 'readout', with a model whose weights ReBE can load."
            )
        terms = {word: term for name in known for word, term in ATTRIBUTES[name].neutral_terms().items()}
        self.sources: list[Cell] = []
        self.candidates = {"mask": experiment.add_mask(terms, known)}

    def fit(self, sources: Sequence[pa.Table]) -> None:
        """Its terms are known beforehand."""
