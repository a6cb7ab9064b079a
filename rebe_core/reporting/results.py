"""All that a sweep returns and logs, as plain values. They are kept, so that an unchanged rerun computes nothing."""

import gzip
import hashlib
import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from rebe_core.analysis import shipping
from rebe_core.analysis.decision import Evidence
from rebe_core.analysis.run import Analysis
from rebe_core.analysis.tables import Row
from rebe_core.fileio.writing import write_bytes
from rebe_core.reporting import mlflow_runs
from rebe_core.reporting.answer import answer, headline, overview
from rebe_core.reporting.caveats import caveats
from rebe_core.reporting.decisions import warning
from rebe_core.reporting.mlflow_runs import Contents
from rebe_core.store.folder import DERIVED_FILES, RESULTS, RunFolder


@dataclass(frozen=True, kw_only=True)
class Results:
    metrics: list[Row]
    summary: list[Row]
    comparisons: list[Row]
    answer: dict[str, list[str]]
    headline: list[str]
    caveats: list[str]
    evidence: Evidence
    """What a gate judges."""
    warnings: dict[str, str | None]
    """By each cell's key, why its classifier may not ship, or None if it may."""
    shipped: str | None
    """Of a selection, the selector whose examples prompt.json has."""
    improved: bool
    """Of a selection, whether its winner is shown to be better."""
    parent: Contents
    children: dict[str, Contents]
    """The MLflow run of each cell, by its key."""

    @classmethod
    def of(cls, analysis: Analysis, name: str) -> Self:
        first = headline(analysis.models[0]) if len(analysis.models) == 1 else overview(analysis.models)
        chosen = shipping.selection(analysis.models[0]) if analysis.record.selection else None
        decisions = {key: found for model in analysis.models for key, found in shipping.of_cells(model).items()}
        return cls(
            metrics=analysis.metrics,
            summary=analysis.summary,
            comparisons=analysis.comparisons,
            answer={model.name: [sentence.text for sentence in answer(model)] for model in analysis.models},
            headline=[sentence.text for sentence in first],
            caveats=caveats(analysis),
            evidence=shipping.run_evidence(analysis),
            warnings={key: warning(decision) for key, decision in decisions.items()},
            shipped=chosen.shipped.cell.selector if chosen else None,
            improved=bool(chosen and chosen.improved),
            parent=mlflow_runs.parent(analysis, name),
            children={cell.key: contents for cell, contents in mlflow_runs.children(analysis)},
        )

    def store(self, folder: RunFolder) -> None:
        """Keep them in the folder, whose report and CSV files must have been written."""
        children = {key: contents[:4] for key, contents in self.children.items()}
        values = vars(self) | {"parent": self.parent[:4], "children": children, "state": _state(folder)}
        values["evidence"] = TypeAdapter(Evidence).dump_python(self.evidence)
        write_bytes(folder.path / RESULTS, gzip.compress(json.dumps(values).encode(), 1, mtime=0))

    @classmethod
    def stored(cls, folder: RunFolder) -> Self | None:
        """Return the folder's results, or None if it has none or anything has changed since they were stored."""
        try:
            values = json.loads(gzip.decompress((folder.path / RESULTS).read_bytes()))
            if values.pop("state") != _state(folder):
                return None
        except (OSError, EOFError, ValueError, KeyError, zlib.error):
            return None
        children = {key: Contents(*contents) for key, contents in values["children"].items()}
        values["evidence"] = TypeAdapter(Evidence).validate_python(values["evidence"])
        return cls(**values | {"parent": Contents(*values["parent"]), "children": children})


def _state(folder: RunFolder) -> str:
    """Return a digest of the predictions and the code that results come from, and of the files made from them."""
    package = Path(__file__).parents[1]
    code = sorted(file for suffix in ("py", "html", "css") for file in package.rglob(f"*.{suffix}"))
    named = [folder.path / name for name in ("run.json", "examples.parquet", *DERIVED_FILES)]
    files = [*code, *filter(Path.is_file, named), *folder.figures(), *folder.stored_files(folder.record().all_cells)]
    checksum = hashlib.sha256(json.dumps(folder.path.name).encode())
    for file in files:
        checksum.update(file.read_bytes())
    return checksum.hexdigest()
