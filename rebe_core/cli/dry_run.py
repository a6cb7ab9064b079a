"""The output of a dry run."""

from typing import TYPE_CHECKING, Any

from rich.table import Table

from rebe_core.cli.layout import new_table, open_console, print_notes, printable

if TYPE_CHECKING:
    from rebe_core.jobs.runs import DryRun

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
    time = f" Without start-up, it takes about {hours} hours." if (hours := _hours(work)) and totals["tokens"] else ""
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
