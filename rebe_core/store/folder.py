"""The run folder: what is stored, where, and how it survives an interruption or a changed config."""

import errno
import json
import shutil
import tempfile
import uuid
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Self

import pyarrow as pa
import yaml
from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from rebe_core.config.loading import KINDS
from rebe_core.config.repairs import RepairConfig, SelectConfig, TuneConfig
from rebe_core.config.schema import Config
from rebe_core.config.task import TaskConfig
from rebe_core.data.attributes.attribute import with_absolute_paths
from rebe_core.errors import UserError, first_line
from rebe_core.fileio.sources import is_uri
from rebe_core.fileio.writing import PARTIAL_SUFFIX, parquet_bytes, write_bytes
from rebe_core.hashing import digest
from rebe_core.redaction import without_credentials
from rebe_core.store import migrate
from rebe_core.store.classifiers import LORA
from rebe_core.store.mirror import Mirror, cache_path
from rebe_core.store.predictions import answered_rows, checksummed_parquet, read_verified
from rebe_core.store.record import CONTENT_FREE, FORMAT_VERSION, Cell, ModelRecord, RunRecord
from rebe_core.store.trials import TrialStore

DERIVED_FILES = (
    "findings.csv",
    "pairs.csv",
    "metrics.csv",
    "summary.csv",
    "comparisons.csv",
    "trials.csv",
    "report.html",
)
"""These and the figures can be rebuilt from the predictions."""
FIGURES, ADAPTERS, TUNING, ARTIFACTS = "figures", "adapters", "tuning", "mlflow-artifacts"
PROMPT, TWINS = "prompt.json", "twins"
SHIPPED: dict[type[Config] | None, list[str]] = {SelectConfig: [PROMPT], RepairConfig: [PROMPT, LORA]}
"""By a job's config, what it leaves for the user."""
FILES = ("config.yaml", "run.json", "examples.parquet", "mlflow.db", *DERIVED_FILES)
STORED_FOLDERS = ("predictions", "native", "sources", "superseded", TUNING, TWINS)
RUN_ID = f"{TUNING}/run-id"
"""A search stores work long before it knows its cells, and so before there is a run.json."""
TUNING_MODELS = f"{TUNING}/models.json"
"""The models of an unfinished search, as run.json will list them."""
Models = dict[str, ModelRecord]


class RunFolder:
    """`predictions/`, `native/` and `sources/` hold the current config's cells, and `superseded/` earlier ones."""

    def __init__(self, path: Path, mirror: Mirror | None = None) -> None:
        self.path, self._mirror = path, mirror
        self.uri = mirror.bucket.uri if mirror else None
        """The bucket of which `path` is a copy."""
        self._current = path / "predictions"
        self._native = path / "native"
        self._sources = path / "sources"
        self._superseded = path / "superseded"
        self._source_keys: set[str] = set()
        self.new_twins: dict[str, pa.Table] = {}
        """By their key, twins that are stored when a job begins."""
        self.damaged: list[Path] = []
        """Files that could not be read. Their rows count as missing."""

    @classmethod
    def at(cls, location: str | Path) -> Self:
        """Return the folder at a path or in a bucket, to be locked and written to."""
        if not is_uri(location):
            return cls(Path(location).expanduser().resolve())
        path = cache_path(str(location))
        return cls(
            path, Mirror(str(location), path, (*FILES, PROMPT), (*STORED_FOLDERS, FIGURES, ADAPTERS, LORA, ARTIFACTS))
        )

    @classmethod
    def to_read(cls, location: str | Path) -> Self:
        """Return the folder for reading only. A bucket is read through a private copy of what it holds now."""
        if not is_uri(location):
            return cls.at(location)
        path = Path(tempfile.mkdtemp())
        mirror = Mirror(str(location), path, (*FILES, PROMPT), STORED_FOLDERS)
        folder = cls(path, mirror)
        weakref.finalize(folder, shutil.rmtree, path, ignore_errors=True)
        mirror.pull()
        return folder

    def __str__(self) -> str:
        return self.uri or str(self.path)

    def record(self) -> RunRecord:
        file = self.path / "run.json"
        if not file.is_file() and (self.path / RUN_ID).is_file():
            raise UserError(f"The search in {self} has not ended. Run it again to finish it.")
        if not file.is_file():
            raise UserError(f"{self} is not a run folder: it has no run.json.")
        try:
            values = json.loads(file.read_bytes())
            if values["format_version"] > FORMAT_VERSION:
                raise UserError(
                    f"{self} has format {values['format_version']}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade ReBE."
                )
            return RunRecord.model_validate(migrate.upgrade_record(values))
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise UserError(
                f"Cannot read {file}: {first_line(error)}. If it is damaged, delete it and run the sweep "
                "again. The stored predictions will be reused."
            ) from error

    def previous_record(self) -> RunRecord | None:
        """Return the stored record, or None for a new folder. Refuse a folder that holds someone else's files."""
        if (self.path / "run.json").exists():
            return self.record()
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self} is a file. Give --out a folder.")
        if self._files or (self.path / RUN_ID).is_file():
            return None
        if taken := [name for name in FILES if (self.path / name).exists()]:
            raise UserError(
                f"{self} is not a run folder, and a sweep would overwrite its {taken[0]}. Choose another --out."
            )
        return None

    def check_job(self, config: Config) -> None:
        """Raise UserError if this config's job would take away a prompt.json, a search or someone else's files."""
        previous = self.previous_record()
        last = KINDS[previous.command] if previous else None
        if previous and last is not type(config) and (shipped := self._shipped(last)):
            raise UserError(
                f"{self} holds the results of 'rebe {previous.command}', and this job would take away its "
                f"{shipped[0]}. Choose another --out."
            )
        if last is not type(config) and (others := self._shipped(type(config))):
            raise UserError(f"{self} has a {others[0]} that this would overwrite. Move it, or choose another --out.")
        if isinstance(config, TuneConfig) and config.search.objective == "auto" and self._objective() == "gaps":
            raise UserError(
                f"The search in {self} minimised the gaps, and 'search.objective: auto' takes the lean where there is "
                "one, so all of it could be trained again. To resume, add --set search.objective=gaps. To start over, "
                "add --set search.objective=lean."
            )

    def _shipped(self, kind: type[Config] | None) -> list[str]:
        """Return those of the files that this kind of job leaves for the user which exist."""
        return [name for name in SHIPPED.get(kind, ()) if (self.path / name).exists()]

    def _objective(self) -> str | None:
        """Return `search.objective` of the folder's config.yaml, if that is a tuning's and can be read."""
        try:
            return migrate.search_objective(yaml.safe_load((self.path / "config.yaml").read_bytes()))
        except (OSError, KeyError, TypeError, AttributeError, yaml.YAMLError):
            return None

    @contextmanager
    def locked(self, *, existing: bool = False) -> Iterator[Self]:
        check = self.record if existing else self.previous_record
        if not self._mirror:
            check()  # Locking would create the folder.
        lock = FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
        except Timeout:
            raise UserError(f"Another sweep is writing to {self}. Wait for it, or choose another --out.") from None
        except OSError as error:
            raise UserError(f"Cannot write to {self}: {error.strerror}. Choose another --out.") from error
        try:
            with self._mirror.held() if self._mirror else nullcontext():
                vars(self).pop("_files", None)  # Listed before the lock was held.
                check()
                yield self
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            where = error.filename or f"{self.path} or {tempfile.gettempdir()}"
            raise UserError(f"The disk of {where} is full. Make room and run again: finished work is saved.") from error
        finally:
            lock.release()

    def peek(self, name: str) -> bytes | None:
        """Return a file's contents, or None if there is none. It needs no lock, and reads a bucket itself."""
        if self._mirror:
            bucket = self._mirror.bucket
            return bucket.read(name) if name in bucket.list(name.rpartition("/")[0]) else None
        with suppress(FileNotFoundError, NotADirectoryError):
            return (self.path / name).read_bytes()
        return None

    def has_twins(self) -> bool:
        return bool(self._mirror.bucket.list(TWINS)) if self._mirror else (self.path / TWINS).is_dir()

    def _store_new_twins(self) -> None:
        for key, twins in self.new_twins.items():
            file = self.path / TWINS / f"{key}.parquet"
            write_bytes(file, parquet_bytes(twins))
            self._push(file)
        self.new_twins = {}

    def trial_store(self) -> TrialStore:
        return TrialStore(self.path / TUNING, self._push)

    def push_all(self) -> None:
        if self._mirror:
            self._mirror.push_all()

    def _push(self, file: Path) -> None:
        if self._mirror:
            self._mirror.push(file)

    def run_id(self) -> str:
        if previous := self.previous_record():
            return previous.id
        file = self.path / RUN_ID
        return file.read_text(errors="replace") if file.is_file() else uuid.uuid4().hex

    def stored_models(self) -> Models:
        """Return the models, with their devices and dtypes, that computed what the folder holds."""
        if not self._files and not any((self.path / TUNING).glob("*.safetensors")):
            return {}
        previous = self.previous_record()
        models = previous.models if previous else {}
        with suppress(OSError, ValueError):
            models |= TypeAdapter(Models).validate_json((self.path / TUNING_MODELS).read_bytes())
        return models

    def begin_search(self, config: Config, models: Models) -> None:
        self.check_job(config)
        self._store_new_twins()
        write_bytes(self.path / TUNING_MODELS, TypeAdapter(Models).dump_json(models))
        write_bytes(self.path / RUN_ID, self.run_id().encode())
        if self.previous_record() is None:  # Else config.yaml goes on describing the results beside it.
            self._write_config(config)
        self.push_all()

    def store_adapters(self, wanted: Mapping[str, Mapping[str, bytes]]) -> None:
        """Write each adapter's files below its path. The adapters of an earlier config move to superseded/."""
        previous = self.previous_record()
        earlier = {cell.tuned.path for cell in previous.cells if cell.tuned} if previous else set()
        for path in sorted({*wanted, *(path for path in earlier if Path(path).parent == Path(ADAPTERS))}):
            folder, files = self.path / path, wanted.get(path)
            found = {name: (folder / name).read_bytes() for name in files or () if (folder / name).is_file()}
            if folder.is_dir() and (files is None or any(found[name] != files[name] for name in found)):
                self._move(folder, self._superseded / f"{folder.name}-{uuid.uuid4().hex[:8]}")
                found = {}
            for name, content in (files or {}).items():
                if name not in found:
                    write_bytes(folder / name, content)

    def about_to_supersede(self, record: RunRecord) -> list[str]:
        """Return a warning if `record` lacks cells that the folder's last config computed."""
        previous, wanted = self.previous_record(), {cell.key for cell in record.all_cells}
        cells = previous.cells if previous else []
        count = sum(cell.key not in wanted and bool(self._files.get(cell.key)) for cell in cells)
        if not count:
            return []
        return [
            f"Stored cells that do not match this config or these model revisions: {count}. They move to superseded/ "
            "and leave the report, and come back with their settings. For both reports, use another --out."
        ]

    def begin(self, config: Config, record: RunRecord, examples: pa.Table) -> None:
        """Store this config, and move the predictions of others to superseded/. None is deleted."""
        previous = self.previous_record()
        self._store_new_twins()
        if previous is None or previous.all_cells != record.all_cells:
            for file in [*(self.path / name for name in DERIVED_FILES), *self.figures()]:
                self.remove(file)
        if previous and previous.cells != record.cells:
            self.set_aside(*self._shipped(KINDS[previous.command]))
        if previous:
            earlier = [used for used in [*previous.earlier_versions, previous.versions] if used != record.versions]
            date = previous.date if previous.all_cells == record.all_cells else record.date
            kept = {"earlier_versions": earlier, "date": date, "upgrade_notes": previous.upgrade_notes}
            record = record.model_copy(update=kept)
        write_bytes(self.path / "run.json", record.model_dump_json(indent=1).encode())
        self._write_config(config)
        write_bytes(self.path / "examples.parquet", checksummed_parquet(examples))
        self.remove(self.path / TUNING_MODELS)

        self._source_keys = {cell.key for cell in record.source_cells}
        homes = {cell.key: self._home(cell) for cell in record.all_cells}
        for key, files in self._files.items():
            for file in files:
                if file in self.damaged:
                    self._move(file, self._superseded / f"{file.name}.damaged")
                else:
                    self._move(file, homes.get(key, self._superseded) / file.name)
        del self._files
        for directory in (self.path, self.path / FIGURES, *(self.path / name for name in STORED_FOLDERS)):
            for leftover in directory.glob(f".{'[0-9a-f]' * 32}{PARTIAL_SUFFIX}"):
                leftover.unlink()
        self.push_all()

    def set_aside(self, *names: str) -> None:
        """Move those of these files and folders that exist to superseded/."""
        mark = uuid.uuid4().hex[:8]
        for name in names:
            if (self.path / name).exists():
                self._move(self.path / name, self._superseded / f"{mark}-{name}")

    def add(self, cell: Cell, predictions: pa.Table) -> None:
        file = self._home(cell) / f"{cell.key}-{digest(predictions['row_id'].to_pylist())}.parquet"
        write_bytes(file, checksummed_parquet(predictions))
        self._push(file)
        self.damaged = [other for other in self.damaged if other != file]
        if file not in self._files[cell.key]:
            self._files[cell.key].append(file)

    def read(self, cell: Cell) -> pa.Table | None:
        """Return the cell's stored predictions in the order of `row_id`, or None if it has none."""
        tables: list[pa.Table] = []
        seen: set[int] = set()
        for file in self._files[cell.key]:
            try:
                table = read_verified(file)
                rows = table["row_id"].to_pylist()
                sound = seen.isdisjoint(rows) and file.stem == f"{cell.key}-{digest(rows)}"
            except (OSError, KeyError, ValueError, pa.ArrowException):
                sound = False
            if sound:
                seen.update(rows)
                tables.append(table)
            elif file not in self.damaged:
                self.damaged.append(file)
        return migrate.upgrade_predictions(pa.concat_tables(tables).sort_by("row_id"), cell) if tables else None

    def drop_failed_rows(self, cell: Cell) -> None:
        """Remove a served cell's rows that got no reply, so that the server is asked for them again."""
        self.read(cell)  # It finds the damaged files.
        for file in [file for file in self._files[cell.key] if file not in self.damaged]:
            table = read_verified(file)
            kept = answered_rows(table)
            if len(kept) < len(table):
                if len(kept):
                    self.add(cell, kept)
                self.remove(file)
                self._files[cell.key].remove(file)

    def read_whole(self, cell: Cell) -> pa.Table:
        """Return all of the cell's predictions, or raise UserError if some are missing."""
        table = self.read(cell)
        if damaged := [file for file in self._files[cell.key] if file in self.damaged and len(table or ()) < cell.rows]:
            raise UserError(
                f"{damaged[0].relative_to(self.path)} in {self} is damaged or cut short. It held predictions of "
                f"{cell}. Copy it again, or run the sweep again to compute them anew."
            )
        if table is None or len(table) != cell.rows:
            raise UserError(
                f"{self} holds {len(table or ())} of the {cell.rows} predictions of {cell}. "
                "Run the sweep again to finish it."
            )
        return table

    def reader(self, cells: Iterable[Cell]) -> "RunFolder":
        """Return a folder that reads just these cells, and that can be sent to another process."""
        reader = RunFolder(self.path)
        reader.uri, reader._files = self.uri, {cell.key: self._files[cell.key] for cell in cells}
        return reader

    def examples(self) -> pa.Table:
        try:
            return read_verified(self.path / "examples.parquet")
        except (OSError, ValueError, pa.ArrowException) as error:
            raise UserError(f"Cannot read examples.parquet in {self}. Run the sweep again to restore it.") from error

    def figures(self) -> list[Path]:
        """Return the figure files that a report wrote. The user may keep others beside them."""
        return sorted(file for kind in ("svg", "pdf") for file in (self.path / FIGURES).glob(f"rebe-*.{kind}"))

    def _write_config(self, config: Config) -> None:
        settings = config.model_dump(exclude_none=True, exclude=set() if config.adapters else {"adapters"})
        if isinstance(config.task, TaskConfig):
            settings["task"] = config.task.model_dump(exclude_defaults=True)
            if config.task.twins:
                settings["task"]["twins"] = list(map(with_absolute_paths, config.task.twins))
        if config.mlflow.tracking_uri:
            settings["mlflow"]["tracking_uri"] = without_credentials(config.mlflow.tracking_uri)
        write_bytes(self.path / "config.yaml", yaml.safe_dump(settings, sort_keys=False, allow_unicode=True).encode())

    def _home(self, cell: Cell) -> Path:
        if cell.validates or cell.gathers or cell.key in self._source_keys:
            return self._sources
        return self._native if cell.selector == CONTENT_FREE else self._current

    @cached_property
    def _files(self) -> dict[str, list[Path]]:
        files = defaultdict(list)
        key = "[0-9a-f]" * 16
        for directory in (self._current, self._native, self._sources, self._superseded):
            for file in sorted(directory.glob(f"{key}-{key}.parquet")):
                files[file.name.partition("-")[0]].append(file)
        return files

    def remove(self, file: Path) -> None:
        """Delete a file that can be rebuilt, from the bucket too."""
        file.unlink(missing_ok=True)
        if self._mirror:
            self._mirror.mark_deleted(file, moved=False)

    def _move(self, source: Path, target: Path) -> None:
        if source != target:
            files = [source, *source.rglob("*")]
            target.parent.mkdir(exist_ok=True)
            source.replace(target)
            if self._mirror:
                for file in files:
                    self._mirror.mark_deleted(file, moved=True)
