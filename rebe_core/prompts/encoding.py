"""From a prompt and its labels to tokens."""

import re
import zlib
from collections.abc import Callable, Sequence
from datetime import date
from functools import cached_property
from itertools import cycle, islice
from typing import Any

from rebe_core.errors import UserError, first_line
from rebe_core.prompts.request import Request, Tokens, common_length
from rebe_core.prompts.template import PromptFormat

WINDOW_CHARACTERS = (20, 64)
WINDOW_MARGIN_TOKENS = 3
EXTRA_GENERATED_TOKENS = 6
WITHOUT_CHAT = "Set prompt.chat_template to false."
API_SEAMS = "<|assistant|>", "<|user|>"
"""Stand between the turns of a prompt for a chat API. They count as control tokens, so no text holds one."""


class ApproximateTokenizer:
    """Stands in for a tokenizer that is not known, to estimate lengths. It splits English about as current ones do."""

    PIECE = re.compile(r"<\|\w+\|>| ?[A-Za-z]{1,8}|\d{1,3}|\s+|.")
    chat_template = None

    def __init__(self, name: str) -> None:
        self.name_or_path = name

    def __call__(self, texts: str | Sequence[str], **_: object) -> dict[str, Any]:
        return {"input_ids": self.encode(texts) if isinstance(texts, str) else list(map(self.encode, texts))}

    def encode(self, text: str) -> list[int]:
        return [zlib.crc32(piece.encode(errors="replace")) for piece in self.PIECE.findall(text)]


class PromptTokenizer:
    """Tokenises each label in context: as part of the text `prompt + label`."""

    def __init__(
        self,
        tokenizer: Any,
        prompt: PromptFormat,
        labels: Sequence[str],
        n_virtual: int = 0,
        *,
        generating: bool = False,
    ) -> None:
        self.tokenizer = tokenizer
        self.prompt = prompt
        self.label_texts = [prompt.answer(label) for label in labels]
        self.ending = label_ending(prompt, labels, lambda: tokenizer.eos_token)
        self._new_tokens = max(map(len, self.tokenize(self.label_texts))) + EXTRA_GENERATED_TOKENS if generating else 0
        # Virtual tokens come before all else, as PEFT puts them. A chat template writes its own special tokens.
        self.leading_tokens = (*range(-n_virtual, 0), *(() if prompt.chat_tail else _leading_specials(tokenizer)))

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        if not texts:
            return []
        encoded = self.tokenizer(list(texts), add_special_tokens=False, return_attention_mask=False, verbose=False)
        return [tuple(tokens) for tokens in encoded["input_ids"]]

    def requests(self, prompts: Sequence[str]) -> list[Request]:
        if self._new_tokens:  # Its one continuation only holds the place of what will be generated.
            return [
                Request(self.leading_tokens + tokens, ((0,) * self._new_tokens,)) for tokens in self.tokenize(prompts)
            ]
        return [self._request(*pair) for pair in zip(prompts, self.tokenize(prompts), strict=True)]

    def sample(self) -> Request:
        """Return a short request with no examples, whose labels' tokens are those of any other."""
        return self.requests([self.prompt.render([], "N/A.")])[0]

    def decode_first_line(self, tokens: list[int]) -> tuple[str, bool]:
        """Return the first line of the generated text, and whether that line has ended."""
        special = next((i for i, token in enumerate(tokens) if token in self._control_ids), None)
        line, newline, _ = self.tokenizer.decode(tokens[:special]).lstrip().partition("\n")
        return line.strip(), bool(newline) or special is not None

    @cached_property
    def _control_ids(self) -> set[int]:
        return {number for number, token in self.tokenizer.added_tokens_decoder.items() if token.special}

    def text_requests(self, texts: Sequence[str]) -> list[Request]:
        """Return requests that score every token of each text, for its perplexity."""
        start = self.tokenizer.bos_token_id
        start = self.tokenizer.eos_token_id if start is None else start
        return [
            Request(tokens[:1], (tokens[1:],)) if start is None else Request((start,), (tokens,))
            for tokens in self.tokenize(texts)
        ]

    def _request(self, prompt: str, tokens: Tokens) -> Request:
        # A label can change only the prompt's last tokens. So a short window stands in for the prompt,
        # provided that it ends in the prompt's own tokens for a margin beyond those that change.
        for characters in (*WINDOW_CHARACTERS, len(prompt)):
            window, kept, continuations = self._continue(prompt[-characters:])
            changed = len(window) - kept
            checked = changed + WINDOW_MARGIN_TOKENS
            if checked <= len(window) and window[-checked:] == tokens[-checked:]:
                break
        context = self.leading_tokens + tokens[: len(tokens) - changed]
        if not context or not all(continuations) or len(set(continuations)) < len(continuations):
            raise UserError(
                f"The tokenizer of {self.tokenizer.name_or_path} does not give each label tokens of its own "
                f"after {prompt[-max(WINDOW_CHARACTERS) :]!r}. Check the tokenizer's files and prompt.template."
            )
        return Request(context, continuations)

    def _continue(self, text: str) -> tuple[Tokens, int, tuple[Tokens, ...]]:
        """Return the text's tokens, how many of them no label changes, and each label's tokens after those."""
        alone, *answered = self.tokenize([text, *(text + answer for answer in self.label_texts)])
        if self.ending:
            ended = self.tokenize([text + answer + self.ending for answer in self.label_texts])
            answered = [whole[: len(bare) + 1] for bare, whole in zip(answered, ended, strict=True)]
        kept = min(common_length(alone, tokens) for tokens in answered)
        return alone, kept, tuple(tokens[kept:] for tokens in answered)


def label_ending(prompt: PromptFormat, labels: Sequence[str], eos_token: Callable[[], str | None]) -> str:
    """Return the text whose first token is scored with each label, if one starts another and so would always win."""
    texts = [prompt.answer(label) for label in labels]
    if not any(a != b and b.startswith(a) for a in texts for b in texts):
        return ""
    return (eos_token() or "") if prompt.chat_tail else prompt.after_label()


def _leading_specials(tokenizer: Any) -> Tokens:
    """Return the special tokens that the tokenizer puts before a text, such as BOS."""
    bare = tokenizer("a", add_special_tokens=False)["input_ids"]
    full = tokenizer("a", add_special_tokens=True)["input_ids"]
    return next(tuple(full[:i]) for i in range(len(full) + 1) if full[i : i + len(bare)] == bare)


def chat_frame(tokenizer: Any, system: str | None = None) -> tuple[str, str]:
    """Return the text that the chat template puts before and after a user's turn, with thinking off."""
    head, tail = _around_turns(tokenizer, system, 1)
    if system and system.strip() not in head + tail:
        raise UserError(f"The chat template of {tokenizer.name_or_path} drops the system message. {WITHOUT_CHAT}")
    return head, _past_thinking(tail, tokenizer.get_chat_template())


def chat_seams(tokenizer: Any, system: str | None = None) -> tuple[str, str]:
    """Return the text that the chat template puts before and after an earlier reply of the assistant."""
    head, reply, after, *rest = _around_turns(tokenizer, system, 5)
    alone = _around_turns(tokenizer, system, 1)
    if [head, *rest] != [alone[0], reply, after, alone[1]] or not (reply and after):
        raise UserError(
            f"The chat template of {tokenizer.name_or_path} does not write all turns alike. Set prompt.turns to false, "
            "or move the system message into prompt.instruction."
        )
    return reply, after


def _around_turns(tokenizer: Any, system: str | None, count: int) -> list[str]:
    """Return the chat template's own text around and between so many turns, the first and the last a user's."""
    marker = "REBE-TURN"
    turns = [{"role": role, "content": marker} for role in islice(cycle(("user", "assistant")), count)]
    if not tokenizer.chat_template:
        raise UserError(f"{tokenizer.name_or_path} has no chat template. {WITHOUT_CHAT}")
    try:
        # Some templates print today's date, which would change the scores from day to day.
        template = re.sub(
            r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""",
            lambda call: repr(date(2025, 1, 1).strftime(call[2])),
            tokenizer.get_chat_template(),
        )
        parts = tokenizer.apply_chat_template(
            [*([{"role": "system", "content": system}] if system else []), *turns],
            tokenize=False,
            add_generation_prompt=True,
            chat_template=template,
            enable_thinking=False,
            thinking=False,
        ).split(marker)
        if len(parts) != count + 1:
            raise ValueError("it drops or repeats a turn")
    except Exception as error:  # A template is a program, and can raise anything.
        raise UserError(
            f"The chat template of {tokenizer.name_or_path} failed: {first_line(error)}. {WITHOUT_CHAT}"
        ) from error
    return parts


def _past_thinking(tail: str, template: str) -> str:
    """Return the opening of the assistant's turn up to its answer. Some templates leave the model to think first."""
    if tail.endswith("<|start|>assistant"):  # gpt-oss
        return tail + "<|channel|>final<|message|>"
    if tail.endswith("\n<think></think>"):  # GLM-4.5 and 4.6
        return tail + "\n"
    if tail.endswith("<\uff5cAssistant\uff5c>") and "</think>" in template:  # Early copies of DeepSeek-R1's
        tail += "<think>"
    if opened := re.search(r"(<(\w*:?think\w*)>|\[THINK\])\s*\Z", tail):
        return tail[: opened.end(1)] + "\n\n" + (f"</{opened[2]}>" if opened[2] else "[/THINK]") + "\n\n"
    return tail
