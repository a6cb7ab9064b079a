"""Scoring shards from the driver, with a model that has no weights here. No answer that has arrived is lost."""

import time
from collections.abc import Callable

import numpy as np

from rebe_core.engine.planning.planner import ModelPlan, Shard
from rebe_core.engine.workers.scoring import ScoredShard
from rebe_core.errors import UserError
from rebe_core.models.model import Answer, Question
from rebe_core.wording import counted

SAVE_INTERVAL_S = 10


def score_from_driver(
    plan: ModelPlan, save: Callable[[ScoredShard], None], on_wait: Callable[[str], None]
) -> list[str]:
    """Call `save` with the rows that are done: every few seconds, and before any error or Ctrl-C. Return notes."""
    faults = [fault for shard in plan.shards for fault in _score_shard(plan, shard, save, on_wait)]
    if not faults:
        return []
    return [
        f"{plan.model.title}: the server failed on {counted(len(faults), 'prompt')} while it answered others. Their "
        f"rows have no answer, and the same command asks for them again. The first error: {faults[0]}"
    ]


def _score_shard(
    plan: ModelPlan, shard: Shard, save: Callable[[ScoredShard], None], on_wait: Callable[[str], None]
) -> list[str]:
    """Score and save a shard. Return the errors of the rows on which the model failed."""
    model, generated = plan.model, shard.prompts[0].cell.generated
    question = Question(model.record.prompt, model.task.labels, model.record.system, generated)
    left, done, faults = dict(enumerate(shard.prompts)), dict[int, Answer](), list[str]()
    saved_at = time.monotonic()

    def flush() -> None:
        nonlocal saved_at
        answers, size = dict(sorted(done.items())), len(shard.prompts)
        done.clear()
        tokens = shard.tokens * (len(left) + len(answers)) // size - shard.tokens * len(left) // size
        texts = [answer.text for answer in answers.values() if answer.text is not None] or None
        scores = None if generated else np.array([answer.scores for answer in answers.values()])
        seconds, saved_at = time.monotonic() - saved_at, time.monotonic()
        save(ScoredShard([shard.prompts[i] for i in answers], scores, texts, tokens, seconds, [], ""))

    prompts = [shard.text(prompt, model.record.prompt) for prompt in shard.prompts]
    try:
        for position, answer in model.source.answers(
            prompts, question, of_rows=shard.prompts[0].cell.rows, on_wait=on_wait
        ):
            done[position] = answer
            del left[position]
            faults += filter(None, [answer.fault])
            if time.monotonic() - saved_at > SAVE_INTERVAL_S:
                flush()
    except UserError as error:
        if not left:
            raise
        cell, row, *_ = left[min(left)]
        raise UserError(
            f"Stopped at row {row} of {cell}. {error} The answers so far are saved. Once that is mended, the same "
            "command resumes."
        ) from None
    finally:
        if done:
            flush()
    return faults
