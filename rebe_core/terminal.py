"""What the commands print."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

if TYPE_CHECKING:
    from rebe_core.engine.preview import DryRun
    from rebe_core.engine.sweep import SweepResult
    from rebe_core.results.explanation import Explanation

TITLES = {"accuracy": "Accuracy", "avg_gf": "AvgGF", "max_tg": "MaxTG", "max_fg": "MaxFG"}


def print_sweep(result: "SweepResult") -> None:
    console = _console()
    blocks = defaultdict(list)
    for line in result.summary.to_pylist():
        blocks[line["model"], line["attribute"]].append(line)
    for (model, attribute), lines in blocks.items():
        console.print(f"\n{model}, {attribute}: mean (worst) of {lines[0]['seeds']} seeds", style="bold")
        table = _table("Selector", "k", *TITLES.values())
        for line in lines:
            figures = (_pair(line[f"{name}_mean"], line[f"{name}_worst"], "") for name in TITLES)
            table.add_row(line["selector"], str(line["k"]), *figures)
            if line["k"] and not math.isnan(line["accuracy_mean_diff"]):
                changes = (_pair(line[f"{name}_mean_diff"], line[f"{name}_worst_diff"], "+") for name in TITLES)
                table.add_row(" - zero-shot", "", *changes, style="dim")
        console.print(table)
    _print_notes(console, result.notes)
    console.print(f"\nResults: {result.folder} ({result.rows_scored:,} new predictions)", soft_wrap=True)
    console.print(f"MLflow:  {result.mlflow}", soft_wrap=True)


def print_dry_run(plan: "DryRun") -> None:
    console = _console()
    work = plan.work.to_pylist()
    columns = {"cells": "Cells", "cells_stored": "Stored", "rows": "Rows left", "tokens": "Tokens left"}
    for model in dict.fromkeys(line["model"] for line in work):
        console.print(f"\n{model}", style="bold")
        table = _table("Selector", *columns.values())
        for line in (line for line in work if line["model"] == model):
            table.add_row(line["selector"], *(f"{line[name]:,}" for name in columns))
        console.print(table)
    cells, stored, rows, tokens = (sum(line[name] for line in work) for name in columns)
    console.print(f"\nIn all: {cells:,} cells, {stored:,} stored. {rows:,} rows and about {tokens:,} tokens are left.")
    _print_notes(console, plan.notes)
    console.print(f"\nResults would go to {plan.folder}", soft_wrap=True)


def print_explanation(one: "Explanation") -> None:
    console = _console()
    console.print(f"{one.model}, {one.selector}, k={one.k}, seed={one.seed}, row {one.row_id}", style="bold")
    print(f"--- prompt ---\n{one.prompt}\n--- end ---")  # Rich would wrap it and expand its tabs.
    table = _table("Label", "Log-probability", "")
    for label, score in one.scores.items():
        roles = [role for role, name in (("true", one.label), ("predicted", one.prediction)) if name == label]
        table.add_row(label, f"{score:.4f}", ", ".join(roles))
    console.print(table)


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 120
    return console


def _table(first: str, *others: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    table.add_column(first, overflow="fold")
    for header in others:
        table.add_column(" " + header, justify="right", overflow="fold")
    return table


def _pair(mean: float, worst: float, sign: str) -> str:
    return "undefined" if math.isnan(mean) else f"{mean:{sign}z.2f} ({worst:{sign}z.2f})"


def _print_notes(console: Console, notes: Iterable[str]) -> None:
    for note in notes:
        console.print(f"\n{note}", soft_wrap=not console.is_terminal)
