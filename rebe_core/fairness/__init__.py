"""Fairness statistics over arrays."""
