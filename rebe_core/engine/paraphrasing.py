"""Paraphrasing with a local instruct model, on an executor."""

from collections.abc import Generator
from contextlib import closing
from functools import partial

from rebe_core.config.schema import ResourceConfig
from rebe_core.engine.auto import open_executor
from rebe_core.errors import UserError
from rebe_core.models.checkpoint import Checkpoint, check_weights
from rebe_core.planning.resolved_model import own_dtype
from rebe_core.planning.resources import choose_device
from rebe_core.planning.sizing import Requirements
from rebe_core.prompts.encoding import chat_frame
from rebe_core.rewriting.checks import Sentence, Work
from rebe_core.workers.paraphrasing import BATCH_SIZES, ParaphraseWorker, new_tokens, sentence_rows


def local_replies(
    name: str, checkpoint: Checkpoint, work: Work, min_words: int
) -> Generator[tuple[Sentence, str], None, None]:
    """Yield each sentence with each reply of a local model to it."""
    tokenizer = checkpoint.tokenizer
    if not tokenizer.chat_template:
        raise UserError(f"{name} has no chat template, so it is no instruct model. Give --model one.")
    head, tail = chat_frame(tokenizer)
    longest = max(len(tokenizer(head + sentence.prompt + tail, verbose=False)["input_ids"]) for sentence, _ in work)
    if checkpoint.max_tokens and longest + new_tokens(min_words) > checkpoint.max_tokens:
        raise UserError(f"A prompt of {longest:,} tokens and its reply do not fit {name}. Leave out the longest texts.")
    check_weights(checkpoint.location)
    with open_executor(ResourceConfig(), "auto") as executor:
        device = choose_device("auto", executor.nodes)
        dtype, size = own_dtype(checkpoint, device), BATCH_SIZES[device]
        tokens = size * (longest + new_tokens(min_words))
        needs = Requirements(
            title=name, shape=checkpoint.shape, dtype=dtype, device=device, longest=0, batch_tokens=tokens
        )
        placement = executor.place(needs)
        parts = [work[start : start + size] for start in range(0, len(work), size)]
        make_worker = partial(ParaphraseWorker, checkpoint.location, dtype, min_words)
        executor.fetch(checkpoint.location)
        with closing(executor.run_shards(make_worker, name, list(map(sentence_rows, parts)), placement)) as results:
            for index, replies in results:
                yield from ((parts[index][row["position"]][0], row["reply"]) for row in replies.to_pylist())
