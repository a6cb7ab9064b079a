"""Loading a job's config, with the checks that need neither torch nor Ray."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rebe_core.classifiers.selectors import SELECTORS
from rebe_core.config.loading import KINDS, ConfigSource, load
from rebe_core.config.repairs import TuneConfig
from rebe_core.config.schema import SELECTED, Config
from rebe_core.config.task import TaskConfig
from rebe_core.data.catalog import read_rows
from rebe_core.errors import UserError, suggestion

SMALL_TABLE_BYTES = 2**24
"""Reading this much takes less time than importing torch."""


def load_settings(
    source: ConfigSource, preset: str | None, overrides: Mapping[str, Any] | None, command: str = "sweep"
) -> Config:
    """Return the config of a command, or raise UserError for the first mistake in it."""
    config = load(KINDS[command], source, preset, overrides)
    choices = [name for name in SELECTORS if name != SELECTED]
    trained = config.train.selectors if isinstance(config, TuneConfig) else None
    for key, names in {"selectors": config.selectors, "train.selectors": trained or []}.items():
        if unknown := [name for name in names if name not in choices]:
            raise UserError(f"Config key {key}: {unknown[0]!r} is not a choice. {suggestion(unknown[0], choices)}")
    k = max(config.every_k)
    for name in config.selectors:
        most = SELECTORS[name].max_k
        if most and k > most:
            raise UserError(f"{name} picks among the {most} nearest rows, so k cannot be {k}. Lower k.")
    return config


def check_small_table(config: Config) -> None:
    """Raise UserError if the task's files cannot be read as it says. A large file or a pipe is read later."""
    if isinstance(config.task, TaskConfig) and config.task.path:
        files = [Path(str(source)).expanduser() for source, _ in config.task.sources()]
        if all(file.is_file() and file.stat().st_size < SMALL_TABLE_BYTES for file in files):
            read_rows(config.task)
