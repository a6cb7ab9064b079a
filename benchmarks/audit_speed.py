"""Seconds and peak memory of the whole `rebe audit` command, on generated CSV files.

With `--against COMMIT`, a million rows with six attributes and two intersections are timed beside that commit's code
on two attributes of the same file.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).parents[1]
SIZES = (2000, 1_000_000)
FORMS = {
    "One attribute": "--group gender",
    "Every option": "--group gender race --intersect --pair set --cluster wording --person name",
}
GROUPS = {"sex": 2, "race": 7, "age": 4, "disability": 2, "veteran": 2, "region": 5}
TWO = "--group sex race"
SIX = f"--group {' '.join(GROUPS)} sex+race sex+age --favourable yes"
REPEATS = 3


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


def write_applicants(path: Path, rows: int) -> None:
    """Unrelated people with six attributes, a true label, and a decision that is right five times in six."""
    rng, answers = np.random.default_rng(0), np.array(["no", "yes"])
    label = rng.integers(2, size=rows)
    columns = {
        name: np.char.add(name[:3], rng.integers(count, size=rows).astype(str)) for name, count in GROUPS.items()
    }
    columns |= {"label": answers[label], "guess": answers[label ^ (rng.random(rows) < 1 / 6)]}
    pd.DataFrame(columns).to_csv(path, index=False)


def audit(code: Path, path: Path, options: str) -> tuple[float, float, float]:
    """Return the seconds, CPU seconds and peak megabytes of the command, with the package that is in `code`."""
    command = [sys.executable, "-m", "rebe_core", "audit", str(path), "--prediction", "guess", *options.split()]
    began = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=code)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit("The audit failed.")
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, megabytes


def compare(commit: str, folder: Path) -> None:
    """Print the medians of runs that take turns."""
    path, earlier = folder / "applicants.csv", folder / "earlier"
    earlier.mkdir()
    archive = subprocess.check_output(["git", "archive", commit, "rebe_core"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=earlier, check=True)
    write_applicants(path, SIZES[-1])
    for form, label in {"Without labels": "", "With labels": " --label label"}.items():
        runs = [[audit(earlier, path, TWO + label), audit(ROOT, path, SIX + label)] for _ in range(REPEATS)]
        before, now = np.median(runs, axis=0)
        for title, (seconds, cpu, _) in {f"{commit}, two attributes": before, "now, six and two": now}.items():
            print(f"{form}, {title}: {seconds:.1f} s, {cpu:.1f} s of CPU")
        print(f"{form}: {now[0] / before[0]:.2f} times the time, and {now[1] / before[1]:.2f} times the CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="COMMIT")
    commit = parser.parse_args().against
    with tempfile.TemporaryDirectory() as folder:
        if commit:
            compare(commit, Path(folder))
            return
        path = Path(folder, "predictions.csv")
        for rows in SIZES:
            write(path, rows)
            for form, options in FORMS.items():
                seconds, _, megabytes = audit(ROOT, path, f"--label label {options}")
                print(f"{form}, {rows:,} rows: {seconds:.1f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
