"""The output of `rebe compare`."""

import json
from dataclasses import asdict
from itertools import groupby
from operator import itemgetter

from rebe_core.cli.layout import new_table, open_console, print_notes, printable
from rebe_core.fairness.attributes import CROSS
from rebe_core.fairness.verdicts import WORSE
from rebe_core.jobs.compare import RunComparison
from rebe_core.reporting.formats import metric_title, span
from rebe_core.wording import number

SHOWN = ("lean", "flip_rate", "max_tg")
"""Other metrics are printed only with a settled verdict. --json has them all."""


def print_comparison(result: RunComparison, *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(asdict(result), indent=1))
        return
    console = open_console()
    for pair, rows in groupby(result.comparisons, itemgetter("old_model", "old", "new_model", "new", "rows")):
        console.print(printable("\nOld: {}, {}\nNew: {}, {}\n{:,} shared test rows".format(*pair)), style="bold")
        table = new_table("Attribute", "Metric", "Old", "New", "Interval of the change", "", words=2)
        for position, row in enumerate(rows):
            usual = row["metric"] in SHOWN and row["kind"] == "mean" and CROSS not in row["attribute"]
            if position == 0 or usual or row["verdict"] in (*WORSE, "reduced"):
                table.add_row(
                    printable(row["attribute"]) if position else "",
                    metric_title(row["metric"], row["kind"]),
                    *(number(row[side], digits=3) for side in ("before", "after")),
                    span(row["low"], row["high"], "+", 3),
                    row["verdict"] or "",
                )
        console.print(table)
    print_notes(console, result.answer[1:])
    console.print(f"\n{result.answer[0]}", style="bold")
