"""Paraphrasing a corpus with an instruct model."""
