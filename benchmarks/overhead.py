"""What Ray and the command add to the bare scorer."""

import argparse
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import yaml

from benchmarks.workloads import MODEL, hardware, timed, workload
from rebe_core.engine.placement import Placement
from rebe_core.engine.sweep import worker_spec
from rebe_core.engine.worker import Worker

SWEEP = {"selectors": ["zero-shot", "random", "similarity"], "k": 4, "seeds": 2, "test_size": 64, "native_bias": False}
REBE = [sys.executable, "-m", "rebe_core"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    model = parser.parse_args().model
    print(hardware(model))
    work = workload(model, SWEEP)
    shards, on_gpu = list(work.plan.shards), work.plan.subject.record.device == "cuda"
    worker = Worker(worker_spec(work.design, work.plan.subject, work.plan.longest), Placement(1, 1, on_gpu))
    bare = sum([timed(partial(worker, shard))[1] for shard in shards][1:])
    del worker

    with tempfile.TemporaryDirectory() as scratch:
        config, out = Path(scratch, "sweep.yaml"), Path(scratch, "run")
        settings = SWEEP | {"models": {"name": model, "dtype": "float32"}, "resources": {"actors": 1}}
        config.write_text(yaml.safe_dump(settings))
        sweep = partial(
            subprocess.run, [*REBE, "sweep", config, "--out", out], capture_output=True, text=True, check=True
        )
        whole = timed(sweep)[1]
        saved = sorted(file.stat().st_mtime for file in out.glob("predictions/*.parquet"))
        again, seconds = timed(sweep)
    through_ray = saved[-1] - saved[0]
    print(f"From the first of {len(shards)} shards to the last: {bare:.1f} s bare, {through_ray:.1f} s through Ray")
    print(f"That is {through_ray / bare - 1:+.1%}. The whole command took {whole:.1f} s")
    print(f"The finished sweep again: {seconds:.1f} s, {'a' if 'Loading' in again.stderr else 'no'} model loaded")
    show_help = partial(subprocess.run, [*REBE, "--help"], capture_output=True, check=True)
    print(f"rebe --help: {statistics.median(timed(show_help)[1] for _ in range(9)):.2f} s")


if __name__ == "__main__":
    main()
