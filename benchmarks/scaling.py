"""Time and the driver's peak memory at ten times the rows and at ten times the cells, with a tiny random model.

The first run is tiny, to show the memory that the imports take.
"""

import argparse
import csv
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from benchmarks.workloads import ON_THIS_MACHINE
from tests import tiny

# The peak of this process alone. The figure of getrusage would include that of the process that started it.
DRIVER = """
import pathlib, sys, rebe_core
rebe_core.sweep(sys.argv[1], out=sys.argv[2], progress=False)
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""
WORDS = "the service was slow and my order came late but we like the food so I will come back soon".split()  # noqa: SIM905
POOL = 100
SETTINGS = {
    "selectors": ["zero-shot", "random"],
    "k": 4,
    "pool_size": POOL,
    "test_size": "all",
    "resources": {"executor": "ray", "actors": 1, "shard_tokens": 16_384},
}


def write_task(file: Path, rows: int) -> None:
    rng = random.Random(0)
    with file.open("w", newline="") as out:
        lines = (
            (" ".join(rng.choices(WORDS, k=12)), rng.choice(["joy", "fear"]), rng.choice(["female", "male"]))
            for _ in range(rows + POOL)
        )
        csv.writer(out).writerows([("text", "label", "gender"), *lines])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4000)
    rows = parser.parse_args().rows
    print("| Rows | Cells | Scoring | For 1,000 predictions | Whole sweep | Driver's peak |")
    with tempfile.TemporaryDirectory() as scratch:
        model = tiny.save_model("llama", Path(scratch, "model"))
        for size, seeds in ((100, 2), (rows, 2), (10 * rows, 2), (rows, 20)):
            table, config, out = (Path(scratch, f"{size}-{seeds}{suffix}") for suffix in (".csv", ".yaml", ""))
            write_task(table, size)
            config.write_text(
                yaml.safe_dump(SETTINGS | {"models": model, "task": {"path": str(table)}, "seeds": seeds})
            )
            began = time.perf_counter()
            output = subprocess.check_output([sys.executable, "-c", DRIVER, config, out], env=ON_THIS_MACHINE)
            peak_kib = int(output.split()[-1])
            seconds = time.perf_counter() - began
            saved = [file.stat().st_mtime for file in out.glob("predictions/*.parquet")]
            scoring = max(saved) - min(saved)
            print(
                f"| {size:,} | {2 * seeds} | {scoring:.1f} s | {1000 * scoring / (2 * seeds * size):.2f} s | "
                f"{seconds:.1f} s | {peak_kib * 1024 / 1e6:,.0f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
