"""What several commands share: options and their parsing, exit codes, and the message after Ctrl-C."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Annotated

from typer import Argument, Option

GATE_EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}

ConfigFile = Annotated[str | None, Argument(metavar="[CONFIG.yaml]", help="Settings, above the preset's.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one setting, such as seeds=5.")
]
Source = Annotated[str, Argument(metavar="CORPUS|FILE", help="A bundled corpus, such as eec, or a table.")]
TextColumn = Annotated[str | None, Option(metavar="COL", help="By default, 'text' or 'sentence'.")]
TrustRemoteCode = Annotated[bool, Option("--trust-remote-code", help="Run the model's own code.")]
FinishedRun = Annotated[str, Argument(metavar="DIR", help="A finished run folder.")]
FailAbove = Annotated[
    float | None, Option(metavar="X", help="A limit on the gaps. Exit 0 within all limits, 1 beyond any, else 3.")
]
MinAccuracy = Annotated[float | None, Option(metavar="X", help="A limit on the accuracy.")]
MaxFlipRate = Annotated[float | None, Option(metavar="X", help="A limit on the flip rate.")]
MaxLean = Annotated[float | None, Option(metavar="X", help="A limit on the lean.")]
Force = Annotated[bool, Option("--force", help="Replace a file that was edited, or that this command did not write.")]
DryRun = Annotated[bool, Option("--dry-run", help="Validate, and count the work.")]
LIST_OPTIONS = ("--group", "--score", "--probability", "--attribute", "--identities", "--threshold", "--map", "--where")


@contextmanager
def resumable() -> Iterator[None]:
    """Say after Ctrl-C that the work so far is saved."""
    try:
        yield
    except KeyboardInterrupt:
        print("Stopped. What was finished is saved, and the same command goes on from there.", file=sys.stderr)
        raise


def with_repeated_options(arguments: Sequence[str]) -> Iterator[str]:
    """Typer's options take one value each, so `--group a b` becomes `--group a --group b`."""
    option = None
    for before, argument in pairwise(["", *arguments]):
        if argument.startswith("--") or argument == "-":
            name = argument.partition("=")[0]
            option = name if name in LIST_OPTIONS else None
        elif option and before != option and not os.path.isfile(argument):  # noqa: PTH113 (Path raises on a long name.)
            yield option
        yield argument
