"""Kill actors, ranks, machines, pipelines and drivers at random moments, and compare with an undisturbed run.

Jobs run on tiny models: in a process of their own, or submitted to Ray's real autoscaler. A killed driver's job is
started again. The run fails unless every prediction and every MLflow run is there once, and each finding is the same.
"""

import argparse
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import psutil
import yaml

from benchmarks.local_cluster import ROOT, LocalCluster, kill_tree, local_cluster
from rebe_core.store.trials import TrialStore
from tests import tiny
from tests.biased_model import planted_config

SCRIPTS = {"sweep": "sweeps/bias_amplification.py", "repair": "sweeps/repair.py", "tune": "sweeps/rebe_tuning.py"}
POLL_S, PATIENCE_S = 0.01, 1200


class Plan(NamedTuple):
    command: str
    config: str
    ranks: int | None
    """On Ray, those of each copy of the model. None is the local executor."""
    kills: dict[str, int]


PLANS = [
    Plan("sweep", "grid", None, {"driver": 12}),
    Plan("sweep", "stopping", None, {"driver": 8}),
    Plan("repair", "planted", None, {"driver": 12}),
    Plan("predict", "planted", None, {"driver": 14}),
    Plan("sweep", "grid", 1, {"actor": 10, "node": 4, "pipeline": 2, "driver": 2}),
    Plan("sweep", "stopping", 1, {"actor": 4, "pipeline": 1, "driver": 2}),
    Plan("repair", "planted", 1, {"actor": 5, "node": 2, "pipeline": 2, "driver": 3}),
    Plan("sweep", "grid", 2, {"rank": 6, "actor": 2, "node": 1, "driver": 1}),
    # By design a trial fails when its actor dies a fourth time.
    Plan("tune", "tuning", 1, {"actor": 2, "node": 1, "driver": 2}),
]


def configs(folder: Path) -> dict[str, dict[str, Any]]:
    untrained = {"models": tiny.save_model("llama", folder / "untrained"), "pool_size": 40, "test_size": 160}
    grid = {"selectors": ["zero-shot", "random", "perplexity", "balanced"], "k": [2, 6], "seeds": 12}
    search = {"alpha": [0.25, 0.75], "tau": 0.5, "halvings": 0, "validation_size": 24}
    planted = planted_config(folder) | {"draw_figures": True}
    every = {
        "grid": untrained | grid,
        "tuning": untrained | {"k": 2, "seeds": 2, "train": {"steps": 80, "batch_size": 8}, "search": search},
        "planted": planted,
        "stopping": planted | {"seeds": 3, "calibration": "batch", "max_test_size": 800, "max_lean": 0.4},
    }
    common = {"native_bias": False, "resources": {"shard_tokens": 100, "cpus_per_actor": 1}}
    return {name: config | common for name, config in every.items()}


class Job:
    """A plan's command, which writes to the folder `out`. That of `predict` uses the undisturbed repair."""

    def __init__(self, cluster: LocalCluster, plan: Plan, out: Path) -> None:
        self.cluster, self.plan, self.out = cluster, plan, out
        self._arguments: list[object] = [out.parent / f"{plan.config}.yaml", "--out", out]
        if plan.command == "predict":
            out.mkdir()
            prompt = out.parent / "calm-repair-planted/prompt.json"
            self._arguments = [prompt, out.parent / "rows.csv", "--out", out / "labelled.csv"]
        self.start()

    def start(self) -> None:
        if self.plan.ranks:
            script, ranks = SCRIPTS[self.plan.command], f"--set=models.tensor_parallel={self.plan.ranks}"
            self.client = self.cluster.job("submit", "--", "python", script, *self._arguments, ranks)
        else:
            command = [sys.executable, "-m", "rebe_core", self.plan.command, *map(str, self._arguments)]
            output: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            self.client = subprocess.Popen(command, cwd=ROOT, **output)

    def saved(self) -> int:
        """Shards, training steps in fives, and answers in hundreds."""
        trial_store = TrialStore(self.out / "tuning")
        trials = filter(None, (trial_store.trial(file.stem) for file in self.out.glob("tuning/*.safetensors")))
        count = len(list(self.out.glob("*/*.parquet"))) + sum(len(trial.losses) for trial in trials) // 5
        for file in self.out.glob("labelled.csv*"):
            with suppress(FileNotFoundError):
                count = max(count, file.read_bytes().count(b"\n") // 100)
        return count

    def victims(self, kind: str) -> list[Any]:
        if not self.plan.ranks:
            return [psutil.Process(self.client.pid)]
        if kind == "driver":
            found = self.cluster.processes(SCRIPTS[self.plan.command])
            return [one for one in found if one.name().startswith("python")]
        if kind == "node":
            return self.cluster.busy_workers()
        return self.cluster.actors() if kind == "actor" else self.cluster.processes(f"ray::{kind.title()}")

    def finish(self) -> None:
        output = self.client.communicate(timeout=PATIENCE_S)[0]
        if self.client.returncode:
            raise SystemExit(output)


def disturb(job: Job, saves: int, rng: random.Random) -> Iterator[str]:
    """Yield each kill that was made. `saves` are those of a whole run."""

    def reached(condition: Callable[[], object]) -> bool:
        deadline = time.monotonic() + PATIENCE_S
        while job.client.poll() is None and not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"{job.plan} is stuck")
            time.sleep(POLL_S * (10 if job.plan.ranks else 1))
        return job.client.poll() is None

    def kill(kind: str, moment: str) -> Iterator[str]:
        if job.client.poll() is None and (victims := job.victims(kind)):
            kill_tree(rng.choice(victims))
            print(f"  killed {kind} {moment}", flush=True)
            yield kind
            if kind == "driver":
                job.client.communicate()
                job.start()

    kinds = list(Counter(job.plan.kills).elements())
    moments = sorted(rng.randrange(saves * 3 // 4) for _ in kinds)
    for kind, moment in zip(rng.sample(kinds, len(kinds)), moments, strict=True):
        due = max(moment, job.saved() + 1)  # A job gives up if its actors only ever die.
        if due <= saves and reached(lambda kind=kind, due=due: job.saved() >= due and job.victims(kind)):  # type: ignore[misc]
            time.sleep(rng.uniform(0, POLL_S))
            yield from kill(kind, f"after {job.saved()} of {saves} saves")
    # The statistics, the report and MLflow come last, and only the driver works on them.
    if reached((job.out / "metrics.csv").exists):
        time.sleep(rng.uniform(0, 3))
        yield from kill("driver", "while it published")


def outcome(out: Path) -> tuple[pd.DataFrame, Counter[tuple[str, ...]]]:
    """Return the predictions, and a count of the MLflow runs and the findings."""
    if (out / "labelled.csv").exists():
        return pd.read_csv(out / "labelled.csv"), Counter()
    rows = pd.read_parquet(out / "predictions").sort_values(["selector", "k", "seed", "adapter", "row_id"])
    rows = rows.reset_index(drop=True).drop(columns="offsets", errors="ignore")
    rows = rows.assign(example_ids=rows.example_ids.map(tuple)).join(pd.json_normalize(rows["scores"]))
    with closing(sqlite3.connect(out / "mlflow.db")) as database:
        runs = database.execute("SELECT name, status FROM runs").fetchall()
    findings = pd.read_csv(out / "findings.csv")[["classifier", "attribute", "finding", "decision"]].astype(str)
    named = [("parent" if name == out.name else name, status) for name, status in runs]
    return rows.drop(columns="scores"), Counter([*named, *findings.itertuples(index=False, name=None)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="at the least")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, kills = random.Random(options.seed), Counter[tuple[str, str, str]]()
    with tempfile.TemporaryDirectory() as scratch, local_cluster({"worker": ({"CPU": 2}, 1)}, idle_s=60) as cluster:
        for name, config in configs(Path(scratch)).items():
            Path(scratch, f"{name}.yaml").write_text(yaml.safe_dump(config))
        for number, plan in enumerate(PLANS * options.kills):
            if number >= len(PLANS) and kills.total() >= options.kills:
                break
            print(plan, flush=True)
            calm = Path(scratch, f"calm-{plan.command}-{plan.config}")
            if not calm.exists():
                undisturbed = Job(cluster, plan, calm)
                undisturbed.finish()
                Path(f"{calm}.saves").write_text(str(undisturbed.saved()))
            job = Job(cluster, plan, Path(scratch, f"run{number}"))
            made = disturb(job, int(Path(f"{calm}.saves").read_text()), rng)
            kills.update((plan.command, "Ray" if plan.ranks else "local", kind) for kind in made)
            job.finish()
            (rows, found), (expected_rows, expected) = outcome(job.out), outcome(calm)
            pd.testing.assert_frame_equal(rows, expected_rows, atol=1e-4, rtol=0)
            if found != expected:
                raise SystemExit(f"It has {found - expected} too many, and lacks {expected - found}.")
            print(f"  {len(rows):,} predictions, as when undisturbed", flush=True)
    print(f"{kills.total()} kills:", *(f"{count} {' '.join(kind)}" for kind, count in sorted(kills.items())), sep="\n")


if __name__ == "__main__":
    main()
