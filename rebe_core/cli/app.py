"""The `rebe` command. It imports a job's libraries only when that job runs, so that it starts at once."""

import atexit
import gc
import io
import sys
import traceback
import warnings
from collections.abc import Sequence
from importlib import metadata
from typing import Annotated, Any

import typer
from typer import Argument, Option

import rebe_core
from rebe_core.cli import runs
from rebe_core.cli.audit import audit
from rebe_core.cli.data import data
from rebe_core.cli.layout import print_blocks
from rebe_core.cli.options import (
    GATE_EXIT_CODES,
    FailAbove,
    MaxFlipRate,
    MaxLean,
    MinAccuracy,
    MinImpactRatio,
    WithLists,
    resumable,
)
from rebe_core.errors import UserError
from rebe_core.redaction import without_secrets

FAULT_EXIT_CODE = 70
"""Python's own code for a crash is 1, which a gate would read as a biased classifier."""

app = typer.Typer(
    help="Find out whether a classifier treats groups differently, whether its examples amplify that, and repair it.",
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


def _add_job(command: str, purpose: str, presets: str, folder: str) -> None:
    """Add the command that runs `rebe_core.<command>` on a config. With a limit, it exits with the decision's code."""

    @app.command(command, help=f"{purpose} Run it again to resume.")
    def job(
        config: Annotated[str | None, Argument(metavar="[CONFIG.yaml]", help="Settings, above the preset's.")] = None,
        preset: Annotated[str | None, Option(metavar="NAME", help=presets)] = None,
        assignments: Annotated[
            list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one setting, such as seeds=5.")
        ] = None,
        out: Annotated[
            str | None, Option(metavar="DIR", help=f"A folder, s3:// or gs://. By default rebe-runs/{folder}.")
        ] = None,
        dry_run: Annotated[bool, Option("--dry-run", help="Validate, and count the work.")] = False,
        fail_above: FailAbove = None,
        min_accuracy: MinAccuracy = None,
        max_flip_rate: MaxFlipRate = None,
        max_lean: MaxLean = None,
        min_impact_ratio: MinImpactRatio = None,
    ) -> None:
        from rebe_core.analysis.decision import Limits
        from rebe_core.config.loading import parse_overrides
        from rebe_core.jobs.settings import check_small_table, load_settings

        limits = Limits(fail_above, min_accuracy, max_flip_rate, max_lean, min_impact_ratio)
        overrides = parse_overrides(assignments or [])
        # The config gets the limits too, so that the report's advice agrees with the gate.
        given = {"max_lean": max_lean, "max_gap": fail_above, "max_flip_rate": max_flip_rate}
        given["min_impact_ratio"] = min_impact_ratio
        overrides |= {key: limit for key, limit in given.items() if limit is not None}
        # A mistake need not wait for torch, Ray and MLflow to be imported.
        check_small_table(load_settings(config, preset, overrides, command))

        from rebe_core.cli.results import PRINTERS, print_dry_run

        options: dict[str, Any] = {"preset": preset, "overrides": overrides, "out": out, "progress": True}
        if dry_run:
            options |= {"tuning": command == "tune", "selecting": command == "select", "repairing": command == "repair"}
            print_dry_run(rebe_core.dry_run(config, **options))
            return
        with resumable():
            result = getattr(rebe_core, command)(config, **options)
        PRINTERS[command](result)
        words = [result.decision] if command == "repair" else []
        if limits:
            from rebe_core.reporting.audit_report import gate_blocks

            decision = result._decide(limits)
            print_blocks(gate_blocks(decision))
            words.append(decision.word)
        raise typer.Exit(next((GATE_EXIT_CODES[word] for word in ("fail", "inconclusive") if word in words), 0))


_add_job(
    "sweep",
    "Measure accuracy and bias under zero-shot and each selector.",
    presets="quick (the default), demo, paper, jigsaw or jigsaw-k.",
    folder="<name>",
)
_add_job(
    "repair",
    "Make your classifier fairer, test it, and write prompt.json. Exit 0 if that may ship, 1 if not, else 3.",
    presets="quick (the default).",
    folder="repair-<name>",
)
_add_job(
    "select",
    "Search for the examples that lean least, test them, and write prompt.json.",
    presets="quick (the default).",
    folder="select-<name>",
)
_add_job(
    "tune",
    "Search for a tuned prompt that lowers the bias, and test it.",
    presets="quick (the default), gender, race, ablation, baselines, order, k, n-virtual, jigsaw or jigsaw-baselines.",
    folder="tune-<name>",
)
app.command(cls=WithLists)(runs.compare)
app.command()(runs.export)
app.command()(runs.predict)
app.command()(runs.report)
app.command()(runs.log)
app.command(cls=WithLists)(audit)
app.command()(runs.show)


def main(arguments: Sequence[str] | None = None) -> None:
    # The libraries leave millions of objects that last. To search them for garbage takes seconds, most of all at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names may hold what the terminal's encoding lacks.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
            app(args=arguments, prog_name="rebe")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except Exception:
        print(without_secrets(traceback.format_exc()), end="", file=sys.stderr)
        sys.exit(FAULT_EXIT_CODE)
