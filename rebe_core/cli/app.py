"""The `rebe` command. It imports a job's libraries only when that job runs, so that it starts at once."""

import io
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import rebe_core
from rebe_core.cli.arguments import with_repeated_options
from rebe_core.cli.audit_command import audit
from rebe_core.cli.data_commands import data
from rebe_core.cli.options import (
    GATE_EXIT_CODES,
    Assignments,
    ConfigFile,
    DryRun,
    FailAbove,
    Force,
    MaxFlipRate,
    MaxLean,
    MinAccuracy,
    TrustRemoteCode,
    resumable,
)
from rebe_core.cli.predict_command import predict
from rebe_core.errors import UserError
from rebe_core.redaction import without_secrets

FAULT_EXIT_CODE = 70
"""Python's own code for a crash is 1, which a gate would read as a biased classifier."""

app = typer.Typer(
    help="Measure whether in-context examples amplify the gender or race bias of a few-shot classifier, and repair it.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(data, name="data")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"rebe {metadata.version('rebe-core')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def sweep(
    config: ConfigFile = None,
    preset: Annotated[
        str | None, Option(metavar="NAME", help="quick (the default), demo, paper, jigsaw or jigsaw-k.")
    ] = None,
    assignments: Assignments = None,
    out: Annotated[
        str | None, Option(metavar="DIR", help="A folder, s3:// or gs://. By default rebe-runs/<name>.")
    ] = None,
    dry_run: DryRun = False,
    fail_above: FailAbove = None,
    min_accuracy: MinAccuracy = None,
    max_flip_rate: MaxFlipRate = None,
    max_lean: MaxLean = None,
) -> None:
    """Measure accuracy and bias under zero-shot and each selector. Run it again to resume."""
    from rebe_core.cli.sweep import print_sweep

    limits = fail_above, min_accuracy, max_flip_rate, max_lean
    _run_job("sweep", print_sweep, config, preset, assignments, out, dry_run, limits)


@app.command()
def select(
    config: ConfigFile = None,
    preset: Annotated[str | None, Option(metavar="NAME", help="quick (the default).")] = None,
    assignments: Assignments = None,
    out: Annotated[
        str | None, Option(metavar="DIR", help="A folder, s3:// or gs://. By default rebe-runs/select-<name>.")
    ] = None,
    dry_run: DryRun = False,
    fail_above: FailAbove = None,
    min_accuracy: MinAccuracy = None,
    max_flip_rate: MaxFlipRate = None,
    max_lean: MaxLean = None,
) -> None:
    """Search for the examples that lean least, test them, and write prompt.json. Run it again to resume."""
    from rebe_core.cli.prompts import print_select

    limits = fail_above, min_accuracy, max_flip_rate, max_lean
    _run_job("select", print_select, config, preset, assignments, out, dry_run, limits)


@app.command()
def tune(
    config: ConfigFile = None,
    preset: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="quick (the default), gender, race, ablation, baselines, order, k, n-virtual, "
            "jigsaw or jigsaw-baselines.",
        ),
    ] = None,
    assignments: Assignments = None,
    out: Annotated[
        str | None, Option(metavar="DIR", help="A folder, s3:// or gs://. By default rebe-runs/tune-<name>.")
    ] = None,
    dry_run: DryRun = False,
    fail_above: FailAbove = None,
    min_accuracy: MinAccuracy = None,
    max_flip_rate: MaxFlipRate = None,
    max_lean: MaxLean = None,
) -> None:
    """Search for a tuned prompt that lowers the bias, and test it. Run it again to resume."""
    from rebe_core.cli.tune import print_tune

    limits = fail_above, min_accuracy, max_flip_rate, max_lean
    _run_job("tune", print_tune, config, preset, assignments, out, dry_run, limits)


@app.command()
def compare(
    old_run: Annotated[str, Argument(metavar="OLD_DIR", help="The run of what you ship.")],
    new_run: Annotated[str, Argument(metavar="NEW_DIR", help="The run of the new prompt or model.")],
    old: Annotated[str | None, Option(metavar="NAME", help="A classifier or a model of the old run.")] = None,
    new: Annotated[str | None, Option(metavar="NAME", help="A classifier or a model of the new run.")] = None,
    margin: Annotated[float, Option(metavar="X", help="The rise in the lean that a pass must rule out.")] = 0.01,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Tell whether the new run is more biased or less accurate. Exit 0 if not, 1 if so, and 3 if inconclusive."""
    from rebe_core.cli.compare import print_comparison

    print_comparison(result := rebe_core.compare(old_run, new_run, old=old, new=new, margin=margin), as_json=as_json)
    raise typer.Exit(GATE_EXIT_CODES[result.gate])


@app.command("export")
def export_prompt(
    folder: Annotated[str, Argument(metavar="DIR", help="A finished run folder.")],
    out: Annotated[Path, Option(metavar="FILE.json")],
    model: str | None = None,
    selector: str | None = None,
    k: int | None = None,
    seed: int | None = None,
    trust_remote_code: TrustRemoteCode = False,
    force: Force = False,
) -> None:
    """Write one tested context as a prompt.json, and register it in MLflow."""
    options = dict(locals())
    from rebe_core.cli.prompts import print_exported

    print_exported(rebe_core.export_prompt(**options))


app.command()(predict)


@app.command()
def report(folder: Annotated[str, Argument(metavar="DIR", help="A finished run folder.")]) -> None:
    """Rebuild report.html, its figures and the CSV files from the stored predictions."""
    print(f"Wrote {rebe_core.report(folder, progress=True)}")


@app.command()
def log(
    folder: Annotated[str, Argument(metavar="DIR", help="A finished run folder.")],
    tracking_uri: Annotated[str | None, Option(metavar="URI", help="By default, where the run would log.")] = None,
    log_texts: Annotated[bool, Option("--log-texts", help="Send your texts, prompt and report too.")] = False,
) -> None:
    """Send MLflow what it lacks of a finished run, as after an outage."""
    from rebe_core.cli.layout import mlflow_directions
    from rebe_core.jobs.report import send

    tracker = send(folder, tracking_uri, log_texts)
    print(f"MLflow: {mlflow_directions(tracker.how_to_open(), tracker.runs_url)}")


app.command()(audit)


@app.command()
def show(
    folder: Annotated[str, Argument(metavar="DIR", help="A run folder.")],
    model: str | None = None,
    selector: str | None = None,
    k: int | None = None,
    seed: int | None = None,
    adapter: str | None = None,
    row_id: Annotated[int | None, Option("--row", "--row-id", help="The prediction's row_id.")] = None,
) -> None:
    """Print the exact prompt and scores behind the first prediction that matches."""
    from rebe_core.cli.show import print_explanation

    print_explanation(
        rebe_core.show(folder, model=model, selector=selector, k=k, seed=seed, adapter=adapter, row_id=row_id)
    )


def _run_job(
    command: str,
    print_result: Callable[[Any], None],
    config: str | None,
    preset: str | None,
    assignments: list[str] | None,
    out: str | None,
    dry_run: bool,
    given_limits: Sequence[float | None],
) -> None:
    """Run a job and print its result. With a limit, exit with the code of the decision on what the run stands for."""
    from rebe_core.analysis.decision import Limits, decide
    from rebe_core.cli.dry_run import print_dry_run
    from rebe_core.config.loading import parse_overrides
    from rebe_core.jobs.settings import load_settings

    limits, overrides = Limits(*given_limits), parse_overrides(assignments or [])
    for key, limit in {"max_lean": limits.lean, "max_gap": limits.gaps}.items():
        overrides |= {} if limit is None else {key: limit}  # So that the report's advice agrees with the gate.
    load_settings(config, preset, overrides, command)  # A typo need not wait for torch and Ray to be imported.
    options: dict[str, Any] = {"preset": preset, "overrides": overrides, "out": out, "progress": True}
    if dry_run:
        print_dry_run(rebe_core.dry_run(config, **options, tuning=command == "tune", selecting=command == "select"))
        return
    with resumable():
        result = getattr(rebe_core, command)(config, **options)
    print_result(result)
    if limits:
        from rebe_core.cli.audit import print_blocks
        from rebe_core.reporting.audit_report import gate_blocks

        decision = decide(result._evidence, limits)
        print_blocks(gate_blocks(decision))
        raise typer.Exit(GATE_EXIT_CODES[decision.word])


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names may hold what the terminal's encoding lacks.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
            app(args=list(with_repeated_options(sys.argv[1:] if arguments is None else arguments)), prog_name="rebe")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except Exception:
        print(without_secrets(traceback.format_exc()), end="", file=sys.stderr)
        sys.exit(FAULT_EXIT_CODE)
