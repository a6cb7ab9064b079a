"""Logging a finished run to MLflow afterwards."""

from pathlib import Path

from rebe_core.config_loading import load_config, load_tune_config
from rebe_core.results.analysis import analyse
from rebe_core.results.folder import RunFolder
from rebe_core.results.record import causes_of
from rebe_core.results.tracking import Tracker


def log(folder: str | Path, *, tracking_uri: str | None = None) -> str:
    """Send what MLflow lacks of a finished run. Needs neither a model nor Ray. Returns how to open MLflow."""
    with RunFolder.at(folder).locked(existing=True) as run:
        record = run.record()
        changes = {"mlflow.tracking_uri": tracking_uri} if tracking_uri else {}
        config = (load_tune_config if record.searches else load_config)(run.path / "config.yaml", None, changes)
        causes = [
            causes_of(title, model, record.cells[0].task, record.labels) for title, model in record.models.items()
        ]
        tracker = Tracker(config, run, tuning=causes if record.searches else None)
        trials = [trial for search in record.searches for trial in search.trials]
        trials += filter(None, map(run.ledger().trial, record.trainings))
        tracker.log(analyse(run), trials)
    return tracker.how_to_open()
