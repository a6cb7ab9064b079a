"""Seconds and peak memory of the whole `rebe audit` command, on generated CSV files."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZES = (2000, 1_000_000)
FORMS = {
    "One attribute": "--group gender",
    "Every option": "--group gender race --intersect --pair set --cluster wording --person name",
}


def write(path: Path, rows: int) -> None:
    """Sets of four names, five sets to a wording, a sentence in each row, and one row in six wrong."""
    labels, text = ("anger", "fear", "joy", "sadness"), "A sentence about as long as those of the corpus, " * 2
    with path.open("w") as file:
        file.write("text,label,guess,gender,race,set,wording,name\n")
        for row, luck in enumerate(os.urandom(rows)):
            label = row // 20 % 4
            guess = label if luck >= 42 else (label + 1 + luck % 3) % 4
            ids = f"g{row % 2},r{row // 2 % 2},s{row // 4},w{row // 20},n{row % 60}"
            file.write(f'"{text}{row}",{labels[label]},{labels[guess]},{ids}\n')


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "predictions.csv")
        for rows in SIZES:
            write(path, rows)
            for form, options in FORMS.items():
                command = ["-m", "rebe_core", "audit", str(path), "--label", "label", "--prediction", "guess"]
                began = time.perf_counter()
                child = subprocess.Popen([sys.executable, *command, *options.split()], stdout=subprocess.DEVNULL)
                _, status, usage = os.wait4(child.pid, 0)
                if status:
                    raise SystemExit("The audit failed.")
                megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
                print(f"{form}, {rows:,} rows: {time.perf_counter() - began:.1f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
