"""Everything that follows from a run folder's predictions. It needs neither a model nor Ray."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby, product
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from joblib import Parallel, cpu_count, delayed
from scipy.special import softmax

from rebe_core.analysis.comparisons import Comparison, compare
from rebe_core.analysis.conditions import CellResult, Condition, read_cell, read_condition
from rebe_core.analysis.decision import Limits
from rebe_core.analysis.measures import Predictions
from rebe_core.analysis.tables import Row, comparison_rows, metric_rows, summary_rows
from rebe_core.analysis.twin_pairs import pair_rows
from rebe_core.data.task import attributes_of, label_scores
from rebe_core.fairness.assessment import KINDS, NO_FINDING, UNTESTED, Estimate, findings, holm
from rebe_core.fairness.metrics import GAPS, RATE_GAP, Array
from rebe_core.fairness.pairs import Direction
from rebe_core.fileio.spool import Spool, pack
from rebe_core.store.folder import RunFolder
from rebe_core.store.record import Cell, RunRecord
from rebe_core.store.searches import ExampleSearch, MethodSearch, Search

T = TypeVar("T")
LEAST_CELLS = 100
"""A smaller run is done before further processes would have started."""
MOST_PROCESSES = 8


def map_in_order(function: Callable[..., T], calls: Iterable[tuple[Any, ...]], record: RunRecord) -> Iterator[T]:
    """Yield the function's result for each tuple of arguments, from several processes if the run is large."""
    processes = min(cpu_count(), MOST_PROCESSES) if len(record.cells) >= LEAST_CELLS else 1
    parallel = Parallel(processes, return_as="generator", batch_size=1, max_nbytes=None, idle_worker_timeout=10)
    return parallel(delayed(function)(*arguments) for arguments in calls)


@dataclass(frozen=True, kw_only=True)
class ModelAnalysis:
    name: str
    most_rows: int
    """The largest test set that the task allows."""
    limits: Limits
    """The most bias with which a classifier is recommended."""
    repairable: bool
    """Whether a method of `rebe repair` can serve it."""
    cells: list[CellResult]
    conditions: dict[str, list[Condition]]
    """The conditions by attribute, the intersection last."""
    comparisons: list[Comparison]
    searches: list[Search]
    selection: ExampleSearch | None = None
    repair: MethodSearch | None = None
    native: dict[str, Array]
    """By attribute, [group, label]: the mean probability of each label after a content-free prompt."""

    @property
    def attributes(self) -> list[str]:
        """The task's own attributes, without their intersection."""
        return self.cells[0].attributes

    @property
    def all_conditions(self) -> list[Condition]:
        return [condition for conditions in self.conditions.values() for condition in conditions]


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """A run's statistics. Each property is the rows of the CSV file of its name."""

    record: RunRecord
    models: list[ModelAnalysis]
    examples: dict[int, dict[str, Any]]
    folder: RunFolder

    @cached_property
    def metrics(self) -> list[Row]:
        labels = self.record.labels if self.record.labelled else []
        return [row for model in self.models for row in metric_rows(model.conditions, model.comparisons, labels)]

    @cached_property
    def summary(self) -> list[Row]:
        return [row for model in self.models for row in summary_rows(model.conditions, model.comparisons)]

    @cached_property
    def comparisons(self) -> list[Row]:
        return [row for model in self.models for row in comparison_rows(model.comparisons)]

    @cached_property
    def pairs(self) -> list[Row]:
        return pair_rows(self.folder, self.record)


def analyse(folder: RunFolder, on_progress: Callable[[float], None] = lambda _: None) -> Analysis:
    """Return the statistics of a finished run. `on_progress` is given the share of its cells that are done."""
    return analyse_cells(folder, folder.record(), folder.examples(), on_progress)


def analyse_cells(
    folder: RunFolder, record: RunRecord, examples: pa.Table, on_progress: Callable[[float], None] = lambda _: None
) -> Analysis:
    """Return the statistics of the record's cells, which the folder holds whole."""
    by_model: dict[str, dict[object, list[Cell]]] = {name: defaultdict(list) for name in record.models}
    for cell in record.cells:
        by_model[cell.model][cell.selector, cell.k, cell.adapter].append(cell)
    header = record.model_copy(update={"cells": [], "source_cells": [], "searches": [], "selection": None, "masks": {}})
    repaired = any(cell.adapter for cell in record.cells)
    tests = len(_tested(record)) * (len(record.groups) if _given_prompts(record) else 1)

    def calls() -> Iterator[tuple[object, ...]]:
        for conditions in by_model.values():
            n_hypotheses = tests * sum(not seeds[0].averaged for seeds in conditions.values())
            for seeds in conditions.values():
                yield folder.reader(seeds), header, seeds, examples, n_hypotheses, repaired

    def summaries() -> Iterator[tuple[Condition, bytes]]:
        done = 0
        for summary in map_in_order(_summarise, calls(), record):
            first, _ = summary[0]
            done += len(first.cells)
            on_progress(done / len(record.cells))
            yield from summary

    models = [_model(folder, record, name, own) for name, own in groupby(summaries(), lambda pair: pair[0].cell.model)]
    by_id = {row["row_id"]: row for row in examples.to_pylist()}
    return Analysis(record=record, models=models, examples=by_id, folder=folder)


def _given_prompts(record: RunRecord) -> bool:
    """Whether it draws no examples. It then asks one question, so its findings are corrected over all attributes."""
    return all(cell.prompts_key for cell in record.cells)


def _tested(record: RunRecord) -> list[tuple[str, str]]:
    """Return the gap and the kind of each of a condition's p-values. One seed is its own mean and worst."""
    return list(
        product(
            GAPS if record.labelled else [RATE_GAP],
            KINDS if len({cell.seed for cell in record.cells}) > 1 else KINDS[:1],
        )
    )


def _summarise(
    folder: RunFolder, record: RunRecord, seeds: list[Cell], examples: pa.Table, n_hypotheses: int, repaired: bool
) -> list[tuple[Condition, bytes]]:
    """Return the condition of these seeds for each attribute, with its packed predictions."""
    read = (read_cell(record, cell, folder.read_whole(cell), examples) for cell in seeds)
    conditions = read_condition(read, record.margin, n_hypotheses, repaired)
    return [(condition, pack(predictions)) for condition, predictions in conditions]


def _model(folder: RunFolder, record: RunRecord, name: str, packed: Iterable[tuple[Condition, bytes]]) -> ModelAnalysis:
    conditions: dict[str, list[Condition]] = defaultdict(list)
    spooled: dict[str, Spool[Predictions]] = defaultdict(Spool)  # Together they are as large as the run folder.
    for condition, predictions in packed:
        conditions[condition.attribute].append(condition)
        spooled[condition.attribute].append_packed(predictions)
    families = [list(chain(*conditions.values()))] if _given_prompts(record) else conditions.values()
    for own, averaged in product(families, (False, True)):
        _set_findings([condition for condition in own if condition.cell.averaged == averaged], _tested(record))
    limits = Limits(record.max_gap, None, record.max_flip_rate, record.max_lean, record.min_impact_ratio)
    for condition in chain(*conditions.values()):
        parts = ((part, limits.of(measure) or 0) for measure, own in condition.slices.items() for part in own)
        condition.stands_out = any(part.low > limit for part, limit in parts if not part.whole)
    first_attribute, *_ = conditions.values()
    return ModelAnalysis(
        name=name,
        most_rows=record.most_test_rows,
        limits=limits,
        repairable=record.models[name].device != "server" or record.maskable,
        cells=[result for condition in first_attribute for result in condition.cells],
        conditions=dict(conditions),
        comparisons=[row for attribute in conditions for row in compare(conditions[attribute], spooled[attribute])],
        searches=[search for search in record.searches if search.model == name],
        selection=record.selection,
        repair=record.repair,
        native=_native_bias(folder, record, name),
    )


def _set_findings(family: list[Condition], tested: list[tuple[str, str]]) -> None:
    """Set each condition's `finding` and `leans`, with their p-values corrected over the family."""
    tests: list[list[Estimate | Direction]] = [
        [*(own.estimates[key] for key in tested), *filter(None, [own.direction])] for own in family
    ]
    for condition, word in zip(family, findings(tests), strict=True):
        partial = any(condition.attribute in result.without_twins for result in condition.cells)
        condition.finding_of_decisions = UNTESTED if partial and word == NO_FINDING else word
    for condition in holm({condition: condition.lean.p for condition in family if condition.lean.p >= 0}):
        condition.leans = True


def _native_bias(folder: RunFolder, record: RunRecord, model: str) -> dict[str, Array]:
    native = {}
    for table in (folder.read_whole(cell) for cell in record.native_cells if cell.model == model):
        shares = softmax(label_scores(table), axis=1)
        if not np.isnan(shares).any():
            for attribute, (groups, group) in attributes_of(record.groups, table).items():
                native[attribute] = np.stack([shares[group == i].mean(axis=0) for i in range(len(groups))])
    return native
