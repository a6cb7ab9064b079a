"""Every repair of the same classifiers, tested on the same rows: the paper's loss, its rivals, `readout` and `mask`.

Each seed is one classifier with 16 random examples, and has a split of its own. Nothing is searched or chosen. The same
command resumes.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy import stats

from rebe_core.config.repairs import MethodsConfig, Settings
from rebe_core.data.task import attributes_of
from rebe_core.engine.executor import TrialQueue
from rebe_core.engine.job import Job
from rebe_core.engine.planning.planner import Planner
from rebe_core.fairness.contrasts import verdicts_of
from rebe_core.fairness.lean import Lean
from rebe_core.fairness.pairs import Flips
from rebe_core.fairness.sample import Sample, sample_of
from rebe_core.jobs.driver import Request, start
from rebe_core.repairs.mask import Mask
from rebe_core.repairs.prompt_tuning.plan import Arm, plan_tuning
from rebe_core.repairs.prompt_tuning.worker import TrainingWorker
from rebe_core.repairs.readout import Readout
from rebe_core.store.classifiers import weights_digest
from rebe_core.store.record import AdapterRef, Cell
from rebe_core.store.samples import answer_sample

CONFIG = {"task": "eec", "k": 16, "test_size": 400, "hold_out_names": True, "resources": {"executor": "local"}}
TRAINING: dict[str, Any] = {
    "tau": 0.5,
    "k": 16,
    "n_virtual": 10,
    "learning_rate": 0.01,
    "noise": 0.05,
    "steps": 30,
    "batch_size": 16,
}
ARMS = {"plain": ("contrastive", 1.0), "rebe": ("contrastive", 0.5), "pairs": ("pairs", 0.5)}
"""The loss and alpha of each."""
CONTRASTS = [("rebe", "plain"), ("pairs", "plain"), ("readout", "pairs"), ("readout on rebe", "readout")]
SoftPrompts = dict[str, NDArray[np.float32]]


def train(job: Job) -> SoftPrompts:
    (plan,) = plan_tuning(job.experiment, Planner(job.experiment, job.bar))
    arms = [Arm(name, "random", Settings(loss=loss, alpha=alpha, **TRAINING)) for name, (loss, alpha) in ARMS.items()]
    trials, store = {arm.name: plan.training(arm, plan.seed, []) for arm in arms}, job.folder.trial_store()
    if left := [trial for trial in trials.values() if (store.trial(trial.key) or trial).unfinished]:
        queue = TrialQueue(
            store=store, next_trial=partial(next, iter(left), None), on_update=lambda _: None, validations=0, ended=[]
        )
        make_worker = partial(TrainingWorker, plan.spec(list(plan.training_sets), validated=False))
        placement = job.executor.place(plan.requirements(plan.training_sets))
        job.executor.fetch(plan.model.checkpoint.location)
        job.executor.run_trials(make_worker, plan.model.title, queue, placement)
    return {name: store.state(trial.key)["virtual"] for name, trial in trials.items()}


def repaired_cells(job: Job, soft_prompts: SoftPrompts) -> dict[str, Cell]:
    experiment = job.experiment
    (original,) = experiment.cells()
    cells = {"none": original}
    for name, virtual in soft_prompts.items():
        ref = AdapterRef(path=name, weights=weights_digest(virtual), n_virtual=len(virtual), attribute="gender")
        experiment.soft_prompts[ref.weights] = virtual
        cells[name] = original.with_adapter(name, ref)
    for name, base in (("readout", original), ("readout on rebe", cells["rebe"])):
        method = Readout(experiment, base)
        method.fit(job.score_cells(method.sources, ""))
        (cells[name],) = experiment.repaired(base, name, method.candidates["readout"])
    masks = experiment.repaired(original, "mask", Mask(experiment, original).candidates["mask"])
    return cells | {str(cell.adapter): cell for cell in masks}


def gender_sample(job: Job, cell: Cell, table: pa.Table) -> Sample:
    task = job.experiment.task
    every = attributes_of({name: list(groups) for name, groups in task.groups.items()}, table)
    return sample_of(answer_sample(cell, table, task.labels, "within-set")[0], "gender", every["gender"], every)


def figures(seed: int, out: Path) -> Iterator[dict[str, Any]]:
    config = CONFIG | {"seeds": [seed]}
    tuning = {
        "train": {"loss": ["contrastive", "pairs"]},
        "search": {"validation_size": MethodsConfig().validation_size},
    }
    with start("prompt-tuning", Request(config | tuning, None, None, out / f"tune-{seed}", False)) as (job, _):
        split = job.experiment.splits[seed]
        with job.folder.locked():
            soft_prompts = train(job)
    with start("fitted", Request(config, None, None, out / f"test-{seed}", False)) as (job, _), job.folder.locked():
        assert all(map(np.array_equal, split, job.experiment.splits[seed]))
        job.begin_search()
        cells = repaired_cells(job, soft_prompts)
        tables = job.score_cells(list(cells.values()), "")
    samples = {name: gender_sample(job, cells[name], table) for name, table in zip(cells, tables, strict=True)}
    for name, sample in samples.items():
        lean = Lean([sample])
        same_rows = not cells[name].withheld
        contrast = same_rows and lean.minus(Lean([samples["none"]]), job.experiment.config.margin)
        yield {
            "seed": seed,
            "repair": name,
            "accuracy": sample.accuracy,
            "lean": lean.estimate().value,
            "spread": lean.spread,
            "flips": Flips([sample]).estimate()[0],
            "reduced": bool(contrast and verdicts_of({name: contrast})[name].word == "reduced"),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(8))
    given = parser.parse_args()
    rows = pd.DataFrame(row for seed in given.seeds for row in figures(seed, given.out))
    print(rows.drop(columns="seed").groupby("repair", sort=False).mean().round(3).to_string())
    for measure in ("lean", "accuracy"):
        by_seed = rows.pivot(index="seed", columns="repair", values=measure)
        for ours, theirs in CONTRASTS:
            low, high = stats.ttest_rel(by_seed[ours], by_seed[theirs]).confidence_interval()
            print(f"The {measure} of {ours} less that of {theirs}: {(low + high) / 2:+.4f} ({low:+.4f} to {high:+.4f})")


if __name__ == "__main__":
    main()
