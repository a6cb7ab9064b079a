"""The commands that use a finished run, or the classifier that it ships: their options and their output."""

import json
import math
from dataclasses import asdict
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import rebe_core
from rebe_core.cli.layout import (
    mlflow_directions,
    new_table,
    open_console,
    print_notes,
    print_registered,
    print_use,
    printable,
)
from rebe_core.cli.options import GATE_EXIT_CODES, FinishedRun, Force, TrustRemoteCode, columns_by_label, resumable
from rebe_core.wording import number

Column = Annotated[str | None, Option(metavar="COL")]
SHOWN = ("lean", "flip_rate", "max_tg", "rate_gap")
"""`rebe compare` prints other metrics only with a settled verdict. --json has them all."""


def compare(
    old_run: Annotated[str, Argument(metavar="OLD", help="The run of what you ship, or a file of its predictions.")],
    new_run: Annotated[str, Argument(metavar="NEW", help="The same for the new prompt or model.")],
    old: Annotated[str | None, Option(metavar="NAME", help="A classifier or a model of the old run.")] = None,
    new: Annotated[str | None, Option(metavar="NAME", help="A classifier or a model of the new run.")] = None,
    margin: Annotated[float, Option(metavar="X", help="The rise in the lean that a pass must rule out.")] = 0.01,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    groups: Annotated[
        list[str] | None, Option("--group", metavar="COL...", help="For files: this and the rest are the audit's.")
    ] = None,
    label: Column = None,
    prediction: Column = None,
    pair: Column = None,
    cluster: Column = None,
    person: Column = None,
    scores: Annotated[list[str] | None, Option("--score", metavar="LABEL=COL...")] = None,
    probabilities: Annotated[list[str] | None, Option("--probability", metavar="LABEL=COL...")] = None,
    threshold: Annotated[float | None, Option(metavar="X")] = None,
    answer: Annotated[str | None, Option(metavar="REGEX")] = None,
) -> None:
    """Tell whether the new run is more biased or less accurate. Exit 0 if not, 1 if so, and 3 if inconclusive."""
    options: dict[str, Any] = {name: value for name, value in locals().items() if name != "as_json"}
    options |= {name: columns_by_label(options[name] or []) for name in ("scores", "probabilities")}
    options["groups"] = groups or []
    result = rebe_core.compare(**options)
    if as_json:
        print(json.dumps(asdict(result), indent=1))
    else:
        _print_comparison(result)
    raise typer.Exit(GATE_EXIT_CODES[result.gate])


def _print_comparison(result: "rebe_core.RunComparison") -> None:
    from rebe_core.fairness.contrasts import WORSE
    from rebe_core.fairness.sample import CROSS
    from rebe_core.reporting.formats import metric_title, span

    console = open_console()
    console.print(result.answer[0], style="bold", soft_wrap=not console.is_terminal)
    print_notes(console, result.answer[1:])
    if result.changes:
        print_notes(console, ["\n".join(["What changed:", *(f"- {change}" for change in result.changes)])])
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


def export(
    folder: FinishedRun,
    out: Annotated[Path, Option(metavar="FILE.json")],
    model: str | None = None,
    selector: str | None = None,
    k: int | None = None,
    seed: int | None = None,
    trust_remote_code: TrustRemoteCode = False,
    force: Force = False,
) -> None:
    """Write one tested context as a prompt.json, and register it in MLflow."""
    result = rebe_core.export_prompt(**locals())
    console = open_console()
    console.print(printable(f"Wrote {result.path}"), soft_wrap=True)
    print_registered(console, result.prompt_uri, result.model_uri)
    print_use(console, str(result.path))
    print_notes(console, result.notes)


def predict(
    adapter: Annotated[str, Argument(metavar="PROMPT|ADAPTER", help="A prompt.json, or a folder in adapters/.")],
    file: Annotated[Path, Argument(metavar="FILE", help="A table, or a .txt file with a text on each line.")],
    out: Annotated[Path, Option(metavar="FILE", help="Ends in .csv, .jsonl or .parquet.")],
    text: Annotated[str | None, Option(metavar="COL", help="The column to classify. By default, 'text'.")] = None,
    model: Annotated[
        str | None, Option(metavar="DIR|NAME", help="Where the model is now, or its name on a server.")
    ] = None,
    endpoint: Annotated[str | None, Option(metavar="URL", help="A server. By default, the one that tested it.")] = None,
    key_variable: Annotated[str | None, Option(metavar="NAME", help="The variable that holds its key.")] = None,
    concurrency: Annotated[int | None, Option(metavar="N", help="Requests to it at a time.")] = None,
    device: Annotated[str, Option(metavar="auto|cpu|cuda")] = "auto",
    trust_remote_code: TrustRemoteCode = False,
    force: Force = False,
) -> None:
    """Write a file's rows with the predictions of a prompt or an adapter. Run it again to resume."""
    options = dict(locals())
    with resumable():
        predictions = rebe_core.predict(**options)
    blank = f" ({predictions.count(None):,} had no text or got no label, and have no prediction)"
    print(f"Wrote {len(predictions):,} rows to {out}{blank if None in predictions else ''}")


def report(folder: FinishedRun) -> None:
    """Rebuild report.html, its figures and the CSV files from the stored predictions."""
    print(f"Wrote {rebe_core.report(folder, progress=True)}")


def log(
    folder: FinishedRun,
    tracking_uri: Annotated[str | None, Option(metavar="URI", help="By default, where the run would log.")] = None,
    log_texts: Annotated[bool, Option("--log-texts", help="Send your texts, prompt and report too.")] = False,
) -> None:
    """Send MLflow what it lacks of a finished run, as after an outage."""
    from rebe_core.jobs.report import send

    tracker = send(folder, tracking_uri, log_texts)
    print(f"MLflow: {mlflow_directions(tracker.how_to_open(), tracker.runs_url)}")


def show(
    folder: Annotated[str, Argument(metavar="DIR", help="A run folder.")],
    model: str | None = None,
    selector: str | None = None,
    k: int | None = None,
    seed: int | None = None,
    adapter: str | None = None,
    row_id: Annotated[int | None, Option("--row", "--row-id", help="The prediction's row_id.")] = None,
) -> None:
    """Print the exact prompt and scores behind the first prediction that matches."""
    shown = rebe_core.show(**locals())
    console = open_console()
    console.print(f"{shown.model}, {shown.selector}, k={shown.k}, seed={shown.seed}, row {shown.row_id}", style="bold")
    if shown.adapter:
        console.print(printable(f"With the adapter {shown.adapter}. Any virtual tokens stand before this prompt."))
    print(f"--- prompt ---\n{printable(shown.prompt)}\n--- end ---")  # Rich would wrap it and expand its tabs.
    if shown.generated is not None:
        console.print(f"Generated: {shown.generated!r}")
    table = new_table("Label", "Cosine" if shown.cosines else "Log-probability", "")
    for label, score in shown.scores.items():
        roles = [role for role, name in (("true", shown.label), ("predicted", shown.prediction)) if name == label]
        table.add_row(printable(label), "censored" if math.isnan(score) else f"{score:.4f}", ", ".join(roles))
    console.print(table)
