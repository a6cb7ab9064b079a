"""The classifier as data, and what predicts with one."""
