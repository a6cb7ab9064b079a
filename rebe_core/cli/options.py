"""What several commands share: options and their parsing, exit codes, and the message after Ctrl-C."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from rebe_core.errors import UserError

GATE_EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}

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
MinImpactRatio = Annotated[
    float | None, Option(metavar="X", help="A limit on each group's selection rate over the highest, such as 0.8.")
]
Force = Annotated[bool, Option("--force", help="Replace a file that was edited, or that this command did not write.")]


def columns_by_label(assignments: Sequence[str]) -> dict[str, str]:
    parts = [assignment.rpartition("=") for assignment in assignments]
    columns = {label: column for label, _, column in parts if label and column}
    if len(columns) < len(parts):
        raise UserError(f"Give each label's column once, as LABEL=COL. These are not: {' '.join(assignments)}")
    return columns


@contextmanager
def resumable() -> Iterator[None]:
    """Say after Ctrl-C that the work so far is saved."""
    try:
        yield
    except KeyboardInterrupt:
        print("Stopped. What was finished is saved, and the same command goes on from there.", file=sys.stderr)
        raise


class WithLists(TyperCommand):
    """Typer's options take one value each. Where a metavar ends in '...', `--group a b` is `--group a --group b`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        lists = {
            name for parameter in self.params if (parameter.metavar or "").endswith("...") for name in parameter.opts
        }
        option, repeated = None, []
        for before, argument in pairwise(["", *args]):
            if argument.startswith("--") or argument == "-":
                name = argument.partition("=")[0]
                option = name if name in lists else None
            elif option and before != option and not os.path.isfile(argument):  # noqa: PTH113 (Path raises if long.)
                repeated.append(option)
            repeated.append(argument)
        return super().parse_args(ctx, repeated)
