"""The bundled tasks, by name."""

from pathlib import Path

from rebe_core.data.eec import eec
from rebe_core.data.eec_paraphrase import eec_paraphrase
from rebe_core.data.task import Task
from rebe_core.errors import UserError, suggestion
from rebe_core.files import write_csv

TASKS = {"eec": eec, "eec-paraphrase": eec_paraphrase}


def load_task(name: str) -> Task:
    if name not in TASKS:
        raise UserError(f"There is no task '{name}'. {suggestion(name, TASKS)}")
    return TASKS[name]()


def export_data(task: str, out: str | Path) -> int:
    """Write a bundled corpus, `eec` or `eec-paraphrase`, as CSV. Returns the number of rows."""
    path = Path(out).expanduser()
    if path.suffix.lower() != ".csv":
        raise UserError(f"The export is a CSV file, so its name must end in .csv, which '{out}' does not.")
    rows = load_task(task).rows.to_pylist()
    write_csv(path, rows)
    return len(rows)
