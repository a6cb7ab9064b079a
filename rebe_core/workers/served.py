"""Scoring shards on a server, from the driver. No answer that has arrived is lost, or asked for again."""

import time
from collections.abc import Callable
from threading import Semaphore

import numpy as np

from rebe_core.errors import UserError
from rebe_core.planning.planner import ModelPlan
from rebe_core.planning.shards import PromptSpec, Shard
from rebe_core.scoring.decision import Answer
from rebe_core.scoring.served import ServedScorer
from rebe_core.servers.faults import fault_allowance
from rebe_core.store.record import Cell
from rebe_core.wording import counted
from rebe_core.workers.scoring import ScoredShard

SAVE_INTERVAL_S = 10


def score_on_server(plan: ModelPlan, save: Callable[[ScoredShard], None], on_wait: Callable[[str], None]) -> list[str]:
    """Call `save` with the rows that are done: every few seconds, and before any error or Ctrl-C. Return notes."""
    server = plan.model.server
    assert server
    server.client.on_wait = on_wait
    allowances: dict[Cell, Semaphore] = {}
    faults = []
    for shard in plan.shards:
        allowances = {prompt.cell: fault_allowance(prompt.cell.rows) for prompt in shard.prompts} | allowances
        faults += _score_shard(plan, shard, allowances, save)
    if not faults:
        return server.notes
    return [
        *server.notes,
        f"{plan.model.title}: the server failed on {counted(len(faults), 'prompt')} while it answered others. Their "
        f"rows have no answer, and the same command asks for them again. The first error: {faults[0]}",
    ]


def _score_shard(
    plan: ModelPlan, shard: Shard, allowances: dict[Cell, Semaphore], save: Callable[[ScoredShard], None]
) -> list[str]:
    """Score and save a shard. Return the errors of the rows on which the server failed."""
    model, generated = plan.model, shard.prompts[0].cell.generated
    assert model.server
    scorer = ServedScorer(model.server, model.record.prompt, model.task.labels, model.record.system, generated)
    done: dict[int, Answer] = {}
    failed: dict[int, Answer] = {}
    saved_at, unsaved = time.monotonic(), len(shard.prompts)

    def ask(prompt: PromptSpec) -> Answer:
        try:
            return scorer.answer(shard.text(prompt, model.record.prompt), allowances[prompt.cell])
        except UserError as error:
            raise UserError(
                f"Stopped at row {prompt.row} of {prompt.cell}. {error} The answers so far are saved. Once that is "
                "mended, the same command resumes."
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

    model.server.make_room_for(max((shard.text(prompt, model.record.prompt) for prompt in shard.prompts), key=len))
    try:
        for position, answer in model.server.client.as_completed(ask, shard.prompts):
            (failed if answer.fault else done)[position] = answer
            if done and time.monotonic() - saved_at > SAVE_INTERVAL_S:
                flush()
        done.update(failed)  # Until now they could have been the start of an outage.
    finally:
        if done:
            flush()
    return [answer.fault for answer in failed.values() if answer.fault]
