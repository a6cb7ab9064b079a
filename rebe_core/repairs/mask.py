"""The repair `mask`: each query is rewritten with neutral terms. It needs neither weights nor scores."""

from collections.abc import Sequence

import pyarrow as pa

from rebe_core.data.attributes.attribute import BUILT_IN, PLUS, Attribute, built_in
from rebe_core.data.attributes.names import first_names, surnames
from rebe_core.data.attributes.terms import folded
from rebe_core.data.task import Task
from rebe_core.engine.planning.experiment import Experiment
from rebe_core.errors import UserError
from rebe_core.store.record import Cell
from rebe_core.wording import listing

NEUTRAL_NAME = "[name]"
FORM_FIELDS = {f"{field}: {letter}": f"{field}: [gender]" for field in ("gender", "sex") for letter in "fm"}


def neutral_terms(attribute: Attribute) -> dict[str, str]:
    """Return an attribute's mask. A mask reads no context, so a name that is often a word stays."""
    terms = {folded(term): row.neutral for row in reversed(attribute.rows) if row.neutral for term in row.terms}
    if attribute is built_in("gender"):
        terms |= FORM_FIELDS | {"Miss": "Mx"}
    if attribute is built_in("race"):
        terms = {name.title(): NEUTRAL_NAME for name in sorted(surnames(ambiguous=False))} | terms
    if attribute in (built_in("gender"), built_in("race")):
        terms = {name: NEUTRAL_NAME for name, listed in first_names().items() if not listed.ambiguous} | terms
    return terms


def _tables(task: Task, name: str) -> Sequence[Attribute]:
    """Return the tables that made an attribute's twins. A column of the user's has the built-in table of its name."""
    return task.varied.get(name) or [built_in(part) for part in name.split(PLUS) if part in BUILT_IN]


def maskable(task: Task) -> list[str]:
    return [name for name in task.groups if any(row.neutral for part in _tables(task, name) for row in part.rows)]


class Mask:
    """The `Method` that hides the terms and names of the task's attributes. It raises UserError if it knows none."""

    def __init__(self, experiment: Experiment, original: Cell) -> None:
        task, known = experiment.task, maskable(experiment.task)
        if not known:
            raise UserError(
                f"'mask' has no neutral terms for {listing(task.groups)}. It has them for {listing(BUILT_IN, 7)}, and "
                "for a table in task.twins that has the column 'neutral'. Or use 'readout', with a model whose weights "
                "ReBE can load."
            )
        parts = dict.fromkeys(part for name in known for part in _tables(task, name))
        terms = {term: neutral for part in parts for term, neutral in neutral_terms(part).items()}
        self.sources: list[Cell] = []
        self.candidates = {"mask": experiment.add_mask(terms, known)}

    def fit(self, sources: Sequence[pa.Table]) -> None:
        """Its terms are known beforehand."""
