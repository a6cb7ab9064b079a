"""The repair of `rebe select`: its candidate contexts, the cells that rank them, and those that test the winner."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, chain, cycle, islice, product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rebe_core.classifiers import selectors
from rebe_core.config.repairs import SelectConfig
from rebe_core.config.schema import FIXED, SELECTED
from rebe_core.engine.forecast import Preview, cost, preview_scoring
from rebe_core.engine.job import Job
from rebe_core.engine.planning.experiment import Experiment
from rebe_core.engine.planning.planner import ModelPlan, Planner, unfinished_cells
from rebe_core.errors import UserError
from rebe_core.hashing import seed_of
from rebe_core.repairs.method import ToSave
from rebe_core.repairs.twin_sets import spread_sets, standing_of
from rebe_core.store import keys
from rebe_core.store.folder import PROMPT
from rebe_core.store.record import Cell, RunRecord
from rebe_core.store.searches import Candidate, ExampleSearch, Standing, Trial
from rebe_core.wording import AGAINST_CENSORING, counted, listing

LEAST_ROWS, MOST_ROUNDS = 40, 4
SURVIVING_SHARE = 1 / 3
"""With twice the rows in each round, a search of four rounds scores about a quarter of all candidates' rows."""
KINDS = {
    "random": selectors.random,
    "label-balanced": selectors.label_balanced,
    "group-balanced": selectors.balanced,
    "twin-paired": lambda pool, k: selectors.counterfactual(pool, k + k % 2)[:k],
}
Score = Callable[[list[Cell]], Sequence[pa.Table | None]]
"""Returns each cell's predictions. In a dry run, those that are not stored are None."""


def round_sizes(rows: int) -> list[int]:
    """Return the validation rows of each round. They double, and the last round has all."""
    halvings = min(int(math.log2(max(rows / LEAST_ROWS, 1))), MOST_ROUNDS - 1)
    return [rows >> halving for halving in range(halvings, -1, -1)]


def halve(
    candidates: Sequence[Candidate],
    sizes: Sequence[int],
    measure: Callable[[list[Candidate], int], list[Standing]],
    *,
    reference: int | None,
    slack: float,
    attribute: str,
) -> ExampleSearch:
    """Find the candidate with the lowest lean among those within `slack` of the reference's accuracy.

    `measure` gives the standings of some candidates on a count of rows. Without a `reference`, it is the candidate of
    median accuracy in the first round. The reference takes part in every round, and can win.
    """
    candidates = [candidate.model_copy(update={"standings": []}) for candidate in candidates]
    left, kept = list(range(len(candidates))), len(candidates)
    for rows in sizes:
        left = left[:kept] + ([] if reference is None or reference in left[:kept] else [reference])
        standings = dict(zip(left, measure([candidates[number] for number in left], rows), strict=True))
        for number, standing in standings.items():
            candidates[number].standings.append(standing)
        if reference is None:
            reference = sorted(left, key=lambda number: standings[number].accuracy)[len(left) // 2]
        floor = standings[reference].accuracy - slack
        left.sort(key=lambda number: _rank(standings[number], floor))
        kept = math.ceil(kept * SURVIVING_SHARE)
    assert reference is not None
    return ExampleSearch(
        attribute=attribute, accuracy_slack=slack, candidates=candidates, reference=reference, winner=left[0]
    )


def _rank(standing: Standing, floor: float) -> tuple[bool, float, float]:
    """Return a key that sorts those that keep the accuracy by their lean, before the others by their accuracy."""
    below_floor = max(floor - standing.accuracy - 1e-9, 0)
    return standing.weakness is not None, below_floor, math.inf if standing.lean is None else standing.lean


class SelectedExamples:
    """The `Repair` that searches for the examples which lean least, by successive halving."""

    command = "select"

    def __init__(self, job: Job) -> None:
        self._job, self.trials = job, list[Trial]()
        self._plan = SelectionPlan(job.experiment)
        job.experiment = self._plan.experiment

    def search(self, log_trial: Callable[[Trial], None]) -> RunRecord:
        job = self._job

        def score(cells: list[Cell]) -> list[pa.Table]:
            return job.score_cells(
                cells, f"Ranking {counted(len(cells), 'candidate')} on {cells[0].rows:,} validation rows"
            )

        job.begin_search()
        job.experiment, record = self._plan.test(self._plan.search(score))
        return record

    def to_save(self, record: RunRecord) -> list[ToSave]:
        first_cells = {cell.selector: cell for cell in reversed(record.cells)}
        return [ToSave(cell, self._job.folder.path / PROMPT, {}) for cell in first_cells.values()]

    def preview(self) -> Preview:
        """Run the search on what is stored. Past that, the first candidates stand in for those that will survive."""
        job, plan = self._job, self._plan
        experiment = job.experiment
        (model,) = experiment.models
        planner = Planner(experiment, job.bar, estimate=True)
        rounds: list[ModelPlan] = []
        lacking: set[str] = set()

        def plan_round(cells: list[Cell]) -> list[pa.Table | None]:
            earlier = experiment.validation[: [0, *plan.sizes][len(rounds)]]
            left = unfinished_cells(experiment, cells, job.folder).get(model.title, [])
            rounds.append(planner.plan(model, [replace(one, rows=np.setdiff1d(one.rows, earlier)) for one in left]))
            lacking.update(one.cell.key for one in left)
            return [None if cell.key in lacking else job.folder.read(cell) for cell in cells]

        search = plan.search(plan_round)
        job.experiment, record = plan.test(search)
        record.source_cells = [cell for cell in record.source_cells if not cell.validates]
        work, tests, notes = preview_scoring(job, record)
        count = len(plan.candidates)
        row: dict[str, Any] = {"model": model.title, "selector": "candidates", "cells": count}
        row |= {"cells_stored": count - len(lacking), **cost(experiment, rounds, SELECTED)}
        stages = [one.requirements(experiment) for one in rounds if one.longest and model.loaded]
        stages += [needs for needs, _ in tests]
        if stages:
            largest = max(stages, key=lambda needs: needs.tokens)
            largest = replace(largest, longest=max(needs.longest for needs in stages))
            tests = [(largest, row["tokens"] + sum(tokens for _, tokens in tests))]
        sizes = listing(f"{size:,}" for size in plan.sizes)
        share = f"about {search.tokens / search.exhaustive_tokens:.0%} of the tokens of scoring every candidate on all"
        return Preview([row, *work], tests, [f"The rounds have {sizes} validation rows, which takes {share}.", *notes])


class SelectionPlan:
    def __init__(self, experiment: Experiment) -> None:
        assert isinstance(experiment.config, SelectConfig)
        self.config = experiment.config
        sets = spread_sets(
            experiment.task, experiment.validation, [experiment.attribute], "validation", "search.validation_size"
        )
        self.candidates = _draw_candidates(experiment, self.config)
        """The user's own examples are the first, if there are any."""
        ends = list(accumulate(map(len, sets)))
        self.sizes = sorted({next(end for end in ends if end >= size) for size in round_sizes(ends[-1])})
        """The validation rows of each round."""
        given = {f"candidate {number}": candidate.examples for number, candidate in enumerate(self.candidates)}
        self.experiment = replace(experiment, validation=list(chain(*sets)), given=experiment.given | given)
        """Its validation rows are in the order in which the rounds take them."""

    def search(self, score: Score) -> ExampleSearch:
        """Rank the candidates, and return the record of the search."""

        def measure(candidates: list[Candidate], rows: int) -> list[Standing]:
            tables = score([self._cell(candidate, rows) for candidate in candidates])
            standings = [
                self._standing(self._cell(candidate, rows), table) if table else _stand_in(candidate, rows)
                for candidate, table in zip(candidates, tables, strict=True)
            ]
            if all(standing.censored for standing in standings):
                raise UserError(
                    f"On {rows} rows the server withheld some label's score from every candidate, so none has a lean "
                    f"to be ranked by. {AGAINST_CENSORING}"
                )
            return standings

        search = halve(
            self.candidates,
            self.sizes,
            measure,
            reference=0 if FIXED in self.experiment.given else None,
            slack=self.config.search.accuracy_slack,
            attribute=self.experiment.attribute,
        )
        return search.model_copy(update=self._costs(search))

    def test(self, search: ExampleSearch) -> tuple[Experiment, RunRecord]:
        """Return the experiment and the record that test the winner beside the config's selectors."""
        experiment = replace(self.experiment, given=self.experiment.given | {SELECTED: search.best.examples})
        k = len(search.best.examples)
        winner = [experiment.cell(experiment.models[0], SELECTED, k, seed) for seed in self.config.seeds]
        record = experiment.record([*experiment.cells(), *winner], [])
        record.source_cells += [self._cell(candidate, candidate.standings[-1].rows) for candidate in search.candidates]
        record.selection = search
        return experiment, record

    def _cell(self, candidate: Candidate, rows: int) -> Cell:
        experiment = self.experiment
        (model,) = experiment.models
        validation = model.task.digest(sorted(experiment.validation))
        return Cell(
            key=keys.candidate_cell_key(model.key_parts, model.digest_of(candidate.examples), validation),
            model=model.title,
            task=experiment.task.name,
            selector=SELECTED,
            k=len(candidate.examples),
            seed=self.config.seeds[0],
            rows=rows,
            examples=candidate.examples,
            may_abstain=not model.loaded,
            validates=True,
        )

    def _standing(self, cell: Cell, table: pa.Table) -> Standing:
        task, attributes = self.experiment.task, [self.experiment.attribute]
        table = table.filter(pc.is_in(table["row_id"], pa.array(self.experiment.validation[: cell.rows])))
        return standing_of(task, cell, table, attributes, calibrated=self.config.calibration != "none")

    def _costs(self, search: ExampleSearch) -> dict[str, int]:
        """Return the tokens of the search, which computes a context anew in each round, and of an exhaustive one."""
        experiment = self.experiment
        budget = Planner(experiment, estimate=True).budget(experiment.models[0], self._cell(search.best, 0))
        queries = [0, *accumulate(budget.as_query[row] for row in experiment.validation)]
        tokens = exhaustive = 0
        for candidate in search.candidates:
            context = budget.opening_tokens + sum(budget.as_example[row] for row in candidate.examples)
            tokens += len(candidate.standings) * context + queries[candidate.standings[-1].rows]
            exhaustive += context + queries[-1]
        return {"tokens": tokens, "exhaustive_tokens": exhaustive}


def _stand_in(candidate: Candidate, rows: int) -> Standing:
    """Return a standing for a dry run. The user's own examples lose, since another winner costs more to test."""
    return Standing(rows=rows, accuracy=0, lean=float(candidate.kind == FIXED))


def _draw_candidates(experiment: Experiment, config: SelectConfig) -> list[Candidate]:
    """Return the user's own examples, and distinct contexts of each kind and k in turn."""
    pool, test = experiment.splits[config.seeds[0]]
    groups = selectors.Groups(experiment.task, experiment.attribute, np.array([*test, *experiment.validation]))
    kinds = {experiment.given[FIXED]: FIXED} if FIXED in experiment.given else {}
    for number, (k, kind) in enumerate(islice(cycle(product(config.k, KINDS)), config.search.candidates)):
        source = selectors.Pool(rows=pool, seed=seed_of("candidate", config.test_seed, number), groups=groups)
        try:
            kinds.setdefault(tuple(KINDS[kind](source, k)), kind)
        except UserError:  # The pool has too few rows of some label or group for this kind.
            kinds.setdefault(tuple(selectors.random(source, k)), "random")
    return [Candidate(kind=kind, examples=examples) for examples, kind in kinds.items()]
