"""Keeping passwords, tokens and keys out of files and messages."""

import os
import re

SECRET_NAME = re.compile(r"(TOKEN|SECRET|PASSWORD|_KEY|_KEY_ID)$")
SHORTEST_SECRET = 8
"""A shorter value, such as `true`, would match ordinary words."""
# A web address may have a token for its user, and an @ after its port. A database's password may hold anything.
WEB_USER = re.compile(r"(?i)(https?://)(?:[^/?\s:]*:(?!\d+[/?])\S*|[^/?\s]*)@")
OTHER_USER = re.compile(r"(?i)(?<!http)(?<!https)(://)[^/?\s:]*:\S*@")
SECRET_OPTION = re.compile(r"(?i)(?<=[?&;])([\w-]*(?:password|pwd|token|secret|key|signature|sig|connect))=[^&;\s]*")


def without_credentials(text: str) -> str:
    """Drop `user:password@` from each address, and mask its secret options. The rest of it stays usable."""
    return SECRET_OPTION.sub(r"\1=***", OTHER_USER.sub(r"\1", WEB_USER.sub(r"\1", text)))


def without_secrets(text: str) -> str:
    """For a message, which may also quote the value of a secret variable."""
    for name, value in os.environ.items():
        if len(value) >= SHORTEST_SECRET and SECRET_NAME.search(name):
            text = text.replace(value, "***")
    return without_credentials(text)
