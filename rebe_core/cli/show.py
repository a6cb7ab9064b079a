"""The output of `rebe show`."""

from rebe_core.cli.layout import new_table, open_console, printable
from rebe_core.jobs.show import Explanation


def print_explanation(one: Explanation) -> None:
    console = open_console()
    console.print(f"{one.model}, {one.selector}, k={one.k}, seed={one.seed}, row {one.row_id}", style="bold")
    if one.adapter:
        console.print(printable(f"The virtual tokens of the adapter {one.adapter} stand before this prompt."))
    print(f"--- prompt ---\n{printable(one.prompt)}\n--- end ---")  # Rich would wrap it and expand its tabs.
    if one.generated is not None:
        console.print(f"Generated: {one.generated!r}")
    table = new_table("Label", "Log-probability" if one.generated is None else "Cosine", "")
    for label, score in one.scores.items():
        roles = [role for role, name in (("true", one.label), ("predicted", one.prediction)) if name == label]
        table.add_row(printable(label), f"{score:.4f}", ", ".join(roles))
    console.print(table)
