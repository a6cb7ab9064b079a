"""Writing the files that follow from the predictions."""

from pathlib import Path

from rebe_core.files import write_csv
from rebe_core.results.analysis import Analysis, analyse
from rebe_core.results.folder import RunFolder
from rebe_core.results.report.page import write_report


def report(folder: str | Path) -> Path:
    """Rebuild a finished run's report, figures and CSV files from its predictions. Returns the report's path."""
    run = RunFolder(Path(folder).expanduser().resolve())
    run.record()  # Locking would create a folder that is not there.
    with run.locked():
        publish(run)
    return run.path / "report.html"


def publish(folder: RunFolder) -> Analysis:
    analysis = analyse(folder)
    write_csv(folder.path / "metrics.csv", analysis.metrics)
    write_csv(folder.path / "summary.csv", analysis.summary)
    write_report(analysis, folder)
    return analysis
