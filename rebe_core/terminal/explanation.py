"""The output of `rebe show`."""

from rebe_core.results.explanation import Explanation
from rebe_core.terminal.layout import new_table, open_console, printable


def print_explanation(one: Explanation) -> None:
    console = open_console()
    console.print(f"{one.model}, {one.selector}, k={one.k}, seed={one.seed}, row {one.row_id}", style="bold")
    if one.adapter:
        console.print(printable(f"The virtual tokens of the adapter {one.adapter} stand before this prompt."))
    print(f"--- prompt ---\n{one.prompt}\n--- end ---")  # Rich would wrap it and expand its tabs.
    table = new_table("Label", "Log-probability", "")
    for label, score in one.scores.items():
        roles = [role for role, name in (("true", one.label), ("predicted", one.prediction)) if name == label]
        table.add_row(label, f"{score:.4f}", ", ".join(roles))
    console.print(table)
