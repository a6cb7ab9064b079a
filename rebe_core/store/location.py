"""Where a sweep's results go."""

import json
import os
from pathlib import Path
from typing import Any

from rebe_core.config.loading import DEFAULT_PRESET, ConfigSource
from rebe_core.fileio.sources import Bucket, below, is_uri, parent_and_name
from rebe_core.store.folder import RUN_ID

RUNS = "rebe-runs"
JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"


def job_runtime_env() -> dict[str, Any]:
    """Return the runtime environment of the Ray job that runs this process, or {} outside a job."""
    return json.loads(os.environ.get(JOB_VARIABLE, "{}")).get("runtime_env") or {}


def output_folder(
    out: str | Path | None, config: ConfigSource, preset: str | None, command: str = "sweep"
) -> Path | str:
    """Return the run folder as an absolute path or a URI."""
    prefix = "" if command == "sweep" else f"{command}-"
    chosen = _default(config, preset, prefix) if out is None else out
    if is_uri(chosen):
        return str(chosen)
    path = Path(chosen).expanduser()
    if path.is_absolute():
        return path.resolve()
    name = path.relative_to(RUNS) if path.parts[:1] == (RUNS,) else path
    runs = os.environ.get("REBE_RUNS")
    if runs and (out is None or JOB_VARIABLE in os.environ):
        return below(runs, name.as_posix()) if is_uri(runs) else (Path(runs).expanduser() / name).resolve()
    # A job's working directory is a cache, which Ray may delete as soon as the job ends.
    return (Path.home() / RUNS / name if job_runtime_env().get("working_dir") else path).resolve()


def _default(config: ConfigSource, preset: str | None, prefix: str) -> Path | str:
    """Return the folder to use without --out. A run folder's own config.yaml resumes in that folder."""
    if not isinstance(config, str | Path):
        return Path(RUNS, prefix + (preset or (DEFAULT_PRESET if config is None else "sweep")))
    home: Path | str
    if is_uri(config):
        home, file = parent_and_name(str(config))
        bucket, home_name = Bucket(home), parent_and_name(home)[1]
        marks = {*bucket.list(), *bucket.list(RUN_ID.partition("/")[0])}
    else:
        path = Path(config).expanduser()
        home, file = path.parent.resolve(), path.name
        marks, home_name = {mark for mark in (RUN_ID, "run.json") if (home / mark).is_file()}, home.name
    if file == "config.yaml" and (RUN_ID if prefix else "run.json") in marks:
        return home
    return Path(RUNS, prefix + (home_name if file == "config.yaml" and "run.json" in marks else Path(file).stem))
