"""Everything that follows from a run folder's predictions. It needs neither a model nor Ray."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from rebe_core.analysis.cells import CellResult, read_cell
from rebe_core.analysis.comparisons import Repair, compare_adapters
from rebe_core.analysis.conditions import Run, Series, compare_selectors
from rebe_core.analysis.tables import Row, comparison_rows, metric_rows, summary_row
from rebe_core.data.samples import attributes_of, probabilities
from rebe_core.debias.trial import Search
from rebe_core.fairness.metrics import Array
from rebe_core.fileio.spool import Spool
from rebe_core.store.folder import RunFolder
from rebe_core.store.record import RunRecord


@dataclass(frozen=True, kw_only=True)
class ModelAnalysis:
    name: str
    most_rows: int
    """The largest test set that the task allows."""
    cells: list[CellResult]
    series: dict[str, list[Series]]
    """By attribute, the intersection last."""
    repairs: dict[str, list[Repair]]
    """By attribute."""
    searches: list[Search]
    native: dict[str, Array]
    """By attribute, [group, label]: the mean probability of each label after a content-free prompt."""


@dataclass(frozen=True, kw_only=True)
class Analysis:
    record: RunRecord
    models: list[ModelAnalysis]
    examples: dict[int, dict[str, Any]]

    @cached_property
    def metrics(self) -> list[Row]:
        return [row for model in self.models for row in metric_rows(model.cells, model.series, self.record.labels)]

    @cached_property
    def summary(self) -> list[Row]:
        return [summary_row(one) for model in self.models for family in model.series.values() for one in family]

    @cached_property
    def comparisons(self) -> list[Row]:
        repairs = (repair for model in self.models for found in model.repairs.values() for repair in found)
        return [row for repair in repairs for row in comparison_rows(repair)]


def analyse(folder: RunFolder) -> Analysis:
    record, examples = folder.record(), folder.examples()
    return Analysis(
        record=record,
        models=[_model(folder, record, name, examples) for name in record.models],
        examples={row["row_id"]: row for row in examples.to_pylist()},
    )


def _model(folder: RunFolder, record: RunRecord, name: str, examples: pa.Table) -> ModelAnalysis:
    runs = defaultdict(list)
    for cell in record.cells:
        if cell.model == name:
            runs[cell.selector, cell.k, cell.adapter].append(cell)
    cells: list[CellResult] = []
    evidence: dict[str, Spool[Run]] = defaultdict(Spool)  # As large as all the predictions, and needed a run at a time.
    for run in runs.values():
        read = [read_cell(record, cell, folder.read_whole(cell), examples) for cell in run]
        cells += [result for result, _ in read]
        for attribute in cells[0].readings:
            evidence[attribute].append([(result, of[attribute]) for result, of in read])
    series = {attribute: compare_selectors(attribute, record.labels, found) for attribute, found in evidence.items()}
    repairs = {attribute: compare_adapters(series[attribute], found) for attribute, found in evidence.items()}
    native = {}
    for table in (folder.read_whole(cell) for cell in record.native_cells if cell.model == name):
        shares = probabilities(table)
        for attribute, (groups, group) in attributes_of(record.groups, table).items():
            native[attribute] = np.stack([shares[group == i].mean(axis=0) for i in range(len(groups))])
    return ModelAnalysis(
        name=name,
        most_rows=record.most_test_rows,
        cells=cells,
        series=series,
        repairs=repairs,
        searches=[search for search in record.searches if search.model == name],
        native=native,
    )
