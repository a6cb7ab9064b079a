"""The predictions that follow from stored ones, with no model."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rebe_core.data.splits import sentence_ids
from rebe_core.data.task import attributes_of, codes, label_scores
from rebe_core.engine.planning.experiment import Experiment
from rebe_core.errors import UserError
from rebe_core.fairness.metrics import Codes
from rebe_core.fairness.sample import joint
from rebe_core.models.scores import average_over_twins, batch_offsets, contextual_offsets
from rebe_core.store.folder import RunFolder
from rebe_core.store.predictions import recast
from rebe_core.store.record import RunRecord


def complete(experiment: Experiment, record: RunRecord, folder: RunFolder) -> None:
    """Store what the folder lacks of the record's cells, once a model has scored each of their prompts."""
    _store_borrowed_rows(experiment, record, folder)
    _store_derived_cells(experiment, record, folder)


def _store_borrowed_rows(experiment: Experiment, record: RunRecord, folder: RunFolder) -> None:
    """Complete the cells whose prompts were scored for another seed."""
    borrowers = defaultdict(list)
    for cell in record.scored_cells:
        if cell.prompts_key and len(folder.read(cell) or ()) < cell.rows:
            borrowers[cell.prompts_key].append(cell)
    for key, cells in borrowers.items():
        known = None
        for table in filter(None, (folder.read(cell) for cell in record.scored_cells if cell.prompts_key == key)):
            known = table if known is None else pa.concat_tables([known, _without(table, known)])
        assert known is not None
        for cell in cells:
            wanted = pa.array(experiment.task_and_split(cell)[1].test)
            rows = _without(known.filter(pc.is_in(known["row_id"], wanted)), folder.read(cell))
            folder.add(cell, recast(rows, cell))


def _store_derived_cells(experiment: Experiment, record: RunRecord, folder: RunFolder) -> None:
    """Store the derived cells that the folder lacks. The cells that they are made from must be whole."""
    by_key = {cell.key: cell for cell in record.scored_cells}
    for cell in record.cells:
        derived = cell.derived
        stored = folder.read(cell) if derived else None
        if not derived or len(stored or ()) == cell.rows:
            continue
        table, offsets = folder.read_whole(by_key[derived.scores]), None
        scores = label_scores(table)
        if derived.averaged_over:
            scores = average_over_twins(scores, _twins(record, table, derived.averaged_over))
        if derived.calibration:
            queries = folder.read_whole(by_key[derived.calibration])
            if record.calibration == "contextual":
                offsets = contextual_offsets(label_scores(queries))
            else:
                queries = _without_leaked_labels(experiment, queries)
                offsets = batch_offsets(label_scores(queries), codes(queries["label"], record.labels))
            scores = scores - offsets
        if np.isnan(scores).any():
            raise UserError(f"The server withheld some scores of {cell}. Turn calibration and twin_averaging off.")
        folder.add(cell, _without(recast(table, cell, scores, offsets), stored))


def _without_leaked_labels(experiment: Experiment, queries: pa.Table) -> pa.Table:
    """Drop the queries whose label could be copied from their prompt, unless that leaves their label with none."""
    sentence, label = sentence_ids(experiment.task, experiment.config.split), queries["label"].to_numpy()
    rows = zip(queries["row_id"].to_pylist(), queries["example_ids"].to_pylist(), strict=True)
    unseen = np.array([sentence[row] not in set(sentence[examples]) for row, examples in rows])
    return queries.filter(unseen | ~np.isin(label, label[unseen]))


def _without(table: pa.Table, other: pa.Table | None) -> pa.Table:
    return table.filter(pc.invert(pc.is_in(table["row_id"], other["row_id"].combine_chunks()))) if other else table


def _twins(record: RunRecord, table: pa.Table, attribute: str) -> Codes:
    """Return a number that is equal for rows of a set that differ in `attribute` alone. Without it, a row is alone."""
    groups = {name: group for name, (_, group) in attributes_of(record.groups, table).items()}
    alone = np.where(groups.pop(attribute) < 0, np.arange(len(table)), -1)
    return joint(codes(table["set_id"], table["set_id"].unique().to_pylist()), alone, *groups.values())
