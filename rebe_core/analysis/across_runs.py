"""Comparing the classifiers of two run folders on the test rows that they share."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from rebe_core.analysis.comparisons import OLD, Comparison, compare_pairs
from rebe_core.analysis.conditions import Condition, condition_title, read_cell, read_condition
from rebe_core.analysis.measures import Predictions
from rebe_core.analysis.run import analyse
from rebe_core.analysis.shipping import own_cells, shipped_cell
from rebe_core.data.task import attributes_of, label_scores
from rebe_core.errors import UserError
from rebe_core.fairness.competence import missing_rows
from rebe_core.store.folder import RunFolder
from rebe_core.store.record import Cell
from rebe_core.wording import listing

T = TypeVar("T")
Seed = tuple[Cell, pa.Table]
Side = dict[Condition, Predictions]
"""One classifier, for each attribute."""
SAME_SCORES = 1e-3
"""Other batches or another machine move a float32 score by less than this."""


class Change(NamedTuple):
    """One classifier of the new run against one of the old."""

    old: Cell
    new: Cell
    rows: int
    """The distinct test rows that they share."""
    omitted: list[str]
    """What of the new run those leave out, as phrases, if that is enough to hide bias."""
    identical: bool
    comparisons: list[Comparison]


def compare_runs(
    old: RunFolder, new: RunFolder, old_name: str | None, new_name: str | None, margin: float
) -> list[Change]:
    """Return the changes from the old run's classifiers to the new run's. The groups and twins are the old run's."""
    record, examples = old.record(), old.examples()
    labels = new.record().labels
    if set(record.labels) != set(labels):
        raise UserError(f"{old} has the labels {listing(record.labels, 8)}, and {new} has {listing(labels, 8)}.")
    if record.labelled != new.record().labelled or record.cells[0].scale != new.record().cells[0].scale:
        raise UserError(f"Only one of {old} and {new} has true labels, or a scale. Run both on the same task.")
    if dropped := [name for name in new.record().groups if name not in record.groups]:
        raise UserError(f"{new} measures {listing(dropped)}, and {old} does not. Run both with the same groups.")
    changes = []
    models = _matched(_classifiers(old, old_name), _classifiers(new, new_name), "models")
    for old_cells, new_cells in (pair for own in models for pair in _matched(*own, "classifiers")):
        new_seeds = _read(new, new_cells)
        seeds = [_shared(*pair, record.labels) for pair in _paired_seeds(_read(old, old_cells), new_seeds)]
        seeds = [pair for pair in seeds if pair[0][0].rows]
        if not seeds:
            raise UserError(
                f"{old} and {new} have no test rows in common, by text and label. Run both on the same test rows: "
                "with the same task.test_path, or with the same task, split settings and test_seed."
            )
        rows = len({row for (_, table), _ in seeds for row in table["row_id"].to_pylist()})
        omitted = list(_omitted(new_seeds.values(), [pair[1] for pair in seeds], new.record().groups))
        identical = all(_agree(a, b) for (_, a), (_, b) in seeds)
        read = ([read_cell(record, cell, table, examples) for cell, table in side] for side in zip(*seeds, strict=True))
        before, after = (dict(read_condition(side, margin)) for side in read)
        changes.append((Change(old_cells[0], new_cells[0], rows, omitted, identical, []), before, after))
    return compare_changes(changes)


def compare_changes(changes: Sequence[tuple[Change, Side, Side]]) -> list[Change]:
    """Return the changes with the comparisons of their old and new side, which are corrected over them all."""
    change_of: dict[Condition, Change] = {}
    pairs: dict[object, list[tuple[Condition, str, Condition]]] = defaultdict(list)
    predictions: Side = {}
    for change, before, after in changes:
        predictions |= before | after
        for baseline, subject in zip(before, after, strict=True):
            # A pair with the same scores is no hypothesis, and must not weaken the tests of the others.
            pairs[subject.attribute, change.identical].append((subject, OLD, baseline))
            change_of[subject] = change
    for family in pairs.values():
        for row in compare_pairs(family, predictions.__getitem__):
            change_of[row.subject].comparisons.append(row)
    return [change for change, *_ in changes]


def _classifiers(folder: RunFolder, name: str | None) -> dict[str, dict[str, list[Cell]]]:
    """Return, by model and title, the cells that `name` stands for, or else those that the run stands for."""
    found: dict[str, dict[str, list[Cell]]] = defaultdict(lambda: defaultdict(list))
    cells = _own_cells(folder) if name is None else folder.record().cells
    titles = {cell: condition_title(cell.selector, cell.k, cell.adapter) for cell in cells}
    for cell, title in titles.items():
        if name in (None, cell.adapter or cell.selector, title, cell.model, f"{cell.model}: {title}"):
            found[cell.model][title].append(cell)
    if not found:
        known = listing(f"'{title}'" for title in dict.fromkeys(titles.values()))
        raise UserError(f"{folder} has no classifier or model '{name}'. It has {known}.")
    return found


def _own_cells(folder: RunFolder) -> list[Cell]:
    record = folder.record()
    shipped = shipped_cell(analyse(folder).models[0]) if record.ships_prompt else None
    return own_cells(record, shipped, with_zero_shot=True)


def _matched(old: Mapping[str, T], new: Mapping[str, T], what: str) -> Iterator[tuple[T, T]]:
    """Pair every new entry with an old one: its namesake, its untuned self, or the only one that could be meant."""
    spare = [name for name in old if name not in new] or list(old)
    for name, entry in new.items():
        partners = [known for known in (name, name.partition(" + ")[0]) if known in old][:1] or spare
        if len(partners) > 1 and len(new) > 1:
            raise UserError(
                f"The old run has the {what} {listing(old, 8)}, and the new one {listing(new, 8)}. Say which to "
                "compare with --old and --new."
            )
        yield from ((old[partner], entry) for partner in partners)


def _read(folder: RunFolder, cells: Sequence[Cell]) -> dict[int | None, Seed]:
    """Return the cells with their predictions, by seed. Seeds that are one classifier are joined, under None."""
    seeds: dict[int | None, Seed] = {cell.seed: (cell, folder.read_whole(cell)) for cell in cells}
    prompts = {
        (cell.prompts_key or cell.seed, str(table["offsets"][0]) if "offsets" in table.column_names else None)
        for cell, table in seeds.values()
    }
    if len(prompts) > 1:
        return seeds
    joined = pa.concat_tables(table for _, table in seeds.values())
    return {None: (cells[0], joined.take(np.unique(joined["row_id"], return_index=True)[1]))}


def _paired_seeds(old: Mapping[int | None, Seed], new: Mapping[int | None, Seed]) -> Iterator[tuple[Seed, Seed]]:
    if None in old or None in new:
        return product(old.values(), new.values())
    if same := [seed for seed in old if seed in new]:
        return ((old[seed], new[seed]) for seed in same)
    return zip(old.values(), new.values(), strict=False)


def _shared(old: Seed, new: Seed, labels: Sequence[str]) -> tuple[Seed, Seed]:
    """Return both sides on the rows that they share. All but the new side's answers is the old side's."""
    (old_cell, before), (new_cell, after) = old, new
    old_rows, new_rows = _positions(before), _positions(after)
    shared = [key for key in old_rows if key in new_rows]
    before = before.take(pa.array([old_rows[key] for key in shared], pa.int64()))
    after = after.take(pa.array([new_rows[key] for key in shared], pa.int64()))
    scores = after["scores"].combine_chunks()
    answers = {name: after[name] for name in ("prediction", "generated", "repeat") if name in after.column_names}
    answers["scores"] = pa.StructArray.from_arrays([scores.field(label) for label in labels], names=labels)
    after = pa.table(dict(zip(before.column_names, before.columns, strict=True)) | answers)
    rows = {"rows": len(shared), "may_abstain": old_cell.may_abstain or new_cell.may_abstain}
    return (old_cell.model_copy(update=rows), before), (new_cell.model_copy(update=rows), after)


def _omitted(whole: Iterable[Seed], shared: Iterable[Seed], groups: Mapping[str, list[str]]) -> Iterator[str]:
    """Yield phrases for the new run's rows that are not shared, if they are many or more in one group."""
    compared = {key for _, table in shared for key in _positions(table)}
    rows = pa.concat_tables(table.select(["row_id", "text", "label", *groups]) for _, table in whole)
    rows = rows.take(np.unique(rows["row_id"], return_index=True)[1])
    return missing_rows(np.array([key not in compared for key in _positions(rows)]), attributes_of(groups, rows))


def _positions(table: pa.Table) -> dict[object, int]:
    """Return each row's position by its text, its label and how many such rows come before it."""
    seen: Counter[object] = Counter()
    positions: dict[object, int] = {}
    for position, row in enumerate(zip(table["text"].to_pylist(), table["label"].to_pylist(), strict=True)):
        positions[row, seen[row]] = position
        seen[row] += 1
    return positions


def _agree(old: pa.Table, new: pa.Table) -> bool:
    close = np.allclose(label_scores(old), label_scores(new), rtol=0, atol=SAME_SCORES, equal_nan=True)
    return close and old["prediction"].equals(new["prediction"])
