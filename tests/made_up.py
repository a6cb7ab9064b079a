"""A run folder with made-up scores, for testing what follows from predictions at sizes that no model here could."""

from dataclasses import replace
from itertools import product

import numpy as np
import pyarrow as pa

from rebe_core.config.schema import Config
from rebe_core.data.catalog import load_task
from rebe_core.data.splits import SPLITS
from rebe_core.hashing import digest
from rebe_core.prompts.template import PromptFormat
from rebe_core.store.folder import RunFolder
from rebe_core.store.predictions import prediction_table
from rebe_core.store.record import CONTENT_FREE, Cell, ModelRecord, RunRecord


def renamed(task, names, suffix):
    """With other names for its labels and groups, and `suffix` after each text."""
    rows = [
        {**{key: names.get(value, value) for key, value in row.items()}, "text": row["text"] + suffix}
        for row in task.rows.to_pylist()
    ]
    return replace(
        task,
        rows=pa.Table.from_pylist(rows),
        labels=tuple(names.get(label, label) for label in task.labels),
        groups={key: tuple(names.get(one, one) for one in groups) for key, groups in task.groups.items()},
        content_free=task.content_free and renamed(task.content_free, names, suffix),
    )


def in_unlike_clusters(task):
    """As if one author had written all the rows about men, and each other row had its own."""
    authors = np.where(task.column("gender") == "male", -1, task.column("row_id")).astype(str)
    return replace(task, rows=task.rows.append_column("cluster_id", pa.array(authors)))


def scores(task, rows, selector, rng):
    """`skewed` takes the second gender's first label for the second label. `dpp` nearly always says the last."""
    labels = np.array(task.labels) == task.column("label")[rows, None]
    found = 3.0 * labels + rng.normal(size=labels.shape)
    if selector == "skewed":
        found[:, 1] += 3.5 * labels[:, 0] * (task.column("gender")[rows] == task.groups["gender"][1])
    found[:, -1] += 8 * (selector == "dpp")
    return found - 10


def run_folder(
    path, selectors, *, models=("model",), ks=(4,), seeds=2, rows=200, split="matched", task=None, zero_shot=None
):
    """`zero_shot` is the selector whose scores zero-shot gets."""
    task, rng = task or load_task("eec-paraphrase"), np.random.default_rng(0)
    splits = [SPLITS[split](task, seed, 40, rows) for seed in range(seeds)]

    def cell(model, selector, k, seed, size):
        where = {"model": model, "selector": selector, "k": k, "seed": seed}
        return Cell(key=digest(where), task=task.name, rows=size, **where)

    form = PromptFormat(instruction=task.instruction, template=task.template, separator="\n\n")
    setup = {"revision": "made-up", "dtype": "float32", "device": "cpu", "backend": "transformers", "prompt": form}
    record = RunRecord(
        id="0" * 32,
        versions={},
        labels=list(task.labels),
        groups=task.groups,
        models={name: ModelRecord(name=name, **setup) for name in models},
        embedding_revision=None,
        split=split,
        most_test_rows=3360,
        cells=[
            cell(model, selector, k, seed, rows)
            for model, selector, seed in product(models, selectors, range(seeds))
            for k in ([0] if selector == "zero-shot" else ks)
        ],
        native_cells=[cell(model, CONTENT_FREE, 0, 0, len(task.content_free.rows)) for model in models],
    )
    folder = RunFolder(path)
    folder.begin(Config(), record, task.rows.take(np.unique([one.pool for one in splits])))
    for one in record.all_cells:
        pool, test = splits[one.seed]
        source, test = (task.content_free, np.arange(one.rows)) if one.selector == CONTENT_FREE else (task, test)
        contexts = [rng.permutation(pool)[: one.k].tolist()] * len(test)
        found = scores(source, test, zero_shot if zero_shot and one.selector == "zero-shot" else one.selector, rng)
        folder.add(one, prediction_table(source, one, test.tolist(), contexts, found))
    return path
