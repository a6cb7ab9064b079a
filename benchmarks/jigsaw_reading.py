"""Seconds and peak memory to read and split generated files with the shape of Kaggle's Jigsaw train.csv.

They have 45 columns and comments of about 300 characters with quoted line breaks. As there, about 22% of the rows have
identities. Each size is read in a process of its own.
"""

import argparse
import csv
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

IDENTITIES = ["male", "female", "black", "white", *(f"identity_{i}" for i in range(20))]
OTHERS = ["created_date", *(f"other_{i}" for i in range(17))]
WORDS = [
    "the",
    "people",
    "who",
    "say",
    '"that"',
    "will",
    "never,",
    "I",
    "think,",
    "understand",
    "what",
    "government\nreally",
    "does",
]


def write(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    bodies = [" ".join(rng.choice(WORDS, rng.integers(5, 88))) for _ in range(5000)]
    shares = rng.choice(["0.0", "0.16666666666666666", "0.6", "1.0"], (5000, 24), p=[0.85, 0.03, 0.04, 0.08]).tolist()
    toxicity = rng.choice(["0.0", "0.2", "0.5", "0.8333333333333334"], rows, p=[0.7, 0.22, 0.04, 0.04]).tolist()
    others = ["2017-01-01 10:50:41.987077+00", *["0.0"] * 17]
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "target", "comment_text", *IDENTITIES, *OTHERS])
        for row in range(rows):
            identities = shares[row % 4999] if row % 9 < 2 else [""] * 24
            writer.writerow([row, toxicity[row], f"{row} {bodies[row % 5000]}", *identities, *others])


def read(path: Path) -> str:
    began = time.perf_counter()
    from rebe_core.config.loading import load_config
    from rebe_core.data.catalog import load_task
    from rebe_core.engine.planning.rows import draw_rows, fit_to_task

    config = load_config({"task": {"name": "jigsaw", "path": path}})
    task = load_task(config.task)
    splits, _ = draw_rows(fit_to_task(config, task)[0], task, 200)
    seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    return f"{len(task.rows):,} rows used, {len(splits)} seeds split, {seconds:.1f} s, {peak:,.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[180_000, 1_800_000])
    for rows in parser.parse_args().rows:
        with tempfile.TemporaryDirectory() as folder, multiprocessing.get_context("spawn").Pool(1) as pool:
            write(path := Path(folder, "train.csv"), rows)
            print(f"{rows:,} rows, {path.stat().st_size / 2**20:,.0f} MB: {pool.apply(read, (path,))}", flush=True)


if __name__ == "__main__":
    main()
