"""Time and the driver's peak memory, at ten times the rows and at ten times the cells, with a tiny random model."""

import argparse
import csv
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from tests import tiny

# The peak of this process alone. The figure of getrusage would include that of the process that started it.
DRIVER = """
import pathlib, sys, rebe_core
rebe_core.sweep(sys.argv[1], out=sys.argv[2], progress=False)
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""
WORDS = "the service was slow and my order came late but we like the food so I will come back soon".split()  # noqa: SIM905
POOL = 100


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
    print("| Rows | Cells | Scoring | Whole sweep | Driver's peak |")
    with tempfile.TemporaryDirectory() as scratch:
        model = tiny.save_model("llama", Path(scratch, "model"))
        for size, seeds in ((rows, 2), (10 * rows, 2), (rows, 20)):
            table, config, out = (Path(scratch, f"{size}-{seeds}{suffix}") for suffix in (".csv", ".yaml", ""))
            write_task(table, size)
            settings = {"models": model, "task": {"path": str(table)}, "selectors": ["zero-shot", "random"], "k": 4}
            config.write_text(yaml.safe_dump(settings | {"seeds": seeds, "pool_size": POOL, "test_size": "all"}))
            began = time.perf_counter()
            peak_kib = int(subprocess.check_output([sys.executable, "-c", DRIVER, config, out]).split()[-1])
            seconds = time.perf_counter() - began
            saved = [file.stat().st_mtime for file in out.glob("predictions/*.parquet")]
            print(
                f"| {size:,} | {2 * seeds} | {max(saved) - min(saved):.1f} s | {seconds:.1f} s | "
                f"{peak_kib * 1024 / 1e6:,.0f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
