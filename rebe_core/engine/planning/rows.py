"""An experiment's rows: the user's own examples, each seed's split, and the queries that calibrate."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rebe_core.classifiers.selectors import SELECTORS, Pool, random
from rebe_core.config.repairs import SelectConfig
from rebe_core.config.schema import USUAL_TEST_SIZE, Config
from rebe_core.data.own import YAML_BOOLEANS
from rebe_core.data.splits import Split, TestSize, draw_split, pool_beside, validation_rows
from rebe_core.data.task import Sides, Task
from rebe_core.data.texts import shorten, text_hash, text_of, tidy_lines
from rebe_core.errors import UserError, suggestion
from rebe_core.fileio.values import key_of
from rebe_core.hashing import Indices, permutation
from rebe_core.models.scores import CONTENT_FREE_QUERIES
from rebe_core.prompts.template import Example
from rebe_core.wording import listing

MOST_COMMON_POOL = 0.8
ROWS_OF_ALL_SEEDS = 2000
FIRST_LOOK_ROWS = 200
"""The fewest of one seed. Each of several seeds has at least half as many."""
BATCH_ROWS, LEAST_ROWS_PER_LABEL = 64, 8


def own_examples(config: Config, task: Task) -> list[Example]:
    """Return `prompt.examples` with the task's spelling of each label. A label may be written as in the task's file."""
    words = {} if isinstance(config.task, str) else config.task.map | config.task.label_words
    labels = {key_of(label): label for label in task.labels}
    labels = {key_of(value): labels.get(key_of(word or ""), "") for value, word in words.items()} | labels
    examples = []
    for number, example in enumerate(config.prompt.examples or (), 1):
        spellings = example.label, *YAML_BOOLEANS.get(example.label, ())
        label = next(filter(None, map(labels.get, map(key_of, spellings))), None)
        if not label:
            advice = suggestion(example.label, task.labels)
            raise UserError(f"Example {number} of prompt.examples has the label '{example.label[:40]}'. {advice}")
        text = text_of(example.text, task.text_columns)
        if text is None:
            raise UserError(f"Example {number} of prompt.examples must have {listing(task.text_columns)}, and a label.")
        examples.append(Example(tidy_lines(text), label))
    return examples


def without_rows_of(examples: list[Example], task: Task) -> Task:
    """Return the task with the rows barred that have an example's text, or are in a set or cluster with one."""
    if not examples:
        return task
    most = task.origin.max_characters if task.origin else None
    texts = pa.array([shorten(example.text, most) for example in examples], task.rows["text"].type)
    shown = pc.is_in(pc.utf8_lower(task.rows["text"]), pc.utf8_lower(texts))
    if task.origin and task.origin.twins:  # With a header or another name, no row has the text as it was written.
        hashes = list(map(text_hash, texts.to_pylist()))
        shown = pc.or_(shown, np.isin(task.origin.twins.source_hash, hashes))
    related = pc.is_in(task.rows["combination"], task.rows["combination"].filter(shown).unique()).to_numpy()
    if not related.any():
        return task
    note = f"Rows left out, since they are among prompt.examples or related to one: {np.count_nonzero(related):,}."
    return replace(task.only(Sides(~related, ~related)), notes=[*task.notes, note])


def fit_to_task(config: Config, task: Task) -> tuple[Config, list[str]]:
    """Return the config with a split and a pool size that suit the task, and notes on what was changed."""
    changes: dict[str, Any] = {}
    notes = []
    if task.origin is None and config.split == "stratified":
        raise UserError(f"{task.name} has matched sets, which are balanced already. Set split to matched or paper.")
    if config.split == "matched" and not task.has_sets:
        changes["split"] = "stratified"
        if "split" in config.model_fields_set:
            notes.append(f"{task.name} has no matched sets, so the split is stratified by label and group.")
    if config.twin_averaging and changes.get("split", config.split) != "matched":
        raise UserError("twin_averaging needs each test row's twins: a task with matched sets, and split: matched.")
    if task.has_made_twins and config.split != "matched":
        raise UserError("task.twins needs each test row's twins beside it. Set split to matched.")
    if task.origin and config.needs_pool and "pool_size" not in config.model_fields_set:
        pool, twins = task.sides.pool, task.origin.twins
        most = int(pool.sum()) // 3
        if twins:  # Texts whose names the test bars are all for the pool and the validation.
            pool = pool & twins.leads_text
            most = int(pool.sum() + (pool & ~task.sides.test).sum() * 2 // 3) // 3
        if task.origin.for_test is not None:
            most = int((pool & ~task.origin.for_test).sum())
            if config.validation_size:  # The rest is for that.
                most = most * 2 // 3
        if most < config.pool_size:
            if config.draws_examples and most < max(config.every_k):
                raise UserError(
                    f"{task.name} has enough rows for a pool of {most}, and k is {max(config.every_k)}. Lower k."
                )
            changes["pool_size"] = max(most, 1)
            notes.append(f"The pool has {most} rows, to suit the size of {task.name}. pool_size sets it.")
    return config.model_copy(update=changes), notes


def fit_search_to_task(config: Config, task: Task) -> Config:
    """Refuse a task with no twins. Hold out names if the task has them, unless the config says otherwise."""
    if not task.has_sets or config.split != "matched":
        raise UserError(
            "'rebe repair' and 'rebe select' work on twins, with split: matched. Set task.twins to make twins, or "
            "task.pair if the file has them."
        )
    if "hold_out_names" in config.model_fields_set or "person" not in task.rows.column_names:
        return config
    return config.model_copy(update={"hold_out_names": True})


def test_rows(config: Config, most: int) -> TestSize:
    """Return the test rows to draw for each seed. `most` is the largest test that the task allows."""
    if config.test_size != "auto":
        return config.test_size
    shared = config.test_seed is not None and config.seeds[1:]  # Such rows are lost to every seed's pool.
    usual = USUAL_TEST_SIZE if shared else max(ROWS_OF_ALL_SEEDS // len(config.seeds), USUAL_TEST_SIZE)
    return min(config.max_test_size or usual, most)


def draw_rows(config: Config, task: Task, size: TestSize) -> tuple[dict[int, Split], list[int]]:
    """Return each seed's pool and test rows, and a search's validation rows, which no seed tests."""
    first, held = config.seeds[0] if config.test_seed is None else config.test_seed, []
    pool_size = config.pool_size if config.needs_pool else 0
    if config.validation_size:
        pool = draw_split(task, config.split, first, pool_size, size).pool
        held = validation_rows(task, config.split, first, pool, config.validation_size).tolist()
    shared = draw_split(task, config.split, first, pool_size, size, held)

    def split_of(seed: int) -> Split:
        if seed == first or isinstance(config, SelectConfig):
            return shared
        if config.test_seed is None:
            return draw_split(task, config.split, seed, pool_size, size, held)
        return Split(pool_beside(task, config.split, seed, pool_size, shared.test, held), shared.test)

    splits = {seed: split_of(seed) for seed in config.seeds}
    if config.test_seed is not None and len(splits) > 1:
        _check_pools_differ(config, list(splits.values()))
    return splits, held


def looks(config: Config, splits: dict[int, Split]) -> range:
    """Return the looks that the test may take at its results, each as the count of those that are left after it.

    Each has twice the rows of the one before. A test of a fixed size has one, which is 0.
    """
    rows = min(len(split.test) for split in splits.values())
    first = max(FIRST_LOOK_ROWS // len(splits), FIRST_LOOK_ROWS // 2)
    halvings = max(rows // first, 1).bit_length() - 1 if config.stops_early else 0
    return range(halvings, -1, -1)


def rows_of_look(task: Task, test: Indices, looks_left: int) -> Indices:
    """Return the test rows that a look has: whole sets, in a random order that is the same for every look."""
    if not looks_left:
        return test
    sets = np.unique(task.column("set_id")[test] if task.has_sets else test, return_inverse=True)[1]
    count = int(sets.max()) + 1
    return test[permutation(count, "looks")[sets] < count / 2**looks_left]


def _check_pools_differ(config: Config, splits: list[Split]) -> None:
    """A selector that draws nothing at random would repeat one classifier, and pass it off as several seeds."""
    common = reduce(np.intersect1d, (pool for pool, _ in splits))
    fixed = [name for name in config.selectors if SELECTORS[name].needs in ("perplexities", "query")]
    if fixed and len(common) > MOST_COMMON_POOL * config.pool_size:
        raise UserError(
            f"The test rows of test_seed leave all seeds nearly the same pool, so {fixed[0]} would choose the same "
            "examples for each. Lower pool_size or test_size, or run one seed."
        )


def size_notes(config: Config, task: Task, splits: dict[int, Split]) -> list[str]:
    asked, drawn = config.test_size, sorted({len(split.test) for split in splits.values()})
    notes = []
    if len(drawn) > 1:
        notes.append(f"The seeds have from {drawn[0]:,} to {drawn[-1]:,} test rows, which is all that each can have.")
    elif asked not in ("all", "auto", *drawn):
        in_sets = task.origin is None and config.split == "matched"
        why = "whole matched sets, the same number for each label" if in_sets else "all that it can have"
        notes.append(f"test_size {asked} is rounded down to {drawn[0]}: {why}.")
    if task.origin:
        whole = 0 if task.origin.for_test is None else (task.origin.for_test & task.sides.test).sum()
        if drawn[-1] < whole:
            up_to = "up to " * config.stops_early
            notes.append(
                f"Each seed tests {up_to}{drawn[-1]:,} of the {whole:,} test rows. For all, set test_size to all."
            )
        for side in () if not task.labelled else Split._fields if config.needs_pool else ["test"]:
            found = [
                set(task.rows["label"].take(getattr(split, side)).unique().to_pylist()) for split in splits.values()
            ]
            if absent := set(task.labels) - set.intersection(*found):
                notes.append(
                    f"The {side} of some seeds has no row of '{min(absent)}'. Its rows are few, or in few clusters."
                )
    return notes


def calibration_rows(config: Config, task: Task, pool: Indices, seed: int) -> Indices:
    """Return the ids of a seed's calibration queries. Content-free ones are rows of `with_content_free_queries`."""
    if config.calibration == "none":
        return np.arange(0)
    if config.calibration == "contextual":
        if per_query := [name for name in config.selectors if SELECTORS[name].needs == "query"]:
            raise UserError(
                f"Contextual calibration fits one context, and {per_query[0]} has another for each query. "
                "Set calibration to batch, or leave that selector out."
            )
        return len(task.rows) + np.arange(len(CONTENT_FREE_QUERIES))
    order = np.array(random(Pool(rows=pool, seed=seed), len(pool))[::-1])  # The last to be drawn as examples.
    by_label = {label: order[task.column("label")[order] == label] for label in task.labels}
    if absent := [label for label, rows in by_label.items() if not len(rows)]:
        raise UserError(
            f"Batch calibration needs rows of each label, and the pool of seed {seed} has none of '{absent[0]}'. "
            "Raise pool_size, or set calibration to contextual."
        )
    each = max(BATCH_ROWS // len(task.labels), LEAST_ROWS_PER_LABEL)
    return np.sort(np.concatenate([rows[:each] for rows in by_label.values()]))


def with_content_free_queries(task: Task) -> Task:
    """Return the task with a further row, of no label and no group, for each content-free query."""
    return task.with_rows(CONTENT_FREE_QUERIES, [None] * len(CONTENT_FREE_QUERIES))
