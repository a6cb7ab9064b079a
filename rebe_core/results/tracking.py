"""Logging a sweep to MLflow: a parent run, and a child run for each cell and each training."""

import logging
import math
import os
import shlex
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from rebe_core.config import Config
from rebe_core.debias.adapter import ADAPTER_FILES
from rebe_core.debias.trial import Trial
from rebe_core.errors import UserError, first_line
from rebe_core.files import parquet_bytes, write_bytes, write_csv
from rebe_core.hashing import digest
from rebe_core.redaction import without_credentials
from rebe_core.results import run_contents
from rebe_core.results.analysis import Analysis
from rebe_core.results.folder import ARTIFACTS, DERIVED_FILES, FIGURES, RunFolder
from rebe_core.results.record import Cell
from rebe_core.results.run_contents import Contents
from rebe_core.results.tables import Row

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")  # Read when MLflow is imported.
# MLflow's own defaults retry a dead server for minutes.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "60")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.tracking.registry import UnsupportedModelRegistryStoreURIException

PARENT, CELL, TRIAL = "mlflow.parentRunId", "rebe.cell", "rebe.trial"
SWEEP, LOGGED, SUPERSEDED = "rebe.sweep", "rebe.logged", "rebe.superseded"


class UnreachableError(UserError):
    pass


class Tracker:
    """Finds its earlier runs by their tags, so logging a sweep again adds only what is missing."""

    def __init__(self, config: Config, folder: RunFolder, tuning: object = None) -> None:
        """`tuning` is what, beside the config, tells one tuning from another. A sweep has none."""
        self._config = config
        self._tuning = tuning
        self._trouble = False
        self._folder = folder
        self._server = config.mlflow.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
        if without_credentials(in_environment := os.environ.get("MLFLOW_TRACKING_URI", "")) == self._server:
            self._server = in_environment  # A stored config has the address without its password.
        self._uri = self._server or _sqlite_uri(folder.path / "mlflow.db")
        file = self._uri.removeprefix("sqlite:///").partition("?")[0]
        self._database = Path(unquote(file)).resolve() if self._uri.startswith("sqlite:///") else None

    def how_to_open(self) -> str:
        uri = without_credentials(self._uri)
        return uri if uri.startswith("http") else f"mlflow ui --backend-store-uri {shlex.quote(uri)}"

    def check(self) -> str | None:
        """A warning, before the long work, if the user's server would not take the results now."""
        try:
            if self._server:
                with self._connected("The run goes on, and tries again at its end."):
                    pass
        except UnreachableError as error:
            self._trouble = True
            return str(error)
        return None

    def try_to_log(self, trial: Trial) -> None:
        """While training goes on. If MLflow fails, the training does not: `log` makes up for it, or says why not."""
        if not self._trouble:
            try:
                with self._connected(""):
                    self._log_trial(trial, self._parent(self._folder.run_id(), set()))
            except UserError:
                self._trouble = True

    def try_to_end_as_failed(self) -> None:
        with suppress(UserError), self._connected(""):
            self._client.set_terminated(self._parent(self._folder.run_id(), set()).info.run_id, "FAILED")

    def log(self, analysis: Analysis, trials: Sequence[Trial] = ()) -> None:
        later = f"The results are safe. To send them later, run: rebe log {shlex.quote(str(self._folder))}"
        with self._connected(later if self._server else f"{later} (if mlflow.db is damaged, delete it first)"):
            summary = run_contents.parent(analysis, self._folder.path.name)
            current = {cell.key for cell in analysis.record.cells}
            parent = self._parent(analysis.record.id, current)
            found = sorted(self._search(PARENT, parent.info.run_id), key=lambda run: LOGGED in run.data.tags)
            children = {run.data.tags.get(CELL): run for run in found}
            for key, child in children.items():  # More trials can change the choice, and so the cells.
                if key and child.data.tags.get(SUPERSEDED, "False") != str(key not in current):
                    self._client.set_tag(child.info.run_id, SUPERSEDED, key not in current)
            for trial in trials:
                self._log_trial(trial, parent)
            # The UI lists the newest first, and charts only the first ten. So zero-shot goes in last.
            for cell, contents, rows in reversed(list(run_contents.children(analysis))):
                child = children.get(cell.key)
                if child is None:
                    tags = {PARENT: parent.info.run_id, CELL: cell.key, "rebe.kind": "cell"}
                    child = self._client.create_run(self._experiment, tags=tags, run_name=contents.name)
                self._update(child, contents, rows, partial(self._log_cell_artifacts, cell, rows))
            causes = [[cell.key for cell in analysis.record.all_cells], analysis.summary]
            self._update(parent, summary, causes, self._log_sweep_artifacts)
            # MLflow's client repeats a request that was slow to be answered, which can create a run twice.
            for run in [*self._search(PARENT, parent.info.run_id), *self._search(SWEEP, parent.data.tags[SWEEP])]:
                if _is_empty(run) and not next(self._search(PARENT, run.info.run_id), None):
                    self._client.delete_run(run.info.run_id)

    def _log_trial(self, trial: Trial, parent: Any) -> None:
        contents, own = run_contents.of_trial(trial), digest(parent.info.run_id, trial.key)
        run = next(self._search(TRIAL, own), None)
        if run is None:
            tags = {
                PARENT: parent.info.run_id,
                TRIAL: own,
                "rebe.kind": "training" if trial.number is None else "trial",
            }
            run = self._client.create_run(self._experiment, tags=tags, run_name=contents.name)
        self._update(run, contents, len(trial.losses), lambda _: None)

    @contextmanager
    def _connected(self, advice: str) -> Iterator[None]:
        for name in ("mlflow", "alembic", "urllib3"):
            logging.getLogger(name).setLevel(logging.ERROR)
        try:
            self._create_database()
            self._client = MlflowClient(self._uri)
            self._experiment = self._experiment_id()
            if not self._server:
                self._follow_move()
            yield
        except UserError:
            raise
        except UnsupportedModelRegistryStoreURIException:  # No outage: it would never work.
            raise UserError(
                f"Cannot log to MLflow at {self._uri}: it knows no such kind of address. Give a server's, which starts "
                "with http:// or https://, or a database's, such as sqlite:///mlflow.db."
            ) from None
        except Exception as error:  # Each of MLflow's stores passes on the errors of its own driver.
            raise UnreachableError(f"Cannot log to MLflow at {self._uri}: {first_line(error)} {advice}") from None

    def _create_database(self) -> None:
        """Elsewhere first. MLflow can never again open a database whose creation was interrupted."""
        if self._database and not self._database.exists():
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as staging:
                MlflowClient(_sqlite_uri(Path(staging, "new.db"))).search_experiments()
                write_bytes(self._database, Path(staging, "new.db").read_bytes())

    def _experiment_id(self) -> str:
        name = self._config.mlflow.experiment
        experiment = self._client.get_experiment_by_name(name)
        if experiment is None:
            return self._client.create_experiment(name, artifact_location=self._artifact_root())
        if experiment.lifecycle_stage != "active":
            raise UserError(f"The MLflow experiment '{name}' is deleted. Restore it, or set mlflow.experiment.")
        return experiment.experiment_id

    def _artifact_root(self) -> str | None:
        """Beside the database. Left to MLflow, a database's artifacts go to ./mlruns, which a job may lose."""
        return (self._database.parent / ARTIFACTS).as_uri() if self._database else None

    def _follow_move(self) -> None:
        """MLflow stores absolute paths and cannot change them, but a run folder may be moved or copied."""
        root = self._artifact_root()
        with closing(sqlite3.connect(self._folder.path / "mlflow.db")) as database, database:
            for (old,) in database.execute("SELECT DISTINCT artifact_location FROM experiments").fetchall():
                if old != root and old.endswith(f"/{ARTIFACTS}"):
                    database.execute("UPDATE runs SET artifact_uri = replace(artifact_uri, ?, ?)", (old, root))
                    database.execute(
                        "UPDATE experiments SET artifact_location = ? WHERE artifact_location = ?", (root, old)
                    )

    def _parent(self, run_id: str, cells: Set[str]) -> Any:
        """The parent that this run resumes or extends, or else a new one."""
        identity = digest(run_id, self._shared_params())
        if self._tuning:
            trained = self._config.model_dump(
                include={"train", "search", "attribute", "k"}, exclude={"search": {"trials"}}
            )
            identity = digest(identity, self._tuning, trained)
        for parent in self._search(SWEEP, identity):
            children = (run.data.tags for run in self._search(PARENT, parent.info.run_id))
            if self._tuning or cells >= {tags[CELL] for tags in children if CELL in tags}:
                return parent
        tags = {SWEEP: identity, "rebe.kind": "tuning" if self._tuning else "sweep"}
        return self._client.create_run(self._experiment, tags=tags, run_name=self._folder.path.name)

    def _update(self, run: Any, contents: Contents, causes: object, log_artifacts: Callable[[str], None]) -> None:
        """Log a run unless it holds just this. More seeds can change a cell's verdicts."""
        run_id, state = run.info.run_id, digest(contents[1:4], causes)
        if run.info.status == contents.status and run.data.tags.get(LOGGED) == state:
            return
        now, params = int(time.time() * 1000), self._shared_params() | contents.params
        self._client.log_batch(
            run_id,
            metrics=[
                Metric(name, value, now, 0)
                for name, value in contents.metrics.items()
                if not math.isnan(value) and run.data.metrics.get(name) != value
            ],
            params=[Param(name, str(value)) for name, value in params.items() if value is not None],
            tags=[RunTag(name, str(value)) for name, value in contents.tags.items() if value is not None],
        )
        points = []
        for name, curve in contents.curves.items():
            logged = {point.step for point in self._client.get_metric_history(run_id, name)}
            points += [Metric(name, value, now, step) for step, value in curve.items() if step not in logged]
        if points:
            self._client.log_batch(run_id, metrics=points)
        log_artifacts(run_id)
        self._client.set_tag(run_id, LOGGED, state)
        if contents.status == "RUNNING":
            self._client.update_run(run_id, status=contents.status)
        else:
            self._client.set_terminated(run_id, contents.status)

    def _log_cell_artifacts(self, cell: Cell, rows: Sequence[Row], run_id: str) -> None:
        with tempfile.TemporaryDirectory() as staging:
            Path(staging, "predictions.parquet").write_bytes(parquet_bytes(self._folder.read_whole(cell)))
            write_csv(Path(staging, "metrics.csv"), rows)
            self._client.log_artifacts(run_id, staging)
        if cell.tuned:
            for name in ADAPTER_FILES:
                if (file := self._folder.path / cell.tuned.path / name).is_file():
                    self._client.log_artifact(run_id, str(file), "adapter")

    def _log_sweep_artifacts(self, run_id: str) -> None:
        for name in ("config.yaml", "run.json", *DERIVED_FILES):
            if (file := self._folder.path / name).is_file():
                self._client.log_artifact(run_id, str(file))
        for figure in self._folder.figures():
            self._client.log_artifact(run_id, str(figure), FIGURES)

    def _shared_params(self) -> dict[str, Any]:
        config = self._config
        params = config.model_dump(
            include={"split", "pool_size", "test_size", "order", "order_seed", "embedding_model"}
        )
        params |= config.prompt.model_dump(include={"chat_template", "overflow"})
        params["task"] = config.task if isinstance(config.task, str) else config.task.title
        return params if config.scoring == "likelihood" else params | {"scoring": config.scoring}

    def _search(self, tag: str, value: str) -> Iterator[Any]:
        token = None
        while True:
            page = self._client.search_runs([self._experiment], f"tags.`{tag}` = '{value}'", page_token=token)
            yield from page
            if not (token := page.token):
                return


def _sqlite_uri(file: Path) -> str:
    """SQLAlchemy reads a URI's path as percent-encoded."""
    return "sqlite:///" + str(file).replace("%", "%25").replace("?", "%3F")


def _is_empty(run: Any) -> bool:
    """One of ours that nothing was ever logged to."""
    return "rebe.kind" in run.data.tags and not run.data.params
