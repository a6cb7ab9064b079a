"""Repairing bias with a tuned prompt: losses, training and adapters."""
