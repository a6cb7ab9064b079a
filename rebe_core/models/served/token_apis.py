"""The servers that take token ids, and give the exact log-probability of any next token."""

import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, timedelta
from functools import cached_property
from itertools import product
from pathlib import PureWindowsPath
from typing import Any

from rebe_core.errors import UserError
from rebe_core.models.served.client import Client, ServerError
from rebe_core.models.served.record import Message
from rebe_core.prompts.request import Request

THINKING_OFF = {"chat_template_kwargs": {"enable_thinking": False, "thinking": False}}
GREEDY = {"temperature": 0, "presence_penalty": 0, "frequency_penalty": 0}
"""A server takes any setting that a request leaves out from the checkpoint, or from its own command line."""
NO_PROBABILITY = -9999
USE_CHAT = "Set the model's api to openai, which needs only /chat/completions."
SHORT_TEXT, MOST_KEPT = 64, 2**14
"""Texts of up to so many characters recur, since they are a template's end and a label. So many of them are kept."""
FEW_TEXTS = 64
DATE_FORMATS = ("%Y-%m-%d", "%d %b %Y", "%d %B %Y", "%B %d, %Y")


class Vllm:
    concurrency = 32
    repetition_penalty = "repetition_penalty"
    reserved_tokens = 2
    """A server's window also holds the token that it generates, and some keep one more free."""

    def __init__(self, client: Client, name: str, card: dict[str, Any]) -> None:
        """`card` is the model's entry in the server's /models. A LoRA's has its base model's window."""
        self.client, self.name = client, name
        self.weights = str(card.get("root") or name)
        self.window: int | None = card.get("max_model_len")

    @property
    def max_tokens(self) -> int | None:
        return self.window and self.window - self.reserved_tokens

    def check(self) -> None:
        """Raise ServerError unless the server still scores a short text."""
        tokens = self.encode("Say hello.", True)
        self.log_probs(tokens, tokens[-1:])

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
        address = f"{self.client.address.removesuffix('/v1')}/{path}"
        return self.client.request(address, {"model": self.name, **body} if body else None)


class Sglang(Vllm):
    reserved_tokens = 6

    def __init__(self, client: Client, name: str, card: dict[str, Any]) -> None:
        super().__init__(client, name, card)
        self._lora = {"lora_path": card["id"]} if card.get("parent") else {}
        if self._lora:
            self.weights = f"{card['parent']} + {self.weights}"

    def decode(self, tokens: Sequence[int]) -> str:
        return self._native("detokenize", tokens=tokens, skip_special_tokens=False)["text"]

    def log_probs(self, context: Sequence[int], wanted: Sequence[int]) -> list[float]:
        # /v1/score applies no LoRA, and under --enable-mis it puts delimiters into the prompt.
        sampling = {"max_new_tokens": 1, self.repetition_penalty: 1, **GREEDY}
        options = {"return_logprob": True, "token_ids_logprob": wanted, **self._lora}
        answer = self._native("generate", input_ids=context, sampling_params=sampling, **options)
        found = {token: log_prob for log_prob, token, *_ in answer["meta_info"]["output_token_ids_logprobs"][0]}
        return [_given(found.get(token)) for token in wanted]


class LlamaCpp(Vllm):
    TOP_TOKENS = 64
    repetition_penalty = "repeat_penalty"

    def __init__(self, client: Client, name: str, card: dict[str, Any]) -> None:
        super().__init__(client, name, card)
        settings = self._native("props")
        if settings.get("role") == "router":
            raise UserError(f"{client.address} is a router among models. Give the address of one. Or: {USE_CHAT}")
        self.weights = f"{PureWindowsPath(settings['model_path']).name} ({card['meta']['size']:,} bytes)"
        self.window, self.concurrency = settings["default_generation_settings"]["n_ctx"], settings["total_slots"]
        with suppress(ServerError):  # A gateway may hide the route.
            for lora in self._native("lora-adapters"):
                self.weights += f" + {lora['scale']:g} {PureWindowsPath(lora['path']).name}" if lora["scale"] else ""
        self._letter = self.encode("a", False)[-1]

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        return self._native("tokenize", content=text, add_special=add_special_tokens)["tokens"]

    def decode(self, tokens: Sequence[int]) -> str:
        return self._native("detokenize", tokens=tokens)["content"]

    def encode_chat(self, messages: Sequence[Message]) -> list[int]:
        return self.encode(self._native("apply-template", messages=messages, **THINKING_OFF)["prompt"], True)

    def generate(self, context: Sequence[int], tokens: int) -> str:
        try:
            return super().generate(context, tokens)
        except ServerError as error:
            if "Failed to parse input" not in str(error):
                raise
            return "\ufffd"  # The model wrote bytes that are no text. No field tells this 500 from another.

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


class ServerTokenizer:
    """The part of a transformers tokenizer that `prompts/` uses, through a server's own routes."""

    chat_template = "the server's"

    def __init__(self, api: Vllm, name: str) -> None:
        self._api, self.name_or_path = api, name
        self._kept: dict[tuple[str, bool], list[int]] = {}

    def __call__(self, texts: str | Sequence[str], add_special_tokens: bool, **_: object) -> dict[str, Any]:
        def encode(text: str) -> list[int]:
            tokens = self._kept.get((text, add_special_tokens))
            if tokens is None:
                tokens = self._api.encode(text, add_special_tokens)
                if len(text) <= SHORT_TEXT and len(self._kept) < MOST_KEPT:
                    self._kept[text, add_special_tokens] = tokens
            return tokens

        if isinstance(texts, str):
            return {"input_ids": encode(texts)}
        return {"input_ids": self._api.client.map(encode, texts) if len(texts) > FEW_TEXTS else [*map(encode, texts)]}

    def get_chat_template(self) -> str:
        return self.chat_template

    def apply_chat_template(self, messages: Sequence[Message], **_: object) -> str:
        """Return the text of a chat up to the assistant's turn, with thinking off and a fixed date."""
        tokens = self._api.encode_chat(messages)
        text = self._api.decode(tokens)
        if self._api.encode(text, False) != tokens:
            raise UserError(f"its tokens do not survive being written as text. {USE_CHAT}")
        for days, form in product(range(-2, 2), DATE_FORMATS):  # The server may be in another time zone.
            day = (date.today() + timedelta(days)).strftime(form)
            if day not in str(messages):
                text = text.replace(day, date(2025, 1, 1).strftime(form))
        return text

    @cached_property
    def eos_token(self) -> str:
        """What follows an assistant's answer in a chat."""
        turns = [{"role": role, "content": f"REBE-{role}"} for role in ("user", "assistant", "user")]
        return self.apply_chat_template(turns).partition("REBE-assistant")[2].partition("REBE-user")[0]


def label_scores(api: Vllm, request: Request) -> list[float]:
    """Return each label's summed log-probability, with one request for each distinct start of a label."""
    found = {
        (*start, token): log_prob
        for start, wanted in request.next_tokens.items()
        for token, log_prob in zip(wanted, api.log_probs(request.context + start, wanted), strict=True)
    }
    return [sum(found[label[: i + 1]] for i in range(len(label))) for label in request.continuations]


def _given(log_prob: float | None) -> float:
    """Servers write a null, -9999 or the least float32 for a probability that they do not have."""
    return log_prob if log_prob is not None and log_prob > NO_PROBABILITY else math.nan
