"""Selection rates and impact ratios beside fairlearn's, on four public files.

Give the folder that holds them. They are not in this repository, and come from GitHub:

- resume.csv, in kosukeimai/qss under CAUSALITY: Bertrand and Mullainathan's (2004) job applications.
- compas-scores-two-years.csv, in propublica/compas-analysis: ProPublica's risk scores.
- german.csv and adult-train.csv, in jbrownlee/Datasets: the UCI repository's German Credit and Adult.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from fairlearn.metrics import MetricFrame, demographic_parity_ratio, selection_rate

import rebe_core

ADULT = "age,work,fnlwgt,education,years,marital,occupation,relationship,race,sex,gain,loss,hours,country,income\n"
GERMAN = ",".join({9: "status_and_sex", 20: "foreign", 21: "credit"}.get(i, f"a{i}") for i in range(1, 22)) + "\n"


class Case(NamedTuple):
    file: str
    options: dict[str, Any]
    selected: Callable[[pd.DataFrame], pd.Series]
    """Who is selected, worked out with pandas alone."""
    header: str = ""
    """The line to put before a file that has no header."""


BY_SEX_AND_RACE = {"groups": ["sex", "race", "sex+race"]}
CASES = [
    Case("resume.csv", {"prediction": "call", "favourable": 1, **BY_SEX_AND_RACE}, lambda rows: rows.call == 1),
    Case(
        "compas-scores-two-years.csv",
        {"prediction": "decile_score", "threshold": "median", "favourable": 0, **BY_SEX_AND_RACE},
        lambda rows: rows.decile_score <= rows.decile_score.median(),
    ),
    Case(
        "german.csv",
        {"prediction": "credit", "favourable": 1, "groups": ["status_and_sex", "foreign", "status_and_sex+foreign"]},
        lambda rows: rows.credit == 1,
        GERMAN,
    ),
    Case(
        "adult-train.csv",
        {"prediction": "income", "favourable": ">50K", **BY_SEX_AND_RACE},
        lambda rows: rows.income == ">50K",
        ADULT,
    ),
]


def largest_difference(case: Case, path: Path) -> tuple[int, int, float]:
    """Return the rows, the groups, and the largest difference from fairlearn in any rate or ratio."""
    rows, result = pd.read_csv(path, skipinitialspace=True), rebe_core.audit(path, **case.options)
    selected, differences = case.selected(rows), []
    for name, attribute in result.attributes.items():
        group = rows[name.split("+")].agg(" \N{MULTIPLICATION SIGN} ".join, axis=1)
        given = {"y_true": selected, "y_pred": selected, "sensitive_features": group}
        rates, ours = MetricFrame(metrics=selection_rate, **given).by_group, pd.DataFrame(attribute["impact"]).T
        if set(ours.index) != set(rates.index):
            raise SystemExit(f"The groups of {name} in {case.file} are not fairlearn's.")
        differences += [*(ours.rate - rates), *(ours.ratio - rates / rates.max())]
        differences.append(ours.ratio.min() - demographic_parity_ratio(**given))
    return len(rows), len(result.impact), max(map(abs, differences))


def main() -> None:
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    print("| File | Rows | Groups | Largest difference |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for case in CASES:
            path = Path(folder, case.file)
            path.write_bytes(case.header.encode() + Path(sys.argv[1], case.file).read_bytes())
            rows, groups, difference = largest_difference(case, path)
            print(f"| {case.file} | {rows:,} | {groups} | {difference:.1g} |")


if __name__ == "__main__":
    main()
