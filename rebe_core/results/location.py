"""Where a sweep's results go."""

import json
import os
from pathlib import Path
from typing import Any

from rebe_core.config_loading import DEFAULT_PRESET, ConfigSource
from rebe_core.errors import UserError
from rebe_core.results.folder import RUN_ID

RUNS = "rebe-runs"


def job_runtime_env() -> dict[str, Any]:
    """The runtime environment of the Ray job that this process is, if it is one."""
    return json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")).get("runtime_env") or {}


def output_folder(out: str | Path | None, config: ConfigSource, preset: str | None, *, tuning: bool = False) -> Path:
    if out is not None and "://" in str(out):
        raise UserError(f"--out takes a folder on this machine, not '{out}'.")
    path = Path(out).expanduser() if out is not None else _default(config, preset, "tune-" * tuning)
    # A job's working directory is a cache, which Ray may delete as soon as the job ends.
    if job_runtime_env().get("working_dir") and not path.is_absolute():
        path = Path.home() / (path if path.parts[:1] == (RUNS,) else RUNS / path)
    return path.resolve()


def _default(config: ConfigSource, preset: str | None, prefix: str) -> Path:
    if not isinstance(config, str | Path):
        return Path(RUNS, prefix + (preset or (DEFAULT_PRESET if config is None else "sweep")))
    file = Path(config).expanduser()
    if file.name == "config.yaml" and (file.parent / (RUN_ID if prefix else "run.json")).is_file():
        return file.parent
    stored = file.name == "config.yaml" and (file.parent / "run.json").is_file()
    return Path(RUNS, prefix + (file.resolve().parent.name if stored else file.stem))
