"""An MLflow database or server: finding it, connecting to it, and writing metrics, models and prompts."""

import json
import logging
import math
import os
import re
import shlex
import sqlite3
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from rebe_core.classifiers.classifier import Classifier
from rebe_core.config.schema import Config
from rebe_core.errors import UserError, first_line
from rebe_core.fileio.writing import write_bytes
from rebe_core.process_settings import environment, log_level
from rebe_core.redaction import without_credentials
from rebe_core.reporting.mlflow_runs import COLUMNS, Contents
from rebe_core.store.folder import ARTIFACTS, RunFolder
from rebe_core.wording import slugs

DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # MLflow's own defaults retry a dead server for minutes.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "60",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_UV_AUTO_DETECT": "false",  # Else a model gets the uv project of the working directory as its environment.
}
MODEL = "model"
MODEL_REQUIREMENTS = (
    *("charset-normalizer", "filelock", "huggingface-hub", "numpy", "openai", "pandas", "peft", "psutil", "pyarrow"),
    *("pydantic", "PyYAML", "regex", "rich", "safetensors", "scipy", "sentence-transformers", "torch"),
    *("transformers", "urllib3"),
)
"""The packages that `Classifier` imports. ReBE itself is on no package index, so a model holds a copy of it."""
VIEW = "rebe"
LOCAL_UI = "http://127.0.0.1:5000"
STORE_LIBRARIES = {"mlflow", "alembic", "sqlalchemy", "sqlite3", "urllib3", "boto3", "botocore", "google", "azure"}
"""MLflow passes on the errors of its database's and its artifact store's drivers, most of which are optional."""


@contextmanager
def mlflow_settings() -> Iterator[None]:
    """Give MLflow our defaults, and quiet its logs, for one block. A block inside another changes nothing.

    MLflow is imported here, and not before the work that a user waits for.
    """
    with environment(**{name: value for name, value in DEFAULTS.items() if name not in os.environ}):
        import_module("mlflow")  # It starts its telemetry, and sets its loggers' levels.
        with log_level(logging.ERROR, "mlflow", "alembic", "urllib3"):
            yield


class UnreachableError(UserError):
    """MLflow, its database or the network failed. The results can be logged later."""


class MlflowStore:
    """The MLflow store of one run folder. Its `client` and its runs are at hand only while it is `connected`."""

    def __init__(self, config: Config, folder: RunFolder) -> None:
        self._config, self._folder = config, folder
        self.server = config.mlflow.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
        in_environment = os.environ.get("MLFLOW_TRACKING_URI", "")
        if without_credentials(in_environment) == self.server:
            self.server = in_environment  # A stored config has the address without its password.
        self._uri = self.server or _sqlite_uri(folder.path / "mlflow.db")
        self._databricks = self._uri.partition("://")[0] == "databricks"
        file = self._uri.removeprefix("sqlite:///").partition("?")[0]
        self._database = Path(unquote(file)).resolve() if self._uri.startswith("sqlite:///") else None
        self.in_run_folder = self._database == (folder.path / "mlflow.db").resolve()

    def how_to_open(self) -> str:
        uri = without_credentials(self._uri)
        if self._databricks:
            return f"the experiment {self._config.mlflow.experiment} in your Databricks workspace"
        return uri if uri.startswith("http") else f"mlflow ui --backend-store-uri {shlex.quote(uri)}"

    def runs_url(self) -> str | None:
        """Return the page of the experiment's runs: on the server, or where `mlflow ui` serves by default.

        That list has no metric among its columns unless its link names a saved view, so one is saved.
        """
        if self._databricks:  # Its address is in the user's Databricks profile.
            return None
        uri = without_credentials(self._uri).rstrip("/")
        view = json.dumps(
            {"selectedColumns": COLUMNS, "columnOrder": COLUMNS, "columnWidths": dict.fromkeys(COLUMNS, 98)}
        )
        self.client.set_experiment_tag(self._experiment, f"mlflow.sharedViewState.{VIEW}", view)
        page = f"experiments/{self._experiment}/runs?viewStateShareKey={VIEW}"
        return f"{uri if uri.startswith('http') else LOCAL_UI}/#/{page}"

    @contextmanager
    def connected(self, advice: str) -> Iterator[None]:
        """Open the store for one block. If the store fails, raise UnreachableError with `advice` at its end."""
        try:
            with mlflow_settings():
                self._open()
                yield
        except Exception as error:
            library = type(error).__module__.partition(".")[0]
            if library not in STORE_LIBRARIES and not isinstance(error, OSError | ModuleNotFoundError):
                raise
            raise UnreachableError(f"Cannot log to MLflow at {self._uri}: {first_line(error)} {advice}") from None

    def search(self, tag: str, value: str) -> Iterator[Any]:
        token = None
        while True:
            page = self.client.search_runs([self._experiment], f"tags.`{tag}` = '{value}'", page_token=token)
            yield from page
            token = page.token
            if not token:
                return

    def create(self, name: str, tags: dict[str, str]) -> Any:
        return self.client.create_run(self._experiment, tags=tags, run_name=name)

    def write(self, run: Any, contents: Contents) -> None:
        """Send the run's tags, and those of its params and metrics that it does not hold yet."""
        from mlflow.entities import Metric, Param, RunTag

        run_id, now = run.info.run_id, int(time.time() * 1000)
        self.client.log_batch(
            run_id,
            metrics=[
                Metric(name, value, now, 0)
                for name, value in contents.metrics.items()
                if not math.isnan(value) and run.data.metrics.get(name) != value
            ],
            params=[
                Param(name, str(value))
                for name, value in contents.params.items()
                if value is not None and name not in run.data.params  # MLflow refuses a change, as of a file's path.
            ],
            tags=[RunTag(name, str(value)) for name, value in contents.tags.items() if value is not None],
        )
        points = []
        for name, curve in contents.curves.items():
            logged = {point.step for point in self.client.get_metric_history(run_id, name)}
            points += [Metric(name, value, now, step) for step, value in curve.items() if step not in logged]
        if points:
            self.client.log_batch(run_id, metrics=points)

    def artifacts(self, run_id: str) -> Any:
        """Return the run's artifact repository. The client caches its own, and so writes to where a run folder was."""
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
        from mlflow.utils.uri import add_databricks_profile_info_to_artifact_uri

        uri = self.client.get_run(run_id).info.artifact_uri
        return get_artifact_repository(add_databricks_profile_info_to_artifact_uri(uri, self._uri), self._uri)

    def log_model(self, run_id: str, classifier: Path) -> None:
        """Log a prompt.json, its folder or an adapter's as the run's artifact `model`."""
        from mlflow import pyfunc

        loader = Path(__file__).with_name("rebe_pyfunc.py")
        with tempfile.TemporaryDirectory() as staging:
            folder = str(Path(staging, MODEL))
            pyfunc.save_model(
                folder,
                loader_module=loader.stem,
                data_path=str(classifier),
                code_paths=[str(loader), str(_zip_package(Path(staging)))],
                # A package index has no build with a local label, such as torch's +cpu.
                pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in MODEL_REQUIREMENTS],
            )
            self.artifacts(run_id).log_artifacts(folder, MODEL)

    def register_prompt(self, name: str, prompt: Classifier) -> str | None:
        """Add a version to the prompt registry, and return its address. A chat prompt is registered as messages.

        Return None for a repair, whose prompt alone is the biased original. So too on Databricks: its registry is
        Unity Catalog, where a name needs a catalog and a schema.
        """
        if self._databricks or prompt.lora or prompt.mask:
            return None
        texts = [message["content"] for message in prompt.messages] if prompt.chat_tail else [prompt.completion]
        variables = {prompt.placeholders[name]: slug for name, slug in slugs(prompt.placeholders).items()}
        parts = [re.split(f"({'|'.join(map(re.escape, variables))})", text) for text in texts]
        # Only Jinja can escape braces, and MLflow uses it for a template that has a statement.
        jinja = any("{{" in part or "{%" in part for own in parts for part in own[::2])

        def written(part: str) -> str:
            if part in variables:
                return "{{" + variables[part] + "}}"
            return part.replace("{", "{{ '{' }}") + "{% if 0 %}{% endif %}" if jinja else part

        texts = ["".join(map(written, own)) for own in parts]
        messages = [message | {"content": text} for message, text in zip(prompt.messages, texts, strict=False)]
        tags = {
            key: getattr(prompt, key)
            for key in ("model", "revision", "assistant_prefix", "labels", "offsets", "warning")
        }
        name = re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII)
        self._link_prompt(name)
        added = self.client.create_prompt_version(
            name,
            messages if prompt.chat_tail else texts[0],
            description=f"{prompt.selector}, {len(prompt.examples)} examples, seed {prompt.seed}",
        )
        for key, value in tags.items():
            if value:  # Set apart from the version, a tag also drops the older `@latest` from MLflow's cache.
                text = value if isinstance(value, str) else json.dumps(value)
                self.client.set_prompt_version_tag(name, added.version, key, text)
        return added.uri

    def _link_prompt(self, name: str) -> None:
        """List the prompt under this experiment, and create it if it is new.

        MLflow's `register_prompt` would list it under the process's active experiment, which by default is number 0.
        """
        from mlflow.prompt.constants import PROMPT_EXPERIMENT_IDS_TAG_KEY

        prompt = self.client.get_prompt(name) or self.client.create_prompt(name)
        linked = prompt.tags.get(PROMPT_EXPERIMENT_IDS_TAG_KEY, ",")
        if f",{self._experiment}," not in linked:
            self.client.set_prompt_tag(name, PROMPT_EXPERIMENT_IDS_TAG_KEY, f"{linked}{self._experiment},")

    def _open(self) -> None:
        from mlflow import MlflowClient
        from mlflow.tracking.registry import UnsupportedModelRegistryStoreURIException

        name = self._config.mlflow.experiment
        if self._databricks and not name.startswith("/"):
            raise UserError(
                f"On Databricks an MLflow experiment's name is a path in the workspace, and '{name}' is not one. Set "
                f"mlflow.experiment to one such as /Users/you@example.com/{name}. For a finished run, set it in its "
                "config.yaml."
            )
        self._create_database()
        try:
            self.client = MlflowClient(self._uri)
        except UnsupportedModelRegistryStoreURIException:  # No outage: it would never work.
            raise UserError(
                f"Cannot log to MLflow at {self._uri}: it knows no such kind of address. Give a server's, which starts "
                "with http:// or https://, or a database's, such as sqlite:///mlflow.db."
            ) from None
        except ValueError as error:  # The parsers of URLs raise nothing more specific.
            raise UserError(f"Cannot log to MLflow at {self._uri}: {first_line(error)}. Correct the address.") from None
        self._experiment = self._experiment_id()
        if self.in_run_folder:
            self._follow_move()

    def _create_database(self) -> None:
        """Create a missing database atomically. MLflow can never open one whose creation was interrupted."""
        if self._database and not self._database.exists():
            write_bytes(self._database, _empty_database())

    def _experiment_id(self) -> str:
        name = self._config.mlflow.experiment
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            return self.client.create_experiment(name, artifact_location=self._artifact_root())
        if experiment.lifecycle_stage != "active":
            raise UserError(f"The MLflow experiment '{name}' is deleted. Restore it, or set mlflow.experiment.")
        return experiment.experiment_id

    def _artifact_root(self) -> str | None:
        """Return a place for artifacts beside the database. MLflow would choose ./mlruns, which a job may lose."""
        return (self._database.parent / ARTIFACTS).as_uri() if self._database else None

    def _follow_move(self) -> None:
        """Point the artifacts' paths at the run folder, which may have been moved or copied.

        MLflow stores them as absolute paths, and its API sets them only when it creates an experiment or a run.
        Creating the runs anew would change their ids and lose what the user added, so this one step is SQL.
        """
        from mlflow.entities import ViewType

        root = self._artifact_root()
        for old in {experiment.artifact_location for experiment in self.client.search_experiments(ViewType.ALL)}:
            if old != root and old.endswith(f"/{ARTIFACTS}"):
                with closing(sqlite3.connect(self._folder.path / "mlflow.db")) as database, database:
                    for table, column in (("runs", "artifact_uri"), ("experiments", "artifact_location")):
                        database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old, root))


def _zip_package(folder: Path) -> Path:
    """Return a new zip of ReBE's package in `folder`. Loose files would each take MLflow a request to send."""
    package, target = Path(__file__).parents[1], folder / "rebe_core.zip"
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in sorted(package.rglob("*")):
            if "__pycache__" not in file.parts:
                archive.write(file, file.relative_to(package.parent))
    return target


@cache
def _empty_database() -> bytes:
    """Return a new MLflow database. Its migrations take seconds, so one process runs them once."""
    from mlflow import MlflowClient

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as staging:
        MlflowClient(_sqlite_uri(Path(staging, "new.db"))).search_experiments()
        return Path(staging, "new.db").read_bytes()


def _sqlite_uri(file: Path) -> str:
    """Return the database's URI, with its path percent-encoded as SQLAlchemy expects."""
    return "sqlite:///" + str(file).replace("%", "%25").replace("?", "%3F")
