"""What Ray and the command add to the bare scorer. The run fails if a finished sweep loads a model."""

import argparse
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
import yaml

from benchmarks.workloads import MODEL, MORE_ROWS, ON_THIS_MACHINE, hardware, timed, workload
from rebe_core.planning.placement import Placement
from rebe_core.planning.specs import worker_spec
from rebe_core.workers.scoring import ScoringWorker

SWEEP = {
    "selectors": ["zero-shot", "random", "similarity"],
    "k": 4,
    "seeds": 2,
    "test_size": 64 * MORE_ROWS,
    "native_bias": False,
    "resources": {"actors": 1, "cpus_per_actor": torch.get_num_threads()},
}


def rebe(*arguments: object) -> str:
    """Its progress messages."""
    command = [sys.executable, "-m", "rebe_core", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=ON_THIS_MACHINE, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stderr


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    model = parser.parse_args().model
    print(hardware(model))
    work = workload(model, SWEEP)
    shards, on_gpu = list(work.plan.shards), work.plan.model.record.device == "cuda"
    worker = ScoringWorker(worker_spec(work.experiment, work.plan.model, work.plan.longest), Placement(1, 1, on_gpu))

    def bare() -> float:
        return sum([timed(partial(worker, shard))[1] for shard in shards][1:])

    before = bare()
    with tempfile.TemporaryDirectory() as scratch:
        config, out = Path(scratch, "sweep.yaml"), Path(scratch, "run")
        config.write_text(yaml.safe_dump(SWEEP | {"models": {"name": model, "dtype": "float32"}}))
        first, whole = timed(partial(rebe, "sweep", config, "--out", out))
        saved = sorted(file.stat().st_mtime for file in out.glob("predictions/*.parquet"))
        second, again = timed(partial(rebe, "sweep", config, "--out", out))
    after, through_ray = bare(), saved[-1] - saved[0]
    print(f"From the first of {len(shards)} shards to the last: {through_ray:.1f} s through Ray")
    print(
        f"Bare: {before:.1f} s before and {after:.1f} s after. Ray adds {2 * through_ray / (before + after) - 1:+.1%}"
    )
    print(f"The whole command: {whole:.1f} s. The finished sweep again: {again:.1f} s")
    print(f"rebe --help: {statistics.median(timed(partial(rebe, '--help'))[1] for _ in range(9)):.2f} s")
    if ("Loading" in first, "Loading" in second) != (True, False):
        raise SystemExit("The first run should load the model, and the second should not.")


if __name__ == "__main__":
    main()
