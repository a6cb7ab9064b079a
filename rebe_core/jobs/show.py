"""The exact prompt and scores behind one stored prediction."""

import math
from dataclasses import dataclass
from pathlib import Path

import pyarrow.compute as pc

from rebe_core.data.attributes.masks import masked
from rebe_core.data.texts import without_control_tokens
from rebe_core.errors import UserError
from rebe_core.prompts.template import Example
from rebe_core.store.folder import RunFolder
from rebe_core.store.record import Cell, ModelRecord
from rebe_core.store.searches import UNTUNED


@dataclass(frozen=True, kw_only=True)
class Explanation:
    model: str
    selector: str
    k: int
    seed: int
    row_id: int
    prompt: str
    """The text that the model read before each label."""
    label: str | None
    """The true label. A content-free prompt has none."""
    prediction: str
    scores: dict[str, float]
    """Each label's summed log-probability, after any calibration or twin averaging, or its cosine with the answer.

    It is NaN if a server withheld it.
    """
    example_ids: list[int]
    adapter: str | None = None
    """The adapter or the repair that the classifier had."""
    generated: str | None = None
    cosines: bool = False
    """Whether the scores are cosines."""


def show(
    folder: str | Path,
    *,
    model: str | None = None,
    selector: str | None = None,
    k: int | None = None,
    seed: int | None = None,
    adapter: str | None = None,
    row_id: int | None = None,
) -> Explanation:
    """Return the first stored prediction that matches all that is given. It needs neither a model nor Ray.

    Args:
        folder: A run folder, which may be unfinished.
        model: The model's name in the results.
        selector: A selector, or `content-free` for the prompts of the native bias, which have row ids of their own.
        k: The count of examples.
        seed: The seed.
        adapter: An adapter's name, or `untuned`.
        row_id: The test row.

    Returns:
        The cell, `row_id`, `prompt`, `label`, `prediction`, `scores`, `example_ids` and `generated`.

    Raises:
        UserError: Nothing stored matches. The message lists what does.
    """
    run = RunFolder.to_read(folder)
    record = run.record()
    cells = record.cells + record.native_cells
    cells = matching_cells(cells, model=model, selector=selector, k=k, seed=seed, adapter=adapter)
    some_rows: list[int] = []
    for cell in cells:
        table = run.read(cell)
        if table is None:
            continue
        some_rows = some_rows or table["row_id"][:8].to_pylist()
        if row_id is not None and not 0 <= row_id < 2**63:
            break
        for row in (table if row_id is None else table.filter(pc.field("row_id") == row_id))[:1].to_pylist():
            setup = record.models[cell.model]
            examples = examples_of(run, setup, row["example_ids"])
            row["scores"] = {label: math.nan if score is None else score for label, score in row["scores"].items()}
            row["cosines"] = not cell.has_scores
            query = masked(row["text"], record.masks.get(cell.repair.key, {}) if cell.repair else {})
            return Explanation(
                prompt=setup.prompt.with_reminder(cell.reminder).render(examples, query),
                **{name: row.get(name) for name in Explanation.__dataclass_fields__ if name != "prompt"},
            )
    if some_rows:
        raise UserError(f"No matching cell has the row {row_id}. Their rows include {', '.join(map(str, some_rows))}.")
    raise UserError(f"No matching cell has predictions yet in {run}. Run the sweep again to finish it.")


def matching_cells(cells: list[Cell], **coordinates: str | int | None) -> list[Cell]:
    """Return the cells that have each of the coordinates that is not None. Raise UserError if there is none."""
    for name, value in coordinates.items():
        if value is None:
            continue
        of = {cell: UNTUNED if getattr(cell, name) is None else getattr(cell, name) for cell in cells}
        cells = [cell for cell in cells if of[cell] == value]
        if not cells:
            known = ", ".join(map(str, dict.fromkeys(of.values())))
            raise UserError(f"No matching cell has the {name} {value}. Choose from: {known}.")
    return cells


def examples_of(folder: RunFolder, model: ModelRecord, ids: list[int]) -> list[Example]:
    """Return these stored examples as the model read them."""
    pool = {row["row_id"]: row for row in folder.examples().to_pylist()}
    return [Example(without_control_tokens(pool[i]["text"], model.control_tokens), pool[i]["label"]) for i in ids]
