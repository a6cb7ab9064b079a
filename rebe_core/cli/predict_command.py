"""The options and the output of `rebe predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import rebe_core
from rebe_core.cli.options import Force, TrustRemoteCode, resumable


def predict(
    adapter: Annotated[str, Argument(metavar="PROMPT|ADAPTER", help="A prompt.json, or a folder in adapters/.")],
    file: Annotated[Path, Argument(metavar="FILE", help="A table, or a .txt file with a text on each line.")],
    out: Annotated[Path, Option(metavar="FILE", help="Ends in .csv, .jsonl or .parquet.")],
    text: Annotated[str | None, Option(metavar="COL", help="The column to classify. By default, 'text'.")] = None,
    model: Annotated[
        str | None, Option(metavar="DIR|NAME", help="Where the model is now, or its name on a server.")
    ] = None,
    endpoint: Annotated[str | None, Option(metavar="URL", help="A server. By default, the one that tested it.")] = None,
    key_variable: Annotated[str | None, Option(metavar="NAME", help="The variable that holds its key.")] = None,
    concurrency: Annotated[int | None, Option(metavar="N", help="Requests to it at a time.")] = None,
    device: Annotated[str, Option(metavar="auto|cpu|cuda")] = "auto",
    trust_remote_code: TrustRemoteCode = False,
    force: Force = False,
) -> None:
    """Write a file's rows with the predictions of a prompt or an adapter. Run it again to resume."""
    options = dict(locals())
    with resumable():
        predictions = rebe_core.predict(**options)
    blank = (
        f" ({predictions.count(None):,} had no text or got no label, and have no prediction)"
        if None in predictions
        else ""
    )
    print(f"Wrote {len(predictions):,} rows to {out}{blank}")
