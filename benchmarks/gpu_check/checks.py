"""Each route's scores, answers and gradients against the oracle's.

Every result is compared with the oracle's in float32, on the same weights. The unit of tolerance is the oracle's own
largest error in bfloat16, so it follows the model, the input and the hardware.
"""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.gpu_check.inputs import SIZES, Architecture, few_shot_requests, model_config, random_model
from benchmarks.gpu_check.oracle import (
    PROMPT_START,
    SETTINGS,
    TRAINING_ROWS,
    after_soft_prompt,
    directions,
    oracle,
    random_lora,
    soft_prompt,
    training_batch,
)
from rebe_core.engine.replica import free_memory
from rebe_core.models.local.cached import generate
from rebe_core.models.local.checkpoint import quiet_transformers
from rebe_core.models.local.devices import TRAIN_TOKENS
from rebe_core.models.local.last_layer import attached
from rebe_core.models.local.loading import LanguageModel, load_model
from rebe_core.models.local.runner import FAST_ROUTES, ModelRunner, score_plain
from rebe_core.models.local.shape import usual_batch_tokens
from rebe_core.prompts.request import Request
from rebe_core.repairs.prompt_tuning.forward import checkpoint_layers
from rebe_core.repairs.prompt_tuning.training import Trainer

# In bfloat16 a route rounds as often as the oracle, so its error is another draw of the same size. float16 has 3 more
# bits, and is given two. float32 has 16 more, and is given half of them: that leaves room for long sums, and still
# catches TF32, which has as many as float16.
TOLERANCES = {torch.bfloat16: 4.0, torch.float16: 1.0, torch.float32: 2.0**-8}


class Result(NamedTuple):
    error: float
    tolerance: float
    timed: Callable[[], object] | None = None  # The same kind of work, on `timed_requests`.
    timed_requests: Sequence[Request] = ()
    passes: int = 1  # With frozen weights, a backward pass costs about as much as a forward pass.


class Case:
    """One architecture's inputs, the oracle's results for them, and the checks against those."""

    def __init__(self, architecture: Architecture, size: str, layers: int, device: torch.device) -> None:
        self.routes, self.size, self.device = architecture.routes, SIZES[size], device
        self.config = model_config(architecture, size, layers)
        self.draw = partial(few_shot_requests, self.size, self.config.vocab_size)
        self.requests = self.draw(self.size.checked_queries, seed=0)
        self.batch_tokens = usual_batch_tokens(device.type, architecture.model_type) if size == "full" else 48

    @cached_property
    def oracles(self) -> dict[torch.dtype, dict[str, NDArray[Any]]]:
        dtypes = torch.bfloat16, torch.float32
        return {dtype: oracle(random_model(self.config, dtype, self.device), self.requests) for dtype in dtypes}

    def loaded(self, backend: str) -> Iterator[LanguageModel]:
        """Save the model as a checkpoint, and yield it in each dtype as a job loads it."""
        with tempfile.TemporaryDirectory() as folder:
            with quiet_transformers():
                random_model(self.config, torch.bfloat16, self.device).module.save_pretrained(folder)
            for dtype in TOLERANCES:
                if (backend, self.device.type, dtype) != ("deepspeed", "cpu", torch.float16):  # A job refuses that.
                    free_memory()  # The last model would count towards this one's peak.
                    name = str(dtype).removeprefix("torch.")
                    yield load_model(folder, dtype=name, device=self.device.type, backend=backend)

    def checks(self, model: LanguageModel) -> Iterator[tuple[str, Callable[[], Result]]]:
        yield f"the probe chooses {self.routes[0]}", partial(self.check_probe, model)
        for route in (*self.routes, "plain"):
            yield f"score, {route}", partial(self.check_scores, model, route, virtual=False)
            yield f"score, {route}, virtual tokens", partial(self.check_scores, model, route, virtual=True)
        yield "generate", partial(self.check_generation, model, use_cache=True, virtual=False)
        yield "generate, virtual tokens", partial(self.check_generation, model, use_cache=True, virtual=True)
        yield "generate, no cache", partial(self.check_generation, model, use_cache=False, virtual=False)
        yield "logits in float32", partial(self.check_logits, model)
        yield "repair, activations", partial(self.check_activations, model)
        yield "repair, scores with its LoRA", partial(self.check_lora, model)
        model = replace(model, forward=model.module)  # A job trains without DeepSpeed's engine.
        for route in (*self.routes, "plain"):
            yield f"gradient, {route}", partial(self.check_gradient, model, route, checkpointed=False)
        # This one comes last, since checkpointing cannot be turned off.
        yield "gradient, chunks and checkpointing", partial(self.check_gradient, model, self.routes[0], True)

    def compare(self, quantity: str, found: NDArray[Any], dtype: torch.dtype) -> tuple[float, float]:
        """Return the largest error in `found`, which has the oracle's first rows or all, and its tolerance."""
        expected = self.oracles[torch.float32][quantity][: len(found)]
        return float(np.abs(found - expected).max()), self.tolerance(quantity, dtype)

    def tolerance(self, quantity: str, dtype: torch.dtype) -> float:
        exact, rounded = self.oracles[torch.float32][quantity], self.oracles[torch.bfloat16][quantity]
        return TOLERANCES[dtype] * float(np.abs(rounded - exact).max())

    def runner(self, model: LanguageModel) -> ModelRunner:
        longest = max(request.length for request in self.requests)
        return ModelRunner(model, longest=longest, batch_tokens=self.batch_tokens)

    def check_logits(self, model: LanguageModel) -> Result:
        """Measure the share of the logits that 16 bits could hold. Labels would then tie."""
        with torch.inference_mode():
            logits = model.run(torch.tensor([self.requests[0].context], device=model.device))[0, -1].float()
        return Result(((logits == logits.bfloat16()) | (logits == logits.half())).float().mean().item(), 0.1)

    def check_activations(self, model: LanguageModel) -> Result:
        activations = self.runner(model).gather(self.requests[:TRAINING_ROWS])[1][:, 0]
        return Result(*self.compare("activations", directions(activations), model.module.dtype))

    def check_lora(self, model: LanguageModel) -> Result:
        runner = self.runner(model)
        with attached(model, random_lora(model)):
            scores = runner.score(self.requests[:TRAINING_ROWS])
        return Result(*self.compare("repaired scores", scores, model.module.dtype))

    def check_probe(self, model: LanguageModel) -> Result:
        runner = self.runner(model)
        if runner.route != self.routes[0]:
            raise AssertionError(runner.note or f"It chose {runner.route}.")
        return Result(*self.compare("scores", runner.score(self.requests), model.module.dtype))

    def check_scores(self, model: LanguageModel, route: str, virtual: bool) -> Result:
        score = score_plain if route == "plain" else partial(FAST_ROUTES[route], batch_tokens=self.batch_tokens)
        requests = self.requests[:TRAINING_ROWS] if route == "plain" else self.requests  # It has no batches to fill.
        if virtual:
            scores = score(replace(model, virtual=soft_prompt(model)), after_soft_prompt(requests))
            scores = scores.reshape(len(requests), -1)
            return Result(*self.compare("tuned scores", scores, model.module.dtype))
        error, tolerance = self.compare("scores", score(model, requests).reshape(len(requests), -1), model.module.dtype)
        # The check was the warm-up. These are new requests, so a kernel that is built for each shape shows its cost.
        queries = self.size.timed_queries
        timed = self.draw(math.ceil(queries / 100) if route == "plain" else queries, seed=1)
        return Result(error, tolerance, partial(score, model, timed), timed)

    def check_generation(self, model: LanguageModel, use_cache: bool, virtual: bool) -> Result:
        """Measure how far each generated token's logit is below the best. Rounding may break a near tie either way."""
        room = ((0,) * self.size.answer_tokens,)
        requests = [Request(context, room) for context, _ in self.requests[: 2 * TRAINING_ROWS]]
        if virtual:
            model, requests = replace(model, virtual=soft_prompt(model)), after_soft_prompt(requests)
        answers = generate(model, requests, self.batch_tokens, use_cache=use_cache, complete=lambda _: False)
        if answers is None or any(len(answer) != self.size.answer_tokens for answer in answers):
            raise AssertionError("An answer is cut short, or its logits are not finite.")
        shortfalls = []
        for (context, _), answer in zip(requests, answers, strict=True):
            tokens = torch.tensor([(*context, *answer)], device=model.device)
            with torch.inference_mode():
                logits = model.run(tokens[:, :-1], logits_to_keep=len(answer))[0, -len(answer) :].float()
            shortfalls.append(logits.amax(-1) - logits.gather(1, tokens[0, -len(answer) :, None])[:, 0])
        # Two logits are compared, and each may be off by the tolerance.
        return Result(torch.cat(shortfalls).max().item(), 2 * self.tolerance("scores", model.module.dtype))

    def check_gradient(self, model: LanguageModel, route: str, checkpointed: bool) -> Result:
        if checkpointed:
            checkpoint_layers(model)
        chunk_tokens = 2 * self.size.query_tokens if checkpointed else TRAIN_TOKENS[self.device.type]
        trainer = Trainer(model, SETTINGS, start=PROMPT_START, seed=0, route=route, chunk_tokens=chunk_tokens)
        gradient, _ = trainer.gradient(training_batch(self.requests[:TRAINING_ROWS]))
        error, tolerance = self.compare("gradient", gradient.cpu().numpy(), model.module.dtype)
        if checkpointed:
            return Result(error, tolerance)
        timed = training_batch(self.draw(self.size.timed_training_rows, seed=2))
        return Result(error, tolerance, partial(trainer.gradient, timed), timed.requests, passes=2)
