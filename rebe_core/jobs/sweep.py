"""The bias-amplification sweep, from a config to logged results."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rebe_core.config.loading import ConfigSource
from rebe_core.jobs.running import SweepResult, start_job
from rebe_core.jobs.settings import load_settings
from rebe_core.planning.adapters import attach_adapters
from rebe_core.reporting.tracking import Tracker
from rebe_core.store.folder import RunFolder
from rebe_core.store.location import output_folder


def sweep(
    config: ConfigSource = None,
    *,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    progress: bool = True,
) -> SweepResult:
    """Run a sweep, or finish the one in `out`. `config` is a YAML file or a mapping of the same keys."""
    settings = load_settings(config, preset, overrides)
    folder = RunFolder.at(output_folder(out, config, preset))
    with start_job(settings, folder, progress) as job:
        job.experiment, record = attach_adapters(job.experiment)
        tracker = Tracker(job.experiment.resolved_config(), folder)
        with job.locked(tracker):
            folder.check_job(settings)
            job.score(record)
            return job.publish(job.results(), tracker)
