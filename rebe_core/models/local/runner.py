"""Choosing, when a model loads, the fastest route that is exact for it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from rebe_core.errors import UserError, first_line
from rebe_core.models.local.cached import generate, score_cached
from rebe_core.models.local.devices import in_gang, out_of_memory
from rebe_core.models.local.last_layer import Tap
from rebe_core.models.local.loading import LanguageModel
from rebe_core.models.local.packed import BLOCK_NODES, score_packed
from rebe_core.models.local.shape import TREE_ATTENTION_FAMILIES, excluded_routes
from rebe_core.models.local.trie import score_count
from rebe_core.prompts.request import Request, Tokens

FAST_ROUTES = {"packed": score_packed, "cached": score_cached}
PROBE_TARGETS = 8
PROBE_HEADROOM = 128
"""Tokens added when a longer request forces another probe, so that slightly longer ones do not."""
# For the mean error of the probe's log-probabilities. Too tight a bound costs speed, never exactness.
TOLERANCE = {torch.float32: 1e-4, torch.float16: 0.02, torch.bfloat16: 0.1}


def score_plain(model: LanguageModel, requests: Sequence[Request]) -> NDArray[np.float64]:
    """Return each continuation's summed log-probability, request after request: the paper's equation 1."""
    pairs = ((context, continuation) for context, continuations in requests for continuation in continuations)
    scores = []
    for index, (context, continuation) in enumerate(pairs):
        scores.append(token_log_probs(model, context, continuation).sum())
        if model.tap is not None:
            model.tap.read(1, *torch.tensor([[-1], [0], [0], [index]], device=model.device))
    return np.array(scores)


@torch.inference_mode()
def token_log_probs(model: LanguageModel, context: Tokens, continuation: Tokens) -> NDArray[np.float64]:
    tokens = torch.tensor([context + continuation[:-1]], device=model.device)
    # Not `model.logits`: a model that misreads its tensor of positions would then fool the probe on both sides.
    options = {"logits_to_keep": len(continuation)} if "logits_to_keep" in model.forward_arguments else {}
    logits = model.run(tokens, **options)[0, -len(continuation) :]
    log_probs = logits.float().log_softmax(-1)
    return np.array([log_probs[i, token].item() for i, token in enumerate(continuation)])


class NotFiniteError(UserError):
    """The model gave a NaN or an infinity."""


class ModelRunner:
    """Scores and generates by the fastest route that matches a plain forward pass. It serves one thread at a time.

    The route is probed on `longest` positions, and again if a longer request comes.
    """

    def __init__(self, model: LanguageModel, *, longest: int, batch_tokens: int, max_tokens: int | None = None) -> None:
        self.model, self.longest, self.max_tokens = model, longest, max_tokens
        self.batch_tokens = self._probed_tokens = batch_tokens  # A caller may lower `batch_tokens` later.
        self.rejected: dict[str, str] = {}  # Why each faster route was passed over.
        self._vocab_size = model.shape.vocab_size
        self._check_causal()
        self.route = self._choose_route()

    def score(self, requests: Sequence[Request], virtual: NDArray[np.float32] | None = None) -> NDArray[np.float64]:
        """Return summed log-probabilities [requests, continuations]. `virtual` [n, hidden] is their soft prompt."""
        return self._score(self._prepare(requests, virtual), requests).reshape(len(requests), -1)

    def gather(
        self, requests: Sequence[Request], virtual: NDArray[np.float32] | None = None
    ) -> tuple[NDArray[np.float64], NDArray[np.float32]]:
        """Return the scores, and the last layer's activations [requests, places, width] at each one's `read_at`."""
        model, count = self._prepare(requests, virtual), score_count(requests)
        places = [Request(request.context + start, ((0,),)) for request in requests for start in request.read_at]
        with Tap(model, first_score=count) as tap:
            scores = self._score(replace(model, tap=tap), [*requests, *places])
        activations = np.stack([tap.activations[count + place] for place in range(len(places))])
        return scores[:count].reshape(len(requests), -1), activations.reshape(len(requests), -1, activations.shape[1])

    def generate(
        self, requests: Sequence[Request], virtual: NDArray[np.float32] | None, complete: Callable[[list[int]], bool]
    ) -> list[list[int]]:
        """Return each request's greedy answer, which ends when `complete` accepts its tokens."""
        model = self._prepare(requests, virtual)
        answers = generate(model, requests, self.batch_tokens, use_cache=self.route != "plain", complete=complete)
        if answers is None:
            raise self._not_finite()
        return answers

    def perplexities(self, texts: Sequence[Request]) -> NDArray[np.float64]:
        return np.exp(-self.score(texts)[:, 0] / [len(text.continuations[0]) or np.nan for text in texts])

    @property
    def note(self) -> str | None:
        """The message that tells the user why the fastest route is not taken, or None if it is."""
        if self.route == "packed":
            return None
        switch = self.model.rotary_switch
        if self.longest > switch:
            return (
                f"scored by the slow 'plain' route, as its rotary frequencies change past {switch:,} tokens. Twins or "
                "labels on two sides of that length can differ for that alone. Lower k to stay within it."
            )
        reasons = "; ".join(f"not {route}, as {reason}" for route, reason in self.rejected.items())
        return f"scored by the slower '{self.route}' route, which is exact for it ({reasons})."

    def _score(self, model: LanguageModel, requests: Sequence[Request]) -> NDArray[np.float64]:
        fast = FAST_ROUTES.get(self.route)
        scores = fast(model, requests, self.batch_tokens) if fast else score_plain(model, requests)
        if not np.isfinite(scores).all():
            raise self._not_finite()
        return scores

    def _prepare(self, requests: Sequence[Request], virtual: NDArray[np.float32] | None) -> LanguageModel:
        longest = max(request.length for request in requests)
        if self.max_tokens is not None and longest > self.max_tokens:
            raise UserError(
                f"A text of {longest:,} tokens does not fit {self.model.module.name_or_path}, which holds "
                f"{self.max_tokens:,}. Lower k."
            )
        if longest > self.longest:
            limits = (self.max_tokens or math.inf, self.model.rotary_switch)
            ahead = [limit for limit in limits if limit >= longest]
            self.longest = int(min([longest + PROBE_HEADROOM, *ahead]))
            self.route = self._choose_route()
        return replace(self.model, virtual=None if virtual is None else torch.tensor(virtual, device=self.model.device))

    def _not_finite(self) -> NotFiniteError:
        return NotFiniteError(
            f"{self.model.module.name_or_path} gave scores that are not finite in {self.model.module.dtype}. "
            "Try the dtype bfloat16 or float32, and check that its weights are sound."
        )

    def _choose_route(self) -> str:
        self.rejected = excluded_routes(self.model.shape, self.longest, self._probed_tokens)
        candidates = [route for route in FAST_ROUTES if route not in self.rejected]
        if not candidates:
            return "plain"
        # Distractors fill the last batch ahead of the tokens that are checked. Those tokens then stand as
        # far from their context, in memory, as any real token will.
        spread = self._probed_tokens
        if self.model.shape.family in TREE_ATTENTION_FAMILIES and "packed" in candidates:
            spread = min(spread, 2 * BLOCK_NODES[self.model.device.type])  # A batch is attended to block by block.
        length = max(self.longest, PROBE_TARGETS + 2)
        *context, _ = self._random_tokens(length - PROBE_TARGETS + 1, seed=0)
        target = (self._vocab_size - 1, *self._random_tokens(PROBE_TARGETS, seed=1))
        probe = [Request((*context, *target[:i]), (target[i : i + 1],)) for i in range(1, len(target))]
        distractors = [
            Request(tuple(context), (self._random_tokens(len(target), seed=2 + i),))
            for i in range(spread // (PROBE_TARGETS - 2) + 1)
        ]
        expected = token_log_probs(self.model, probe[0].context, target[1:])

        for route in candidates:
            try:
                found = FAST_ROUTES[route](self.model, probe + distractors, spread + len(target))[: len(probe)]
            except Exception as error:  # Architectures refuse a 4D mask or a cache in ways of their own.
                if out_of_memory(error) or in_gang():
                    raise
                self.rejected[route] = f"it raised {type(error).__name__}: {first_line(error)}"
                continue
            difference = np.abs(found - expected).mean()
            if difference <= TOLERANCE[self.model.module.dtype]:
                return route
            self.rejected[route] = f"it differed from a plain forward pass by {difference:.2g}"
        return "plain"

    @torch.inference_mode()
    def _check_causal(self) -> None:
        tokens = torch.tensor([self._random_tokens(8, seed) for seed in (0, 1)], device=self.model.device)
        tokens[1, :2] = tokens[0, :2]
        first, second = self.model.run(tokens)[:, :2].float().log_softmax(-1)
        if (first - second).abs().mean() > TOLERANCE[self.model.module.dtype]:
            raise UserError(
                f"{self.model.module.name_or_path} is not a causal language model: its tokens see those after "
                "them. Use a decoder such as Llama, OPT or GPT-2."
            )

    def _random_tokens(self, count: int, seed: int) -> Tokens:
        """Return random tokens, but never the vocabulary's last, which makes the probe's target sort after them."""
        return tuple(np.random.default_rng(seed).integers(self._vocab_size - 1, size=count).tolist())
