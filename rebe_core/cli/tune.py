"""The output of `rebe tune`."""

import shlex
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING

from rich.console import Console

from rebe_core.analysis.tables import Row
from rebe_core.cli.layout import new_table, open_console, print_notes, printable
from rebe_core.cli.sweep import print_closing, print_comparisons, title
from rebe_core.debias.trial import SEARCHED
from rebe_core.fairness.metrics import GAPS
from rebe_core.fileio.buckets import below
from rebe_core.reporting.formats import TITLES
from rebe_core.wording import number

if TYPE_CHECKING:
    from rebe_core.jobs.runs import TuneResult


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
    print_comparisons(console, result)
    _print_overview(console, result)
    for model, sentences in result.answer.items():
        console.print(printable(f"\n{model}"), style="bold")
        print_notes(console, sentences)
    print_closing(console, result, f"{result.steps_trained:,} new training steps, ")
    console.print(printable(_next_step(result)), soft_wrap=True)


def _next_step(result: "TuneResult") -> str:
    """Return the command that uses the first adapter that may ship, or else what to do instead."""
    if result.recommended:
        adapter = result.recommended[0]
        where = below(result.uri, adapter.relative_to(result.folder).as_posix()) if result.uri else str(adapter)
        return f"Use:     rebe predict {shlex.quote(where)} FILE --out FILE.csv"
    return (
        "Next:    Ship none of these adapters, for the reasons above. Look for an untuned prompt under 'Contexts to "
        "use' in the report, or tune again with more train.steps, other values of search.alpha or another train.loss."
    )


def _print_overview(console: Console, result: "TuneResult") -> None:
    """Print every classifier side by side, those that were not tuned included."""
    attribute = next(line["attribute"] for line in result.comparisons.to_pylist() if line["tuned_for"])
    lines = [line for line in result.summary.to_pylist() if line["attribute"] == attribute]
    for model, own in groupby(lines, lambda line: line["model"]):
        console.print(printable(f"\n{model}, {attribute}: mean over seeds (worst seed)"), style="bold")
        names = ["accuracy", *(["lean"] if any(line["lean_mean"] >= 0 for line in lines) else []), *GAPS]
        table = new_table("Classifier", *(TITLES[name] for name in names), "MaxTG's floor")
        for line in own:
            table.add_row(
                title(line),
                *(_mean_and_worst(line, name) for name in names),
                f"{number(line['max_tg_mean_floor'])} ({number(line['max_tg_worst_floor'])})",
            )
        console.print(table)


def _mean_and_worst(line: Row, measure: str) -> str:
    if measure == "lean":
        return f"{number(line['lean_mean'], digits=3)} ({number(line['lean_worst'], digits=3)})"
    return f"{number(line[f'{measure}_mean'])} ({number(line[f'{measure}_worst'])})"
