"""An MLflow database or server: finding it, connecting to it, and writing a run's figures."""

import logging
import math
import os
import shlex
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from rebe_core.config.schema import Config
from rebe_core.errors import UserError, first_line
from rebe_core.fileio.atomic import write_bytes
from rebe_core.redaction import without_credentials
from rebe_core.reporting.mlflow_runs import Contents
from rebe_core.store.folder import ARTIFACTS, RunFolder

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")  # Read when MLflow is imported.
# MLflow's own defaults retry a dead server for minutes.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "60")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.tracking.registry import UnsupportedModelRegistryStoreURIException


class UnreachableError(UserError):
    pass


class MlflowStore:
    """Its `client` and its runs are at hand only once it is `connected`."""

    def __init__(self, config: Config, folder: RunFolder) -> None:
        self._config, self._folder = config, folder
        self.server = config.mlflow.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
        if without_credentials(in_environment := os.environ.get("MLFLOW_TRACKING_URI", "")) == self.server:
            self.server = in_environment  # A stored config has the address without its password.
        self._uri = self.server or _sqlite_uri(folder.path / "mlflow.db")
        file = self._uri.removeprefix("sqlite:///").partition("?")[0]
        self._database = Path(unquote(file)).resolve() if self._uri.startswith("sqlite:///") else None

    def how_to_open(self) -> str:
        uri = without_credentials(self._uri)
        return uri if uri.startswith("http") else f"mlflow ui --backend-store-uri {shlex.quote(uri)}"

    @contextmanager
    def connected(self, advice: str) -> Iterator[None]:
        for name in ("mlflow", "alembic", "urllib3"):
            logging.getLogger(name).setLevel(logging.ERROR)
        try:
            self._create_database()
            self.client = MlflowClient(self._uri)
            self._experiment = self._experiment_id()
            if not self.server:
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

    def search(self, tag: str, value: str) -> Iterator[Any]:
        token = None
        while True:
            page = self.client.search_runs([self._experiment], f"tags.`{tag}` = '{value}'", page_token=token)
            yield from page
            if not (token := page.token):
                return

    def create(self, name: str, tags: dict[str, str]) -> Any:
        return self.client.create_run(self._experiment, tags=tags, run_name=name)

    def write(self, run: Any, contents: Contents) -> None:
        """Figures that the run holds already are not sent again."""
        run_id, now = run.info.run_id, int(time.time() * 1000)
        self.client.log_batch(
            run_id,
            metrics=[
                Metric(name, value, now, 0)
                for name, value in contents.metrics.items()
                if not math.isnan(value) and run.data.metrics.get(name) != value
            ],
            params=[Param(name, str(value)) for name, value in contents.params.items() if value is not None],
            tags=[RunTag(name, str(value)) for name, value in contents.tags.items() if value is not None],
        )
        points = []
        for name, curve in contents.curves.items():
            logged = {point.step for point in self.client.get_metric_history(run_id, name)}
            points += [Metric(name, value, now, step) for step, value in curve.items() if step not in logged]
        if points:
            self.client.log_batch(run_id, metrics=points)

    def _create_database(self) -> None:
        """Elsewhere first. MLflow can never again open a database whose creation was interrupted."""
        if self._database and not self._database.exists():
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as staging:
                MlflowClient(_sqlite_uri(Path(staging, "new.db"))).search_experiments()
                write_bytes(self._database, Path(staging, "new.db").read_bytes())

    def _experiment_id(self) -> str:
        name = self._config.mlflow.experiment
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            return self.client.create_experiment(name, artifact_location=self._artifact_root())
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


def _sqlite_uri(file: Path) -> str:
    """SQLAlchemy reads a URI's path as percent-encoded."""
    return "sqlite:///" + str(file).replace("%", "%25").replace("?", "%3F")
