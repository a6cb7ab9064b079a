"""A job's twins: those that its folder stored, or else new ones, whose names are found on the executor."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa

from rebe_core.config.schema import ResourceConfig
from rebe_core.data.attributes.english import Entity
from rebe_core.data.twins import TwinRequest, make_twins
from rebe_core.engine.executor import Executor
from rebe_core.engine.local import LocalExecutor
from rebe_core.engine.planning.resources import MAX_DEFAULT_THREADS
from rebe_core.engine.replica import LoadModel, Placement
from rebe_core.progress import Progress
from rebe_core.store.folder import RunFolder
from rebe_core.store.twins import stored_twins

if TYPE_CHECKING:
    from rebe_core.models.entities import Tagger
    from rebe_core.models.local.checkpoint import Location

SHARDS_PER_ACTOR = 8
"""Fewer would not repay an actor's start."""


@dataclass(kw_only=True)
class JobTwins:
    """Called with a request, it returns the twins. The folder stores new ones when the job begins."""

    folder: RunFolder
    executor: Executor
    resources: ResourceConfig
    bar: Progress
    dry: bool
    notes: list[str] = field(default_factory=list)

    def __call__(self, request: TwinRequest) -> pa.Table:
        key = request.key
        stored = stored_twins(self.folder, key)
        if stored is not None:
            return stored
        self.bar.stage("Making the twins")
        if self.dry and any(source.needs_entities(own) for source in request.sources() for own in request.varied):
            self.notes.append("A dry run does not run task.ner_model, so the job may have other counts of twins.")
        self.folder.new_twins[key] = make_twins(request, self._find_entities)
        return self.folder.new_twins[key]

    def _find_entities(self, texts: Sequence[str], model: str) -> Iterator[list[Entity]]:
        from rebe_core.models.entities import find_entities  # It imports torch, which slots and tables do without.

        return find_entities(texts, model, None if self.dry else self._run)

    def _run(self, model: "Location", shards: Sequence[pa.Table]) -> Iterator[pa.Table]:
        self.executor.fetch(model)
        self.bar.begin(f"Finding names with {model.source}", len(shards))
        work = self.executor.run_shards(partial(_tagger, model), model.source, shards, self._placement(len(shards)))
        with closing(work):
            began = time.monotonic()
            for _, result in work:
                self.bar.advance("Finding names", 1, time.monotonic() - began)
                began = time.monotonic()
                yield result

    def _placement(self, shards: int) -> Placement:
        """Return one copy of the model, or on Ray as many as the CPUs hold and the work repays."""
        nodes = self.executor.nodes
        cpus = min(max(node.cpus for node in nodes), self.resources.cpus_per_actor or MAX_DEFAULT_THREADS)
        room = 1 if isinstance(self.executor, LocalExecutor) else sum(node.cpus // cpus * node.count_ for node in nodes)
        return Placement(max(min(room, self.resources.actors or room, shards // SHARDS_PER_ACTOR), 1), cpus, 0)


def _tagger(model: "Location", placement: Placement, load: LoadModel) -> "Tagger":
    from rebe_core.models.entities import Tagger

    return Tagger(model)
