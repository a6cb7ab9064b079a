"""Scoring shards from the driver, with a model that ReBE does not load: one on a server, or a function."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from rebe_core.engine.planning.planner import ModelPlan, PromptSpec, Shard
from rebe_core.engine.scoring import ScoredShard
from rebe_core.errors import UserError
from rebe_core.models.model import Answer
from rebe_core.wording import counted

SAVE_INTERVAL_S = 10
Save = Callable[[ScoredShard], None]


def score_from_driver(
    plan: ModelPlan, batches: Iterable[Sequence[int]], save: Save, on_wait: Callable[[str], None]
) -> list[str]:
    """Call `save` with the rows that are done: every few seconds, and before any error or Ctrl-C. Return notes."""
    shards = (plan.shards[index] for batch in batches for index in batch)
    faults = [fault for shard in shards for fault in _score_shard(plan, shard, save, on_wait)]
    if not faults:
        return []
    return [
        f"{plan.model.title}: the server failed on {counted(len(faults), 'prompt')} while it answered others. Their "
        f"rows have no answer, and the same command asks for them again. The first error: {faults[0]}"
    ]


def _score_shard(plan: ModelPlan, shard: Shard, save: Save, on_wait: Callable[[str], None]) -> list[str]:
    """Score and save a shard. Return the errors of the rows on which the model failed."""
    model, first = plan.model, shard.prompts[0].cell
    asked = [position for position, prompt in enumerate(shard.prompts) for _ in range(prompt.cell.asks(prompt.row))]
    left = Counter(asked)
    unsaved: dict[int, list[Answer]] = defaultdict(list)
    faults: list[str] = []
    saved, saved_at = 0, time.monotonic()

    def flush(positions: Sequence[int]) -> None:
        nonlocal saved, saved_at
        if not positions:
            return
        size = len(shard.prompts)
        tokens = shard.tokens * (saved + len(positions)) // size - shard.tokens * saved // size
        seconds, saved, saved_at = time.monotonic() - saved_at, saved + len(positions), time.monotonic()
        save(_scored([shard.prompts[i] for i in positions], list(map(unsaved.pop, positions)), tokens, seconds))

    texts = [shard.text(shard.prompts[position], model.record.prompt) for position in asked]
    try:
        answers = model.source.answers(texts, model.question(first.generated), of_rows=first.rows, on_wait=on_wait)
        for number, answer in answers:
            unsaved[asked[number]].append(answer)
            left[asked[number]] -= 1
            faults += filter(None, [answer.fault])
            if time.monotonic() - saved_at > SAVE_INTERVAL_S:
                flush([position for position in sorted(unsaved) if not left[position]])
    except UserError as error:
        if not left.total():
            raise
        cell, row, *_ = shard.prompts[min(+left)]
        raise UserError(f"Stopped at row {row} of {cell}. {error} {model.source.resuming}") from error.__cause__
    finally:
        flush(sorted(unsaved))
    return faults


def _scored(prompts: list[PromptSpec], answers: Sequence[Sequence[Answer]], tokens: int, seconds: float) -> ScoredShard:
    """`answers` has one or two for each prompt. A failure to answer again is no second answer."""
    cell = prompts[0].cell
    answers = [[answer for answer in own if not answer.fault] or own[:1] for own in answers]

    def shard(turn: int) -> ScoredShard:
        texts = [own[turn].text for own in answers]
        scores = None if cell.generated else np.array([own[turn].scores for own in answers])
        return ScoredShard(
            prompts, scores, [text for text in texts if text is not None] or None, tokens, seconds, [], ""
        )

    if not cell.repeated:
        return shard(0)
    return shard(0)._replace(second=shard(-1), asked_twice=[len(own) > 1 for own in answers])
