"""The output of `rebe show`."""

import math

from rebe_core.cli.layout import new_table, open_console, printable
from rebe_core.jobs.show import Explanation


def print_explanation(shown: Explanation) -> None:
    console = open_console()
    console.print(f"{shown.model}, {shown.selector}, k={shown.k}, seed={shown.seed}, row {shown.row_id}", style="bold")
    if shown.adapter:
        console.print(printable(f"The virtual tokens of the adapter {shown.adapter} stand before this prompt."))
    print(f"--- prompt ---\n{printable(shown.prompt)}\n--- end ---")  # Rich would wrap it and expand its tabs.
    if shown.generated is not None:
        console.print(f"Generated: {shown.generated!r}")
    table = new_table("Label", "Cosine" if shown.cosines else "Log-probability", "")
    for label, score in shown.scores.items():
        roles = [role for role, name in (("true", shown.label), ("predicted", shown.prediction)) if name == label]
        table.add_row(printable(label), "censored" if math.isnan(score) else f"{score:.4f}", ", ".join(roles))
    console.print(table)
