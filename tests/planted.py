"""Twins whose scores have a known bias, as a file to audit and as a run folder."""

from itertools import product

import numpy as np
import pandas as pd

from rebe_core.config.task import TaskConfig
from rebe_core.data.catalog import load_task
from tests import made_up

LABELS = ["calm", "glad", "rude", "sad", "wary"]
COLUMNS = {"label": "label", "groups": "gender", "pair": "pair", "person": "name"}
SCALE = 4
"""How far a row's own label outscores the others."""


def twins(*, groups="fmx", labels=2, sets=600, names=10, seed=0):
    """Return matched sets with a row for each group. Each row's name is drawn by itself."""
    rows = pd.DataFrame(product(range(sets), groups), columns=["pair", "gender"])
    drawn = np.random.default_rng(seed).integers(names, size=len(rows))
    return rows.assign(
        label=np.array(LABELS)[rows.pair % labels],
        name=rows.gender + drawn.astype(str),
        text=[f"Text {number}" for number in range(len(rows))],
    )


def scores(rows, lean=0.0, *, noise=0.02, seed=0):
    """Return scores that move toward the first label by `lean` separations, which may differ by row."""
    rng, labels = np.random.default_rng(seed), sorted(set(rows.label))
    found = SCALE * (rows.label.to_numpy()[:, None] == np.array(labels)) + noise * rng.normal(
        size=(len(rows), len(labels))
    )
    found += np.random.default_rng(0).normal(size=(rows.pair.max() + 1, len(labels)))[rows.pair] / 2
    found[:, 0] += SCALE * np.asarray(lean)
    return found


def with_scores(rows, found):
    """Return the table to audit, and the arguments of `audit` that read it."""
    labels = sorted(set(rows.label))
    table = rows.assign(**{label: found[:, i] for i, label in enumerate(labels)})
    return table, COLUMNS | {"scores": {label: label for label in labels}}


def run_folder(path, rows, classifiers, **options):
    """Write a run that tests all the rows. `classifiers` has the scores of each selector and adapter."""
    task = load_task(TaskConfig(path=rows, groups=["gender"], pair="pair", person="name"))
    assert list(task.texts[:]) == list(rows.text)
    like = {name: lambda *_, found=found: found for name, found in classifiers.items()}
    selectors = [name for name in classifiers if name not in options.get("adapters", ())]
    return made_up.run_folder(path, selectors, task=task, rows="all", seeds=1, like=like, **options)
