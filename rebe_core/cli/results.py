"""What `rebe sweep`, `rebe repair`, `rebe select` and `rebe tune` print, after a run or a dry run."""

from collections.abc import Callable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table

from rebe_core.analysis.conditions import condition_title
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
from rebe_core.config.repairs import SEARCHED
from rebe_core.fairness.sample import CROSS
from rebe_core.fileio.sources import below
from rebe_core.reporting.formats import metric_title, span
from rebe_core.store.record import TWIN_AVERAGE
from rebe_core.wording import number

if TYPE_CHECKING:
    from rebe_core.jobs.driver import SweepResult
    from rebe_core.jobs.runs import DryRun, SelectResult, TuneResult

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
    console = open_console()
    console.print(_overview(result.summary.to_pylist()))
    _print_comparisons(console, result)
    print_notes(console, result.headline)
    _print_closing(console, result)


def _overview(summary: Sequence[Row]) -> Table:
    """Return a table of the most biased classifiers: by the lean where there is one, and otherwise by MaxTG."""
    lines = [line for line in summary if CROSS not in line["attribute"]]
    has_lean, has_twins = (any(line[name] >= 0 for line in lines) for name in ("lean_mean_low", "flip_rate"))
    name, digits = ("lean_mean", 3) if has_lean else ("max_tg_mean", 2)
    shown = sorted(lines, key=lambda line: -line[name] if line[f"{name}_low"] >= 0 else 1)[:MOST_ROWS]
    has_verdicts = any(line[f"{name}_verdict"] for line in shown)
    words = ["Model", "Attribute"] if len({line["model"] for line in lines}) > 1 else ["Attribute"]
    measure = f"{'Lean' if has_lean else 'MaxTG'} (95% interval)"
    table = new_table(
        *words,
        "Classifier",
        "Accuracy",
        measure,
        *(["Flips"] if has_twins else []),
        *(["Vs zero-shot"] if has_verdicts else []),
        words=len(words) + 1,
    )
    for line in (line for line in lines if any(line is other for other in shown)):
        table.add_row(
            *(printable(line[word.lower()]) for word in words),
            _title(line),
            number(line["accuracy_mean"]),
            f"{number(line[name], digits=digits)} ({span(line[f'{name}_low'], line[f'{name}_high'], digits=digits)})",
            *([f"{line['flip_rate']:.1%}" if line["flip_rate"] >= 0 else ""] if has_twins else []),
            *([line[f"{name}_verdict"] or ""] if has_verdicts else []),
        )
    if len(lines) > MOST_ROWS:
        table.caption = f"The {MOST_ROWS} largest of {len(lines):,}. The report has them all."
    return table


def _print_comparisons(console: Console, result: "SweepResult") -> None:
    """Print each adapter's comparisons for the attribute that it was tuned for. The report has the others too."""
    lines = [line for line in result.comparisons.to_pylist() if line["tuned_for"] and line["adapter"] != TWIN_AVERAGE]
    for (model, name, attribute), own in groupby(lines, lambda line: (line["model"], _title(line), line["attribute"])):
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


def _print_closing(console: Console, result: "SweepResult", also_new: str = "") -> None:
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


def _title(line: Row) -> str:
    return printable(condition_title(line["selector"], line["k"], line["adapter"]))


def print_tune(result: "TuneResult") -> None:
    console = open_console()
    for search, lines in groupby(result.trials.to_pylist(), itemgetter("model", "selector", "loss")):
        console.print(printable("\n{}, {}, {} loss: trials on the validation rows".format(*search)), style="bold")
        table = new_table("Trial", "Status", *SEARCHED, "Steps", "Accuracy", "Bias", "", words=2)
        for line in lines:
            marks = {"chosen": line["chosen"], "not acceptable": line["acceptable"] is False}
            table.add_row(
                str(line["trial"]),
                line["status"],
                *("" if line[name] is None else f"{line[name]:.3g}" for name in SEARCHED),
                str(line["steps"]),
                number(line["accuracy"]),
                number(line["bias"], digits=4),
                ", ".join(mark for mark, applies in marks.items() if applies),
            )
        console.print(table)
    _print_comparisons(console, result)
    console.print("", _overview(result.summary.to_pylist()))
    for model, sentences in result.answer.items():
        console.print(printable(f"\n{model}"), style="bold")
        print_notes(console, sentences)
    _print_closing(console, result, f"{result.steps_trained:,} new training steps, ")
    if result.recommended:
        adapter = result.recommended[0]
        where = below(result.uri, adapter.relative_to(result.folder).as_posix()) if result.uri else str(adapter)
        print_use(console, where)
    else:
        console.print(SHIP_NONE, soft_wrap=True)


def print_select(result: "SelectResult") -> None:
    console = open_console()
    console.print(_overview(result.summary.to_pylist()))
    print_notes(console, result.headline)
    _print_closing(console, result)
    where = below(result.uri, result.prompt.name) if result.uri else str(result.prompt)
    print_registered(console, result.prompt_uri, result.model_uri)
    print_use(console, where)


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
