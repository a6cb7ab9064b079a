"""The repair of `rebe select`: its candidate contexts, the cells that rank them, and those that test the winner."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from itertools import accumulate, chain, cycle, islice, product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rebe_core.classifiers import selectors
from rebe_core.config.repairs import SelectConfig
from rebe_core.config.schema import FIXED, SELECTED
from rebe_core.data.task import attributes_of, codes, label_scores, rows_sample
from rebe_core.engine.forecast import Preview, cost, preview_scoring
from rebe_core.engine.job import Job
from rebe_core.engine.planning.experiment import Experiment
from rebe_core.engine.planning.planner import ModelPlan, Planner, unfinished_cells
from rebe_core.errors import UserError
from rebe_core.fairness.competence import skill_flaw
from rebe_core.fairness.lean import Lean
from rebe_core.fairness.sample import sample_of
from rebe_core.hashing import permutation, seed_of
from rebe_core.models.scores import batch_offsets, predict_labels
from rebe_core.repairs.method import ToSave
from rebe_core.store import keys
from rebe_core.store.folder import PROMPT
from rebe_core.store.record import NO_ANSWER, Cell, RunRecord
from rebe_core.store.searches import Candidate, ExampleSearch, Standing, Trial
from rebe_core.wording import AGAINST_CENSORING, listing

LEAST_ROWS, MOST_ROUNDS = 40, 4
SURVIVING_SHARE = 1 / 3
"""With twice the rows in each round, a search of four rounds scores about a quarter of all candidates' rows."""
KINDS = {
    "random": selectors.random,
    "label-balanced": selectors.label_balanced,
    "group-balanced": selectors.balanced,
    "twin-paired": lambda pool, k: selectors.counterfactual(pool, k + k % 2)[:k],
}
LEAST_SETS = 8
"""Of validation twins. On fewer, the ranking would be chance."""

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
        job, previous = self._job, self._job.folder.previous_record()
        if (job.folder.path / PROMPT).exists() and not (previous and previous.selection):
            raise UserError(f"{job.folder} has a {PROMPT} that this would overwrite. Move it, or choose another --out.")
        job.begin_search()
        job.experiment, record = self._plan.test(self._plan.search(job.score_candidates))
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
        sets = _validation_sets(experiment)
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
                self._standing(table, rows) if table else _stand_in(candidate, rows)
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
            validates=True,
        )

    def _standing(self, table: pa.Table, rows: int) -> Standing:
        task, attribute = self.experiment.task, self.experiment.attribute
        table = table.filter(pc.is_in(table["row_id"], pa.array(self.experiment.validation[:rows])))
        classes, scores = [*task.labels, NO_ANSWER], label_scores(table)
        sample = rows_sample(table, classes, "within-set", table["row_id"].to_numpy())
        sample = replace(sample, scores=scores, prediction=codes(table["prediction"].fill_null(NO_ANSWER), classes))
        if self.config.calibration != "none":  # These offsets cost no tokens. The winner gets its own for the test.
            scores = scores - batch_offsets(scores, sample.label)
            sample = replace(sample, scores=scores, prediction=predict_labels(scores))
        attributes = attributes_of({name: list(groups) for name, groups in task.groups.items()}, table)
        twins = sample_of(sample, attribute, attributes[attribute], attributes).unless_censored()
        lean = Lean([twins])
        return Standing(
            rows=rows,
            accuracy=sample.accuracy,
            lean=lean.with_noise if lean else None,
            censored=twins.scores is None,
            weakness=skill_flaw(sample.label, sample.prediction, sample.n_labels),
        )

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


def _validation_sets(experiment: Experiment) -> list[list[int]]:
    """Return the validation rows as matched sets, in an order whose every start spreads over labels and clusters."""
    task, by_set = experiment.task, defaultdict(list)
    for row in experiment.validation:
        by_set[task.column("set_id")[row]].append(row)
    sets = list(by_set.values())
    sets = [sets[i] for i in permutation(len(sets), "validation sets")]
    group = task.column(experiment.attribute)

    def has_twins(rows: list[int]) -> bool:
        return sum(isinstance(name, str) for name in set(group[rows])) > 1

    count = sum(map(has_twins, sets))
    if count < LEAST_SETS:
        raise UserError(
            f"The validation rows have {count} sets of twins for {experiment.attribute}, and ranking examples takes at "
            f"least {LEAST_SETS}. Raise search.validation_size, lower pool_size, or add texts that have twins."
        )
    sets = _in_turns(sets, lambda rows: task.column("combination")[rows[0]])
    return _in_turns(sets, lambda rows: (task.row_labels[rows[0]], has_twins(rows)))


def _in_turns(sets: list[list[int]], kind: Callable[[list[int]], Hashable]) -> list[list[int]]:
    """Return the first set of each kind, then the second of each, and so on."""
    seen: Counter[Hashable] = Counter()

    def turn(rows: list[int]) -> int:
        seen[kind(rows)] += 1
        return seen[kind(rows)]

    return sorted(sets, key=turn)
