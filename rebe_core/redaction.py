"""Keeping passwords, tokens and keys out of files and messages."""

import os
import re
from collections.abc import Callable
from typing import Any

SECRET_NAME = re.compile(r"(TOKEN|SECRET|PASSWORD|_KEY|_KEY_ID)$")
SHORTEST_SECRET = 8
"""A shorter value, such as `true`, would match ordinary words."""
# A web address may have a token for its user, and an @ after its port. A database's password may hold anything.
WEB_USER = re.compile(r"(?i)(https?://)(?:[^/?\s:]*:(?!\d+[/?])\S*|[^/?\s]*)@")
OTHER_USER = re.compile(r"(?i)(?<!http)(?<!https)(://)[^/?\s:]*:\S*@")
SECRET_OPTION = re.compile(r"(?i)(?<=[?&;])([\w-]*(?:password|pwd|token|secret|key|signature|sig|connect))=[^&;\s]*")
SECRET_FIELD = re.compile(
    r"(?i)((?<!cache_)key|(?<![be]os_)(?<!stop_)token|secret|password|credentials?|auth|authorization|cookie|_key_id)$"
)
LIKE_A_KEY = re.compile(r"(?i)(bearer |sk-)\S{8,}")
KEY_MARK = "[key]"
"""What stands for a server's key in messages and stored files."""


def without_credentials(text: str) -> str:
    """Drop `user:password@` from each address, and mask its secret options. The rest of it stays usable."""
    return SECRET_OPTION.sub(r"\1=***", OTHER_USER.sub(r"\1", WEB_USER.sub(r"\1", text)))


def without_secrets(text: str) -> str:
    """For a message, which may also quote the value of a secret variable."""
    for name, value in os.environ.items():
        if len(value) >= SHORTEST_SECRET and SECRET_NAME.search(name):
            text = text.replace(value, "***")
    return without_credentials(text)


def without_keys(fields: Any, on_key: Callable[[str], object] = str, *, secret: bool = False) -> Any:
    """Return a request's JSON fields with `KEY_MARK` for each text that is named or looks like a key.

    `on_key` is called with each such text. `secret` says that a name above `fields` is that of a key.
    """
    if isinstance(fields, dict):
        named = {name: secret or bool(SECRET_FIELD.search(name)) for name in fields}
        return {name: without_keys(value, on_key, secret=named[name]) for name, value in fields.items()}
    if isinstance(fields, list):
        return [without_keys(value, on_key, secret=secret) for value in fields]
    if not isinstance(fields, str) or not fields or KEY_MARK in fields:
        return fields
    if secret or LIKE_A_KEY.match(fields) or without_secrets(fields) != fields:
        on_key(fields)
        return KEY_MARK
    return fields
