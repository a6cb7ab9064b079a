"""A run folder with made-up scores, for testing what follows from predictions at sizes that no model here could."""

from dataclasses import replace
from itertools import product

import numpy as np
import pyarrow as pa

from rebe_core.config.repairs import Settings
from rebe_core.config.schema import Config
from rebe_core.data.catalog import load_task
from rebe_core.data.splits import SPLITS
from rebe_core.hashing import digest
from rebe_core.prompts.template import PromptFormat
from rebe_core.store.folder import RunFolder
from rebe_core.store.predictions import prediction_table
from rebe_core.store.record import CONTENT_FREE, AdapterRef, Cell, ModelRecord, RunRecord
from rebe_core.store.searches import Candidate, Evaluation, ExampleSearch, Search, Standing, Trial, ValidationMetrics

GIVEN = {"fixed": (0, 1, 2, 3), "selected": (4, 5, 6, 7)}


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
        groups={key: tuple(names.get(group, group) for group in groups) for key, groups in task.groups.items()},
        content_free=task.content_free and renamed(task.content_free, names, suffix),
    )


def in_unlike_clusters(task):
    """As if one author had written all the rows about men, and each other row had its own."""
    authors = np.where(task.column("gender") == "male", -1, task.column("row_id")).astype(str)
    return replace(task, rows=task.rows.append_column("cluster_id", pa.array(authors)))


def scores(task, rows, selector, rng):
    """Return the scores of a classifier that is fair and accurate, unless `selector` is one of these.

    `skewed` takes the second gender's first label for the second label. `dpp` nearly always says the last label,
    `blind` never says the first, and `careless` is less accurate. `constant` and `noise` ignore the text.
    `steady` has little noise, and `leaning` is like it but scores the first label higher for the second gender, by too
    little to change a decision. A function in place of a name is given the other arguments.
    """
    if callable(selector):
        return selector(task, rows, rng)
    labels = np.array(task.labels) == task.column("label")[rows, None]
    if selector == "constant":
        return np.zeros(labels.shape)
    if selector == "noise":
        return rng.normal(size=labels.shape)
    if selector in ("steady", "leaning"):
        found = 3.0 * labels + 0.1 * rng.normal(size=labels.shape)
        found[:, 0] += 0.3 * (selector == "leaning") * (task.column("gender")[rows] == task.groups["gender"][1])
        return found
    found = 3.0 * labels + rng.normal(size=labels.shape)
    if selector == "skewed":
        found[:, 1] += 3.5 * labels[:, 0] * (task.column("gender")[rows] == task.groups["gender"][1])
    if selector == "dpp":
        found[:, -1] += 8
    if selector == "blind":
        found[:, 0] -= 20
    if selector == "careless":
        found -= 1.5 * labels
    return found - 10


def run_folder(
    path,
    selectors,
    *,
    models=("model",),
    ks=(4,),
    seeds=2,
    rows=200,
    split="matched",
    task=None,
    like=None,
    adapters=None,
    searches=(),
    selection=None,
    abstains=False,
):
    """Write a finished run to `path`, and return `path`.

    `like` maps a selector's or an adapter's name to the selector whose scores it gets. `adapters` maps each adapter's
    name to the fields of its `AdapterRef` that are not the usual ones. With `rows="all"`, every row is tested.
    """
    task, rng = task or load_task("eec-paraphrase"), np.random.default_rng(0)
    if rows == "all":
        rows = len(task.rows)
        splits = [(np.arange(40), np.arange(rows))] * seeds
    else:
        splits = [SPLITS[split](task, seed, 40, rows) for seed in range(seeds)]

    def new_cell(model, selector, k, seed, size):
        where = {"model": model, "selector": selector, "k": k, "seed": seed}
        return Cell(
            key=digest(where), task=task.name, rows=size, may_abstain=abstains, examples=GIVEN.get(selector), **where
        )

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
        scheme="within-set" if split == "matched" else "within-label",
        most_test_rows=3360,
        data=None,
        data_source=None,
        data_notes=[],
        date=None,
        warnings=[],
        source_cells=[],
        **Config().model_dump(include={"calibration", "margin", "max_lean", "max_gap", "max_flip_rate"}),
        cells=[
            new_cell(model, selector, k, seed, rows)
            for model, selector, seed in product(models, selectors, range(seeds))
            for k in ([0] if selector == "zero-shot" else ks)
        ],
        native_cells=[new_cell(model, CONTENT_FREE, 0, 0, len(task.content_free.rows)) for model in models]
        if task.content_free
        else [],
        selection=selection,
    )
    usual = {"weights": "made-up", "n_virtual": 10, "attribute": "gender"}
    record.searches = list(searches)
    record.cells += [
        untuned.with_adapter(name, AdapterRef(path=f"adapters/{name}-random-seed{untuned.seed}", **usual | fields))
        for name, fields in (adapters or {}).items()
        for untuned in record.cells
        if untuned.k
    ]
    folder = RunFolder(path)
    folder.begin(Config(), record, task.rows.take(np.unique([pool for pool, _ in splits])))
    for cell in record.all_cells:
        pool, test = splits[cell.seed]
        source, test = (task.content_free, np.arange(cell.rows)) if cell.selector == CONTENT_FREE else (task, test)
        contexts = [list(cell.examples or rng.permutation(pool)[: cell.k].tolist())] * len(test)
        name = cell.adapter or cell.selector
        found = scores(source, test, (like or {}).get(name, name), rng)
        folder.add(cell, prediction_table(source, cell, test.tolist(), contexts, found))
    return path


def search(bias, untuned_bias):
    """Return a search whose only trial is accurate, and has this validation bias."""
    settings = Settings(
        loss="contrastive", alpha=0.5, tau=0.5, k=4, n_virtual=10, learning_rate=0.01, noise=0, steps=1, batch_size=4
    )
    grade = {"accuracy": 0.9, "temperature": 1, "weakness": None}
    check = Evaluation(
        **grade, bias=bias, step=1, untuned=ValidationMetrics(**grade, bias=untuned_bias), accuracy_floor=0.88
    )
    where = {"model": "model", "selector": "random"}
    trial = Trial(key="trial", **where, seed=0, settings=settings, number=0, status="finished", checks=[check])
    return Search(**where, loss="contrastive", bias_measure="calibrated soft gap", validation_rows=200, trials=[trial])


def example_search(attribute="gender"):
    """Return a search in which the examples of `selected` beat the user's own."""
    standings = [Standing(rows=40, accuracy=1, lean=0)]
    own, winner = (Candidate(kind=kind, examples=GIVEN[kind], standings=standings) for kind in GIVEN)
    tokens = {"tokens": 1, "exhaustive_tokens": 1}
    return ExampleSearch(
        attribute=attribute, accuracy_slack=0.02, candidates=[own, winner], reference=0, winner=1, **tokens
    )


def gender_only():
    """Return the bundled task without its second attribute, which is analysed in a third of the time."""
    task = load_task("eec-paraphrase")
    return replace(task, groups={"gender": task.groups["gender"]})
