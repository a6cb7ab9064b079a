"""A served model's own tokenizer and chat template, behind the part of transformers' interface that prompts use."""

import re
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from functools import cached_property
from itertools import product
from typing import Any

from rebe_core.errors import UserError
from rebe_core.servers.chat_api import ChatApi
from rebe_core.servers.record import Message
from rebe_core.servers.token_apis import USE_CHAT, Vllm

SHORT_TEXT, MOST_KEPT = 64, 2**14
"""Texts of up to so many characters recur, since they are a template's end and a label. So many of them are kept."""
FEW_TEXTS = 64
LIKE_A_CONTROL_TOKEN = re.compile(r"<[^<>\s]{1,40}>|\[/?[A-Z_]{2,40}\]")
DATE_FORMATS = ("%Y-%m-%d", "%d %b %Y", "%d %B %Y", "%B %d, %Y")


class ServerTokenizer:
    chat_template = "the server's"

    def __init__(self, api: Vllm | ChatApi, name: str) -> None:
        self._api, self.name_or_path = api, name
        self._kept: dict[tuple[str, bool], list[int]] = {}

    def __call__(self, texts: str | Sequence[str], add_special_tokens: bool, **_: object) -> dict[str, Any]:
        def encode(text: str) -> list[int]:
            if (tokens := self._kept.get((text, add_special_tokens))) is None:
                tokens = self._api.encode(text, add_special_tokens)
                if len(text) <= SHORT_TEXT and len(self._kept) < MOST_KEPT:
                    self._kept[text, add_special_tokens] = tokens
            return tokens

        if isinstance(texts, str):
            return {"input_ids": encode(texts)}
        return {"input_ids": self._api.client.map(encode, texts) if len(texts) > FEW_TEXTS else [*map(encode, texts)]}

    def control_tokens(self, texts: Iterable[str]) -> set[str]:
        """Return the control tokens in these texts. No server lists its own, so each likely one is tried."""
        likely = {token for text in texts for token in LIKE_A_CONTROL_TOKEN.findall(text)}
        return {token for token in likely if len(self(token, False)["input_ids"]) == 1}

    def get_chat_template(self) -> str:
        return self.chat_template

    def apply_chat_template(self, messages: Sequence[Message], **_: object) -> str:
        """Return the text of a chat up to the assistant's turn, with thinking off and a fixed date."""
        assert isinstance(self._api, Vllm)
        text = self._api.decode(tokens := self._api.encode_chat(messages))
        if self._api.encode(text, False) != tokens:
            raise UserError(f"its tokens do not survive being written as text. {USE_CHAT}")
        for days, form in product(range(-2, 2), DATE_FORMATS):  # The server may be in another time zone.
            if (day := (date.today() + timedelta(days)).strftime(form)) not in str(messages):
                text = text.replace(day, date(2025, 1, 1).strftime(form))
        return text

    @cached_property
    def eos_token(self) -> str:
        """What follows an assistant's answer in a chat."""
        turns = [{"role": role, "content": f"REBE-{role}"} for role in ("user", "assistant", "user")]
        return self.apply_chat_template(turns).partition("REBE-assistant")[2].partition("REBE-user")[0]
