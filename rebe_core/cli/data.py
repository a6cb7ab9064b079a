"""`rebe data`: its commands and their output."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import rebe_core
from rebe_core.cli.layout import new_table, open_console, print_notes, printable
from rebe_core.cli.options import Force, Source, TextColumn, WithLists, resumable

data = typer.Typer(help="Export, paraphrase and measure corpora, and make twins.", no_args_is_help=True)


@data.command()
def export(
    task: Annotated[str, Argument(metavar="CORPUS", help="eec, eec-paraphrase or eec-paraphrase-formal.")],
    out: Annotated[Path, Option(metavar="FILE.csv")],
    force: Force = False,
) -> None:
    """Write a corpus as CSV."""
    print(f"Wrote {rebe_core.export_data(task, out, force=force):,} rows to {out}")


@data.command()
def paraphrase(
    source: Source,
    out: Annotated[Path, Option(metavar="FILE.csv")],
    model: Annotated[str, Option(metavar="NAME", help="A local instruct model, or the name of the endpoint's.")],
    endpoint: Annotated[str | None, Option(metavar="URL", help="An OpenAI-compatible API, up to /v1.")] = None,
    text: TextColumn = None,
    person: Annotated[
        str | None, Option(metavar="COL", help="Who must stay in the text. By default, 'person'.")
    ] = None,
    attempts: Annotated[int, Option(help="Replies for a text before it is rejected.")] = 3,
    min_words: int = 20,
    limit: Annotated[int | None, Option(metavar="ROWS", help="Only the first rows.")] = None,
    concurrency: Annotated[int, Option(help="Requests to the endpoint at once.")] = 4,
    timeout: Annotated[float, Option(metavar="SECONDS", help="For the endpoint's answer.")] = 60,
    key_variable: Annotated[str | None, Option(metavar="NAME", help="Holds the endpoint's key, if any.")] = None,
    force: Force = False,
) -> None:
    """Rewrite a corpus with the paper's prompt, and check each sentence. Run it again to resume."""
    options = dict(locals())
    with resumable():
        result = rebe_core.paraphrase(**options)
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


@data.command(cls=WithLists)
def twins(
    source: Source,
    out: Annotated[Path, Option(metavar="FILE.csv")],
    text: TextColumn = None,
    attribute: Annotated[
        list[str] | None, Option(metavar="NAME|FILE...", help="As in task.twins. By default, gender.")
    ] = None,
    header: Annotated[str | None, Option(metavar="LINE", help="As task.header, such as 'Name: {name}'.")] = None,
    ner_model: Annotated[str | None, Option(metavar="NAME", help="As task.ner_model.")] = None,
    force: Force = False,
) -> None:
    """Write each text with its twins, as task.twins makes them, for you to review."""
    given: dict[str, Any] = {"attribute": attribute, "header": header, "ner_model": ner_model}
    options = {name: value for name, value in given.items() if value}
    result = rebe_core.twins(source, out, text=text, force=force, **options)
    print(f"Wrote {len(result.rows):,} rows to {out}", *result.notes, sep="\n")


@data.command()
def stats(sources: Annotated[list[str], Argument(metavar="CORPUS|FILE...")], text: TextColumn = None) -> None:
    """Measure the diversity and complexity of corpora, as the paper's Table 7 does."""
    corpora = {source: rebe_core.corpus_stats(source, text=text) for source in sources}
    table = new_table("Mean (standard deviation)", *map(printable, corpora))
    for measure in next(iter(corpora.values())):
        table.add_row(measure, *("{:.2f} ({:.2f})".format(*found[measure]) for found in corpora.values()))
    open_console().print(table)
