"""Choosing the in-context examples."""
