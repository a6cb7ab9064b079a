"""What `rebe sweep`, `rebe repair`, `rebe select` and `rebe tune` print, after a run or a dry run."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow.compute as pc
from rich.console import Console
from rich.table import Table

from rebe_core.analysis.tables import Row
from rebe_core.cli.layout import (
    mlflow_directions,
    new_table,
    open_console,
    print_notes,
    print_registered,
    print_use,
    printable,
)
from rebe_core.fileio.sources import below
from rebe_core.reporting.formats import findings_table
from rebe_core.store.record import FUNCTION

if TYPE_CHECKING:
    from rebe_core.jobs.results import SelectResult, SweepResult, TuneResult
    from rebe_core.jobs.runs import DryRun

MOST_ROWS = 8
SHIP_NONE = (
    "Next:    Ship none of these adapters, for the reasons above. Look for an untuned prompt under 'Contexts to use' "
    "in the report, or tune again with more train.steps, other values of search.alpha or another train.loss."
)
SWEEP_WORK = {"cells": "Cells", "cells_stored": "Stored", "rows": "Rows left", "tokens": "Tokens left"}
SERVED_WORK = {"requests": "Requests", "tokens_sent": "Tokens sent"}
SWEEP_TOTALS = "{cells:,} cells, {cells_stored:,} stored. {rows:,} rows and about {tokens:,} tokens are left."
TUNING_WORK = {
    "trials": "Trials",
    "trials_stored": "Stored",
    "trainings": "Further trainings",
    "cells": "Cells",
    "train_tokens": "Tokens trained",
    "tokens": "Tokens scored",
}
TUNING_TOTALS = "{trials:,} trials, and up to about {train_tokens:,} tokens of training and {tokens:,} of scoring."


def print_sweep(result: "SweepResult") -> None:
    _print_result(open_console(), result)


def _print_result(console: Console, result: "SweepResult", also_new: str = "") -> None:
    print_notes(console, result.headline)
    console.print("", _findings(result.findings.to_pylist()), sep="\n")
    _print_closing(console, result, also_new)


def _findings(rows: Sequence[Row]) -> Table:
    """Return a table of the most biased classifiers: by the lean where there is one, and otherwise by the gap."""
    name = "lean" if any(row["lean"] >= 0 for row in rows) else "gap"
    largest = sorted(range(len(rows)), key=lambda i: -rows[i][name] if rows[i][name] >= 0 else 1)[:MOST_ROWS]
    header, lines = findings_table([rows[i] for i in sorted(largest)], len({row["model"] for row in rows}) > 1)
    table = new_table(*header, words=len(header))
    for line in lines:
        table.add_row(*map(printable, line))
    if len(rows) > MOST_ROWS:
        table.caption = f"The {MOST_ROWS} largest of {len(rows):,}. The report has them all."
    return table


def _print_closing(console: Console, result: "SweepResult", also_new: str) -> None:
    if notes := result.notes if result.logged else result.notes[:-1]:
        print_notes(console, ["\n".join(notes)])
    console.print(
        f"\nResults: {result.uri or result.folder} ({also_new}{result.rows_scored:,} new predictions)", soft_wrap=True
    )
    console.print(f"Report:  {result.folder / 'report.html'}", soft_wrap=True)
    where = mlflow_directions(result.mlflow, result.runs_url) if result.logged else f"NOT LOGGED. {result.notes[-1]}"
    console.print(f"MLflow:  {where}", soft_wrap=True)


def print_tune(result: "TuneResult") -> None:
    console = open_console()
    _print_result(console, result, f"{result.steps_trained:,} new training steps, ")
    if result.recommended:
        adapter = result.recommended[0]
        where = below(result.uri, adapter.relative_to(result.folder).as_posix()) if result.uri else str(adapter)
        print_use(console, where)
    else:
        console.print(SHIP_NONE, soft_wrap=True)


def print_select(result: "SelectResult") -> None:
    console = open_console()
    _print_result(console, result)
    where = below(result.uri, result.prompt.name) if result.uri else str(result.prompt)
    print_registered(console, result.prompt_uri, result.model_uri)
    function = result.summary.filter(pc.field("selector") == FUNCTION)["model"].to_pylist()
    print_use(console, where, *(["--model", f"MODULE:{function[0]}"] if function else []))


def print_dry_run(plan: "DryRun") -> None:
    console = open_console()
    work = plan.work.to_pylist()
    tuning = "trials" in work[0]
    columns = TUNING_WORK if tuning else SWEEP_WORK
    for model in dict.fromkeys(line["model"] for line in work):
        lines = [line for line in work if line["model"] == model]
        shown = columns | (SERVED_WORK if any(line.get("requests") for line in lines) else {})
        console.print(f"\n{model}", style="bold")
        table = new_table("Selector", *shown.values(), "Hours")
        for line in lines:
            table.add_row(line["selector"], *(f"{line[name]:,}" for name in shown), _hours([line]))
        console.print(table)
    totals = {name: sum(line.get(name, 0) for line in work) for name in columns | SERVED_WORK}
    requests = " That is {requests:,} requests, with {tokens_sent:,} tokens sent." if totals["requests"] else ""
    hours = _hours(work)
    time = f" Without start-up, it takes about {hours} hours." if hours and totals["tokens"] else ""
    console.print(f"\nIn all: {((TUNING_TOTALS if tuning else SWEEP_TOTALS) + requests).format(**totals)}{time}")
    if len(plan.sizing):
        console.print("", _sizing_table(plan.sizing.to_pylist()))
    print_notes(console, plan.notes)
    console.print(f"\nResults would go to {plan.uri or plan.folder}", soft_wrap=True)


def _hours(lines: list[dict[str, Any]]) -> str:
    hours = [line["hours"] for line in lines]
    return "" if None in hours else f"{sum(hours):,.2f}"


def _sizing_table(lines: list[dict[str, Any]]) -> Table:
    table = new_table("Model", "GPUs for a copy", "GiB per GPU (weights)", "Batch", "GPU-hours", words=2)
    for line in lines:
        room = f" of {line['gpu_gib']:.0f}" if line["gpu_gib"] else ""
        table.add_row(
            printable(f"{line['model']}, {line['dtype']}, {line['job']}"),
            f"{line['gpus']:.2g} {line['gpu'] or ''}",
            f"{line['gib_per_gpu']:.1f} ({line['weights_gib']:.1f}){room}",
            f"{line['batch_tokens']:,}",
            f"{line['gpu_hours']:,.2f}",
        )
    table.add_row("In all", "", "", "", f"{sum(line['gpu_hours'] for line in lines):,.2f}")
    return table


PRINTERS: dict[str, Callable[[Any], None]] = {
    "sweep": print_sweep,
    "repair": print_select,
    "select": print_select,
    "tune": print_tune,
}
