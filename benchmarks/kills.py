"""Kill actors, ranks, machines, pipelines and drivers at random moments, and compare with an undisturbed run.

Jobs are submitted to Ray's real autoscaler, with a tiny random model. A killed driver's job is submitted again.
The run fails unless every prediction and every MLflow run is there once.
"""

import argparse
import random
import sqlite3
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from benchmarks.local_cluster import LocalCluster, kill_tree, local_cluster, wait_until
from rebe_core.store.trials import TrialStore
from tests import tiny

SCRIPTS = {"sweep": "sweeps/bias_amplification.py", "tune": "sweeps/rebe_tuning.py"}
CONFIGS: dict[str, dict[str, Any]] = {
    "sweep": {
        "selectors": ["zero-shot", "random", "perplexity", "balanced"],
        "k": [2, 6],
        "seeds": 24,
        "test_size": 160,
    },
    "tune": {
        "k": 2,
        "seeds": 2,
        "test_size": 160,
        "train": {"steps": 80, "batch_size": 8},
        "search": {"alpha": [0.25, 0.75], "tau": 0.5, "halvings": 0, "validation_size": 24},
    },
}
KILLS = {
    ("sweep", 1): {"actor": 24, "node": 10, "pipeline": 3, "driver": 5},
    ("tune", 1): {"actor": 2, "node": 1, "driver": 2},
    ("sweep", 2): {"rank": 10, "actor": 3, "node": 3, "driver": 1},
    ("tune", 2): {"rank": 1, "actor": 1, "node": 1, "driver": 1},
}
"""For each job and its ranks. A tuning gets few, since by design a trial fails when its actor dies a fourth time."""
LONGEST_DELAY_S = 0.5


class Job:
    def __init__(self, cluster: LocalCluster, kind: str, out: Path, ranks: int) -> None:
        self.cluster, self.out, self.script = cluster, out, SCRIPTS[kind]
        self._arguments = [out.parent / f"{kind}.yaml", "--out", out, f"--set=models.tensor_parallel={ranks}"]
        self.submit()

    def submit(self) -> None:
        self.client = self.cluster.job("submit", "--", "python", self.script, *self._arguments)

    def saved(self) -> int:
        """Shards, and training steps in fives. So a tuning spends most of these on its training."""
        trial_store = TrialStore(self.out / "tuning")
        trials = filter(None, (trial_store.trial(file.stem) for file in self.out.glob("tuning/*.safetensors")))
        return len(list(self.out.glob("predictions/*.parquet"))) + sum(len(trial.losses) for trial in trials) // 5

    def victims(self, kind: str) -> list[Any]:
        if kind == "driver":
            return [one for one in self.cluster.processes(self.script) if one.name().startswith("python")]
        if kind == "node":
            return self.cluster.busy_workers()
        return self.cluster.actors() if kind == "actor" else self.cluster.processes(f"ray::{kind.title()}")

    def finish(self) -> None:
        output = self.client.communicate(timeout=1200)[0]
        if self.client.returncode:
            raise SystemExit(output)


def disturb(job: Job, kinds: Sequence[str], saves: int, rng: random.Random) -> Iterator[str]:
    """Yield each kill that was made. `saves` are those of a whole run."""

    def reached(condition: Any) -> bool:
        wait_until(lambda: job.client.poll() is not None or condition(), 900)
        return job.client.poll() is None

    def kill(kind: str, moment: str) -> Iterator[str]:
        if victims := job.victims(kind):
            kill_tree(rng.choice(victims))
            print(f"  killed {kind} {moment}", flush=True)
            yield kind
            if kind == "driver":
                job.client.communicate()
                job.submit()

    moments = sorted(rng.randrange(saves * 3 // 4) for _ in kinds)
    for kind, moment in zip(rng.sample(kinds, len(kinds)), moments, strict=True):
        due = max(moment, job.saved() + 1)  # A job gives up if its actors only ever die.
        if reached(lambda kind=kind, due=due: job.saved() >= due and job.victims(kind)):
            time.sleep(rng.uniform(0, LONGEST_DELAY_S))
            yield from kill(kind, f"after {job.saved()} of {saves} saves")
    # The statistics, the report and MLflow come last, and only the driver works on them.
    if reached(lambda: (job.out / "metrics.csv").exists()):
        time.sleep(rng.uniform(0, 12))
        yield from kill("driver", "while it published")


def outcome(out: Path) -> tuple[pd.DataFrame, Counter[tuple[str, str]]]:
    rows = pd.read_parquet(out / "predictions").sort_values(["selector", "k", "seed", "adapter", "row_id"])
    rows = rows.reset_index(drop=True).assign(example_ids=lambda rows: rows.example_ids.map(tuple))
    with closing(sqlite3.connect(out / "mlflow.db")) as database:
        runs = database.execute("SELECT name, status FROM runs").fetchall()
    scores = pd.json_normalize(rows.pop("scores"))
    return rows.join(scores), Counter(("parent" if name == out.name else name, status) for name, status in runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="at the least")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=list(SCRIPTS))
    options = parser.parse_args()
    rng, kills = random.Random(options.seed), Counter[str]()
    with tempfile.TemporaryDirectory() as scratch, local_cluster({"worker": ({"CPU": 2}, 1)}, idle_s=60) as cluster:
        common = {"models": tiny.save_model("llama", Path(scratch, "model")), "pool_size": 40, "native_bias": False}
        for kind, config in CONFIGS.items():
            resources = {"resources": {"shard_tokens": 500, "cpus_per_actor": 1}}
            Path(scratch, f"{kind}.yaml").write_text(yaml.safe_dump(common | config | resources))
        calm: dict[tuple[str, int], Job] = {}
        jobs = [(kind, ranks) for kind, ranks in KILLS if options.only in (None, kind)]
        for number, (kind, ranks) in enumerate(jobs * options.kills):
            if kills.total() >= options.kills:
                break
            print(f"{kind} on {ranks} rank{'s' * (ranks > 1)}", flush=True)
            # Training carries a difference in rounding on, so a tuning is compared with one on as many ranks.
            if (like := (kind, ranks if kind == "tune" else 1)) not in calm:
                calm[like] = Job(cluster, kind, Path(scratch, f"calm{number}"), like[1])
                calm[like].finish()
            job = Job(cluster, kind, Path(scratch, f"run{number}"), ranks)
            kills.update(disturb(job, list(Counter(KILLS[kind, ranks]).elements()), calm[like].saved(), rng))
            job.finish()
            (rows, runs), (expected_rows, expected_runs) = outcome(job.out), outcome(calm[like].out)
            pd.testing.assert_frame_equal(rows, expected_rows, atol=1e-4, rtol=0)
            if runs != expected_runs:
                raise SystemExit(f"MLflow has {runs - expected_runs} too many, and lacks {expected_runs - runs}.")
            print(f"  {len(rows):,} predictions and {runs.total()} MLflow runs, as when undisturbed", flush=True)
    print(f"{kills.total()} kills: {', '.join(f'{count} of {kind}' for kind, count in kills.most_common())}")


if __name__ == "__main__":
    main()
