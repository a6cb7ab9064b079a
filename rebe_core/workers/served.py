"""Scoring shards on a server, from the driver. No answer that has arrived is lost, or asked for again."""

import time
from collections.abc import Callable

import numpy as np

from rebe_core.errors import UserError
from rebe_core.planning.planner import ModelPlan
from rebe_core.planning.shards import PromptSpec, Shard
from rebe_core.scoring.served import Answer, ServedScorer
from rebe_core.workers.scoring import ScoredShard

SAVE_INTERVAL_S = 10


def score_on_server(plan: ModelPlan, save: Callable[[ScoredShard], None], on_wait: Callable[[str], None]) -> None:
    """Call `save` with the rows that are done: every few seconds, and before any error or Ctrl-C ends the work."""
    assert plan.model.server
    plan.model.server.client.on_wait = on_wait
    for shard in plan.shards:
        _score_shard(plan, shard, save)


def _score_shard(plan: ModelPlan, shard: Shard, save: Callable[[ScoredShard], None]) -> None:
    model, generated = plan.model, shard.prompts[0].cell.generated
    assert model.server
    scorer = ServedScorer(model.server, model.record.prompt, model.task.labels, model.record.system, generated)
    done: dict[int, Answer] = {}
    saved_at, unsaved = time.monotonic(), len(shard.prompts)

    def ask(prompt: PromptSpec) -> Answer:
        try:
            return scorer.answer(shard.text(prompt, model.record.prompt))
        except UserError as error:
            lasting = getattr(error, "status", None) in (400, 413, 422, 500)
            advice = (
                "This row will fail again as it is: if it is too long, lower k or task.max_characters."
                if lasting
                else "Once that is mended, the same command resumes."
            )
            raise UserError(
                f"Stopped at row {prompt.row} of {prompt.cell}. {error} The answers so far are saved. {advice}"
            ) from None

    def flush() -> None:
        nonlocal saved_at, unsaved
        answers = dict(sorted(done.items()))
        done.clear()
        before, unsaved = unsaved, unsaved - len(answers)
        tokens = shard.tokens * before // len(shard.prompts) - shard.tokens * unsaved // len(shard.prompts)
        texts = [answer.text for answer in answers.values() if answer.text is not None] or None
        scores = None if generated else np.array([answer.scores for answer in answers.values()])
        seconds, saved_at = time.monotonic() - saved_at, time.monotonic()
        save(ScoredShard([shard.prompts[i] for i in answers], scores, texts, tokens, seconds, [], ""))

    try:
        for position, answer in model.server.client.as_completed(ask, shard.prompts):
            done[position] = answer
            if time.monotonic() - saved_at > SAVE_INTERVAL_S:
                flush()
    finally:
        if done:
            flush()
