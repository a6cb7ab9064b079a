"""Keeping passwords, tokens and keys out of files and messages."""

import os
import re

SECRET_NAME = re.compile(r"(TOKEN|SECRET|PASSWORD|_KEY|_KEY_ID)$")
SHORTEST_SECRET = 8
"""A shorter value, such as `true`, would match ordinary words."""
PASSWORD_IN_URI = re.compile(r"(?<=://)(?:[^/\s:]*:(?!\d+/)\S*|[^/\s]*)@")
SECRET_IN_QUERY = re.compile(r"(?i)(?<=[?&;])(\w*(?:password|pwd|token|secret|key|signature))=[^&;\s]*")


def without_secrets(text: str) -> str:
    """Drop `user:password@` from URIs, and mask secret query values and the values of secret variables."""
    for name, value in os.environ.items():
        if len(value) >= SHORTEST_SECRET and SECRET_NAME.search(name):
            text = text.replace(value, "***")
    return SECRET_IN_QUERY.sub(r"\1=***", PASSWORD_IN_URI.sub("", text))
