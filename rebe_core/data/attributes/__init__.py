"""Attributes: tables of terms that stand for one another, and the rules that make twins of a text with them."""
