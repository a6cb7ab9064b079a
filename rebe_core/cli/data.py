"""The output of `rebe data`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from rebe_core.cli.layout import new_table, open_console, print_notes, printable

if TYPE_CHECKING:
    from rebe_core.jobs.paraphrase import Paraphrased


def print_paraphrased(result: "Paraphrased", out: Path) -> None:
    console = open_console()
    console.print(f"Wrote {result.rows:,} rows to {out} ({result.replies:,} new replies)", soft_wrap=True)
    if result.rejects:
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in result.rejected.items())
        console.print(
            f"Left out {sum(result.rejected.values()):,} rows ({reasons}). See {result.rejects}, and raise --attempts "
            "to try them again.",
            soft_wrap=True,
        )
    print_notes(console, result.notes)


def print_stats(corpora: Mapping[str, Mapping[str, tuple[float, float]]]) -> None:
    table = new_table("Mean (standard deviation)", *map(printable, corpora))
    for measure in next(iter(corpora.values())):
        table.add_row(measure, *("{:.2f} ({:.2f})".format(*found[measure]) for found in corpora.values()))
    open_console().print(table)
