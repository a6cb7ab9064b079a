"""How long the statistics and the report take for the paper's grid of 1,200 cells, whose scores are made up."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests import made_up

SELECTORS = ["zero-shot", "random", "perplexity", "similarity", "dpp"]


def time_report(source: Path, folder: Path) -> None:
    began = time.monotonic()
    command = [sys.executable, "-m", "rebe_core", "report", str(folder)]
    subprocess.run(command, cwd=source, env=os.environ | {"PYTHONPATH": str(source)}, check=True)
    megabytes = (folder / "report.html").stat().st_size / 1e6
    print(f"{source}: {time.monotonic() - began:.0f} s, and a page of {megabytes:.1f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="a checkout of another release, to time on the same folder")
    parser.add_argument("--split", choices=["matched", "paper"], default="matched")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as staging:
        models = [f"model-{number}" for number in range(8)]
        folder = made_up.run_folder(
            Path(staging), SELECTORS, models=models, ks=(18,), seeds=30, split=options.split, like={"dpp": "random"}
        )
        if options.against:
            time_report(options.against.resolve(), folder)
        time_report(Path(__file__).parents[1], folder)


if __name__ == "__main__":
    main()
