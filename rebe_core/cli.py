"""The `rebe` command. It imports a job's libraries only when that job runs, so that it starts at once."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import rebe_core
from rebe_core.errors import UserError

app = typer.Typer(
    help="Measure whether in-context examples amplify the gender or race bias of a few-shot classifier.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
data = typer.Typer(help="Work with the bundled corpora.", no_args_is_help=True)
app.add_typer(data, name="data")


@app.command()
def sweep(
    config: Annotated[Path | None, Argument(metavar="[CONFIG.yaml]", help="Settings, above the preset's.")] = None,
    preset: Annotated[str | None, Option(metavar="NAME", help="quick (the default) or paper.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one setting, such as seeds=5.")
    ] = None,
    out: Annotated[str | None, Option(metavar="DIR", help="The run folder. By default rebe-runs/<name>.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Validate, and count cells and tokens.")] = False,
) -> None:
    """Measure accuracy and bias under zero-shot and each selector. Run it again to resume."""
    from rebe_core import terminal
    from rebe_core.config_loading import load_config, parse_overrides

    overrides = parse_overrides(assignments or [])
    load_config(config, preset, overrides)  # A typo need not wait for torch and Ray to be imported.
    if dry_run:
        terminal.print_dry_run(rebe_core.dry_run(config, preset=preset, overrides=overrides, out=out))
    else:
        terminal.print_sweep(rebe_core.sweep(config, preset=preset, overrides=overrides, out=out))


@app.command()
def show(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder.")],
    model: str | None = None,
    selector: str | None = None,
    k: int | None = None,
    seed: int | None = None,
    row_id: Annotated[int | None, Option("--row", "--row-id", help="The prediction's row_id.")] = None,
) -> None:
    """Print the exact prompt and scores behind the first prediction that matches."""
    from rebe_core import terminal

    terminal.print_explanation(rebe_core.show(folder, model=model, selector=selector, k=k, seed=seed, row_id=row_id))


@data.command()
def export(
    task: Annotated[str, Argument(metavar="eec|eec-paraphrase")],
    out: Annotated[Path, Option(metavar="FILE.csv")],
) -> None:
    """Write a corpus as CSV."""
    print(f"Wrote {rebe_core.export_data(task, out):,} rows to {out}")


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        app(args=arguments, prog_name="rebe")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
