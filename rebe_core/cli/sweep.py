"""The output of `rebe sweep`."""

import json
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table

from rebe_core.analysis.cells import series_title
from rebe_core.cli.layout import WIDE, new_table, open_console, print_notes, printable
from rebe_core.fairness.assessment import KINDS
from rebe_core.fairness.metrics import GAPS
from rebe_core.fairness.reading import RateGap, widest
from rebe_core.reporting.formats import TITLES, counts, metric_title, p_value, span
from rebe_core.wording import number

if TYPE_CHECKING:
    from rebe_core.jobs.sweep import SweepResult

Line = dict[str, Any]
LEGEND = (
    "Floor: the gap that noise alone gives. Against zero-shot: the plain difference and its verdict, where '?' is "
    "inconclusive."
)
PAIR_LEGEND = " One group: the flip rate between names of the same group."


def print_sweep(result: "SweepResult") -> None:
    console = open_console()
    blocks = defaultdict(list)
    for line in result.summary.to_pylist():
        blocks[line["model"], line["attribute"]].append(line)
    for (model, attribute), lines in blocks.items():
        console.print(printable(f"\n{model}, {attribute}: mean and worst of {lines[0]['seeds']} seeds"), style="bold")
        for kinds in [KINDS] if console.width >= WIDE else zip(KINDS, strict=True):
            console.print(_gap_table(lines, kinds), "")
        console.print(_detail_table(lines))
    print_notes(console, [LEGEND + PAIR_LEGEND * any(result.summary["pairs"].to_pylist())])
    print_comparisons(console, result)
    print_closing(console, result)


def print_comparisons(console: Console, result: "SweepResult") -> None:
    """The report and comparisons.csv have the other attributes too."""
    lines = [line for line in result.comparisons.to_pylist() if line["tuned_for"]]
    for (model, title, attribute), own in groupby(lines, lambda line: (line["model"], _title(line), line["attribute"])):
        console.print(printable(f"\n{model}, {title}: {attribute} on the test rows"), style="bold")
        table = new_table("Against", "Metric", "Before (floor)", "After (floor)", "Interval of the change", "", words=2)
        for line in own:
            before, after = (
                number(line[side], digits=3) + f" ({number(floor, digits=3)})" * (floor >= 0)
                for side, floor in (("before", line["floor_before"]), ("after", line["floor_after"]))
            )
            table.add_row(
                printable(line["against"]) if line["metric"] == "accuracy" else "",
                metric_title(line["metric"], line["kind"]),
                before,
                after,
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


def _gap_table(lines: Sequence[Line], kinds: Sequence[str]) -> Table:
    headers = ((kind.title(), "95% interval", "Floor", "p", "Against zero-shot") for kind in kinds)
    table = new_table("Selector", "Gap", *(header for five in headers for header in five), words=2)
    for line in lines:
        for i, gap in enumerate(GAPS):
            figures = (figure for kind in kinds for figure in _figures(line, f"{gap}_{kind}"))
            table.add_row("" if i else _title(line), TITLES[gap], *figures)
    return table


def _figures(line: Line, name: str) -> list[str]:
    verdict = line[f"{name}_verdict"]
    return [
        number(line[name]),
        span(line[f"{name}_low"], line[f"{name}_high"]),
        number(line[f"{name}_floor"]),
        p_value(line[f"{name}_p"]),
        f"{number(line[f'{name}_diff'], '+')} {'?' if verdict == 'inconclusive' else verdict}" if verdict else "",
    ]


def _detail_table(lines: Sequence[Line]) -> Table:
    paired = any(line["pairs"] for line in lines)
    table = new_table(
        "Selector", "Accuracy (worst)", *("Flip rate", "One group", "Soft gap") * paired, "Widest recall gap"
    )
    for line in lines:
        gap = widest([RateGap(**one) for one in json.loads(line["recall_gaps"]) if one["value"]])
        flips, soft = (
            f"{number(line[name])} ({span(line[f'{name}_low'], line[f'{name}_high'])})" if line[name] >= 0 else ""
            for name in ("flip_rate", "soft_gap")
        )
        table.add_row(
            _title(line),
            f"{number(line['accuracy_mean'])} ({number(line['accuracy_worst'])})",
            *(flips, number(line["flip_rate_reference"]), soft) * paired,
            printable(f"{gap.label} {number(gap.value, '+')}: {counts(gap)}") if gap else "",
        )
    return table


def _title(line: Line) -> str:
    return printable(series_title(line["selector"], line["k"], line["adapter"]))
