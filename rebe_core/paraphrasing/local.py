"""Paraphrasing with a local instruct model, on an executor."""

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial

import pyarrow as pa
import torch

from rebe_core.config.schema import ResourceConfig
from rebe_core.engine.executor import open_executor
from rebe_core.engine.planning.resolved_model import own_dtype
from rebe_core.engine.planning.resources import before_ampere, choose_device
from rebe_core.engine.planning.sizing import Requirements
from rebe_core.engine.replica import LoadModel, Placement
from rebe_core.errors import UserError
from rebe_core.hashing import seed_of
from rebe_core.models.local.checkpoint import Checkpoint, Location, check_weights, load_tokenizer
from rebe_core.models.local.devices import without_cudnn_attention
from rebe_core.paraphrasing.checks import Sentence, Work, max_words, until_accepted
from rebe_core.prompts.encoding import chat_frame

BATCH_SIZES = {"cpu": 8, "cuda": 64}
TEMPERATURE, TOP_P = 0.7, 0.95


def new_tokens(min_words: int) -> int:
    return 3 * max_words(min_words) // 2


def sentence_rows(work: Work) -> pa.Table:
    return pa.Table.from_pylist(
        [{"sentence": sentence._asdict(), "first": left.start, "stop": left.stop} for sentence, left in work]
    )


class ParaphraseWorker:
    def __init__(self, location: Location, dtype: str, min_words: int, placement: Placement, load: LoadModel) -> None:
        self._batch_size = placement.halved(BATCH_SIZES[placement.device])
        self._tokenizer, self._min_words = load_tokenizer(location), min_words
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        self._frame = chat_frame(self._tokenizer)
        self._model = load(
            location.source, **location.options, dtype=dtype, device=placement.device, ranks=placement.ranks
        ).module

    def __call__(self, rows: pa.Table) -> pa.Table:
        """Return every reply with its sentence's position. A sentence is tried until one passes or attempts end."""
        work = [(Sentence(**row["sentence"]), range(row["first"], row["stop"])) for row in rows.to_pylist()]
        replies = until_accepted(self._ask, work, self._min_words)
        return pa.Table.from_pylist([{"position": position, "reply": reply} for position, reply in replies])

    def _ask(self, work: Work) -> Iterator[tuple[int, str]]:
        for start in range(0, len(work), self._batch_size):
            yield from enumerate(self._sample(work[start : start + self._batch_size]), start)

    @without_cudnn_attention()
    def _sample(self, work: Work) -> list[str]:
        head, tail = self._frame
        prompts = [head + sentence.prompt + tail for sentence, _ in work]
        inputs = self._tokenizer(
            prompts, add_special_tokens=False, padding=True, padding_side="left", return_tensors="pt"
        )
        device = self._model.device
        on_gpu = device.type == "cuda"
        # `generate` samples from the device's global generator, which belongs to the program around this one.
        with torch.random.fork_rng([device] if on_gpu else []):
            generator = torch.cuda.default_generators[device.index] if on_gpu else torch.default_generator
            generator.manual_seed(seed_of([(sentence.key, attempts[0]) for sentence, attempts in work]))
            tokens = self._model.generate(
                input_ids=inputs["input_ids"].to(device),
                attention_mask=inputs["attention_mask"].to(device),
                do_sample=True,
                temperature=TEMPERATURE,
                top_p=TOP_P,
                max_new_tokens=new_tokens(self._min_words),
                pad_token_id=self._tokenizer.pad_token_id,
            )
        return self._tokenizer.batch_decode(tokens[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)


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
        dtype, size = own_dtype(checkpoint, device, before_ampere(executor.nodes)), BATCH_SIZES[device]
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
