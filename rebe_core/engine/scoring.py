"""What a loaded model's worker is sent and what it returns: shards as Arrow rows, and their results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rebe_core.engine.planning.experiment import Experiment
from rebe_core.engine.planning.planner import ModelPlan, PromptSpec, Shard
from rebe_core.engine.planning.resolved_model import ResolvedModel
from rebe_core.models.model import LastLayerLora
from rebe_core.prompts.budget import Layout
from rebe_core.store.record import ModelRecord

if TYPE_CHECKING:
    from rebe_core.models.local.checkpoint import Location

REPEATED_TEXT = pa.dictionary(pa.int32(), pa.large_string())
PROMPTS = pa.schema(
    {
        "cell": REPEATED_TEXT,
        "row_id": pa.int64(),
        "context": REPEATED_TEXT,  # Null if the worker chooses the examples.
        "query": pa.large_string(),
        "soft_prompt": REPEATED_TEXT,  # Its digest.
        "n_virtual": pa.int32(),
        "lora": REPEATED_TEXT,  # Its key.
        "generated": pa.bool_(),
        "gathers": pa.bool_(),
        "work": pa.float32(),  # The row's share of the tokens that its shard computes.
    }
)
GATHERED = ["activations", "slopes"]
RESULTS = pa.schema(
    {
        "scores": pa.list_(pa.float64()),
        "answer": pa.string(),
        "example_ids": pa.list_(pa.int64()),  # Where the worker chose them.
        "activations": pa.large_binary(),  # In float32, as `slopes` are.
        "slopes": pa.large_binary(),
        "seconds": pa.float64(),
        "notes": pa.string(),
        "worker": pa.string(),
    }
)
"""A row for each prompt, in their order. The last four columns are about the shard, and only row 0 has them."""


@dataclass(frozen=True, kw_only=True)
class WorkerSpec:
    """What a worker is told of its model and of the config."""

    layout: Layout
    location: "Location"
    model: ModelRecord
    labels: tuple[str, ...]
    max_tokens: int | None
    longest: int
    """Tokens in the longest prompt."""
    batch_tokens: int
    parameters: int
    stall_s: int
    loras: Mapping[str, LastLayerLora]


def worker_spec(experiment: Experiment, model: ResolvedModel, longest: int) -> WorkerSpec:
    return WorkerSpec(
        layout=Layout.of(experiment.config),
        location=model.checkpoint.location,
        model=model.record,
        labels=experiment.task.labels,
        max_tokens=model.checkpoint.max_tokens,
        longest=longest,
        batch_tokens=experiment.requirements(model, longest).batch_tokens,
        parameters=model.checkpoint.shape.parameters,
        stall_s=experiment.config.resources.stall_s,
        loras=experiment.loras,
    )


class PromptRows(Sequence[pa.Table]):
    """A plan's shards as tables, which are made when they are asked for."""

    def __init__(self, plan: ModelPlan) -> None:
        self._shards, self._format = plan.shards, plan.model.record.prompt

    def __len__(self) -> int:
        return len(self._shards)

    def __getitem__(self, index: Any) -> Any:
        shard, form = self._shards[index], self._format
        contexts = {
            examples: form.with_reminder(shard.prompts[0].cell.reminder).context(shard.rows[row] for row in examples)
            for examples in {prompt.context for prompt in shard.prompts}
        }
        rows = [
            {
                "cell": cell.key,
                "row_id": row,
                "context": None if pending else contexts[examples],
                "query": form.query(shard.query(row)),
                "soft_prompt": cell.tuned and cell.tuned.weights,
                "n_virtual": cell.n_virtual,
                "lora": cell.repair.key if cell.repair and cell.has_lora else None,
                "generated": cell.generated,
                "gathers": cell.gathers,
                "work": shard.tokens / len(shard.prompts),
            }
            for cell, row, examples, pending in shard.prompts
        ]
        return pa.Table.from_pylist(rows, PROMPTS)


class ScoredShard(NamedTuple):
    prompts: list[PromptSpec]
    scores: NDArray[np.float64] | None
    """[prompts, labels], unless the answers were generated."""
    answers: list[str] | None
    tokens: int
    seconds: float
    notes: list[str]
    worker_id: str
    gathered: pa.Table | None = None
    """Further columns to store."""
    second: "ScoredShard | None" = None
    asked_twice: Sequence[bool] = ()
    """Of a model that samples: each prompt's last answer, and whether that is another than its first."""

    @classmethod
    def of(cls, shard: Shard, results: pa.Table) -> Self:
        scores, answers, chosen, seconds, notes, worker = (
            results.select(RESULTS.names).drop_columns(GATHERED).to_pydict().values()
        )
        prompts = [
            prompt._replace(context=tuple(examples)) if prompt.pending else prompt
            for prompt, examples in zip(shard.prompts, chosen, strict=True)
        ]
        scores, answers = (None, answers) if shard.prompts[0].cell.generated else (np.array(scores), None)
        gathered = results.select(GATHERED) if shard.prompts[0].cell.gathers else None
        return cls(prompts, scores, answers, shard.tokens, seconds[0], notes[0].splitlines(), worker[0], gathered)
