"""The worker that paraphrases sentences with a local instruct model."""

import pyarrow as pa
import torch

from rebe_core.hashing import seed_of
from rebe_core.models.checkpoint import Location, load_tokenizer
from rebe_core.models.devices import without_cudnn_attention
from rebe_core.planning.placement import Placement
from rebe_core.prompts.encoding import chat_frame
from rebe_core.rewriting.checks import Sentence, Work, max_words, rejection_reason
from rebe_core.workers.replica import LoadModel

BATCH_SIZES = {"cpu": 8, "cuda": 64}
TEMPERATURE, TOP_P = 0.7, 0.95


def new_tokens(min_words: int) -> int:
    return 3 * max_words(min_words) // 2


def sentence_rows(work: Work) -> pa.Table:
    return pa.Table.from_pylist(
        [{"sentence": sentence._asdict(), "attempts": [*attempts]} for sentence, attempts in work]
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
        queue = [(Sentence(**row["sentence"]), row["attempts"], i) for i, row in enumerate(rows.to_pylist())]
        replies = []
        while queue:
            batch, queue = queue[: self._batch_size], queue[self._batch_size :]
            for (sentence, attempts, position), reply in zip(
                batch, self._sample([item[:2] for item in batch]), strict=True
            ):
                replies.append({"position": position, "reply": reply})
                if attempts[1:] and rejection_reason(sentence, reply, self._min_words):
                    queue.append((sentence, attempts[1:], position))
        return pa.Table.from_pylist(replies)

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
