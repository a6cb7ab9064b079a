"""The `rebe` command and what it prints."""

from rebe_core.cli.app import main

__all__ = ["main"]
