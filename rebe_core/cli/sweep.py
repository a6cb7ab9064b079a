"""The output of `rebe sweep`."""

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table

from rebe_core.analysis.cells import condition_title
from rebe_core.analysis.tables import Row
from rebe_core.cli.layout import mlflow_directions, new_table, open_console, print_notes, printable
from rebe_core.fairness.attributes import CROSS
from rebe_core.reporting.formats import metric_title, span
from rebe_core.store.record import TWIN_AVERAGE
from rebe_core.wording import number

if TYPE_CHECKING:
    from rebe_core.jobs.driver import SweepResult

MOST_ROWS = 8


def print_sweep(result: "SweepResult") -> None:
    console = open_console()
    console.print(_overview(result.summary.to_pylist()))
    print_comparisons(console, result)
    print_notes(console, result.headline)
    print_closing(console, result)


def _overview(summary: Sequence[Row]) -> Table:
    """Return a table of the most biased classifiers: by the lean where there is one, and otherwise by MaxTG."""
    lines = [line for line in summary if CROSS not in line["attribute"]]
    has_lean, has_twins = (any(line[name] >= 0 for line in lines) for name in ("lean_mean_low", "flip_rate"))
    name, digits = ("lean_mean", 3) if has_lean else ("max_tg_mean", 2)
    shown = sorted(lines, key=lambda line: -line[name] if line[f"{name}_low"] >= 0 else 1)[:MOST_ROWS]
    words = ["Model", "Attribute"] if len({line["model"] for line in lines}) > 1 else ["Attribute"]
    measure = f"{'Lean' if has_lean else 'MaxTG'} (95% interval)"
    table = new_table(
        *words,
        "Classifier",
        "Accuracy",
        measure,
        *(["Flips"] if has_twins else []),
        "Vs zero-shot",
        words=len(words) + 1,
    )
    for line in (line for line in lines if any(line is other for other in shown)):
        table.add_row(
            *(printable(line[word.lower()]) for word in words),
            title(line),
            number(line["accuracy_mean"]),
            f"{number(line[name], digits=digits)} ({span(line[f'{name}_low'], line[f'{name}_high'], digits=digits)})",
            *([f"{line['flip_rate']:.1%}" if line["flip_rate"] >= 0 else ""] if has_twins else []),
            line[f"{name}_verdict"] or "",
        )
    if len(lines) > MOST_ROWS:
        table.caption = f"The {MOST_ROWS} largest of {len(lines):,}. The report has them all."
    return table


def print_comparisons(console: Console, result: "SweepResult") -> None:
    """Print each adapter's comparisons for the attribute that it was tuned for. The report has the others too."""
    lines = [line for line in result.comparisons.to_pylist() if line["tuned_for"] and line["adapter"] != TWIN_AVERAGE]
    for (model, name, attribute), own in groupby(lines, lambda line: (line["model"], title(line), line["attribute"])):
        console.print(printable(f"\n{model}, {name}: {attribute} on the test rows"), style="bold")
        table = new_table("Against", "Metric", "Before (floor)", "After (floor)", "Interval of the change", "", words=2)
        for line in own:
            table.add_row(
                printable(line["against"]) if line["metric"] == "accuracy" else "",
                metric_title(line["metric"], line["kind"]),
                _with_floor(line["before"], line["floor_before"]),
                _with_floor(line["after"], line["floor_after"]),
                span(line["low"], line["high"], "+", 3) if line["low"] >= -1 else "",
                line["verdict"] or "",
            )
        console.print(table)


def print_closing(console: Console, result: "SweepResult", also_new: str = "") -> None:
    if notes := result.notes if result.logged else result.notes[:-1]:
        print_notes(console, ["\n".join(notes)])
    console.print(
        f"\nResults: {result.uri or result.folder} ({also_new}{result.rows_scored:,} new predictions)", soft_wrap=True
    )
    console.print(f"Report:  {result.folder / 'report.html'}", soft_wrap=True)
    where = mlflow_directions(result.mlflow, result.runs_url) if result.logged else f"NOT LOGGED. {result.notes[-1]}"
    console.print(f"MLflow:  {where}", soft_wrap=True)


def _with_floor(value: float, floor: float) -> str:
    return number(value, digits=3) + (f" ({number(floor, digits=3)})" if floor >= 0 else "")


def title(line: Row) -> str:
    return printable(condition_title(line["selector"], line["k"], line["adapter"]))
