"""The output of `rebe select` and `rebe export`."""

import shlex
from typing import TYPE_CHECKING

from rich.console import Console

from rebe_core.cli.layout import open_console, print_notes, printable
from rebe_core.cli.sweep import print_sweep
from rebe_core.fileio.buckets import below

if TYPE_CHECKING:
    from rebe_core.jobs.export import ExportedPrompt
    from rebe_core.jobs.runs import SelectResult


def print_select(result: "SelectResult") -> None:
    print_sweep(result)
    where = below(result.uri, result.prompt.name) if result.uri else str(result.prompt)
    _print_use(open_console(), where, result)


def print_exported(result: "ExportedPrompt") -> None:
    console = open_console()
    console.print(printable(f"Wrote {result.path}"), soft_wrap=True)
    _print_use(console, str(result.path), result)
    print_notes(console, result.notes)


def _print_use(console: Console, file: str, result: "SelectResult | ExportedPrompt") -> None:
    if result.prompt_uri:
        console.print(f"Prompt:  {result.prompt_uri} in MLflow, and as a model {result.model_uri}", soft_wrap=True)
    console.print(printable(f"Use:     rebe predict {shlex.quote(file)} FILE --out FILE.csv"), soft_wrap=True)
