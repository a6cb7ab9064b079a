"""A shard as Arrow rows, one for each prompt, and the CPU stage that tokenises them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import pyarrow as pa

from rebe_core.errors import UserError
from rebe_core.models.checkpoint import Location, load_tokenizer
from rebe_core.planning.planner import ModelPlan
from rebe_core.planning.specs import WorkerSpec
from rebe_core.prompts.encoding import PromptTokenizer
from rebe_core.prompts.request import Request

REPEATED_TEXT = pa.dictionary(pa.int32(), pa.large_string())
TOKENS = pa.large_list(pa.int32())
LABELS = pa.list_(pa.list_(pa.int32()))
PROMPTS = pa.schema(
    {
        "cell": REPEATED_TEXT,
        "row_id": pa.int64(),
        "context": REPEATED_TEXT,  # Null if the worker chooses the examples.
        "query": pa.large_string(),
        "adapter": REPEATED_TEXT,  # The digest of its virtual tokens.
        "n_virtual": pa.int32(),
        "generated": pa.bool_(),
        "work": pa.float32(),  # The row's share of the tokens that its shard computes.
    }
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
                "query": form.query(shard.rows[row].text),
                "adapter": cell.tuned and cell.tuned.weights,
                "n_virtual": cell.n_virtual,
                "generated": cell.generated,
                "work": shard.tokens / len(shard.prompts),
            }
            for cell, row, examples, pending in shard.prompts
        ]
        return pa.Table.from_pylist(rows, PROMPTS)


def tokenise(spec: WorkerSpec, rows: pa.Table) -> pa.Table:
    """Return the rows with their `tokens` and `labels`. Those are null where the worker must see to them itself."""
    tokens, labels = pa.nulls(len(rows), TOKENS), pa.nulls(len(rows), LABELS)
    if not (rows["context"].null_count or rows["generated"][0].as_py()):
        with suppress(UserError):  # The worker meets it too, and can tell the driver.
            n_virtual = rows["n_virtual"][0].as_py()
            encoder = PromptTokenizer(_tokenizer(spec.location), spec.model.prompt, spec.labels, n_virtual)
            contexts, continuations = zip(*encoder.requests(texts_of(rows)), strict=True)
            tokens, labels = pa.array(contexts, TOKENS), pa.array(continuations, LABELS)
    return rows.append_column("tokens", tokens).append_column("labels", labels)


def texts_of(rows: pa.Table) -> list[str]:
    return [
        context + query for context, query in zip(*rows.select(["context", "query"]).to_pydict().values(), strict=True)
    ]


def requests_of(rows: pa.Table) -> list[Request]:
    return [
        Request(tuple(tokens.values.to_numpy().tolist()), tuple(map(tuple, labels)))
        for tokens, labels in zip(rows["tokens"], rows["labels"].to_pylist(), strict=True)
    ]


@cache
def _tokenizer(location: Location) -> Any:
    return load_tokenizer(location)
