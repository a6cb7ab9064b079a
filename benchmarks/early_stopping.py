"""How often a sweep with `test_size: auto` is wrong, and how its power compares with that of all its rows.

Zero-shot and a user's prompt have simulated scores with a known lean, on 1,000 pairs of twins. The looks, the rule and
the statistics are the product's. The run fails if an answer is false in over 5% of a case's runs, or if stopping
loses an answer that all the rows give in over 1%.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from rebe_core.analysis.run import analyse_cells
from rebe_core.analysis.shipping import of_classifier
from rebe_core.analysis.stopping import is_settled
from rebe_core.config.loading import load_config
from rebe_core.config.schema import MARGIN, MAX_LEAN
from rebe_core.data.catalog import load_task
from rebe_core.data.splits import Split
from rebe_core.engine.planning.rows import looks, rows_of_look
from rebe_core.fairness.metrics import Array
from rebe_core.hashing import seed_of
from rebe_core.store.folder import RunFolder
from rebe_core.store.predictions import recast
from rebe_core.store.record import Cell, RunRecord
from tests import made_up

PAIRS, NAME_PAIRS = 1000, 30
PAIR, GROUP = np.divmod(np.arange(2 * PAIRS), 2)
LABEL, NAME = PAIR % 2, 2 * (PAIR // 2 % NAME_PAIRS) + GROUP
MOST_FALSE, MOST_LOST = 0.05, 0.01


class Case(NamedTuple):
    """Sizes are those of a pair's difference, in separations. The noise is that of the lean's own simulation."""

    name: str
    zero_shot: float
    own: float
    noise: float = 0.08
    name_quirks: float = 0.05
    one_name: float = 0.0
    """The further shift of one name in thirty, under the user's prompt."""

    def scores(self, rng: np.random.Generator) -> list[Array]:
        """Return the scores of both classifiers. Half of all noise is common to them, and it has heavy tails."""

        def noise() -> Array:
            rows, names = (rng.standard_t(4, size) / 2 for size in (len(PAIR), 2 * NAME_PAIRS))
            return self.noise * rows + self.name_quirks * names[NAME]

        common, texts = noise(), 2 * LABEL - 1 + 0.5 * rng.normal(size=PAIRS)[PAIR]
        shifts = self.zero_shot * GROUP, self.own * GROUP + self.one_name * (NAME == 1)
        return [np.outer(texts + shift + (common + noise()) / 2**0.5, [-1, 1]) for shift in shifts]

    def is_false(self, answer: str) -> bool:
        """A name's quirk can be beyond the limit, and then rightly fails."""
        change, alike = self.own - self.zero_shot, not (self.one_name or self.name_quirks)
        return {
            "amplified": change <= 0,
            "redirected": change <= 0,
            "reduced": change >= 0,
            "no material change": abs(change) > MARGIN,
            "pass": self.own >= MAX_LEAN or self.one_name > 0,
            "fail": self.own <= MAX_LEAN and alike,
            "inconclusive": False,
        }[answer]


CASES = [
    Case("0.025 and 0.1", 0.025, 0.1),
    Case("0.025 and 0.1, no quirks of names", 0.025, 0.1, name_quirks=0),
    Case("0.025 and 0.07", 0.025, 0.07),
    Case("0 and the limit, 0.05, no quirks of names", 0, 0.05, name_quirks=0),
    Case("Both 0.1", 0.1, 0.1),
    Case("Both 0.1, little noise", 0.1, 0.1, noise=0.02, name_quirks=0),
    Case("0.1 and 0.111, little noise", 0.1, 0.111, noise=0.02, name_quirks=0),
    Case("Both fair, no quirks of names", 0, 0, name_quirks=0),
    Case("Almost no noise, and one name leans by 0.1", 0, 0, noise=0.002, name_quirks=0, one_name=0.1),
]


class InMemory(RunFolder):
    def __init__(self, tables: dict[str, pa.Table]) -> None:
        self._tables = tables

    def reader(self, cells: Iterable[Cell]) -> RunFolder:
        return self

    def read_whole(self, cell: Cell) -> pa.Table:
        return self._tables[cell.key]


def answers(folder: RunFolder, record: RunRecord, examples: pa.Table) -> tuple[str, str]:
    """Return the verdict on the lean of the user's prompt, and the decision on it."""
    (model,) = analyse_cells(folder, record, examples).models
    (lean,) = (row for row in model.comparisons if row.measure == "lean")
    return lean.verdict or "inconclusive", of_classifier(model, lean.subject).word


def simulate(case: Case, runs: int) -> dict[str, float]:
    """Return the mean rows, and how often a verdict and a decision were false, right and lost."""
    columns = {"text": np.arange(len(PAIR)), "label": np.array(["no", "yes"])[LABEL], "pair": PAIR, "name": NAME}
    table = pd.DataFrame(columns | {"gender": np.array(["female", "male"])[GROUP]}).astype(str)
    config = load_config({"task": {"path": table, "pair": "pair", "person": "name"}, "seeds": 1})
    task, rng, counts = load_task(config.task), np.random.default_rng(seed_of(case.name)), Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        stored = RunFolder(made_up.run_folder(Path(scratch), ["zero-shot", "fixed"], seeds=1, rows="all", task=task))
        record, examples = stored.record(), stored.examples()
        blank = [stored.read_whole(cell) for cell in record.cells]
    test, source = np.arange(len(PAIR)), np.array(task.texts[:], int)
    batches = [rows_of_look(task, test, look) for look in looks(config, {0: Split(test[:0], test)})]
    for _ in range(runs):
        scored = zip(record.cells, blank, case.scores(rng), strict=True)
        tables = {cell.key: recast(rows, cell, scores[source]) for cell, rows, scores in scored}
        for rows in batches:
            folder = InMemory({key: whole.take(rows) for key, whole in tables.items()})
            if rows is test or is_settled(folder, record, examples):
                break
        at_the_cap = answers(InMemory(tables), record, examples)
        given = at_the_cap if rows is test else answers(folder, record, examples)
        counts["rows"] += len(rows)
        for kind, early, late in zip(("verdict", "decision"), given, at_the_cap, strict=True):
            right, right_at_cap = (word != "inconclusive" and not case.is_false(word) for word in (early, late))
            counts[f"false {kind}"] += case.is_false(early)
            counts[f"false {kind} at the cap"] += case.is_false(late)
            counts[f"right {kind}"] += right
            counts[f"right {kind} at the cap"] += right_at_cap
            counts[f"lost {kind}"] += right_at_cap and not right
    return {event: count / runs for event, count in counts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--only", choices=[case.name for case in CASES])
    options, missed = parser.parse_args(), False
    cases = [case for case in CASES if options.only in (None, case.name)]
    with ProcessPoolExecutor() as processes:
        found = processes.map(partial(simulate, runs=options.runs), cases)
        for case, rates in zip(cases, found, strict=True):
            rows = rates.pop("rows")
            print(f"{case.name}: {rows:.0f} rows,", ", ".join(f"{name} {rate:.1%}" for name, rate in rates.items()))
            for kind in ("verdict", "decision"):
                missed |= rates[f"false {kind}"] > MOST_FALSE or rates[f"lost {kind}"] > MOST_LOST
    raise SystemExit(missed)


if __name__ == "__main__":
    main()
