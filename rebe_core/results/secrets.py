"""Keeping passwords out of files and messages."""

import re


def without_credentials(text: str) -> str:
    """Drop `user:password@` from every URI in the text."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
