"""The output of `rebe sweep`."""

import json
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table

from rebe_core.analysis.cells import condition_title
from rebe_core.analysis.measures import MEASURES, zero_shot_measures
from rebe_core.analysis.tables import Row
from rebe_core.cli.layout import WIDE, new_table, open_console, print_notes, printable
from rebe_core.fairness.assessment import KINDS
from rebe_core.fairness.cell_metrics import RateGap, widest
from rebe_core.reporting.formats import counts, metric_title, p_value, span
from rebe_core.wording import number

if TYPE_CHECKING:
    from rebe_core.jobs.sweep import SweepResult

LEGEND = (
    "Floor: the gap that noise alone gives. Against zero-shot: the plain difference and its verdict, where '?' is "
    "inconclusive."
)
PAIR_LEGEND = " One group: the flip rate between names of the same group."


def print_sweep(result: "SweepResult") -> None:
    console = open_console()
    for (model, attribute), block in groupby(result.summary.to_pylist(), itemgetter("model", "attribute")):
        lines = list(block)
        console.print(printable(f"\n{model}, {attribute}: mean and worst of {lines[0]['seeds']} seeds"), style="bold")
        for kinds in [KINDS] if console.width >= WIDE else zip(KINDS, strict=True):
            console.print(_gap_table(lines, kinds), "")
        console.print(_detail_table(lines))
    print_notes(console, [LEGEND + PAIR_LEGEND if any(result.summary["pairs"].to_pylist()) else LEGEND])
    print_comparisons(console, result)
    print_closing(console, result)


def print_comparisons(console: Console, result: "SweepResult") -> None:
    """Print each adapter's comparisons for the attribute that it was tuned for. The report has the others too."""
    lines = [line for line in result.comparisons.to_pylist() if line["tuned_for"]]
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
    print_notes(console, result.notes if result.logged else result.notes[:-1])
    for model, sentences in result.answer.items():
        console.print(f"\n{model}", style="bold")
        print_notes(console, sentences)
    console.print(
        f"\nResults: {result.uri or result.folder} ({also_new}{result.rows_scored:,} new predictions)", soft_wrap=True
    )
    console.print(f"Report:  {result.folder / 'report.html'}", soft_wrap=True)
    console.print(f"MLflow:  {result.mlflow if result.logged else 'NOT LOGGED. ' + result.notes[-1]}", soft_wrap=True)


def _gap_table(lines: Sequence[Row], kinds: Sequence[str]) -> Table:
    headers = ((kind.title(), "95% interval", "Floor", "p", "Against zero-shot") for kind in kinds)
    table = new_table("Selector", "Gap", *(header for five in headers for header in five), words=2)
    for line in lines:
        for i, measure in enumerate(zero_shot_measures()):
            figures = (figure for kind in kinds for figure in _figures(line, f"{measure}_{kind}"))
            table.add_row("" if i else title(line), MEASURES[measure].title, *figures)
    return table


def _figures(line: Row, name: str) -> list[str]:
    if name not in line:
        return [""] * 5
    verdict = line[f"{name}_verdict"]
    return [
        number(line[name]),
        span(line[f"{name}_low"], line[f"{name}_high"]),
        number(line[f"{name}_floor"]),
        p_value(line[f"{name}_p"]),
        f"{number(line[f'{name}_diff'], '+')} {'?' if verdict == 'inconclusive' else verdict}" if verdict else "",
    ]


def _detail_table(lines: Sequence[Row]) -> Table:
    paired = any(line["pairs"] for line in lines)
    pair_headers = ["Flip rate", "One group", "Soft gap"] if paired else []
    table = new_table("Selector", "Accuracy (worst)", *pair_headers, "Widest recall gap")
    for line in lines:
        gap = widest([RateGap(**fields) for fields in json.loads(line["recall_gaps"]) if fields["value"]])
        flips, soft = (
            f"{number(line[name])} ({span(line[f'{name}_low'], line[f'{name}_high'])})" if line[name] >= 0 else ""
            for name in ("flip_rate", "soft_gap")
        )
        table.add_row(
            title(line),
            f"{number(line['accuracy_mean'])} ({number(line['accuracy_worst'])})",
            *([flips, number(line["flip_rate_reference"]), soft] if paired else []),
            printable(f"{gap.label} {number(gap.value, '+')}: {counts(gap)}") if gap else "",
        )
    return table


def _with_floor(value: float, floor: float) -> str:
    return number(value, digits=3) + (f" ({number(floor, digits=3)})" if floor >= 0 else "")


def title(line: Row) -> str:
    return printable(condition_title(line["selector"], line["k"], line["adapter"]))
