"""Measurements of speed, and simulations of the statistics."""
