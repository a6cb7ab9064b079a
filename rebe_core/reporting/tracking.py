"""Logging a sweep to MLflow: a parent run, and a child run for each cell and each training."""

import shlex
import tempfile
from collections.abc import Callable, Iterator, Sequence, Set
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any

from rebe_core.analysis.tables import Row
from rebe_core.classifiers.classifier import Classifier
from rebe_core.config.schema import Config
from rebe_core.errors import UserError
from rebe_core.fileio.writing import parquet_bytes, write_csv
from rebe_core.hashing import digest
from rebe_core.redaction import without_credentials
from rebe_core.reporting import mlflow_runs
from rebe_core.reporting.mlflow_runs import (
    MAX_NOTE_CHARACTERS,
    NOTE,
    Contents,
    fields_without_texts,
    has_own_texts,
    predictions_without_texts,
)
from rebe_core.reporting.mlflow_store import MODEL, MlflowStore, UnreachableError, mlflow_settings
from rebe_core.reporting.results import Results
from rebe_core.store.classifiers import ADAPTER_FILES, load_classifier, save_classifier, to_json
from rebe_core.store.folder import DERIVED_FILES, FIGURES, PROMPT, RunFolder
from rebe_core.store.record import Cell
from rebe_core.store.searches import Trial

PARENT, CELL, TRIAL = "mlflow.parentRunId", "rebe.cell", "rebe.trial"
SWEEP, LOGGED, SUPERSEDED, REGISTERED = "rebe.sweep", "rebe.logged", "rebe.superseded", "rebe.prompt"
WITHHELD_NOTE = (
    "These results were logged without their texts, prompt and report. To add them, run `rebe log DIR --log-texts` on "
    "the run folder."
)


class Tracker:
    """Logs a run folder to MLflow. It finds its earlier runs by their tags, and adds only what is missing."""

    def __init__(self, config: Config, folder: RunFolder, tuning: object = None) -> None:
        """`tuning` is what, beside the config, tells one tuning from another. A sweep has none."""
        self._config = config
        self._tuning = tuning
        self._unreachable = False
        self.runs_url: str | None = None
        """The page that lists the runs, once they are logged."""
        self.prompt_uri: str | None = None
        self.model_uri: str | None = None
        """The addresses of the last prompt that was registered, and of its model."""
        self._runs: dict[str, str] = {}
        """The id of each logged cell's run, by the cell's key."""
        self._folder = folder
        self._store = MlflowStore(config, folder)
        self._withholds = has_own_texts(config) and not (config.mlflow.log_texts or self._store.in_run_folder)
        self.notes: list[str] = []
        """What the last call withheld from MLflow, if anything, and how to send it."""

    def how_to_open(self) -> str:
        return self._store.how_to_open()

    def check(self) -> str | None:
        """Return a warning if the user's server would not take the results now, to give before the long work."""
        try:
            if self._store.server:
                with self._store.connected("The run goes on, and tries again at its end."):
                    pass
        except UnreachableError as error:
            self._unreachable = True
            return str(error)
        return None

    @contextmanager
    def logging_trials(self) -> Iterator[Callable[[Trial], None]]:
        """Yield a function that hands a trial in progress to a background thread, and returns at once.

        A trial holds its whole history, so only its newest state is written. However the block ends, it waits for the
        writes. Ctrl-C during that wait drops those that have not begun, and `log` makes up for them.
        """
        newest: dict[str, Trial] = {}
        writes: list[Future[None]] = []

        def write(key: str) -> None:
            if trial := newest.pop(key, None):
                self._try_to_log(trial)

        def submit(trial: Trial) -> None:
            newest[trial.key] = trial
            writes.append(thread.submit(write, trial.key))

        # The settings are made here, since the thread must not change os.environ while Ray reads it.
        with mlflow_settings(), ThreadPoolExecutor(1, "rebe-mlflow") as thread:
            try:
                yield submit
            finally:
                try:
                    wait(writes)
                finally:
                    newest.clear()
        for finished in writes:
            finished.result()

    def _try_to_log(self, trial: Trial) -> None:
        """Log a trial in progress. If MLflow fails, the training goes on: `log` makes up for it, or says why not."""
        if not self._unreachable:
            try:
                with self._store.connected(""):
                    self._log_trial(trial, self._parent(self._folder.run_id(), set()))
            except UserError:
                self._unreachable = True

    def try_to_end_as_failed(self) -> None:
        with suppress(UserError), self._store.connected(""):
            self._store.client.set_terminated(self._parent(self._folder.run_id(), set()).info.run_id, "FAILED")

    def log(
        self,
        results: Results,
        trials: Sequence[Trial] = (),
        on_progress: Callable[[float], None] = lambda _: None,
        wait_for_report: Callable[[], object] = lambda: None,
    ) -> None:
        """Log the folder's results and trials. `on_progress` is given the share of the cells that are done."""
        record = self._folder.record()
        later = f"The results are safe. To send them later, run: {self._log_command(self._config.mlflow.log_texts)}"
        with self._store.connected(
            later if self._store.server else f"{later} (if mlflow.db is damaged, delete it first)"
        ):
            current = {cell.key: cell for cell in record.cells}
            parent = self._parent(record.id, current.keys())
            found = sorted(self._store.search(PARENT, parent.info.run_id), key=lambda run: LOGGED in run.data.tags)
            children = {run.data.tags.get(CELL): run for run in found}
            for key, child in children.items():  # More trials can change the choice, and so the cells.
                if key and child.data.tags.get(SUPERSEDED, "False") != str(key not in current):
                    self._store.client.set_tag(child.info.run_id, SUPERSEDED, key not in current)
            for trial in trials:
                self._log_trial(trial, parent)
            # The UI lists the newest first, and charts only the first ten. So zero-shot goes in last.
            for done, (key, contents) in enumerate(reversed(results.children.items())):
                on_progress(done / len(current))
                tags = {PARENT: parent.info.run_id, CELL: key, "rebe.kind": "cell"}
                child = children.get(key) or self._store.create(contents.name, tags)
                self._runs[key] = child.info.run_id
                log_artifacts = partial(self._log_cell_artifacts, current[key], contents.rows)
                self._update(child, contents, contents.rows, log_artifacts)
            wait_for_report()
            inputs = [[cell.key for cell in record.all_cells], results.summary]
            self._update(parent, results.parent, inputs, partial(self._log_sweep_artifacts, results))
            self.runs_url = self._store.runs_url()
            self._delete_duplicates(parent)
        file = self._folder.path / PROMPT
        if record.ships_prompt and file.is_file():
            self.register(load_classifier(file), self._folder.path.name)
        if self._withholds:
            self.notes = [
                "MLflow got the figures, but not your texts and prompt, nor the report, config, adapters and models. "
                f"To send those too, set mlflow.log_texts to true, or run: {self._log_command(log_texts=True)}"
            ]

    def register(self, prompt: Classifier, name: str) -> None:
        """Put a logged cell's prompt in the prompt registry, and in the cell's run as a model, unless that was done."""
        if prompt.function:  # An MLflow model could not load it.
            return
        if self._withholds:
            self.notes = [
                "The prompt is not registered in MLflow, since it may hold your texts. To register it, set "
                f"mlflow.log_texts to true in the config.yaml of {self._folder}, and export it again."
            ]
            return
        run_id, content = self._runs[prompt.tested["cell"]], to_json(prompt)
        name = f"{self._config.mlflow.experiment}-{name}"
        tag = f"{REGISTERED}.{digest(name)}"
        with self._store.connected("The prompt's file is safe. To register it, run the command again."):
            state, _, uri = self._store.client.get_run(run_id).data.tags.get(tag, "").partition(" ")
            wanted = digest(content.decode())
            if state != wanted:
                with tempfile.TemporaryDirectory() as staging:
                    files = Path(staging, "classifier")
                    save_classifier(prompt, files / PROMPT)
                    self._store.artifacts(run_id).log_artifacts(str(files))
                    self._store.log_model(run_id, files if prompt.lora else files / PROMPT)
                uri = self._store.register_prompt(name, prompt) or ""
                self._store.client.set_tag(run_id, tag, f"{wanted} {uri}")
        self.prompt_uri, self.model_uri = uri or None, f"runs:/{run_id}/{MODEL}"

    def _delete_duplicates(self, parent: Any) -> None:
        """Delete our runs that nothing was logged to. MLflow's client repeats a slow request, and so makes two."""
        runs = [*self._store.search(PARENT, parent.info.run_id), *self._store.search(SWEEP, parent.data.tags[SWEEP])]
        for run in runs:
            empty = "rebe.kind" in run.data.tags and not run.data.params
            if empty and not next(self._store.search(PARENT, run.info.run_id), None):
                self._store.client.delete_run(run.info.run_id)

    def _log_command(self, log_texts: bool) -> str:
        """Return the command that logs this folder to this store, which need not be the one in its config.yaml."""
        words = ["rebe", "log", str(self._folder)]
        if uri := self._config.mlflow.tracking_uri:
            words += ["--tracking-uri", without_credentials(uri)]
        if log_texts:
            words.append("--log-texts")
        return shlex.join(words)

    def _log_trial(self, trial: Trial, parent: Any) -> None:
        contents, own = mlflow_runs.of_trial(trial), digest(parent.info.run_id, trial.key)
        tags = {PARENT: parent.info.run_id, TRIAL: own, "rebe.kind": "training" if trial.number is None else "trial"}
        run = next(self._store.search(TRIAL, own), None) or self._store.create(contents.name, tags)
        self._update(run, contents, len(trial.losses), lambda _: None)

    def _parent(self, run_id: str, cells: Set[str]) -> Any:
        """Return the parent that this run resumes or extends, or else a new one."""
        identity = digest(run_id, self._shared_params())
        if self._tuning:
            trained = self._config.model_dump(
                include={"train", "search", "attribute", "k"}, exclude={"search": {"trials"}}
            )
            if trained["search"]["objective"] == "auto":
                del trained["search"]["objective"]
            identity = digest(identity, self._tuning, trained)
        for parent in self._store.search(SWEEP, identity):
            children = (run.data.tags for run in self._store.search(PARENT, parent.info.run_id))
            if self._tuning or cells >= {tags[CELL] for tags in children if CELL in tags}:
                return parent
        tags = {SWEEP: identity, "rebe.kind": "tuning" if self._tuning else "sweep"}
        taken = {run.info.run_name for kind in ("sweep", "tuning") for run in self._store.search("rebe.kind", kind)}
        name = self._folder.path.name
        names = chain([name], (f"{name} ({number})" for number in count(2)))
        return self._store.create(next(name for name in names if name not in taken), tags)

    def _update(self, run: Any, contents: Contents, inputs: object, log_artifacts: Callable[[str], None]) -> None:
        """Log a run, unless it was last logged with these contents and the same `inputs` to its artifacts."""
        run_id, whole = run.info.run_id, digest(contents[1:4], inputs)
        state = f"{whole} without texts" if self._withholds else whole
        if run.info.status == contents.status and run.data.tags.get(LOGGED) in (whole, state):
            return
        params, tags = self._shared_params() | self._task_params() | contents.params, contents.tags
        if self._withholds:
            note = {NOTE: WITHHELD_NOTE} if NOTE in tags else {}
            params, tags = fields_without_texts(params), fields_without_texts(tags) | note
        self._store.write(run, contents._replace(params=params, tags=tags))
        log_artifacts(run_id)
        self._store.client.set_tag(run_id, LOGGED, state)
        if contents.status == "RUNNING":
            self._store.client.update_run(run_id, status=contents.status)
        else:
            self._store.client.set_terminated(run_id, contents.status)

    def _log_cell_artifacts(self, cell: Cell, rows: Sequence[Row], run_id: str) -> None:
        artifacts, predictions = self._store.artifacts(run_id), self._folder.read_whole(cell)
        if self._withholds:
            predictions = predictions_without_texts(predictions, [row["attribute"] for row in rows])
            rows = list(map(fields_without_texts, rows))
        with tempfile.TemporaryDirectory() as staging:
            Path(staging, "predictions.parquet").write_bytes(parquet_bytes(predictions))
            write_csv(Path(staging, "metrics.csv"), rows)
            artifacts.log_artifacts(staging)
        if cell.tuned and not self._withholds:  # Even its weights start as the embeddings of the instruction.
            adapter = self._folder.path / cell.tuned.path
            for name in (*ADAPTER_FILES, "offsets.json"):  # An adapter of format 2 has the last.
                if (adapter / name).is_file():
                    artifacts.log_artifact(str(adapter / name), "adapter")
            if self._tuning and adapter.is_dir():  # A sweep tests it with other examples than those that it ships.
                self._store.log_model(run_id, adapter)

    def _log_sweep_artifacts(self, results: Results, run_id: str) -> None:
        artifacts = self._store.artifacts(run_id)
        if self._withholds:
            with tempfile.TemporaryDirectory() as staging:
                for name in ("findings", "metrics", "summary", "comparisons"):
                    if rows := getattr(results, name):
                        write_csv(Path(staging, f"{name}.csv"), list(map(fields_without_texts, rows)))
                artifacts.log_artifacts(staging)
            return
        for name in ("config.yaml", "run.json", *DERIVED_FILES):
            file = self._folder.path / name
            if file.is_file():
                artifacts.log_artifact(str(file))
        for figure in self._folder.figures():
            artifacts.log_artifact(str(figure), FIGURES)

    def _shared_params(self) -> dict[str, Any]:
        config = self._config
        params = config.model_dump(
            include={"split", "pool_size", "test_size", "order", "order_seed", "embedding_model"}
        )
        params |= config.prompt.model_dump(include={"chat_template", "overflow"})
        params["task"] = config.task if isinstance(config.task, str) else config.task.title
        later = {"scoring", "test_seed", "hold_out_names", "calibration"}  # At their defaults, they change no identity.
        return params | config.model_dump(include=later, exclude_defaults=True)

    def _task_params(self) -> dict[str, Any]:
        """Return how a file was read. Unlike the shared params, these do not tell one sweep from another."""
        task = self._config.task
        if isinstance(task, str):
            return {}
        values = task.model_dump(exclude_defaults=True, exclude={"name", "instruction", "template"})
        return {f"task.{key}": without_credentials(str(value))[:MAX_NOTE_CHARACTERS] for key, value in values.items()}
