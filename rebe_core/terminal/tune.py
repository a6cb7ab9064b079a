"""The output of `rebe tune`."""

import shlex
from itertools import groupby
from typing import TYPE_CHECKING

from rebe_core.debias.trial import SEARCHED
from rebe_core.results.wording import number
from rebe_core.terminal.layout import new_table, open_console, printable
from rebe_core.terminal.sweep import print_closing, print_comparisons

if TYPE_CHECKING:
    from rebe_core.engine.tune import TuneResult


def print_tune(result: "TuneResult") -> None:
    console = open_console()
    for search, lines in groupby(
        result.trials.to_pylist(), lambda line: (line["model"], line["selector"], line["loss"])
    ):
        console.print(printable("\n{}, {}, {} loss: trials on the validation rows".format(*search)), style="bold")
        table = new_table("Trial", "Status", *SEARCHED, "Steps", "Accuracy", "Bias", "", words=2)
        for line in lines:
            marks = ["chosen"] * line["chosen"] + ["not acceptable"] * (line["acceptable"] is False)
            table.add_row(
                str(line["trial"]),
                line["status"],
                *("" if line[name] is None else f"{line[name]:.3g}" for name in SEARCHED),
                str(line["steps"]),
                number(line["accuracy"]),
                number(line["bias"], digits=3),
                ", ".join(marks),
            )
        console.print(table)
    print_comparisons(console, result)
    print_closing(console, result, f"{result.steps_trained:,} new training steps, ")
    adapter = shlex.quote(str(result.adapters[0]))
    console.print(printable(f"Use:     rebe predict {adapter} FILE --out FILE.csv"), soft_wrap=True)
