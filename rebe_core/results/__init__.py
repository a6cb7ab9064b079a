"""Stored predictions and everything that is made from them."""
