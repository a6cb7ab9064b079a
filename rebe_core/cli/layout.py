"""A console and tables in which users' text is never markup."""

import os
import re
import shlex
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Rich is imported when something is printed, since it would double the time of `rebe --help`.
    from rich.console import Console
    from rich.table import Table

    from rebe_core.reporting.audit_report import Block

WIDE = 130
LONGEST_HEADER = 14
"""A column of numbers is never folded, unless its header is longer than this."""


def open_console() -> "Console":
    from rich.console import Console

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal and "COLUMNS" not in os.environ:
        console.width = WIDE
    return console


def new_table(*headers: str, words: int = 1) -> "Table":
    """Return an empty table whose first `words` columns hold words, and the others numbers."""
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for i, header in enumerate(headers):
        table.add_column(header, justify="left" if i < words else "right", overflow="fold")
    return table


def print_notes(console: "Console", notes: Iterable[str]) -> None:
    for note in notes:
        console.print(f"\n{printable(note)}", soft_wrap=not console.is_terminal)


def print_blocks(blocks: Iterable["Block"]) -> None:
    console = open_console()
    for position, block in enumerate(blocks):
        if block.table:
            header, *rows = ([printable(value) for value in row] for row in block.table)
            table = new_table(*header, words=block.words)
            for column, values in list(zip(table.columns, zip(*rows, strict=True), strict=False))[block.words :]:
                column.min_width, column.no_wrap = max(map(len, values)), len(str(column.header)) <= LONGEST_HEADER
            for row in rows:
                table.add_row(*row)
            console.print(table, "", sep="\n")
        else:
            text = f"\n{block.text}" if block.heading and position else block.text
            console.print(printable(text), style="bold" if block.heading else None, soft_wrap=not console.is_terminal)


def printable(text: str) -> str:
    """Return `text` with the control characters that a terminal would obey escaped."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)


def print_use(console: "Console", file: str, *options: str) -> None:
    """Print the command that classifies with a prompt file or an adapter."""
    command = shlex.join(["rebe", "predict", file, "FILE", "--out", "FILE.csv", *options])
    console.print(printable(f"Use:     {command}"), soft_wrap=True)


def print_registered(console: "Console", prompt_uri: str | None, model_uri: str | None) -> None:
    if prompt_uri:
        console.print(f"Prompt:  {prompt_uri} in MLflow, and as a model {model_uri}", soft_wrap=True)
    elif model_uri:
        console.print(f"Model:   {model_uri} in MLflow", soft_wrap=True)


def mlflow_directions(address_or_command: str, runs_url: str | None) -> str:
    """Return a server's link to the runs, or the command that serves a database and then that link."""
    if runs_url is None:
        return address_or_command
    return runs_url if address_or_command.startswith("http") else f"{address_or_command}\n         then open {runs_url}"
