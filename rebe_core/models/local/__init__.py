"""Models whose weights are loaded: checkpoints, and the routes that score with them."""
