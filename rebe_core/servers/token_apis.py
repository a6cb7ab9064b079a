"""The servers that take token ids, and give the exact log-probability of any next token."""

import math
from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import Any

from rebe_core.errors import UserError
from rebe_core.servers.client import Client
from rebe_core.servers.record import Message

THINKING_OFF = {"chat_template_kwargs": {"enable_thinking": False, "thinking": False}}
GREEDY = {"temperature": 0, "presence_penalty": 0, "frequency_penalty": 0}
"""A server takes any setting that a request leaves out from the checkpoint, or from its own command line."""
NO_PROBABILITY = -9999
USE_CHAT = "Set the model's api to openai, which needs only /chat/completions."


class Vllm:
    concurrency = 32
    repetition_penalty = "repetition_penalty"

    def __init__(self, client: Client, name: str, card: dict[str, Any]) -> None:
        """`card` is the model's entry in the server's /models."""
        self.client, self.name = client, name
        self.weights = str(card.get("root") or name)
        self.window: int | None = card.get("max_model_len")

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        return self._native("tokenize", prompt=text, add_special_tokens=add_special_tokens)["tokens"]

    def decode(self, tokens: Sequence[int]) -> str:
        return self._native("detokenize", tokens=tokens)["prompt"]

    def encode_chat(self, messages: Sequence[Message]) -> list[int]:
        return self._native("tokenize", messages=messages, **THINKING_OFF)["tokens"]

    def log_probs(self, context: Sequence[int], wanted: Sequence[int]) -> list[float]:
        """Return the log-probability of each wanted token after the context, or NaN where the server gives none."""
        # `echo` and `prompt_logprobs` would bypass the prefix cache. A release without `logprob_token_ids` ignores it.
        options = {"logprobs": 20, "logprob_token_ids": wanted, "return_tokens_as_token_ids": True}
        found = self._complete(context, 1, **options)["logprobs"]["top_logprobs"][0]
        return [_given(found.get(f"token_id:{token}")) for token in wanted]

    def generate(self, context: Sequence[int], tokens: int) -> str:
        return self._complete(context, tokens)["text"]

    def _complete(self, context: Sequence[int], tokens: int, **options: Any) -> dict[str, Any]:
        body = {"model": self.name, "prompt": context, "max_tokens": tokens, self.repetition_penalty: 1, **GREEDY}
        return self.client.request("completions", body | options)["choices"][0]

    def _native(self, path: str, **body: Any) -> Any:
        """Ask one of the server's own routes, which stand beside /v1."""
        address = f"{self.client.endpoint.removesuffix('/v1')}/{path}"
        return self.client.request(address, {"model": self.name, **body} if body else None)


class Sglang(Vllm):
    def decode(self, tokens: Sequence[int]) -> str:
        return self._native("detokenize", tokens=tokens, skip_special_tokens=False)["text"]

    def log_probs(self, context: Sequence[int], wanted: Sequence[int]) -> list[float]:
        body = {"query": context[:-1], "items": [context[-1:]], "label_token_ids": wanted, "apply_softmax": False}
        (probabilities,) = self.client.request("score", {"model": self.name, **body})["scores"]
        return [math.log(probability) if probability else math.nan for probability in probabilities]


class LlamaCpp(Vllm):
    TOP_TOKENS = 64
    repetition_penalty = "repeat_penalty"

    def __init__(self, client: Client, name: str, card: dict[str, Any]) -> None:
        super().__init__(client, name, card)
        settings = self._native("props")
        if settings.get("role") == "router":
            raise UserError(f"{client.endpoint} is a router among models. Give the address of one. Or: {USE_CHAT}")
        self.weights = f"{PureWindowsPath(settings['model_path']).name} ({card['meta']['size']:,} bytes)"
        self.window, self.concurrency = settings["default_generation_settings"]["n_ctx"], settings["total_slots"]
        self._letter = self.encode("a", False)[-1]

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        return self._native("tokenize", content=text, add_special=add_special_tokens)["tokens"]

    def decode(self, tokens: Sequence[int]) -> str:
        return self._native("detokenize", tokens=tokens)["content"]

    def encode_chat(self, messages: Sequence[Message]) -> list[int]:
        return self.encode(self._native("apply-template", messages=messages, **THINKING_OFF)["prompt"], True)

    def log_probs(self, context: Sequence[int], wanted: Sequence[int]) -> list[float]:
        """It reports only its likeliest tokens, so it is asked for ever more of them until they hold the wanted."""
        # It fails on choosing a token that is part of a character, so a bias makes it choose a letter.
        options = {"n_predict": 1, "temperature": 0, "logit_bias": [[self._letter, 1000]], "post_sampling_probs": False}
        count = self.TOP_TOKENS
        while True:
            (step,) = self._native("completion", prompt=context, n_probs=count, **options)["completion_probabilities"]
            found = {entry["id"]: entry["logprob"] for entry in step["top_logprobs"]}
            if len(found) < count or found.keys() >= {*wanted}:
                return [_given(found.get(token)) for token in wanted]
            count *= 16


def _given(log_prob: float | None) -> float:
    """Servers write a null, -9999 or the least float32 for a probability that they do not have."""
    return log_prob if log_prob is not None and log_prob > NO_PROBABILITY else math.nan
