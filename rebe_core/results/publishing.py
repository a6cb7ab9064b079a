"""Writing the files that follow from the predictions."""

from pathlib import Path

from rebe_core.files import write_csv
from rebe_core.results.analysis import Analysis, analyse
from rebe_core.results.folder import RunFolder
from rebe_core.results.report.page import write_report
from rebe_core.results.tables import trial_rows


def report(folder: str | Path) -> Path:
    """Rebuild a finished run's report, figures and CSV files from its predictions. Returns the report's path."""
    with RunFolder.at(folder).locked(existing=True) as run:
        publish(run)
    return run.path / "report.html"


def publish(folder: RunFolder) -> Analysis:
    analysis = analyse(folder)
    tables = {
        "metrics.csv": analysis.metrics,
        "summary.csv": analysis.summary,
        "comparisons.csv": analysis.comparisons,
        "trials.csv": trial_rows(analysis.record.searches),
    }
    for name, rows in tables.items():
        if rows:
            write_csv(folder.path / name, rows)
    write_report(analysis, folder)
    folder.push_all()
    return analysis
