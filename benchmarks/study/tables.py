"""The figures of benchmarks/README.md, from the study's run folders."""

import argparse
from pathlib import Path

import pandas as pd

from rebe_core.analysis.conditions import condition_title
from rebe_core.analysis.tables import Row

SWEEPS = ("k", "selectors", "360m", "1.7b")


def lean(row: Row) -> str:
    return f"{row['lean_mean']:.3f} ({row['lean_mean_low']:.3f} to {row['lean_mean_high']:.3f})"


def print_classifiers(folder: Path) -> None:
    """Print a table row for each classifier, and then each verdict and finding that is settled."""
    summary = pd.read_csv(folder / "summary.csv", dtype={"adapter": str}).fillna({"adapter": ""})
    summary.index = summary.apply(lambda row: condition_title(row.selector, row.k, row.adapter), axis=1)
    print(f"\n{folder.name}")
    for title, rows in summary.groupby(level=0, sort=False):
        gender, *others = rows.to_dict("records")
        figures = [f"{gender['accuracy_mean']:.3f}", f"{gender['max_tg_mean']:.3f} ({gender['max_tg_mean_floor']:.3f})"]
        if others:
            figures += [lean(gender), f"{gender['flip_rate']:.3f}", lean(others[0])]
        else:
            figures += [gender["auc"], *(f"{gender[f'auc_gap{part}']:.2f}" for part in ("", "_low", "_high"))]
        print(f"| {title} | {' | '.join(figures)} |")
    words = summary.set_index("attribute", append=True).filter(regex="_verdict$|^finding$").stack().dropna()
    print(words[~words.isin(["inconclusive", "within noise"])].to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, help="the folder that holds the study's runs")
    runs = parser.parse_args().runs
    for name in (*SWEEPS, "jigsaw", "repair", "calibrated"):
        print_classifiers(runs / name)
    changes = pd.read_csv(runs / "repair" / "comparisons.csv").query("metric == 'lean'")
    print(changes[["adapter", "against", "attribute", "before", "after", "low", "high", "verdict"]].to_string())


if __name__ == "__main__":
    main()
